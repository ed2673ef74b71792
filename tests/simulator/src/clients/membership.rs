//! Keeping a place in a group, by the classic protocol or by KIP-848's.

use std::collections::BTreeSet;

use wadi_protocol::messages::consumer_group_heartbeat::{self, TopicPartitions};
use wadi_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use wadi_protocol::messages::heartbeat;
use wadi_protocol::messages::join_group::{self, JoinGroupRequestProtocol};
use wadi_protocol::messages::leave_group::{self, MemberIdentity};
use wadi_protocol::messages::sync_group::{self, SyncGroupRequestAssignment};
use wadi_protocol::{ErrorCode, Response, Uuid};

use super::connection::{Client, is_unsure};
use crate::dice::{self, below};
use crate::mix::{GroupMix, Topic};
use crate::timeline::{Ms, now};
use crate::trace::ensure;

const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const FAILED_JOINS_MAX: usize = 4;

pub const GROUP_ERRORS: &[ErrorCode] = &[
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::STALE_MEMBER_EPOCH,
];

pub struct Membership {
    group: GroupMix,
    is_classic: bool,
    topic_id: Uuid,
    pub member_id: String,
    /// Or member epoch. Zero while it has to join.
    pub generation: i32,
    pub assigned: BTreeSet<i32>,
    /// When it sent the request that brought the assignment.
    pub assigned_at: Ms,
    heartbeat_due_at: Ms,
    /// An id that has only been handed out is forgotten when the group empties or changes protocol, as in Kafka.
    was_admitted: bool,
    /// In a row, with no fault about.
    failed_joins: usize,
    /// Since when it has never been silent for half a session, and when it last spoke.
    attentive: (Ms, Ms),
}

impl Membership {
    pub fn new(group: GroupMix, is_classic: bool, topic_id: Uuid) -> Self {
        let (member_id, assigned, attentive) = (String::new(), BTreeSet::new(), (now(), now()));
        Self {
            group,
            is_classic,
            topic_id,
            member_id,
            generation: 0,
            assigned,
            assigned_at: 0,
            heartbeat_due_at: 0,
            was_admitted: false,
            failed_joins: 0,
            attentive,
        }
    }

    pub fn heartbeat_soon(&mut self) {
        self.heartbeat_due_at = 0;
    }

    /// Takes the next step of the protocol, if one is due. Its caller then drops what is no longer assigned.
    pub async fn attend(&mut self, client: &mut Client) {
        let session_ms = client.world.mix.session_ms;
        if self.generation > 0 && now() < self.heartbeat_due_at {
            return;
        }
        if now() - self.attentive.1 > session_ms / 2 {
            self.attentive.0 = Ms::MAX;
        }
        self.heartbeat_due_at = now() + session_ms / 8;
        let outcome = match (self.is_classic, self.generation) {
            (true, 0) => self.join(client).await,
            (true, _) => self.heartbeat(client).await,
            (false, _) => self.reconcile(client).await,
        };
        self.attentive.1 = now();
        match outcome {
            Err(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::FENCED_MEMBER_EPOCH) => {
                let world = &client.world;
                // A front's lease may have been dated by a wrong clock.
                let calm_from = world.healed_at.get().map(|at| at + 2 * world.mix.skew_ms);
                let calm_from = if world.mix.is_healthy() { Some(0) } else { calm_from };
                let is_wronged = self.attentive.0 < Ms::MAX && calm_from.is_some_and(|at| at <= self.attentive.0);
                let is_excused = self.is_classic && !self.was_admitted;
                ensure!(!is_wronged || is_excused, "false-eviction", "{} never missed a heartbeat", client.name);
                self.forget();
            }
            Err(ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION) => {
                (self.generation, self.assigned) = (0, BTreeSet::new());
            }
            Err(_) => self.heartbeat_soon(),
            Ok(()) => {}
        }
    }

    /// As after a crash: the group hears no more of this member.
    pub fn forget(&mut self) {
        *self = Self::new(self.group, self.is_classic, self.topic_id);
    }

    pub async fn leave(&mut self, client: &mut Client) {
        let (group_id, member_id) = (self.group.name.to_owned(), self.member_id.clone());
        if self.is_classic && !member_id.is_empty() {
            let members = vec![MemberIdentity { member_id, ..Default::default() }];
            let _ =
                client.ask(leave_group::Request { group_id, members, ..Default::default() }, 4, 1, GROUP_ERRORS).await;
        } else if !member_id.is_empty() {
            let request =
                consumer_group_heartbeat::Request { group_id, member_id, member_epoch: -1, ..Default::default() };
            let _ = client.ask(request, 1, 1, GROUP_ERRORS).await;
        }
        self.forget();
    }

