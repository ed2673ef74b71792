//! OffsetDelete 0.

use wadi_protocol::messages::offset_delete::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic, Request, Response,
};

use super::Caller;
use crate::context::Context;
use crate::error::Result;
use crate::offsets;

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    let wanted: Vec<(&str, Vec<i32>)> = (request.topics.iter())
        .map(|topic| (&*topic.name, topic.partitions.iter().map(|partition| partition.partition_index).collect()))
        .collect();
    let codes = offsets::delete(cx, &request.group_id, &wanted).await?;
    let topics = wanted.into_iter().zip(codes).map(|((name, partitions), codes)| {
        let partition = |(partition_index, error_code)| OffsetDeleteResponsePartition { partition_index, error_code };
        let partitions = partitions.into_iter().zip(codes).map(partition).collect();
        OffsetDeleteResponseTopic { name: name.to_owned(), partitions }
    });
    Ok(Response { topics: topics.collect(), ..Response::default() })
}
