//! Items in DynamoDB and blobs in S3.

mod dynamodb;
mod s3;
mod setup;
#[cfg(test)]
mod tests;

use std::time::Duration;

use aws_config::retry::RetryConfig;

pub use self::setup::Location;

/// For what is safe to repeat. The SDK's own first pause, of up to a second, is long for a fetch.
fn retries() -> RetryConfig {
    RetryConfig::standard().with_max_attempts(3).with_initial_backoff(Duration::from_millis(50))
}
