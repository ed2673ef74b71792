//! Time and randomness come from outside, so that a test or a simulator can repeat any run.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;

#[async_trait]
pub trait Clock: Send + Sync {
    /// Unix time. It may be wrong, and may step back.
    fn now_ms(&self) -> i64;

    async fn sleep(&self, duration: Duration);
}

/// Keys and salts come from it too, so outside tests it must be cryptographically secure.
pub trait Entropy: Send + Sync {
    fn next_u64(&self) -> u64;
}

pub struct System;

#[async_trait]
impl Clock for System {
    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

impl Entropy for System {
    fn next_u64(&self) -> u64 {
        rand::random()
    }
}
