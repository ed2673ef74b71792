//! Sets of partitions, and how a member's are stored.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

/// A topic's id and a number.
pub type Partition = (Uuid, i32);
pub type Partitions = BTreeSet<Partition>;

/// Some partitions of one topic.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Run {
    #[prost(bytes = "vec", tag = "1")]
    topic_id: Vec<u8>,
    #[prost(int32, repeated, tag = "2")]
    numbers: Vec<i32>,
}

/// What a member may be working on. No partition is in two members' holdings.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Holding {
    #[prost(message, repeated, tag = "1")]
    pub assigned: Vec<Run>,
    #[prost(message, repeated, tag = "2")]
    pub revoking: Vec<Run>,
}

/// What a member is meant to have. Knowing who held each partition when the target was made, a member can tell what
/// is free without reading anyone else's holding.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Target {
    #[prost(message, repeated, tag = "1")]
    pub shares: Vec<Share>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Share {
    /// The seat of the other member that has to give these up first.
    #[prost(uint64, optional, tag = "1")]
    pub holder: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    pub runs: Vec<Run>,
}

pub fn by_topic(partitions: &Partitions) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics: BTreeMap<Uuid, Vec<i32>> = BTreeMap::new();
    for (topic_id, number) in partitions {
        topics.entry(*topic_id).or_default().push(*number);
    }
    topics
}

pub fn to_runs(partitions: &Partitions) -> Vec<Run> {
    by_topic(partitions).into_iter().map(|(id, numbers)| Run { topic_id: id.as_bytes().to_vec(), numbers }).collect()
}

pub fn from_runs<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Partitions {
    let expand = |run: &'a Run| {
        let topic_id = Uuid::from_slice(&run.topic_id).unwrap_or_default();
        run.numbers.iter().map(move |number| (topic_id, *number))
    };
    runs.into_iter().flat_map(expand).collect()
}

impl Holding {
    pub fn of(assigned: &Partitions) -> Self {
        Self { assigned: to_runs(assigned), revoking: Vec::new() }
    }

    pub fn all(&self) -> Partitions {
        from_runs(self.assigned.iter().chain(&self.revoking))
    }
}

impl Target {
    pub fn new(partitions: &Partitions, holder_of: impl Fn(&Partition) -> Option<u64>) -> Self {
        let mut shares: BTreeMap<Option<u64>, Partitions> = BTreeMap::new();
        for partition in partitions {
            shares.entry(holder_of(partition)).or_default().insert(*partition);
        }
        Self { shares: shares.into_iter().map(|(holder, share)| Share { holder, runs: to_runs(&share) }).collect() }
    }

    pub fn all(&self) -> Partitions {
        from_runs(self.shares.iter().flat_map(|share| &share.runs))
    }
}
