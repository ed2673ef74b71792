//! CreateTopics 0-7. Any replication factor is accepted, and reported as 1: durability is the storage engine's.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, Request, Response,
};

use super::{Caller, admin};
use crate::access::quotas;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::concurrently;
use crate::topics::config::{self, Overrides};
use crate::topics::{self, Creation, Topic, TopicConfig, layout, names};

/// For a partition count or a replication factor.
const UNSPECIFIED: i8 = -1;

struct Plan {
    partitions: i32,
    config: TopicConfig,
}

pub async fn handle(cx: &Context<'_>, _: Caller<'_>, request: &Request) -> Result<Response> {
    admin::check_resource_count(request.topics.len())?;
    let asked = admin::distinct(&request.topics, |topic| &topic.name);
    let mut plans: Vec<Result<Plan>> = asked.iter().map(|(topic, _)| plan(cx, topic)).collect();
    layout::check_request_total(plans.iter().flatten().map(|plan| plan.partitions))?;
    refuse_collisions(&asked, &mut plans);
    let work = asked.into_iter().zip(plans).map(|((topic, repeated), plan)| async move {
        let outcome = async {
            admin::refuse_repeated(repeated)?;
            if let Ok(plan) = &plan {
                crate::lake::check_triggers(cx, &topic.name, None, &plan.config).await?;
            }
            create(cx, &topic.name, plan, request.validate_only).await
        };
        result(&topic.name, outcome.await)
    });
    Ok(Response { topics: concurrently(work.collect()).await, ..Response::default() })
}

fn plan(cx: &Context<'_>, topic: &CreatableTopic) -> Result<Plan> {
    let mut overrides = Overrides::new();
    for setting in &topic.configs {
        let value = setting.value.clone().ok_or_else(|| {
            config::invalid(format!("Null value not supported for topic config {}.", config::quoted(&setting.name)))
        })?;
        overrides.insert(setting.name.clone(), value);
    }
    let config = TopicConfig::check(overrides)?;
    topics::sql::check(cx, None, &config)?;
    crate::lake::check(cx, &topic.name, None, &config)?;
    let partitions = partition_count(cx, topic)?;
    layout::check_count(partitions)?;
    Ok(Plan { partitions, config })
}

fn partition_count(cx: &Context<'_>, topic: &CreatableTopic) -> Result<i32> {
    let default_count = topic.num_partitions == i32::from(UNSPECIFIED);
    let default_factor = topic.replication_factor == i16::from(UNSPECIFIED);
    if topic.assignments.is_empty() {
        if topic.replication_factor < 1 && !default_factor {
            let message = "Replication factor must be larger than 0, or -1 to use the default value.";
            return Err(Error::kafka(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        return Ok(if default_count { cx.settings().default_partitions } else { topic.num_partitions });
    }
    if !(default_count && default_factor) {
        let message = "With a manual partition assignment, the partition count and replication factor must be -1.";
        return Err(admin::invalid_request(message));
    }
    topic.assignments.iter().try_for_each(|it| layout::check_replicas(&it.broker_ids, cx.broker_ids()))?;
    let count = i32::try_from(topic.assignments.len()).unwrap_or(i32::MAX);
    let indexes: BTreeSet<i32> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
    if !indexes.into_iter().eq(0..count) {
        return Err(layout::bad_assignment("A manual assignment must name each partition from 0 upwards, once."));
    }
    Ok(count)
}

/// Among the request's own topics the first wins, so that validating gives the same answers as creating.
fn refuse_collisions(asked: &[(&CreatableTopic, bool)], plans: &mut [Result<Plan>]) {
    let mut firsts = BTreeMap::new();
    for ((topic, _), plan) in asked.iter().zip(plans).filter(|((_, repeated), plan)| !repeated && plan.is_ok()) {
        let first = *firsts.entry(names::collision_form(&topic.name)).or_insert(&topic.name);
        if *first != topic.name {
            *plan = Err(names::collision(&topic.name, first));
        }
    }
}

async fn create(cx: &Context<'_>, name: &str, plan: Result<Plan>, validate_only: bool) -> Result<Topic> {
    let exists = || Error::kafka(ErrorCode::TOPIC_ALREADY_EXISTS, format!("Topic '{name}' already exists."));
    match plan {
        Ok(plan) if !validate_only => match topics::create(cx, name, plan.partitions, &plan.config).await? {
            Creation::Created(topic) => Ok(topic),
            Creation::Exists(_) => Err(exists()),
        },
        // A fault of the name comes before any other, since tools go on when they hear that the topic exists.
        _ if topics::is_taken(cx, name).await? => Err(exists()),
        plan => {
            let Plan { partitions, config } = plan?;
            quotas::reserve_partitions(cx, name, 0, partitions, true).await?;
            Ok(Topic::new(name, Uuid::nil(), partitions, config))
        }
    }
}

fn result(name: &str, outcome: Result<Topic>) -> CreatableTopicResult {
    let mut result = CreatableTopicResult { name: name.to_owned(), ..Default::default() };
    if let Ok(topic) = &outcome {
        let configs = topic.config.describe().map(|entry| CreatableTopicConfigs {
            name: entry.effective.name.to_owned(),
            value: Some(entry.effective.value),
            config_source: entry.effective.source as i8,
            ..Default::default()
        });
        result.configs = Some(configs.collect());
        (result.topic_id, result.num_partitions, result.replication_factor) = (topic.id, topic.partitions, 1);
    }
    (result.error_code, result.error_message) = admin::verdict(outcome.map(drop));
    result
}
