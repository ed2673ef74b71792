//! The names of columns. Files are read by these rules, so a change needs a new format version.

pub const PARTITION: &str = "kafka_partition";
pub const OFFSET: &str = "kafka_offset";
pub const TIMESTAMP: &str = "kafka_timestamp";
pub const KEY: &str = "kafka_key";
pub const TYPED_KEY: &str = "kafka_key_typed";
pub const HEADERS: &str = "kafka_headers";
pub const TOMBSTONE: &str = "kafka_tombstone";
pub const JSON_VALUE: &str = "kafka_value";
pub const BYTES_VALUE: &str = "kafka_value_bytes";
/// In files, and not in tables.
pub const EXACT: &str = "_wadi_exact";
/// A value that is no record.
pub const LONE_VALUE: &str = "value";
/// The members of a JSON object that have no column.
pub const EXTRA: &str = "_extra";
/// Parquet can't hold a struct without fields.
pub const PLACEHOLDER: &str = "_empty";
pub const BRANCH_PREFIX: &str = "as_";
pub const SIBLING_MARK: &str = "__";

/// Glue takes 255, and a sibling's name is longer.
const NAME_BYTES_MAX: usize = 120;
/// The hidden columns of Iceberg, Delta and Spark.
const ENGINES_OWN: &str = "_file _pos _deleted _spec_id _partition _row_id _last_updated_sequence_number _metadata \
    _change_type _commit_version _commit_timestamp _change_ordinal _commit_snapshot_id";
const TYPE_WORDS: &str = "boolean int long float double decimal date timestamp string binary list map struct";

pub fn column_name(field: &str) -> String {
    let kept = &field[..field.floor_char_boundary(NAME_BYTES_MAX)];
    if kept.is_empty() { "_".to_owned() } else { kept.replace(|c: char| !c.is_alphanumeric(), "_") }
}

/// What a column is called among the table's own.
pub fn top_level_name(column: &str) -> String {
    let lower = column.to_lowercase();
    let is_reserved = lower.starts_with("kafka_") || lower == EXACT || ENGINES_OWN.split(' ').any(|own| own == lower);
    if is_reserved { format!("value_{column}") } else { column.to_owned() }
}

/// Whether `column` is `name` or one of its siblings.
pub fn is_column_of(column: &str, name: &str) -> bool {
    let is_word = |word: &str| TYPE_WORDS.split(' ').any(|known| known == word) || word.parse::<u32>().is_ok();
    column.strip_prefix(name).is_some_and(|rest| {
        rest.is_empty()
            || rest
                .strip_prefix(SIBLING_MARK)
                .is_some_and(|label| label.starts_with(char::is_alphabetic) && label.split('_').all(is_word))
    })
}

/// Whether a top-level column holds no field of the value. `kafka__long` is a sibling of the field `kafka`.
pub fn is_kafkas(column: &str) -> bool {
    column == EXACT || (column.starts_with("kafka_") && !is_column_of(column, "kafka"))
}
