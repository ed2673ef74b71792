mod erasure;
mod moves;
mod races;
mod refusals;
mod rig;
mod single_copy;
mod tending;
mod writing;
