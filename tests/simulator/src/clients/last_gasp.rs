//! A flush that dies on a quiet cluster, where no later write can make up for what it left undone.

use wadi_broker::Error;
use wadi_envelope::{Call, CallBody, Flush, FlushBatch, FlushPartition, FlushProducer, TimedId};
use wadi_protocol::records::{Batch, BatchOptions};

use crate::dice::{self, between};
use crate::history::Draft;
use crate::mix::Topic;
use crate::timeline::{unix_ms, within};
use crate::world::World;

/// About as many as the first flush after a pause makes, one after another.
const REQUESTS: i64 = 10;

pub async fn die_in_a_flush(world: &World) -> Result<(), Error> {
    let (topic, writer) = (Topic::Events, world.history().new_writer());
    let id = world.history().new_record(Draft { writer, topic, partition: Some(0), transaction: None, source: None });
    world.history().sending(&[id]);
    let batch = Batch::build(&[world.history().record(id)], &BatchOptions::default());
    let records = batch.map_err(|cause| Error::Unreadable(cause.to_string()))?.bytes().clone();
    let batches = vec![FlushBatch { producer: 0, records }];
    let flush = Flush {
        id: TimedId { time_ms: unix_ms(), nonce: dice::next() },
        producers: vec![FlushProducer { version: 9, ..FlushProducer::default() }],
        partitions: vec![FlushPartition { topic: topic.name().to_owned(), batches, ..FlushPartition::default() }],
    };
    let call = Call { deadline_ms: unix_ms() + 8_000, body: Some(CallBody::Flush(flush)), ..Call::default() };
    let broker = world.functions.any().await?;
    within(between(0, REQUESTS * world.mix.latency_ms), broker.handle(call)).await;
    Ok(())
}
