//! What the administration APIs have in common.

use std::collections::BTreeMap;

use wadi_protocol::ErrorCode;

use crate::error::{Error, Result};
use crate::storage::concurrently;

/// Each topic that is created, changed or deleted takes a few writes, and each that is described some kilobytes.
pub const RESOURCES_PER_REQUEST_MAX: usize = 10_000;

const fn operations(codes: &[u8]) -> i32 {
    match codes {
        [] => 0,
        [code, rest @ ..] => 1 << *code | operations(rest),
    }
}

// All that each resource supports. The guard narrows these for a user who is not an admin.
/// Read, write, create, delete, alter, describe, describe configs and alter configs.
pub const TOPIC_OPERATIONS: i32 = operations(&[3, 4, 5, 6, 7, 8, 10, 11]);
/// Create, alter, describe, cluster action, describe configs, alter configs and idempotent write.
pub const CLUSTER_OPERATIONS: i32 = operations(&[5, 7, 8, 9, 10, 11, 12]);
/// Read, delete and describe.
pub const GROUP_OPERATIONS: i32 = operations(&[3, 6, 8]);

pub fn operations_if(asked: bool, operations: i32) -> i32 {
    if asked { operations } else { i32::MIN }
}

pub fn invalid_request(message: impl Into<String>) -> Error {
    Error::kafka(ErrorCode::INVALID_REQUEST, message)
}

pub fn check_resource_count(count: usize) -> Result<()> {
    if count <= RESOURCES_PER_REQUEST_MAX {
        return Ok(());
    }
    let message =
        format!("The request names {count} topics or resources, and the limit is {RESOURCES_PER_REQUEST_MAX}.");
    Err(Error::kafka(ErrorCode::POLICY_VIOLATION, message))
}

/// The first entry with each key, in order, and whether there were others.
pub fn distinct<'a, T, K: Ord>(entries: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<(&'a T, bool)> {
    let mut positions = BTreeMap::new();
    let mut firsts: Vec<(&T, bool)> = Vec::new();
    for entry in entries {
        let position = *positions.entry(key(entry)).or_insert(firsts.len());
        match firsts.get_mut(position) {
            Some((_, repeated)) => *repeated = true,
            None => firsts.push((entry, false)),
        }
    }
    firsts
}

/// Runs `work` once for each group, and gives its result or else the code and message for that group's entry.
pub async fn each_group<'a, T, F: Future<Output = Result<T>>>(
    group_ids: &'a [String],
    work: impl Fn(&'a str) -> F,
) -> Result<Vec<(String, Result<T, (ErrorCode, Option<String>)>)>> {
    check_resource_count(group_ids.len())?;
    let group_ids: Vec<&String> = distinct(group_ids, |group_id| group_id).into_iter().map(|(id, _)| id).collect();
    let results = concurrently(group_ids.iter().map(|group_id| work(group_id)).collect()).await;
    let explain =
        |result: Result<T>| result.map_err(|failure| failure.for_client(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    Ok(group_ids.into_iter().cloned().zip(results.into_iter().map(explain)).collect())
}

pub fn refuse_repeated(repeated: bool) -> Result<()> {
    if repeated { Err(invalid_request("Duplicate name: each may appear once in a request.")) } else { Ok(()) }
}

/// The code and message for one entry. After a storage failure the change may or may not have been made, which is
/// what a time-out means to Kafka's clients.
pub fn verdict(outcome: Result<()>) -> (ErrorCode, Option<String>) {
    outcome.map_or_else(|failure| failure.for_client(ErrorCode::REQUEST_TIMED_OUT), |()| (ErrorCode::NONE, None))
}
