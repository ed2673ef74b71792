//! Calls and replies that are too large for one invocation pass through blobs, which upkeep collects as it does
//! the uploads of failed flushes.

use bytes::Bytes;
use futures::future::try_join_all;
use prost::Message;
use wadi_envelope::{Assemble, Call, Part, ReadReply, Reply, StoredReply, TimedId};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::key_number;
use crate::upkeep::due;

/// Enough for the largest frame that a front accepts.
const PARTS_MAX: u32 = 32;
const FRONT_AHEAD_MS_MAX: i64 = 3_600_000;
/// Holds every blob that is named by a time and may end up with nothing pointing at it.
pub const UPLOADS_PREFIX: &str = "uploads/";

/// Uploads sort by the time of their id.
pub fn upload_name(id: TimedId, suffix: impl std::fmt::Display) -> String {
    format!("{UPLOADS_PREFIX}{}-{:016x}-{suffix}", key_number(id.time_ms), id.nonce)
}

pub async fn upload(cx: &Context<'_>, name: &str, bytes: Bytes) -> Result<()> {
    due::schedule_sweep(cx).await?;
    cx.storage().put_blob(name, bytes).await
}

fn part_name(id: TimedId, index: u32) -> String {
    upload_name(id, format_args!("part{index}"))
}

pub async fn store_part(cx: &Context<'_>, part: Part) -> Result<()> {
    // Upkeep collects by age, so it would leave this one until then.
    if part.id.time_ms > cx.now_ms() + FRONT_AHEAD_MS_MAX {
        return Err(Error::Unavailable("a part is dated in the future: correct the front's clock".to_owned()));
    }
    upload(cx, &part_name(part.id, part.index), part.bytes).await
}

pub async fn assemble(cx: &Context<'_>, assemble: Assemble) -> Result<Call> {
    if assemble.count > PARTS_MAX {
        return Err(Error::Unavailable(format!("a call has {} parts, and the limit is {PARTS_MAX}", assemble.count)));
    }
    let parts = try_join_all((0..assemble.count).map(|index| read(cx, part_name(assemble.id, index), None))).await?;
    Call::decode(Bytes::from(parts.concat()))
        .map_err(|cause| Error::Unreadable(format!("a call's parts do not fit together: {cause}")))
}

pub async fn store_reply(cx: &Context<'_>, reply: &Reply) -> Result<StoredReply> {
    let (id, bytes) = (cx.timed_id(), reply.encode_to_vec());
    let size = bytes.len() as u64;
    upload(cx, &upload_name(id, "reply"), bytes.into()).await?;
    Ok(StoredReply { id, size })
}

pub async fn read_reply(cx: &Context<'_>, range: ReadReply) -> Result<Bytes> {
    read(cx, upload_name(range.id, "reply"), Some(range.start..range.end)).await
}

async fn read(cx: &Context<'_>, name: String, range: Option<std::ops::Range<u64>>) -> Result<Bytes> {
    let bytes = cx.storage().get_blob(&name, range).await?;
    bytes.ok_or_else(|| Error::Unavailable(format!("{name} was collected before it was read")))
}
