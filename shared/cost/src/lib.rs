//! Prices, what measured usage costs at them, and what a described workload would. No I/O.

mod bill;
mod estimate;
mod prices;
mod workload;

pub use bigdecimal::BigDecimal;
pub use bill::{Bill, Quantities, exact, rounded};
pub use estimate::{Cluster, FrontMode};
pub use prices::Prices;
pub use workload::{Bursts, MONTH_SECONDS, Table, Workload};

const MONTH_HOURS: f64 = 730.0;
const GB: f64 = (1u64 << 30) as f64;
