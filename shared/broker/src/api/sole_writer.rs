//! A flush that holds one request, from a writer that is no front. It is accepted or refused as a whole.

use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Append, LoadedHead, Partition};
use crate::session::idempotency::Claim;
use crate::topics::{self, Topic, TopicRef};

/// What the batches get when another request has taken their idempotency key.
pub const KEY_TAKEN: ErrorCode = ErrorCode::CONCURRENT_TRANSACTIONS;

/// A writer with less time left than this no longer gives way, and one with twice as much does so in full.
const URGENT_MS: i64 = 6_000;
const GIVE_WAY_MS_MAX: i64 = 4_000;

#[derive(Clone)]
pub struct SoleWriter {
    /// As the writer has just read it, to choose partitions.
    pub topic: Topic,
    /// To be made once the records have passed their checks, and before any is committed.
    pub claim: Option<Claim>,
}

pub async fn find_topics(cx: &Context<'_>, names: &[TopicRef<'_>]) -> Result<Vec<Option<Topic>>> {
    match &cx.sole_writer {
        Some(writer) => Ok(vec![Some(writer.topic.clone()); names.len()]),
        None => topics::find(cx, names).await,
    }
}

/// What a writer has learnt of its rivals for a head. No front queues them, and every try that loses is billed.
#[derive(Default)]
pub struct Crowd {
    quickest_try_ms: Option<i64>,
    pauses: u32,
}

impl Crowd {
    /// After a lost try. Pauses, for twice as long each time, until two reads find that nobody is writing, since a read
    /// costs a fraction of a write. Gives that head. A writer with little time left tries again at once.
    pub async fn give_way(&mut self, cx: &Context<'_>, partition: Partition, try_ms: i64) -> Option<LoadedHead> {
        cx.sole_writer.as_ref()?;
        let try_ms = self.quickest_try_ms.map_or(try_ms, |quickest| quickest.min(try_ms)).clamp(0, GIVE_WAY_MS_MAX);
        self.quickest_try_ms = Some(try_ms);
        loop {
            let spare_ms = (cx.time_left_ms() - URGENT_MS).clamp(0, URGENT_MS);
            let ceiling_ms = (try_ms * (4 << self.pauses.min(8))).min(GIVE_WAY_MS_MAX) * spare_ms / URGENT_MS;
            if ceiling_ms == 0 {
                return None;
            }
            self.pauses += 1;
            cx.sleep_ms(cx.random() % ceiling_ms.unsigned_abs()).await;
            let before = log::head(cx, partition).await.ok()?.version;
            cx.sleep_ms(try_ms.min(ceiling_ms).unsigned_abs()).await;
            let loaded = log::head(cx, partition).await.ok()?;
            if loaded.version == before {
                return Some(loaded);
            }
        }
    }
}

/// Call once every batch has been checked. True if all are now refused, so that there is nothing to upload.
pub async fn refuse_together(cx: &Context<'_>, appends: &mut [Result<Append>]) -> Result<bool> {
    let Some(writer) = &cx.sole_writer else { return Ok(false) };
    let code = match &writer.claim {
        _ if !appends.iter().all(Append::is_sound) => ErrorCode::OPERATION_NOT_ATTEMPTED,
        Some(claim) if !claim.make(cx).await? => KEY_TAKEN,
        _ => return Ok(false),
    };
    for batch in appends.iter_mut().flatten().flat_map(|append| &mut append.batches).filter(|batch| batch.is_ok()) {
        *batch = Err(Error::kafka(code, ""));
    }
    Ok(true)
}
