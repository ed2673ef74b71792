mod configs;
mod lifecycle;
mod races;

use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::{create_partitions, create_topics, delete_topics};

use super::{Topic, TopicRef};
use crate::testing::{Node, ask};

fn new_topic(name: &str, num_partitions: i32) -> create_topics::CreatableTopic {
    create_topics::CreatableTopic { name: name.to_owned(), num_partitions, replication_factor: 3, ..Default::default() }
}

async fn create_all(node: &Node, topics: Vec<create_topics::CreatableTopic>, validate_only: bool) -> Vec<ErrorCode> {
    let request = create_topics::Request { topics, validate_only, ..Default::default() };
    ask!(node, CreateTopics, 7, request).topics.iter().map(|result| result.error_code).collect()
}

async fn create(node: &Node, name: &str, partitions: i32) -> ErrorCode {
    create_all(node, vec![new_topic(name, partitions)], false).await[0]
}

async fn delete_all(node: &Node, named: &[(Option<&str>, Uuid)]) -> Vec<ErrorCode> {
    let state = |&(name, topic_id): &(Option<&str>, Uuid)| delete_topics::DeleteTopicState {
        name: name.map(Into::into),
        topic_id,
    };
    let request = delete_topics::Request { topics: named.iter().map(state).collect(), ..Default::default() };
    ask!(node, DeleteTopics, 6, request).responses.iter().map(|result| result.error_code).collect()
}

async fn delete(node: &Node, name: &str) -> ErrorCode {
    delete_all(node, &[(Some(name), Uuid::nil())]).await[0]
}

async fn grow(node: &Node, name: &str, count: i32) -> ErrorCode {
    let topics = vec![create_partitions::CreatePartitionsTopic { name: name.to_owned(), count, assignments: None }];
    ask!(node, CreatePartitions, 3, create_partitions::Request { topics, ..Default::default() }).results[0].error_code
}

async fn find(node: &Node, name: &str) -> Option<Topic> {
    super::find(&node.context(), &[TopicRef::Name(name)]).await.unwrap().remove(0)
}
