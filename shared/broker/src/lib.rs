//! Kafka's rules, as stateless handlers over the two storage ports.
//!
//! Any call may run late, twice, beside any other, or die at any await. So a handler chains single-item conditional
//! writes, and it is safe to stop after any of them. `docs/architecture.md` has the design.

mod access;
mod api;
mod bridge;
mod broker;
mod cache;
mod cluster;
mod context;
mod dead_letters;
pub mod erasure;
mod error;
mod fronts;
mod groups;
pub mod lake;
mod leases;
mod log;
mod nudges;
mod offsets;
mod operator;
mod parts;
mod schemas;
mod session;
mod settings;
mod sources;
mod storage;
#[cfg(test)]
mod testing;
mod topics;
mod transactions;
mod triggers;
mod upkeep;
mod usage;

pub use access::acls::{Operation, Resource};
pub use access::tokens::TokenScope;
pub use access::{Secret, TokenRules};
pub use bridge::{Bridge, Destination, Extent, Setback, SqlTopic};
pub use broker::Broker;
pub use error::Error;
pub use log::lake::{LakeCaller, LakeRange, LakeRows, RemoteLake};
pub use nudges::{Nudge, Nudger};
pub use operator::{Checked, CopyProgress, copy_cluster, open_cluster};
pub use operator::{
    Holder, Inventory, NewToken, NewUser, Operator, Role, TenantInfo, TenantUsage, TokenInfo, UserInfo,
};
pub use schemas::registry;
pub use session::rates::Throttled;
pub use session::{Credential, Fate, Publication, Published, Refusal, Session, Share};
pub use settings::Settings;
pub use sources::{Clock, Entropy};
pub use triggers::{Courier, Delivery, NewTrigger, Start, TRIGGERS_WORKER, Targets, TaskProgress, Undelivered};
pub use triggers::{TriggerInfo, TriggerPartition, TriggerSettings};
pub use upkeep::UpkeepProgress;
pub use upkeep::repoint::{LakeIndex, Repointed, TableFile};
pub use usage::{Meter, UsageLine};
