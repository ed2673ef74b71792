use super::{Creation, Topic, TopicConfig};
use crate::testing::Node;

pub async fn create(node: &Node, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
    let overrides = configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    match super::create(&node.context(), name, partitions, &TopicConfig::check(overrides).unwrap()).await.unwrap() {
        Creation::Created(topic) => topic,
        Creation::Exists(_) => panic!("topic {name} exists"),
    }
}
