//! Runs the real front and handlers over a faulty store and transport. `docs/simulation.md` has the method.
//!
//! A seed decides everything. Time, randomness and the trace belong to the thread, so that the product's ports can
//! reach them, and a thread plays one seed at a time.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod audit;
mod clients;
mod cluster;
mod dice;
mod history;
mod mix;
mod run;
mod timeline;
mod trace;
mod weather;
mod world;

pub use run::{OPERATIONS_MIN, simulate};
pub use trace::{Counts, Report, Violation};
