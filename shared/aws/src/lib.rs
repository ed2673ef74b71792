//! What the engines and the Lambda front share of the AWS SDK. It names no service's crate, so each links only its own.

mod config;
mod failure;
pub mod mock;

pub use config::{Service, load_config, public_endpoint, timeouts};
pub use failure::{Cause, Failure};
