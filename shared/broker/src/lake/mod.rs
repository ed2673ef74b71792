//! The broker's side of topics that are tables. `wadi-lake` writes them, and `docs/lake.md` has the rules.
//!
//! A table is a [watcher](crate::nudges) of its topic's partitions. How far it has come is in the table itself. A head
//! has only a lower bound of that, from which on retention and compaction leave the log alone.

mod alarm;
mod catalog;
mod ending;
mod erasing;
mod offers;
mod options;
mod reader;
mod round;
mod settings;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod topic;

pub(crate) use erasing::has_had_table;
pub use options::{LakeCatalog, LakeFormat, LakeOptions};
pub use reader::{LakeReader, ReadMark};
pub use round::{LakeProgress, Round, TableWriter};
pub use settings::{LakeMode, LakePeriod, LakeSettings};
pub(crate) use settings::{check, check_triggers, held_from};
pub use status::{Chores, TableStatus};
pub use tasks::{LAKE_WORKER, one_per_table, table_of};
pub(crate) use tasks::{after_change, before_change, upkeep, watcher_of};
pub use topic::LakeTopic;

pub use crate::schemas::FileSchemas;
