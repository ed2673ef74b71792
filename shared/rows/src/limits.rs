//! What one schema, record or table may cost.

use wadi_schema::Invalid;

/// Deeper parts of a schema become JSON text. A repeated message is two of the 32 levels that a table may have.
/// Files are read by this rule, so a change needs a new format version.
pub const LEVELS_MAX: usize = 15;
/// One schema's columns, nested ones included. Files are read by this rule too.
pub const SCHEMA_COLUMNS_MAX: usize = 2_000;
/// Parquet's writer holds buffers for each column.
pub const TABLE_COLUMNS_MAX: usize = 4_000;
/// A few bytes can stand for any number of values, and each takes 32 bytes while its row is made.
pub const VALUES_MAX: usize = 1_000_000;
/// Text that comes from the schema, such as an enum's symbol, counts as one value for this many bytes.
const TEXT_BYTES_PER_VALUE: usize = 32;
/// The schemas in one footer. Records of any further schema are kept raw.
pub const FOOTER_SCHEMA_BYTES_MAX: usize = 4 * 1024 * 1024;
/// How many schemas a converter keeps ready.
pub const REMEMBERED_MAX: usize = 256;

/// Counts one record's values.
#[derive(Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    #[inline]
    pub fn spend(&mut self, values: usize) -> Result<(), Invalid> {
        self.spent = self.spent.saturating_add(values);
        if self.spent <= VALUES_MAX {
            Ok(())
        } else {
            Err(Invalid::new(format_args!("its row would have more than {VALUES_MAX} values")))
        }
    }

    pub fn spend_on_text(&mut self, text: &str) -> Result<(), Invalid> {
        self.spend(text.len() / TEXT_BYTES_PER_VALUE)
    }
}

/// Counts one schema's columns while they are planned.
pub struct Room(usize);

impl Room {
    /// The deepest plan that has few enough columns. `plan` is told how many levels it may have.
    pub fn deepest<T>(mut plan: impl FnMut(usize, &mut Self) -> Option<T>) -> Result<T, Invalid> {
        let found = (1..=LEVELS_MAX).rev().find_map(|levels| plan(levels, &mut Self(SCHEMA_COLUMNS_MAX + 1)));
        found.ok_or_else(|| Invalid::new(format_args!("its schema has more than {SCHEMA_COLUMNS_MAX} fields")))
    }

    pub fn take_column(&mut self) -> Option<()> {
        self.0.checked_sub(1).map(|left| self.0 = left)
    }
}
