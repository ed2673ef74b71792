//! One function for each fuzz target. It takes any bytes, and panics if Wadi mishandles them.

// These are tests, although they are not compiled as such.
#![allow(clippy::unwrap_used)]
// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod batch;
#[cfg(feature = "broker")]
mod cluster;
#[cfg(feature = "broker")]
mod handlers;
#[cfg(feature = "broker")]
mod http;
#[cfg(feature = "schema")]
mod schema;
#[cfg(feature = "broker")]
mod stored;
mod wire;

pub use batch::batch;
#[cfg(feature = "broker")]
pub use handlers::handlers;
#[cfg(feature = "broker")]
pub use http::http;
#[cfg(feature = "schema")]
pub use schema::schema;
#[cfg(feature = "broker")]
pub use stored::stored;
pub use wire::{envelope, request};
