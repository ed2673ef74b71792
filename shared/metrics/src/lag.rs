//! The ends of partitions and the offsets of groups, as the replies that pass through this front show them.

use std::collections::{BTreeMap, BTreeSet};

use wadi_envelope::{AnswerBody, Call, CallBody, Flushed, KafkaRequest, NotYet, Reply, ReplyBody};
use wadi_protocol::messages::list_offsets::{self, LATEST};
use wadi_protocol::messages::offset_fetch;
use wadi_protocol::{ApiKey, Request, Response, Uuid, records};

use crate::recent::Recent;

/// A longer name would make every scrape large.
const GROUP_BYTES_MAX: usize = 255;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub tenant: String,
    pub topic: String,
    pub index: i32,
}

#[derive(Default)]
pub struct Lag {
    pub ends: Recent<Partition, i64>,
    /// By partition and group.
    pub commits: Recent<(Partition, String), i64>,
    /// Newer clients name a topic by its id.
    names: Recent<Uuid, String>,
}

/// What must be kept of a call to understand its reply.
pub enum Question {
    Flush(Vec<Share>),
    Kafka(Box<Request>, i16),
}

pub struct Share {
    topic: String,
    topic_id: Uuid,
    index: i32,
    /// How many offsets each batch takes.
    counts: Vec<i64>,
}

pub fn api_of(request: &KafkaRequest) -> Option<ApiKey> {
    ApiKey::from_code(request.api_key.try_into().ok()?)
}

impl Question {
    pub fn of(call: &Call) -> Option<Self> {
        use ApiKey::{
            DeleteGroups, DeleteTopics, Fetch, ListOffsets, Metadata, OffsetCommit, OffsetDelete, OffsetFetch,
            TxnOffsetCommit,
        };
        match call.body.as_ref()? {
            CallBody::Flush(flush) => {
                // The old formats do not say, and a fetch will.
                let count = |sent: &wadi_envelope::FlushBatch| {
                    records::split(sent.records.clone()).flatten().next().map_or(1, |batch| batch.offset_count())
                };
                let share = |share: &wadi_envelope::FlushPartition| Share {
                    topic: share.topic.clone(),
                    topic_id: Uuid::from_slice(&share.topic_id).unwrap_or_default(),
                    index: share.partition,
                    counts: share.batches.iter().map(count).collect(),
                };
                Some(Self::Flush(flush.partitions.iter().map(share).collect()))
            }
            CallBody::Request(request) => {
                let (api, version) = (api_of(request)?, request.version.try_into().ok()?);
                let telling = [
                    Fetch,
                    ListOffsets,
                    Metadata,
                    OffsetCommit,
                    TxnOffsetCommit,
                    OffsetFetch,
                    OffsetDelete,
                    DeleteGroups,
                    DeleteTopics,
                ];
                let request = telling.contains(&api).then(|| Request::decode(api, version, request.body.clone()))?;
                Some(Self::Kafka(Box::new(request.ok()?), version))
            }
            _ => None,
        }
    }
}

impl Lag {
    pub fn learn(&mut self, question: Question, reply: &Reply) {
        let mut view = TenantView { lag: self, tenant: &reply.tenant };
        match (question, &reply.body) {
            (Question::Flush(shares), Some(ReplyBody::Flushed(flushed))) => view.flushed(&shares, flushed),
            (Question::Kafka(request, version), Some(ReplyBody::Answers(answers))) => {
                if let Some(AnswerBody::Response(body) | AnswerBody::NotYet(NotYet { if_unchanged: Some(body), .. })) =
                    answers.answers.first().and_then(|answer| answer.body.as_ref())
                    && let Ok(response) = Response::decode(request.api_key(), version, body.clone())
                {
                    view.answered(*request, response);
                }
            }
            _ => {}
        }
    }
}

struct TenantView<'a> {
    lag: &'a mut Lag,
    tenant: &'a str,
}

/// The two ways to commit have the same fields in different types. A response need not be in its request's order.
macro_rules! note_commits {
    ($view:expr, $request:expr, $response:expr) => {{
        let mut sent = BTreeMap::new();
        for topic in &$request.topics {
            sent.extend(topic.partitions.iter().map(|it| ((&topic.name, it.partition_index), it.committed_offset)));
        }
        for topic in &$response.topics {
            for done in topic.partitions.iter().filter(|it| it.error_code.is_none()) {
                if let Some(offset) = sent.get(&(&topic.name, done.partition_index)) {
                    $view.commit(&$request.group_id, &topic.name, done.partition_index, *offset);
                }
            }
        }
    }};
}

