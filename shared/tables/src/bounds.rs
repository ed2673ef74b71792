//! The column bounds that a table's metadata keeps. No other column has any, so metadata holds no personal data.

use bytes::Bytes;
use parquet::basic::ConvertedType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;

use crate::{Contents, Error};

pub const PARTITION: &str = "kafka_partition";
pub const OFFSET: &str = "kafka_offset";
/// In microseconds.
pub const TIMESTAMP: &str = "kafka_timestamp";

/// Exact, because engines answer `max(kafka_offset)` from them alone.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub column: &'static str,
    pub least: i64,
    pub greatest: i64,
    pub nulls: Option<u64>,
}

pub fn of_file(file: &Bytes, contents: &Contents) -> Result<Vec<Bounds>, Error> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(file);
    let footer = footer.map_err(|error| Error::Refused(format!("a data file is not Parquet ({error})")))?;
    let rows = footer.file_metadata().num_rows();
    if u64::try_from(rows) != Ok(contents.rows) {
        return Err(Error::Refused(format!("a data file has {rows} rows, and is said to have {}", contents.rows)));
    }
    // Another engine's timestamps may be finer than a millisecond.
    let stated = contents.timestamps_ms.as_ref().filter(|_| contents.span.is_some()).and_then(|times| {
        let (least, greatest) = (times.start().checked_mul(1000)?, times.end().checked_mul(1000)?);
        Some(Bounds { column: TIMESTAMP, least, greatest, nulls: None })
    });
    let found = [of_column(&footer, PARTITION), of_column(&footer, OFFSET), of_column(&footer, TIMESTAMP).or(stated)];
    Ok(found.into_iter().flatten().collect())
}

fn of_column(footer: &ParquetMetaData, column: &'static str) -> Option<Bounds> {
    let columns = footer.file_metadata().schema_descr().columns();
    let at = columns.iter().position(|found| found.path().parts() == [column])?;
    if column == TIMESTAMP && columns[at].converted_type() != ConvertedType::TIMESTAMP_MICROS {
        return None;
    }
    let groups: Option<Vec<_>> = footer.row_groups().iter().map(|group| of_chunk(group.column(at), column)).collect();
    groups?.into_iter().reduce(|all, next| Bounds {
        column,
        least: all.least.min(next.least),
        greatest: all.greatest.max(next.greatest),
        nulls: all.nulls.zip(next.nulls).map(|(all, next)| all + next),
    })
}

fn of_chunk(chunk: &ColumnChunkMetaData, column: &'static str) -> Option<Bounds> {
    let statistics = chunk.statistics()?;
    let (least, greatest) = match statistics {
        Statistics::Int32(values) => (i64::from(*values.min_opt()?), i64::from(*values.max_opt()?)),
        Statistics::Int64(values) => (*values.min_opt()?, *values.max_opt()?),
        _ => return None,
    };
    Some(Bounds { column, least, greatest, nulls: statistics.null_count_opt() })
}
