//! AddPartitionsToTxn 0-3. Version 2 adds PRODUCER_FENCED. Later versions pass only between Kafka's brokers.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult, Request, Response,
};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::log::Partition;
use crate::topics::{self, TopicRef};
use crate::transactions::{self, Producer};

pub async fn handle(cx: &Context<'_>, caller: Caller<'_>, request: &Request) -> Result<Response> {
    let wanted = &request.v3_and_below_topics;
    let names: Vec<TopicRef> = wanted.iter().map(|topic| TopicRef::Name(&topic.name)).collect();
    let found = topics::find(cx, &names).await?;
    let locate = |at: usize, index: i32| {
        let topic = found[at].as_ref().filter(|topic| topic.has_partition(index))?;
        Some(Partition { topic_id: topic.id, index })
    };
    let partitions: Option<Vec<Partition>> = (wanted.iter().enumerate())
        .flat_map(|(at, topic)| topic.partitions.iter().map(move |index| locate(at, *index)))
        .collect();

    // All are added, or none.
    let outcome = match partitions {
        None => ErrorCode::OPERATION_NOT_ATTEMPTED,
        Some(partitions) => {
            let producer = Producer {
                transactional_id: &request.v3_and_below_transactional_id,
                id: request.v3_and_below_producer_id,
                epoch: request.v3_and_below_producer_epoch,
            };
            let added = transactions::add_partitions(cx, producer, &partitions).await;
            added.map_err(|error| transactions::refusal(error, caller.version >= 2))?;
            ErrorCode::NONE
        }
    };
    let results = wanted.iter().enumerate().map(|(at, topic)| {
        let result = |index: &i32| AddPartitionsToTxnPartitionResult {
            partition_index: *index,
            partition_error_code: locate(at, *index).map_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, |_| outcome),
        };
        let results_by_partition = topic.partitions.iter().map(result).collect();
        AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition }
    });
    Ok(Response { results_by_topic_v3_and_below: results.collect(), ..Response::default() })
}
