//! Listing, describing, creating and configuring topics.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wadi_broker::Resource;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::create_partitions::{self, CreatePartitionsTopic};
use wadi_protocol::messages::create_topics::{self, CreatableTopic, CreatableTopicConfig};
use wadi_protocol::messages::describe_configs::{self, DescribeConfigsResource, SET_ON_TOPIC};
use wadi_protocol::messages::incremental_alter_configs::{self, AlterConfigsResource, AlterableConfig, DELETE, SET};
use wadi_protocol::messages::list_offsets::{EARLIEST, LATEST};
use wadi_protocol::messages::metadata;

use super::Call;
use crate::kafka::{self, ask, only};
use crate::problem::{Problem, Result, check};

/// No string in it can then be too long for Kafka's protocol.
const SETTINGS_BYTES_MAX: usize = 32_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    partitions: Option<i32>,
    #[serde(default)]
    config: BTreeMap<String, Value>,
}

/// `None` is the default.
type Config = Vec<(String, Option<String>)>;

pub async fn list(Call { session, .. }: Call) -> Result<Response> {
    let response = ask!(session, Metadata, 12, metadata::Request { topics: None, ..Default::default() });
    check(response.error_code, None)?;
    let topics = response.topics.iter().map(|topic| json!({"name": topic.name, "partitions": topic.partitions.len()}));
    Ok(Json(json!({"topics": topics.collect::<Vec<_>>()})).into_response())
}

pub async fn describe(Call { session, topic, .. }: Call) -> Result<Response> {
    let partitions = kafka::partitions(&session, &topic, None).await?;
    let starts = kafka::positions_at(&session, &topic, &partitions, EARLIEST).await?;
    let ends = kafka::positions_at(&session, &topic, &partitions, LATEST).await?;
    let range = |((partition, start), end)| json!({"partition": partition, "start": start, "end": end});
    let offsets: Vec<Value> = starts.into_iter().zip(ends.into_values()).map(range).collect();
    let mut described = json!({"name": topic, "partitions": partitions.len(), "offsets": offsets});

    let resource_type = Resource::Topic as i8;
    let resources = vec![DescribeConfigsResource { resource_type, resource_name: topic, configuration_keys: None }];
    let found =
        only(ask!(session, DescribeConfigs, 4, describe_configs::Request { resources, ..Default::default() }).results)?;
    if found.error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED {
        check(found.error_code, found.error_message)?;
        let own = found.configs.into_iter().filter(|setting| setting.config_source == SET_ON_TOPIC);
        described["config"] = own.map(|setting| (setting.name, setting.value)).collect();
    }
    Ok(Json(described).into_response())
}

pub async fn put(call: Call) -> Result<Response> {
    let Settings { partitions, config } = call.json(SETTINGS_BYTES_MAX)?;
    if partitions.is_some_and(|count| count < 1) {
        return Err(Problem::of_kafka(
            ErrorCode::INVALID_PARTITIONS,
            Some("A topic has at least 1 partition.".to_owned()),
        ));
    }
    let config = config.into_iter().map(setting).collect::<Result<Config>>()?;
    let present = kafka::partition_count(&call.session, &call.topic).await;
    let answer = |status, count: i32| (status, Json(json!({"name": call.topic, "partitions": count}))).into_response();
    // Whoever may create a topic need not be allowed to describe it, so creating gets the last word.
    let present = match present {
        Ok(count) => count,
        Err(_) => match create(&call, partitions, &config).await? {
            Some(count) => return Ok(answer(StatusCode::CREATED, count)),
            None => kafka::partition_count(&call.session, &call.topic).await?,
        },
    };
    let grown = partitions.filter(|count| *count != present);
    // Settings are refused as a whole, so with this check first, a refusal of either part changes nothing.
    grow(&call, grown, true).await?;
    configure(&call, config).await?;
    grow(&call, grown, false).await?;
    Ok(answer(StatusCode::OK, grown.unwrap_or(present)))
}

fn setting((name, value): (String, Value)) -> Result<(String, Option<String>)> {
    match value {
        Value::Null => Ok((name, None)),
        Value::String(text) => Ok((name, Some(text))),
        Value::Number(_) | Value::Bool(_) => Ok((name, Some(value.to_string()))),
        _ => Err(Problem::invalid(format!("The setting {name:?} must be a string, a number, a boolean or null."))),
    }
}

/// The partition count, or `None` if the topic exists.
async fn create(Call { session, topic, .. }: &Call, partitions: Option<i32>, config: &Config) -> Result<Option<i32>> {
    let set = config.iter().filter(|(_, value)| value.is_some()).cloned();
    let topics = vec![CreatableTopic {
        name: topic.clone(),
        num_partitions: partitions.unwrap_or(-1),
        replication_factor: -1,
        assignments: Vec::new(),
        configs: set.map(|(name, value)| CreatableTopicConfig { name, value }).collect(),
    }];
    let created = only(ask!(session, CreateTopics, 7, create_topics::Request { topics, ..Default::default() }).topics)?;
    if created.error_code == ErrorCode::TOPIC_ALREADY_EXISTS {
        return Ok(None);
    }
    check(created.error_code, created.error_message)?;
    Ok(Some(created.num_partitions))
}

async fn grow(call: &Call, count: Option<i32>, validate_only: bool) -> Result<()> {
    let Some(count) = count else { return Ok(()) };
    let topics = vec![CreatePartitionsTopic { name: call.topic.clone(), count, assignments: None }];
    let request = create_partitions::Request { topics, validate_only, ..Default::default() };
    let grown = only(ask!(call.session, CreatePartitions, 3, request).results)?;
    // The same request may be running twice.
    if grown.error_code == ErrorCode::INVALID_PARTITIONS
        && kafka::partition_count(&call.session, &call.topic).await? == count
    {
        return Ok(());
    }
    check(grown.error_code, grown.error_message)
}

async fn configure(Call { session, topic, .. }: &Call, config: Config) -> Result<()> {
    if config.is_empty() {
        return Ok(());
    }
    let edit = |(name, value): (String, Option<String>)| AlterableConfig {
        name,
        config_operation: if value.is_some() { SET } else { DELETE },
        value,
    };
    let (resource_type, configs) = (Resource::Topic as i8, config.into_iter().map(edit).collect());
    let resources = vec![AlterConfigsResource { resource_type, resource_name: topic.clone(), configs }];
    let request = incremental_alter_configs::Request { resources, validate_only: false };
    let altered = only(ask!(session, IncrementalAlterConfigs, 1, request).responses)?;
    check(altered.error_code, altered.error_message)
}
