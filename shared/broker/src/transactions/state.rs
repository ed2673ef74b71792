//! The stored form of a transactional id.

use std::collections::BTreeSet;

use uuid::Uuid;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Transaction {
    #[prost(string, tag = "1")]
    pub transactional_id: String,
    /// Who may use this id now. `None` until the first InitProducerId.
    #[prost(message, optional, tag = "2")]
    pub producer: Option<Identity>,
    /// What the same producer was called before its epoch rose, since it may not have heard of that.
    #[prost(message, optional, tag = "3")]
    pub former: Option<Identity>,
    #[prost(int32, tag = "4")]
    pub timeout_ms: i32,
    #[prost(enumeration = "Phase", tag = "5")]
    pub phase: i32,
    /// Counts this id's transactions from 1. Batches, markers and pending offsets all carry it.
    #[prost(uint64, tag = "6")]
    pub number: u64,
    #[prost(int64, optional, tag = "7")]
    pub started_ms: Option<i64>,
    #[prost(int64, tag = "8")]
    pub updated_ms: i64,
    /// A job for this id is on the due list for this time, or earlier.
    #[prost(int64, optional, tag = "9")]
    pub due_ms: Option<i64>,
    #[prost(message, required, tag = "10")]
    pub partitions: TopicIndexes,
    #[prost(message, repeated, tag = "11")]
    pub groups: Vec<Group>,
    /// What the markers say, from the decision until they are all written.
    #[prost(message, optional, tag = "12")]
    pub marked_as: Option<Identity>,
}

#[derive(Clone, Copy, Eq, PartialEq, prost::Message)]
pub struct Identity {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int32, tag = "2")]
    epoch: i32,
}

impl Identity {
    pub fn new(id: i64, epoch: i16) -> Self {
        Self { id, epoch: epoch.into() }
    }

    pub fn epoch(self) -> i16 {
        self.epoch as i16
    }
}

/// The names are Kafka's, and clients see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }

    /// Kafka has two more states than Wadi needs.
    pub fn is_name(name: &str) -> bool {
        ["Dead", "PrepareEpochFence"].contains(&name)
            || (0..).map_while(|code| Self::try_from(code).ok()).any(|phase| phase.name() == name)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub group_id: String,
    /// The shards of its offsets that may hold some for this transaction.
    #[prost(message, required, tag = "2")]
    pub shards: TopicIndexes,
}

/// A set of partitions or shards, which stores each topic's id once.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TopicIndexes {
    #[prost(message, repeated, tag = "1")]
    topics: Vec<Indexes>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Indexes {
    #[prost(fixed64, tag = "1")]
    topic_id_high: u64,
    #[prost(fixed64, tag = "2")]
    topic_id_low: u64,
    #[prost(int32, repeated, tag = "3")]
    indexes: Vec<i32>,
}

impl TopicIndexes {
    pub fn by_topic(&self) -> impl Iterator<Item = (Uuid, &[i32])> {
        self.topics.iter().map(|topic| (Uuid::from_u64_pair(topic.topic_id_high, topic.topic_id_low), &*topic.indexes))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Uuid, i32)> {
        self.by_topic().flat_map(|(topic_id, indexes)| indexes.iter().map(move |index| (topic_id, *index)))
    }

    pub fn contains(&self, topic_id: Uuid, index: i32) -> bool {
        let id = topic_id.as_u64_pair();
        let found = self.topics.binary_search_by_key(&id, |topic| (topic.topic_id_high, topic.topic_id_low));
        found.is_ok_and(|at| self.topics[at].indexes.binary_search(&index).is_ok())
    }

    pub fn add(&mut self, more: impl Iterator<Item = (Uuid, i32)>) {
        let all = Vec::from_iter(self.iter().chain(more).collect::<BTreeSet<_>>());
        let topic = |members: &[(Uuid, i32)]| {
            let (topic_id_high, topic_id_low) = members[0].0.as_u64_pair();
            Indexes { topic_id_high, topic_id_low, indexes: members.iter().map(|(_, index)| *index).collect() }
        };
        self.topics = all.chunk_by(|left, right| left.0 == right.0).map(topic).collect();
    }
}
