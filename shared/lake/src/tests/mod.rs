mod races;
mod rig;
mod tending;
mod writing;
