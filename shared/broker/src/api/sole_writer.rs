//! A flush that holds one request, from a writer that is no front. It is accepted or refused as a whole.

use wadi_envelope::TimedId;
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Append, LoadedHead, Partition};
use crate::session::idempotency::Claim;
use crate::topics::{self, Topic, TopicRef};

/// What the batches get when another request has taken their idempotency key.
pub const KEY_TAKEN: ErrorCode = ErrorCode::CONCURRENT_TRANSACTIONS;

/// The first pause is up to so many times as long as the try that lost, and each next one up to `GROWTH` times the last.
const FIRST_PAUSE_TRIES: i64 = 8;
const GROWTH: i64 = 3;
/// A slower try has waited for an upload or a time-out, which says nothing of a crowd.
const TRY_MS_MAX: i64 = 400;
const PAUSE_MS_MAX: i64 = 16_000;
/// After pauses this long a crowd is thin enough, and its reads would only add to the load.
const WATCHFUL_PAUSE_MS_MAX: i64 = 6_000;

#[derive(Clone)]
pub struct SoleWriter {
    /// As the writer has just read it, to choose partitions.
    pub topic: Topic,
    /// To be made once the records have passed their checks, and before any is committed.
    pub claim: Option<Claim>,
    /// The flush, if it has not been sent before.
    pub first_send: Option<TimedId>,
}

/// Whether another call may have committed this flush. To look for one that has waited in a crowd is to read the pages
/// of all who passed it, and meanwhile the head changes again.
pub fn may_have_copy(cx: &Context<'_>, flush: TimedId) -> bool {
    cx.sole_writer.as_ref().is_none_or(|writer| writer.first_send != Some(flush))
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
    pause_ms_max: i64,
}

impl Crowd {
    /// After a lost try. Pauses, for longer each time, until two reads find that nobody is writing, since a read costs
    /// a fraction of a write. Gives that head. A store that is slow lengthens the pauses, through `try_ms`.
    pub async fn give_way(&mut self, cx: &Context<'_>, partition: Partition, try_ms: i64) -> Option<LoadedHead> {
        cx.sole_writer.as_ref()?;
        let try_ms = try_ms.clamp(1, TRY_MS_MAX);
        let first_ms_max = try_ms * FIRST_PAUSE_TRIES;
        loop {
            self.pause_ms_max = (self.pause_ms_max * GROWTH).max(first_ms_max).min(PAUSE_MS_MAX);
            let left_ms = (cx.time_left_ms() - 2 * try_ms).max(0);
            // Pauses shrink as the deadline nears, but not to nothing: a crowd that hurried would let nobody through.
            let ceiling_ms = self.pause_ms_max.min((left_ms / 3 * 2).max(first_ms_max));
            cx.sleep_ms((cx.random() % ceiling_ms.unsigned_abs()).min(left_ms.unsigned_abs())).await;
            if self.pause_ms_max >= WATCHFUL_PAUSE_MS_MAX || cx.time_left_ms() < first_ms_max {
                return None;
            }
            let before = log::head(cx, partition).await.ok()?.version;
            cx.sleep_ms(2 * try_ms.unsigned_abs()).await;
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
