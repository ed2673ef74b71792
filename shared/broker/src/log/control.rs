//! Changes to a log that append nothing.

use wadi_protocol::ErrorCode;

use super::{Partition, head};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::Saved;

/// After this, nothing is ever appended to the partition. Gives a time that none of its flushes is newer than.
pub async fn seal(cx: &Context<'_>, partition: Partition) -> Result<i64> {
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let mut loaded = head(cx, partition).await?;
        if std::mem::replace(&mut loaded.head.sealed, true) || matches!(loaded.commit(cx).await?, Saved::Applied(_)) {
            return Ok(loaded.head.newest_flush_ms());
        }
        attempt += 1;
    }
}

/// Hides the records before `offset` (`None`: all of them) and gives the new start. Upkeep then frees their bytes.
pub async fn advance_start(cx: &Context<'_>, partition: Partition, mut offset: Option<i64>) -> Result<i64> {
    let mut attempt = 0;
    loop {
        cx.pace(attempt).await?;
        let mut loaded = head(cx, partition).await?;
        loaded.check_unsealed()?;
        let (start, end) = (loaded.head.start, loaded.head.end);
        let offset = *offset.get_or_insert(end);
        if !(0..=end).contains(&offset) {
            let message = format!("Offset {offset} is outside the partition, which ends at {end}.");
            return Err(Error::kafka(ErrorCode::OFFSET_OUT_OF_RANGE, message));
        }
        if offset <= start {
            return Ok(start);
        }
        loaded.mark_dirty(cx).await?;
        loaded.head.start = offset;
        if matches!(loaded.commit(cx).await?, Saved::Applied(_)) {
            return Ok(offset);
        }
        attempt += 1;
    }
}
