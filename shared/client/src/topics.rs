//! Creating, describing, changing and deleting topics.

use std::collections::BTreeMap;

use wadi_protocol::messages::create_partitions::{self, CreatePartitionsTopic};
use wadi_protocol::messages::create_topics::{self, CreatableTopic, CreatableTopicConfig};
use wadi_protocol::messages::delete_topics;
use wadi_protocol::messages::describe_configs::{self, DescribeConfigsResource, SET_ON_TOPIC};
use wadi_protocol::messages::incremental_alter_configs::{self, AlterConfigsResource, AlterableConfig, DELETE, SET};
use wadi_protocol::messages::metadata::{MetadataResponsePartition, MetadataResponseTopic};
use wadi_protocol::{ErrorCode, Uuid};

use crate::{Cluster, Error, Partition, Result};

const TOPIC_RESOURCE: i8 = 2;
const NO_SOURCE_GIVEN: i8 = -1;

pub struct Topic {
    pub name: String,
    /// Nil from a broker that has no topic ids.
    pub id: Uuid,
    pub is_internal: bool,
    /// In order of index.
    pub leadership: Vec<MetadataResponsePartition>,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    /// `None` leaves these to the broker.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: &'a BTreeMap<String, String>,
}

pub struct TopicSetting {
    pub value: Option<String>,
    /// Rather than taken from the broker's defaults.
    pub is_own: bool,
}

impl Topic {
    fn from(mut topic: MetadataResponseTopic) -> Result<Self> {
        let name = topic.name.unwrap_or_default();
        Error::check(topic.error_code, None, format_args!("use the topic {name:?}"))?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        Ok(Self { name, id: topic.topic_id, is_internal: topic.is_internal, leadership: topic.partitions })
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.leadership.iter().map(|it| Partition { topic: self.name.clone(), index: it.partition_index }).collect()
    }

    /// These partitions, or all if none is named. There is at least one.
    pub fn select(&self, indexes: &[i32]) -> Result<Vec<Partition>> {
        let (name, mut partitions) = (&self.name, self.partitions());
        let count = partitions.len();
        if let Some(index) = indexes.iter().chain(&[0]).find(|index| !partitions.iter().any(|it| it.index == **index)) {
            return Err(Error::Other(format!("{name:?} has no partition {index}: it has {count}, numbered from 0")));
        }
        partitions.retain(|partition| indexes.is_empty() || indexes.contains(&partition.index));
        Ok(partitions)
    }
}

impl Cluster {
    /// In order of name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        let list = async || self.metadata(None, false).await?.topics.into_iter().map(Topic::from).collect();
        let mut topics: Vec<Topic> = self.retrying(list).await?;
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(topics)
    }

    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.await_topic(name, false, 0).await
    }

    /// Has the broker create it, if the broker does that.
    pub async fn topic_to_write(&self, name: &str) -> Result<Topic> {
        self.await_topic(name, true, 0).await
    }

    /// Brokers learn of a change one by one, so `partitions_min` says what was just made and is worth waiting for.
    async fn await_topic(&self, name: &str, may_create: bool, partitions_min: i32) -> Result<Topic> {
        // Kafka denies a topic while it is creating it on demand.
        let mut denials_left = if may_create { 4 } else { 0 };
        self.retrying(async || {
            let found = self.metadata(Some(&[name]), may_create).await?.topics.pop();
            let topic = Topic::from(found.ok_or_else(|| Error::unanswered(format_args!("use the topic {name:?}")))?);
            let is_behind = match &topic {
                Ok(topic) => (topic.leadership.len() as i32) < partitions_min,
                Err(error) if error.code() == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                    denials_left -= 1;
                    partitions_min > 0 || denials_left >= 0
                }
                Err(_) => false,
            };
            if is_behind { Err(Error::Unreachable(format!("the brokers have yet to hear of {name:?}"))) } else { topic }
        })
        .await
    }

    pub async fn create_topic(&self, new: NewTopic<'_>) -> Result<Topic> {
        let setting =
            |(name, value): (&String, &String)| CreatableTopicConfig { name: name.clone(), value: Some(value.clone()) };
        let topic = CreatableTopic {
            name: new.name.to_owned(),
            num_partitions: new.partitions.unwrap_or(-1),
            replication_factor: new.replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            configs: new.settings.iter().map(setting).collect(),
        };
        let request =
            create_topics::Request { topics: vec![topic], timeout_ms: self.patience_ms(), validate_only: false };
        let action = format!("create the topic {:?}", new.name);
        let already_done = self.topic(new.name).await.is_err().then_some(ErrorCode::TOPIC_ALREADY_EXISTS);
        self.change(&action, already_done, async || {
            Ok(self.ask_controller(request.clone()).await?.topics.pop().map(|it| (it.error_code, it.error_message)))
        })
        .await?;
        self.await_topic(new.name, false, new.partitions.unwrap_or(1)).await
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let (topic_names, timeout_ms) = (vec![name.to_owned()], self.patience_ms());
        let request = delete_topics::Request { topic_names, timeout_ms, ..Default::default() };
        let already_done = self.topic(name).await.is_ok().then_some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        self.change(&format!("delete the topic {name:?}"), already_done, async || {
            Ok(self.ask_controller(request.clone()).await?.responses.pop().map(|it| (it.error_code, it.error_message)))
        })
        .await
    }

    pub async fn grow_topic(&self, name: &str, count: i32) -> Result<Topic> {
        let topics = vec![CreatePartitionsTopic { name: name.to_owned(), count, assignments: None }];
        let request = create_partitions::Request { topics, timeout_ms: self.patience_ms(), validate_only: false };
        self.change(&format!("give {name:?} {count} partitions"), Some(ErrorCode::INVALID_PARTITIONS), async || {
            Ok(self.ask_controller(request.clone()).await?.results.pop().map(|it| (it.error_code, it.error_message)))
        })
        .await?;
        self.await_topic(name, false, count).await
    }

    /// `None` puts a setting back to its default.
    pub async fn alter_topic(&self, name: &str, changes: &BTreeMap<String, Option<String>>) -> Result<()> {
        let change = |(name, value): (&String, &Option<String>)| AlterableConfig {
            name: name.clone(),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.clone(),
        };
        let configs = changes.iter().map(change).collect();
        let resource = AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.to_owned(), configs };
        let request = incremental_alter_configs::Request { resources: vec![resource], validate_only: false };
        self.change(&format!("change the settings of {name:?}"), None, async || {
            Ok(self.ask_controller(request.clone()).await?.responses.pop().map(|it| (it.error_code, it.error_message)))
        })
        .await
    }

    pub async fn topic_settings(&self, name: &str) -> Result<BTreeMap<String, TopicSetting>> {
        let resource_name = name.to_owned();
        let resource =
            DescribeConfigsResource { resource_type: TOPIC_RESOURCE, resource_name, configuration_keys: None };
        let request = describe_configs::Request { resources: vec![resource], ..Default::default() };
        let action = format!("read the settings of {name:?}");
        self.retrying(async || {
            let result =
                self.ask_any(request.clone()).await?.results.pop().ok_or_else(|| Error::unanswered(&action))?;
            Error::check(result.error_code, result.error_message.as_deref(), &action)?;
            let settings = result.configs.into_iter().map(|it| {
                let is_own = it.config_source == SET_ON_TOPIC || it.config_source == NO_SOURCE_GIVEN && !it.is_default;
                (it.name, TopicSetting { value: it.value, is_own })
            });
            Ok(settings.collect())
        })
        .await
    }
}
