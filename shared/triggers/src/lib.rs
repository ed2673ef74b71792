//! The ends of a trigger that touch the network: functions and URLs as targets, and nudges over Lambda's Invoke.
//! The same Invoke reaches the lake function. The rules of delivery are in `wadi-broker`.

mod allowed;
mod courier;
mod flags;
mod lake;
mod lambda;
mod nudges;
mod target;
mod webhook;

pub use allowed::Allowed;
pub use courier::courier;
pub use flags::{AllowedFlag, NudgeFlag};
pub use lake::{LakeEvent, LakeRead};
pub use nudges::{NudgeEvent, Nudges};
pub use target::Target;
