//! One function for each fuzz target. It takes any bytes, and panics if Wadi mishandles them.

// These are tests, although they are not compiled as such.
#![allow(clippy::unwrap_used)]
// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod batch;
#[cfg(feature = "broker")]
mod broker;
#[cfg(feature = "schema")]
mod schema;
mod wire;

pub use batch::batch;
#[cfg(feature = "broker")]
pub use broker::{handlers, http, stored};
#[cfg(feature = "schema")]
pub use schema::schema;
pub use wire::{envelope, request};
