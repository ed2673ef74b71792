//! The flags that say how a front behaves under load, which every program with a front shares.

use clap::{Args, value_parser};

use crate::Options;
use crate::limits::{MEMORY_MIB, MIB};

#[derive(Args, Debug)]
pub struct LoadFlags {
    /// The longest that a stream's records are gathered for one flush: by default 700 for Lambda, and 0 in wadi
    #[arg(long, env = "WADI_FLUSH_WAIT_MAX_MS", value_name = "MS")]
    #[arg(value_parser = value_parser!(i64).range(0..=5_000), allow_negative_numbers = true)]
    flush_wait_max_ms: Option<i64>,

    /// The memory for clients' requests and responses. Beyond it, clients are slowed down.
    #[arg(long, env = "WADI_MEMORY_BUDGET_MIB", value_name = "MIB", default_value_t = MEMORY_MIB)]
    #[arg(value_parser = value_parser!(u32).range(256..=65_536), allow_negative_numbers = true)]
    memory_budget_mib: u32,
}

impl LoadFlags {
    pub fn apply(&self, options: &mut Options) {
        options.flush_wait_ms_max = self.flush_wait_max_ms.unwrap_or(options.flush_wait_ms_max);
        options.divide_memory(self.memory_budget_mib as usize * MIB);
    }
}
