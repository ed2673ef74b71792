//! A consumer in a group. It commits its offsets plainly, or in a transaction that copies what it has read.

use std::collections::BTreeMap;
use std::mem::take;

use wadi_protocol::messages::offset_commit::{self, OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use wadi_protocol::messages::offset_fetch::{self, OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use wadi_protocol::{ErrorCode, Response, Uuid};

use super::batches::Outgoing;
use super::connection::Client;
use super::membership::{GROUP_ERRORS, Membership};
use super::reader::{Fetcher, Polled};
use super::transactor::{Offsets, Transactor};
use crate::dice::{between, one_in, pick};
use crate::history::{Draft, LogId, Position};
use crate::mix::{GroupMix, Topic};
use crate::timeline::{now, sleep};
use crate::weather::Fault;

struct Member {
    client: Client,
    group: GroupMix,
    is_classic: bool,
    topic_id: Uuid,
    membership: Membership,
    fetcher: Fetcher,
    transactor: Option<Transactor>,
    /// Of the assigned partitions whose offsets it has read.
    positions: BTreeMap<i32, Position>,
    /// Its last commit failed. If it leaves now, that commit may race the next owner.
    is_shaken: bool,
}

pub async fn run(client: Client, group: GroupMix, is_classic: bool) {
    let world = client.world.clone();
    let Some(topic_id) = world.history().topic_id(Topic::Events) else { return };
    let name = format!("{}-producer", client.name);
    let mut member = Member {
        transactor: group.is_transactional.then(|| Transactor::new(Client::new(world.clone(), name.clone()), name)),
        membership: Membership::new(group, is_classic, topic_id),
        fetcher: Fetcher::new(Topic::Events, group.is_transactional || one_in(2)),
        positions: BTreeMap::new(),
        is_shaken: false,
        client,
        group,
        is_classic,
        topic_id,
    };
    let (leave_interval, pause_ms_max) = (pick(&[8, 60]), world.mix.think_ms.min(world.mix.session_ms / 8));
    loop {
        sleep(between(10, pause_ms_max)).await;
        if world.weather.strikes(Fault::ClientCrashed) {
            member.client.hang_up();
            // One that only froze comes back as a zombie.
            if one_in(2) {
                member.membership.forget();
            }
            world.weather.stall().await;
        } else if !world.is_healed() && one_in(if take(&mut member.is_shaken) { 2 } else { leave_interval }) {
            member.membership.leave(&mut member.client).await;
        }
        member.step().await;
    }
}

impl Member {
    fn log(&self, partition: i32) -> LogId {
        LogId { topic_id: self.topic_id, partition }
    }

    fn drop_unassigned(&mut self) {
        self.positions.retain(|partition, _| self.membership.assigned.contains(partition));
    }

    async fn step(&mut self) {
        self.drop_unassigned();
        self.membership.attend(&mut self.client).await;
        self.drop_unassigned();
        if let Some(transactor) = &mut self.transactor
            && !transactor.prepare().await
        {
            return;
        }
        let known = self.positions.len();
        self.read_offsets().await;
        if self.positions.is_empty() || self.positions.len() > known {
            return self.client.back_off().await;
        }
        let from: Vec<_> = self.positions.iter().map(|(partition, at)| (self.log(*partition), at.offset)).collect();
        let polled = self.fetcher.poll(&mut self.client, &from).await.unwrap_or_default();
        let mut moved = Vec::new();
        for Polled { log, next, .. } in &polled {
            if let Some(position) = self.positions.get_mut(&log.partition).filter(|position| position.offset != *next) {
                position.offset = *next;
                moved.push((log.partition, *position));
            }
        }
        if self.transactor.is_none() {
            self.commit().await;
        } else if !moved.is_empty() && !self.copy(&polled, &moved).await {
            self.is_shaken = true;
            self.positions.clear();
            self.membership.heartbeat_soon();
        }
    }

    async fn read_offsets(&mut self) {
        let unread = self.membership.assigned.iter().filter(|partition| !self.positions.contains_key(partition));
        let partition_indexes: Vec<i32> = unread.copied().collect();
        if partition_indexes.is_empty() {
            return;
        }
        let Membership { member_id, generation, assigned_at, .. } = &self.membership;
        let group = OffsetFetchRequestGroup {
            group_id: self.group.name.to_owned(),
            member_id: (!self.is_classic).then(|| member_id.clone()),
            member_epoch: if self.is_classic { -1 } else { *generation },
            topics: Some(vec![OffsetFetchRequestTopics { name: Topic::Events.name().to_owned(), partition_indexes }]),
        };
        let request = offset_fetch::Request { groups: vec![group], require_stable: true, ..Default::default() };
        let (asked_at, expected) = (now(), [GROUP_ERRORS, &[ErrorCode::UNSTABLE_OFFSET_COMMIT]].concat());
        let Ok(Response::OffsetFetch(response)) = self.client.ask(request, 9, 1, &expected).await else { return };
        for found in response.groups.iter().flat_map(|group| &group.topics).flat_map(|topic| &topic.partitions) {
            let (owner, log) = ((self.group.name, member_id.as_str(), *assigned_at), self.log(found.partition_index));
            let tenure = self.client.world.history().tenure_began(owner, log, asked_at, found.committed_offset);
            self.positions.insert(log.partition, Position { tenure, offset: found.committed_offset.max(0) });
        }
    }

    /// Commits every position, changed or not, as auto-commit does.
    async fn commit(&mut self) {
        let (world, generation) = (self.client.world.clone(), self.membership.generation);
        let partition = |(&partition_index, position): (&i32, &Position)| {
            world.history().commit_sending(*position, None);
            OffsetCommitRequestPartition {
                partition_index,
                committed_offset: position.offset,
                committed_metadata: Some(position.tenure.to_string()),
                ..Default::default()
            }
        };
        let partitions = self.positions.iter().map(partition).collect();
        let request = offset_commit::Request {
            group_id: self.group.name.to_owned(),
            generation_id_or_member_epoch: generation,
            member_id: self.membership.member_id.clone(),
            topics: vec![OffsetCommitRequestTopic { name: Topic::Events.name().to_owned(), partitions }],
            ..Default::default()
        };
        let expected = [GROUP_ERRORS, &[ErrorCode::GROUP_ID_NOT_FOUND]].concat();
        let answer = self.client.ask(request, 9, 1, &expected).await;
        self.is_shaken = answer.is_err();
        for position in self.positions.values() {
            world.history().commit_over(*position, self.client.doubt_until.max(now()));
            match answer {
                Ok(_) => world.history().commit_acknowledged(*position),
                Err(_) => self.membership.heartbeat_soon(),
            }
        }
    }

    /// Whether the copies and the offsets are known to be committed.
    async fn copy(&mut self, polled: &[Polled], positions: &[(i32, Position)]) -> bool {
        let (world, Some(transactor)) = (self.client.world.clone(), &mut self.transactor) else { return false };
        let (id, group_id, writer) = (world.history().new_transaction(), self.group.name, transactor.writer);
        let batch = |Polled { log, records, .. }: &Polled| {
            let (topic, partition) = (Topic::Output, log.partition);
            let draft = Draft { writer, topic, partition: Some(partition), transaction: Some(id), source: None };
            let copy =
                |record: &usize| world.history().new_record(Draft { source: Some((group_id, *record)), ..draft });
            Outgoing { topic, partition, records: records.iter().map(copy).collect() }
        };
        let batches: Vec<_> = polled.iter().filter(|polled| !polled.records.is_empty()).map(batch).collect();
        let Membership { member_id, generation, .. } = &self.membership;
        let offsets = Offsets { group_id, member_id, generation: *generation, positions };
        let is_committed = transactor.run(id, &batches, Some(offsets)).await;
        if is_committed {
            positions.iter().for_each(|(_, position)| world.history().commit_acknowledged(*position));
        }
        is_committed
    }
}
