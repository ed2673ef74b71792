use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;
use wadi_envelope::{
    Call, CallBody, Done, KafkaRequest, Message, RAW_BYTES_MAX, Reply, ReplyBody, StoredReply, TimedId, Watch,
};
use wadi_front::{InParts, Transport, TransportError};

/// Echoes a request's body, within Lambda's limits.
#[derive(Default)]
struct Echo {
    parts: Mutex<BTreeMap<u32, Bytes>>,
    stored_reply: Mutex<Bytes>,
    failing_kind: &'static str,
}

#[async_trait]
impl Transport for Echo {
    async fn call(&self, mut call: Call) -> Result<Reply, TransportError> {
        assert!(call.encoded_len() < RAW_BYTES_MAX + 100);
        assert_eq!((call.front_id, call.deadline_ms), (3, 4));
        if call.kind() == self.failing_kind {
            return Err(TransportError::Unknown("lost".into()));
        }
        if let Some(CallBody::Assemble(assemble)) = call.body {
            let parts = self.parts.lock().unwrap();
            let parts: Vec<Bytes> = (0..assemble.count).map(|index| parts[&index].clone()).collect();
            call = Call::decode(&parts.concat()[..]).unwrap();
        }
        let reply = match call.body.unwrap() {
            CallBody::Part(part) => {
                self.parts.lock().unwrap().insert(part.index, part.bytes);
                ReplyBody::Done(Done {}).into()
            }
            CallBody::ReadReply(range) => {
                let stored = self.stored_reply.lock().unwrap();
                ReplyBody::Chunk(stored.slice(range.start as usize..range.end as usize)).into()
            }
            CallBody::Request(request) => echo(request.body),
            other => panic!("{other:?}"),
        };
        let size = reply.encoded_len() as u64;
        if call.reply_bytes_max == 0 || size <= call.reply_bytes_max {
            assert!(size < RAW_BYTES_MAX as u64 + 100);
            return Ok(reply);
        }
        *self.stored_reply.lock().unwrap() = reply.encode_to_vec().into();
        Ok(ReplyBody::Stored(StoredReply { id: TimedId::default(), size }).into())
    }
}

fn echo(body: Bytes) -> Reply {
    Reply { changed: vec![Watch::default()], body: Some(ReplyBody::Chunk(body)), ..Reply::default() }
}

fn pattern(size: usize) -> Bytes {
    let mut bytes = Vec::from_iter(0..251).repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes.into()
}

async fn send(failing_kind: &'static str, body: Bytes) -> Result<Reply, TransportError> {
    let body = Some(CallBody::Request(KafkaRequest { body, ..KafkaRequest::default() }));
    let transport = InParts::new(Echo { failing_kind, ..Echo::default() });
    transport.call(Call { front_id: 3, deadline_ms: 4, body, ..Call::default() }).await
}

#[tokio::test]
async fn calls_and_replies_of_any_size_arrive_whole() {
    for size in [0, RAW_BYTES_MAX - 7, RAW_BYTES_MAX, 2 * RAW_BYTES_MAX - 7, 4 * RAW_BYTES_MAX + 1] {
        assert!(send("", pattern(size)).await == Ok(echo(pattern(size))), "{size}");
    }
}

#[tokio::test]
async fn a_call_that_fits_is_not_split() {
    assert!(send("part", pattern(RAW_BYTES_MAX - 100)).await.is_ok());
}

#[tokio::test]
async fn only_a_failed_part_means_that_the_call_never_ran() {
    let large = pattern(RAW_BYTES_MAX + 1);

    assert!(matches!(send("part", large.clone()).await, Err(TransportError::NeverRan(_))));
    assert!(matches!(send("assemble", large.clone()).await, Err(TransportError::Unknown(_))));
    assert!(matches!(send("read-reply", large).await, Err(TransportError::Unknown(_))));
}
