//! The machine, driven by hand on a clock that moves only when told to.

mod asking;
mod connections;
mod groups;
mod producing;
mod rig;
mod simulation;
