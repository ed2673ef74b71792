//! Consumers that are functions or URLs. `docs/triggers.md` has the rules.
//!
//! A trigger is a [watcher](crate::nudges) of its topic's partitions, and its progress is a consumer group.

mod courier;
mod dead_letters;
mod definition;
mod delivery;
mod event;
mod lifecycle;
mod operator;
mod runner;
#[cfg(test)]
mod tests;

pub use courier::{Courier, Delivery, Targets, Undelivered};
pub use definition::{Start, Trigger, TriggerSettings, all, topic_of_group, watchers_of};
pub use lifecycle::NewTrigger;
pub use operator::{TriggerInfo, TriggerPartition};
pub use runner::TaskProgress;

/// The [worker](crate::Nudge::worker) that delivers for triggers.
pub const TRIGGERS_WORKER: &str = "triggers";
