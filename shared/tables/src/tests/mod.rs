//! One contract for the three formats, and what other engines may do to each.

mod contract;
mod deleted;
mod faults;
mod growth;
mod outside_delta;
mod outside_iceberg;
pub mod world;