impl TenantView<'_> {
    fn flushed(&mut self, shares: &[Share], flushed: &Flushed) {
        for (share, outcome) in shares.iter().zip(&flushed.partitions) {
            let stored = outcome.batches.iter().zip(&share.counts).filter(|(batch, _)| batch.error_code == 0);
            let end = stored.map(|(batch, count)| batch.base_offset.saturating_add(*count)).max();
            if let Some((topic, end)) = self.name(&share.topic, share.topic_id).zip(end) {
                self.reaches(&topic, share.index, end);
            }
        }
    }

    fn answered(&mut self, request: Request, response: Response) {
        let tenant = self.tenant;
        match (request, response) {
            (_, Response::Metadata(response)) => {
                for topic in response.topics.into_iter().filter(|it| it.error_code.is_none() && !it.topic_id.is_nil()) {
                    self.lag.names.set(topic.topic_id, topic.name.unwrap_or_default());
                }
            }
            (_, Response::Fetch(response)) => {
                for topic in &response.responses {
                    let Some(name) = self.name(&topic.topic, topic.topic_id) else { continue };
                    for data in topic.partitions.iter().filter(|data| data.error_code.is_none()) {
                        self.lag.ends.set(self.partition(&name, data.partition_index), data.high_watermark);
                    }
                }
            }
            (Request::ListOffsets(request), Response::ListOffsets(response)) => self.listed(&request, &response),
            (Request::OffsetCommit(request), Response::OffsetCommit(response)) => {
                note_commits!(self, request, response)
            }
            (Request::TxnOffsetCommit(request), Response::TxnOffsetCommit(response)) => {
                note_commits!(self, request, response);
            }
            (Request::OffsetFetch(request), Response::OffsetFetch(response)) => self.fetched(&request, &response),
            (Request::OffsetDelete(request), Response::OffsetDelete(response)) => {
                for topic in &response.topics {
                    for done in topic.partitions.iter().filter(|it| it.error_code.is_none()) {
                        let partition = self.partition(&topic.name, done.partition_index);
                        self.lag.commits.remove(&(partition, request.group_id.clone()));
                    }
                }
            }
            (_, Response::DeleteGroups(response)) => {
                let deleted = response.results.into_iter().filter(|it| it.error_code.is_none());
                let deleted: BTreeSet<String> = deleted.map(|it| it.group_id).collect();
                self.lag.commits.remove_where(|(it, group)| it.tenant == tenant && deleted.contains(group));
            }
            (_, Response::DeleteTopics(response)) => {
                let deleted = response.responses.into_iter().filter(|it| it.error_code.is_none());
                let deleted: BTreeSet<String> = deleted.filter_map(|it| it.name).collect();
                let is_gone = |it: &Partition| it.tenant == tenant && deleted.contains(&it.topic);
                self.lag.ends.remove_where(is_gone);
                self.lag.commits.remove_where(|(partition, _)| is_gone(partition));
            }
            _ => {}
        }
    }

    fn listed(&mut self, request: &list_offsets::Request, response: &list_offsets::Response) {
        let mut latest = BTreeSet::new();
        for topic in &request.topics {
            let asked = topic.partitions.iter().filter(|asked| asked.timestamp == LATEST);
            latest.extend(asked.map(|asked| (&topic.name, asked.partition_index)));
        }
        for topic in &response.topics {
            for found in topic.partitions.iter().filter(|found| found.error_code.is_none() && found.offset >= 0) {
                if latest.contains(&(&topic.name, found.partition_index)) {
                    self.reaches(&topic.name, found.partition_index, found.offset);
                }
            }
        }
    }

    fn fetched(&mut self, request: &offset_fetch::Request, response: &offset_fetch::Response) {
        for topic in &response.topics {
            for found in &topic.partitions {
                self.commit(&request.group_id, &topic.name, found.partition_index, found.committed_offset);
            }
        }
        for group in &response.groups {
            for topic in &group.topics {
                for found in &topic.partitions {
                    self.commit(&group.group_id, &topic.name, found.partition_index, found.committed_offset);
                }
            }
        }
    }

    fn name(&self, name: &str, id: Uuid) -> Option<String> {
        if name.is_empty() { self.lag.names.get(&id).cloned() } else { Some(name.to_owned()) }
    }

    fn partition(&self, topic: &str, index: i32) -> Partition {
        Partition { tenant: self.tenant.to_owned(), topic: topic.to_owned(), index }
    }

    fn reaches(&mut self, topic: &str, index: i32, offset: i64) {
        let partition = self.partition(topic, index);
        let end = self.lag.ends.get(&partition).map_or(offset, |end| offset.max(*end));
        self.lag.ends.set(partition, end);
    }

    fn commit(&mut self, group: &str, topic: &str, index: i32, offset: i64) {
        if offset >= 0 && group.len() <= GROUP_BYTES_MAX {
            self.lag.commits.set((self.partition(topic, index), group.to_owned()), offset);
        }
    }
}
