//! The front through its public interface.

#![cfg(test)]

mod parts;
mod sockets;
