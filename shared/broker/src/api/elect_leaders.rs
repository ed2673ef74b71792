//! ElectLeaders 0-2. The one broker leads every partition, so no election is ever needed.

use wadi_protocol::ErrorCode;
use wadi_protocol::messages::elect_leaders::{PartitionResult, ReplicaElectionResult, Request, Response};

use super::{Caller, admin};
use crate::context::Context;
use crate::error::Result;
use crate::topics;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    if ![PREFERRED, UNCLEAN].contains(&request.election_type) {
        return Err(admin::invalid_request(format!("Unknown election type {}.", request.election_type)));
    }
    // Asked about every partition, Kafka leaves out those that need no election.
    let asked = request.topic_partitions.as_deref().unwrap_or_default();
    let names: Vec<&String> = asked.iter().map(|asked| &asked.topic).collect();
    let results = asked.iter().zip(topics::find_named(cx, names).await?).map(|(asked, topic)| {
        let result = |&partition_id: &i32| {
            let exists = topic.as_ref().is_some_and(|topic| topic.has_partition(partition_id));
            let error_code =
                if exists { ErrorCode::ELECTION_NOT_NEEDED } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION };
            PartitionResult { partition_id, error_code, error_message: None }
        };
        ReplicaElectionResult {
            topic: asked.topic.clone(),
            partition_result: asked.partitions.iter().map(result).collect(),
        }
    });
    Ok(Response { replica_election_results: results.collect(), ..Response::default() })
}
