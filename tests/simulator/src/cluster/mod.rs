//! The product's parts, and the faulty ports between them.

mod files;
mod fronts;
mod functions;
mod store;
mod workers;

pub use fronts::{Fronts, Socket, carry_notices, keep_front};
pub use functions::{Functions, Mail, Observer};
pub use workers::{TRIGGER, create_trigger, forget_history, run_schedule, run_tasks};
