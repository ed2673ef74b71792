mod erasure;
mod races;
mod rig;
mod single_copy;
mod tending;
mod writing;
