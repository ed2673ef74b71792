//! Groups, through the calls that a front makes.
