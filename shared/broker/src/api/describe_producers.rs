//! DescribeProducers 0. A producer's last timestamp is the broker's time of its last write.

use std::collections::BTreeSet;

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::describe_producers::{PartitionResponse, ProducerState, Request, Response, TopicResponse};

use super::Caller;
use super::partitions::locate;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::log::{self, Partition, Producer};
use crate::storage::concurrently;
use crate::topics::{self, TopicRef, names};

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let found = topics::find_named(cx, request.topics.iter().map(|topic| &topic.name)).await?;
    // Each partition is answered once, or a small request could have a huge response.
    let mut seen = BTreeSet::new();
    let (mut answers, mut counts) = (Vec::new(), Vec::new());
    for (asked, topic) in request.topics.iter().zip(&found) {
        let before = answers.len();
        for index in asked.partition_indexes.iter().filter(|index| seen.insert((&asked.name, **index))) {
            let partition = match names::check(&asked.name) {
                Ok(()) => locate(TopicRef::Name(&asked.name), topic.as_ref(), *index),
                Err(_) => Err(Error::kafka(ErrorCode::INVALID_TOPIC_EXCEPTION, "No topic can have this name.")),
            };
            answers.push(answer(cx, *index, partition));
        }
        counts.push(answers.len() - before);
    }
    let mut answers = concurrently(answers).await.into_iter();
    let topics = request.topics.iter().zip(counts).map(|(asked, count)| TopicResponse {
        name: asked.name.clone(),
        partitions: answers.by_ref().take(count).collect(),
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}

async fn answer(cx: &Context<'_>, partition_index: i32, partition: Result<Partition>) -> PartitionResponse {
    let producers = async {
        cx.check_deadline()?;
        log::producers(cx, partition?).await
    };
    let ((error_code, error_message), active_producers) = match producers.await {
        Ok(producers) => ((ErrorCode::NONE, None), producers.into_iter().map(describe).collect()),
        Err(failure) => (failure.for_client(ErrorCode::KAFKA_STORAGE_ERROR), Vec::new()),
    };
    PartitionResponse { partition_index, error_code, error_message, active_producers }
}

fn describe((producer, open_since): (Producer, Option<i64>)) -> ProducerState {
    ProducerState {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        last_sequence: producer.last_sequence(),
        last_timestamp: producer.written_ms,
        // Kafka learns it from the producer's first marker, and Wadi's coordinator never changes.
        coordinator_epoch: if producer.closed_transaction > 0 { 0 } else { -1 },
        current_txn_start_offset: open_since.unwrap_or(-1),
    }
}
