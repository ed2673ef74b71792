//! The machine, driven by hand on a clock that moves only when told to.

mod asking;
mod connections;
mod following;
mod groups;
mod leases;
mod logins;
mod pacing;
mod producing;
mod quotas;
mod rig;
mod tenants;
mod users;
