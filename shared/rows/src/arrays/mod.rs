//! Between cells and Arrow's arrays.

mod build;
mod conform;
mod read;

pub use build::{Builder, SLOT_BYTES};
pub use conform::{are_alike, conform_columns, field_id, weight};
pub use read::cell_at;
