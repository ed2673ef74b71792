//! An erasure's work on the log. It is upkeep's own sweep and rewrite, driven to the end by one caller.

mod settling;
mod sifting;

use super::shift::{Limits, Shift};
use crate::access::Tenant;
use crate::context::{Context, Process};
use crate::error::{Error, Result};

/// A segment may decompress to gigabytes.
const STEP_MS_MAX: i64 = 600_000;
const TURN_MS: i64 = 10_000;
const FAILURES_MAX: u32 = 4;
/// Upkeep may be in the middle of compacting the partition, and win step after step.
const RACES_MAX: u32 = 200;
const PAUSE_MS_MAX: u64 = 3_000;

pub struct Eraser<'a> {
    process: &'a Process,
    tenant: Tenant,
    limits: &'a Limits,
}

impl<'a> Eraser<'a> {
    pub fn new(process: &'a Process, tenant: Tenant) -> Self {
        Self { process, tenant, limits: &Limits::STANDARD }
    }

    /// With time for one step.
    pub fn context(&self) -> Context<'a> {
        Context::new(self.process, self.tenant.clone(), self.process.clock.now_ms() + STEP_MS_MAX)
    }

    fn shift<'s>(&'s self, cx: &'s Context<'s>) -> Shift<'s> {
        Shift::new(self.process, cx, self.limits, cx.now_ms() + TURN_MS)
    }
}

/// The tries of one step.
#[derive(Default)]
struct Tries {
    failures: u32,
    races: u32,
}

impl Tries {
    /// Pauses if the step is worth another try, and else gives its failure back.
    async fn after(&mut self, cx: &Context<'_>, failure: Error) -> Result<()> {
        match failure {
            Error::Vanished(_) if self.races < RACES_MAX => self.races += 1,
            Error::Unavailable(_) | Error::Unknown(_) if self.failures < FAILURES_MAX => self.failures += 1,
            failure => return Err(failure),
        }
        cx.sleep_ms((20 * u64::from(self.races) + 200 * u64::from(self.failures)).min(PAUSE_MS_MAX)).await;
        Ok(())
    }
}
