//! Calls and replies that are too large for one invocation.

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use wadi_envelope::{
    Assemble, Call, CallBody, Message, Part, RAW_BYTES_MAX, ReadReply, Reply, ReplyBody, StoredReply, TimedId,
};

use crate::limits::MIB;
use crate::transport::{Transport, TransportError, unix_ms};

/// Of one call or reply.
const PARTS_IN_FLIGHT_MAX: usize = 4;
const STORED_REPLY_BYTES_MAX: u64 = 256 * MIB as u64;
/// The call has run by then, so losing its reply to one failed read would be a waste.
const READ_ATTEMPTS_MAX: usize = 3;

/// Carries calls and replies of any size over a transport that takes [`RAW_BYTES_MAX`] at a time.
pub struct InParts<T>(T);

#[async_trait]
impl<T: Transport> Transport for InParts<T> {
    async fn call(&self, mut call: Call) -> Result<Reply, TransportError> {
        call.reply_bytes_max = RAW_BYTES_MAX as u64;
        let blank = Call {
            front_id: call.front_id,
            deadline_ms: call.deadline_ms,
            grants: call.grants.clone(),
            ..Call::default()
        };
        if call.encoded_len() > RAW_BYTES_MAX {
            let assemble = self.store(&blank, call.encode_to_vec().into()).await?;
            call.body = Some(CallBody::Assemble(assemble));
        }
        let mut reply = self.0.call(call).await?;
        if let Some(ReplyBody::Stored(stored)) = reply.body {
            let whole = self.read(&blank, stored).await.map_err(|cause| {
                TransportError::Unknown(format!("a reply of {} bytes could not be read: {cause}", stored.size))
            })?;
            reply.body = whole.body;
            reply.changed.extend(whole.changed);
        }
        Ok(reply)
    }
}

impl<T: Transport> InParts<T> {
    pub fn new(transport: T) -> Self {
        Self(transport)
    }

    async fn store(&self, blank: &Call, encoded: Bytes) -> Result<Assemble, TransportError> {
        let id = TimedId { time_ms: unix_ms(), nonce: rand::random() };
        let count = encoded.len().div_ceil(RAW_BYTES_MAX) as u32;
        stream::iter(0..count)
            .map(|index| {
                let start = index as usize * RAW_BYTES_MAX;
                let bytes = encoded.slice(start..encoded.len().min(start + RAW_BYTES_MAX));
                self.send(blank, CallBody::Part(Part { id, index, bytes }))
            })
            .buffer_unordered(PARTS_IN_FLIGHT_MAX)
            .try_for_each(|reply| async move {
                match reply {
                    ReplyBody::Done(_) => Ok(()),
                    _ => Err("the reply is of the wrong kind".to_owned()),
                }
            })
            .await
            // Whatever became of the parts, nothing runs without the Assemble call.
            .map_err(|cause| TransportError::NeverRan(format!("a part of a large call was not stored: {cause}")))?;
        Ok(Assemble { id, count })
    }

    async fn read(&self, blank: &Call, StoredReply { id, size }: StoredReply) -> Result<Reply, String> {
        if size > STORED_REPLY_BYTES_MAX {
            return Err(format!("the limit is {STORED_REPLY_BYTES_MAX}"));
        }
        let mut chunks = stream::iter((0..size).step_by(RAW_BYTES_MAX))
            .map(|start| self.read_range(blank, ReadReply { id, start, end: size.min(start + RAW_BYTES_MAX as u64) }))
            .buffered(PARTS_IN_FLIGHT_MAX);
        let mut encoded = BytesMut::with_capacity(size as usize);
        while let Some(chunk) = chunks.try_next().await? {
            encoded.extend_from_slice(&chunk);
        }
        Reply::decode(encoded.freeze()).map_err(|error| error.to_string())
    }

    async fn read_range(&self, blank: &Call, range: ReadReply) -> Result<Bytes, String> {
        let mut cause = String::new();
        for _ in 0..READ_ATTEMPTS_MAX {
            cause = match self.send(blank, CallBody::ReadReply(range)).await {
                Ok(ReplyBody::Chunk(chunk)) if chunk.len() as u64 == range.end - range.start => return Ok(chunk),
                Ok(_) => format!("the handler did not return bytes {}..{}", range.start, range.end),
                Err(cause) => cause,
            };
        }
        Err(cause)
    }

    async fn send(&self, blank: &Call, body: CallBody) -> Result<ReplyBody, String> {
        let call = Call { body: Some(body), ..blank.clone() };
        match self.0.call(call).await.map_err(|error| error.to_string())?.body {
            Some(ReplyBody::Failure(failure)) => Err(failure.message),
            body => body.ok_or_else(|| "the reply is of an unknown kind".to_owned()),
        }
    }
}
