//! How work that follows a log, such as a trigger, hears of new records without polling for them.
//!
//! A *watcher* that has caught up signs the partition's head. The commit that next moves the stable offset lists a
//! [`Task`] for it, strikes it from the head, and then nudges its *worker*. So a stream costs its writers one nudge,
//! and a nudge that is lost only delays the task until the worker's list is next read.

mod lease;
mod port;
mod tasks;
mod watch;
mod workers;

pub use lease::Lease;
pub use port::{Nudge, Nudger, Nudges};
pub use tasks::{Setback, Task, Watcher, listed, nudge_overdue};
pub use watch::{Watchers, ring, watch};