    async fn heartbeat(&self, client: &mut Client) -> Result<(), ErrorCode> {
        let (group_id, member_id) = (self.group.name.to_owned(), self.member_id.clone());
        let request =
            heartbeat::Request { group_id, generation_id: self.generation, member_id, group_instance_id: None };
        client.ask(request, 4, 1, GROUP_ERRORS).await.map(drop)
    }

    /// Eagerly: it owns nothing meanwhile.
    async fn join(&mut self, client: &mut Client) -> Result<(), ErrorCode> {
        let subscription = ConsumerProtocolSubscription {
            topics: vec![Topic::Events.name().to_owned()],
            user_data: Some(vec![0; self.group.subscription_bytes].into()),
            ..Default::default()
        };
        let request = join_group::Request {
            group_id: self.group.name.to_owned(),
            session_timeout_ms: client.world.mix.session_ms as i32,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            member_id: self.member_id.clone(),
            protocol_type: "consumer".to_owned(),
            protocols: vec![JoinGroupRequestProtocol { name: "range".to_owned(), metadata: subscription.encode(3) }],
            ..Default::default()
        };
        let answer = client.exchange(&request.into(), 7, REBALANCE_TIMEOUT_MS.into()).await;
        let Some((Response::JoinGroup(joined), code)) = answer else { return Ok(()) };
        if matches!(code, ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED) {
            self.member_id.clone_from(&joined.member_id);
        } else {
            client.check_error("JoinGroup", code, GROUP_ERRORS);
        }
        let is_calm = client.world.is_healed() || client.world.mix.is_healthy();
        self.failed_joins = if is_calm && is_unsure(code) { self.failed_joins + 1 } else { 0 };
        ensure!(self.failed_joins <= FAILED_JOINS_MAX, "progress", "{} can't join its group", client.name);
        self.was_admitted |= code.is_none();
        if code.is_error() { Err(code) } else { self.sync(client, joined).await }
    }

    async fn sync(&mut self, client: &mut Client, joined: join_group::Response) -> Result<(), ErrorCode> {
        // The leader deals the partitions at random, so that they often change hands.
        let owners: Vec<usize> = (0..client.world.mix.partitions).map(|_| below(joined.members.len())).collect();
        let assignment = |(index, member): (usize, join_group::JoinGroupResponseMember)| {
            let partitions = (0..).zip(&owners).filter(|(_, owner)| **owner == index).map(|(at, _)| at).collect();
            let assigned_partitions = vec![TopicPartition { topic: Topic::Events.name().to_owned(), partitions }];
            let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None }.encode(3);
            SyncGroupRequestAssignment { member_id: member.member_id, assignment }
        };
        let request = sync_group::Request {
            group_id: self.group.name.to_owned(),
            generation_id: joined.generation_id,
            member_id: self.member_id.clone(),
            assignments: joined.members.into_iter().enumerate().map(assignment).collect(),
            ..Default::default()
        };
        self.assigned_at = now();
        let answer = client.exchange(&request.into(), 4, REBALANCE_TIMEOUT_MS.into()).await;
        let Some((Response::SyncGroup(synced), code)) = answer else { return Ok(()) };
        client.check_error("SyncGroup", code, GROUP_ERRORS);
        if code.is_error() {
            return Err(code);
        }
        let assigned = ConsumerProtocolAssignment::decode(synced.assignment).unwrap_or_default().assigned_partitions;
        self.assigned = assigned.into_iter().flat_map(|topic| topic.partitions).collect();
        self.generation = joined.generation_id;
        Ok(())
    }

    /// Reports what it owns, and takes the assignment that comes back.
    async fn reconcile(&mut self, client: &mut Client) -> Result<(), ErrorCode> {
        if self.member_id.is_empty() {
            self.member_id = format!("{}-{:x}", client.name, dice::next() as u32);
        }
        let owned = TopicPartitions { topic_id: self.topic_id, partitions: self.assigned.iter().copied().collect() };
        let request = consumer_group_heartbeat::Request {
            group_id: self.group.name.to_owned(),
            member_id: self.member_id.clone(),
            member_epoch: self.generation,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(vec![Topic::Events.name().to_owned()]),
            topic_partitions: Some([owned].into_iter().filter(|owned| !owned.partitions.is_empty()).collect()),
            ..Default::default()
        };
        let sent_at = now();
        if let Response::ConsumerGroupHeartbeat(answer) = client.ask(request, 1, 1, GROUP_ERRORS).await? {
            self.generation = answer.member_epoch;
            if let Some(assignment) = answer.assignment {
                self.assigned = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
                self.assigned_at = sent_at;
                self.heartbeat_soon();
            }
        }
        Ok(())
    }
}
