//! Keeps topics as tables. The broker says when a table is due and hands out its committed records; `wadi-rows` makes
//! Parquet of them, and `wadi-tables` commits it. `docs/lake.md` has the rules.
//!
//! Nothing here spawns or sleeps, and time and randomness are the broker's.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod chores;
mod encoding;
mod erasure;
mod error;
mod intake;
mod lake;
mod merging;
mod schemas;
pub mod single;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use lake::Lake;
pub use wadi_broker::lake::LakeProgress;
