//! A group as it is stored. A member takes the same few bytes whatever its names and subscription: they are in its
//! [`Profile`], and the item knows its ids by their hashes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use wadi_protocol::ErrorCode;

use super::limits::{MEMBERS_MAX, PROFILES_BYTES_MAX};
use super::packs::Value;
use crate::error::{Error, Result};
use crate::storage::{ItemKey, key_text};

pub const GROUPS_PARTITION: &str = "groups";
pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

pub fn group_key(group_id: &str) -> ItemKey {
    ItemKey::new(GROUPS_PARTITION, key_text(group_id))
}

/// Stands for a member id, an instance id or a subscription. Never zero.
pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)).max(1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    /// Never made, or deleted.
    Absent = 0,
    Classic = 1,
    /// The protocol of KIP-848.
    Consumer = 2,
}

/// Where a classic group is in its rebalance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Empty = 0,
    /// The first rebalance of an empty group, which always waits a little for more members.
    Gathering = 1,
    Joining = 2,
    Syncing = 3,
    Stable = 4,
}

/// What a member still has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Progress {
    Settled = 0,
    /// Classic: it has joined the rebalance, and waits for the others.
    Joined = 1,
    /// Classic: it has yet to ask for its assignment.
    OwesSync = 2,
    /// Consumer: it has been told to give up partitions.
    Revoking = 3,
    /// Consumer: others still hold partitions that are meant for it.
    Waiting = 4,
    /// Consumer: a static member that has left, and means to come back.
    Away = 5,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(enumeration = "Kind", tag = "2")]
    pub kind: i32,
    /// Counts the writes of this item.
    #[prost(uint64, tag = "3")]
    pub serial: u64,
    /// The nonce of each pack in use, by the serial of the write that brought it.
    #[prost(btree_map = "uint64, fixed64", tag = "4")]
    pub packs: BTreeMap<u64, u64>,
    /// Rises whenever a partition may have a new owner.
    #[prost(int64, tag = "5")]
    pub fence: i64,
    /// The fence at which the group was deleted, until its offsets have been.
    #[prost(int64, optional, tag = "6")]
    pub purge_fence: Option<i64>,
    /// When the last member went, or the group was deleted.
    #[prost(int64, optional, tag = "7")]
    pub empty_since_ms: Option<i64>,
    /// The generation of a classic group, or the epoch of a consumer group.
    #[prost(int32, tag = "8")]
    pub epoch: i32,
    /// The epoch that the members' assignments (classic) or targets (consumer) were made for.
    #[prost(int32, tag = "9")]
    pub assigned_epoch: i32,
    #[prost(string, tag = "10")]
    pub protocol_type: String,
    /// The protocol (classic) or assignor (consumer) that was chosen.
    #[prost(string, tag = "11")]
    pub protocol: String,
    /// The protocols that classic members offer, by the numbers in [`Member::protocols`].
    #[prost(btree_map = "uint32, string", tag = "12")]
    pub protocol_names: BTreeMap<u32, String>,
    /// By the hash of the member id.
    #[prost(btree_map = "fixed64, message", tag = "13")]
    pub members: BTreeMap<u64, Member>,
    /// From the hash of an instance id to the key of its member.
    #[prost(btree_map = "fixed64, fixed64", tag = "14")]
    pub instances: BTreeMap<u64, u64>,
    /// Member ids handed out with MEMBER_ID_REQUIRED, and when each lapses.
    #[prost(btree_map = "fixed64, int64", tag = "15")]
    pub invited: BTreeMap<u64, i64>,
    #[prost(uint64, tag = "16")]
    pub last_seat: u64,

    #[prost(enumeration = "Phase", tag = "20")]
    pub phase: i32,
    #[prost(int64, tag = "21")]
    pub phase_since_ms: i64,
    /// When the wait for joins, or for syncs, ends.
    #[prost(int64, optional, tag = "22")]
    pub deadline_ms: Option<i64>,
    /// The key of this generation's leader, who may have left since.
    #[prost(fixed64, optional, tag = "23")]
    pub leader: Option<u64>,
    /// Empty from an election until the leader's profile has been read.
    #[prost(string, tag = "24")]
    pub leader_id: String,

    /// The `Interests` that the targets were made from.
    #[prost(message, required, tag = "30")]
    pub interests: Value,
    #[prost(int64, tag = "31")]
    pub assigned_at_ms: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Member {
    /// The order of joining. A static member keeps it when its id changes.
    #[prost(uint64, tag = "1")]
    pub seat: u64,
    #[prost(fixed64, optional, tag = "2")]
    pub instance: Option<u64>,
    /// The front that times its session.
    #[prost(fixed64, tag = "3")]
    pub home: u64,
    #[prost(int64, tag = "4")]
    pub homed_since_ms: i64,
    /// Its id was made up here and has not come back yet, so the reply may be lost and no front be timing it.
    #[prost(bool, tag = "5")]
    pub unclaimed: bool,
    #[prost(int32, tag = "6")]
    pub session_timeout_ms: i32,
    #[prost(int32, tag = "7")]
    pub rebalance_timeout_ms: i32,
    #[prost(enumeration = "Progress", tag = "8")]
    pub progress: i32,
    /// In order of preference. Empty for a member that speaks the consumer protocol.
    #[prost(uint32, repeated, tag = "9")]
    pub protocols: Vec<u32>,
    #[prost(message, required, tag = "10")]
    pub profile: Value,
    /// The hash of that part of the profile whose change calls for a rebalance.
    #[prost(fixed64, tag = "11")]
    pub subscription: u64,
    /// The leader's bytes in a classic group, and a `Holding` in a consumer group.
    #[prost(message, required, tag = "12")]
    pub assignment: Value,
    /// In a consumer group only.
    #[prost(message, optional, tag = "13")]
    pub course: Option<Course>,
    /// Its `Holding` from when the group was a consumer group, which it may work on until the next generation. A join
    /// does not end that, since it may be a late copy of an earlier one.
    #[prost(message, optional, tag = "14")]
    pub former_holding: Option<Value>,
}

/// Where a member of a consumer group is, and where it is going.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Course {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    /// A member that a new target leaves as it was moves up unasked. It may go by any epoch since this one.
    #[prost(int32, tag = "2")]
    pub valid_from: i32,
    /// `valid_from` before the last response, which may have been lost.
    #[prost(int32, tag = "3")]
    pub previously_from: i32,
    /// When it is evicted, unless it has done as it was told.
    #[prost(int64, optional, tag = "4")]
    pub deadline_ms: Option<i64>,
    /// A `Target`.
    #[prost(message, required, tag = "5")]
    pub target: Value,
    /// It has not yet reported its latest assignment back, so every response repeats it.
    #[prost(bool, tag = "6")]
    pub unconfirmed: bool,
}

/// What a member has said of itself.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Profile {
    #[prost(string, tag = "1")]
    pub member_id: String,
    #[prost(string, optional, tag = "2")]
    pub instance_id: Option<String>,
    #[prost(string, tag = "3")]
    pub client_id: String,
    #[prost(string, tag = "4")]
    pub client_host: String,
    #[prost(message, repeated, tag = "5")]
    pub protocols: Vec<Protocol>,
    /// From here on, only for a member that speaks the consumer protocol.
    #[prost(string, optional, tag = "6")]
    pub rack_id: Option<String>,
    #[prost(string, repeated, tag = "7")]
    pub topics: Vec<String>,
    #[prost(string, tag = "8")]
    pub regex: String,
    #[prost(string, tag = "9")]
    pub assignor: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Protocol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub metadata: Bytes,
}

impl Profile {
    pub fn metadata(&self, protocol: &str) -> Bytes {
        self.protocols
            .iter()
            .find(|offer| offer.name == protocol)
            .map(|offer| offer.metadata.clone())
            .unwrap_or_default()
    }
}

impl Member {
    pub fn speaks_classic(&self) -> bool {
        !self.protocols.is_empty()
    }

    pub fn epoch(&self) -> i32 {
        self.course.as_ref().map_or(0, |course| course.epoch)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let target = self.course.as_ref().map(|course| &course.target);
        [&self.profile, &self.assignment].into_iter().chain(target).chain(&self.former_holding)
    }

    /// The member has spoken through this front.
    pub fn hear(&mut self, front_id: u64, now_ms: i64) {
        if self.home != front_id || self.unclaimed {
            (self.home, self.homed_since_ms, self.unclaimed) = (front_id, now_ms, false);
        }
    }
}

pub fn unknown_member() -> Error {
    Error::kafka(ErrorCode::UNKNOWN_MEMBER_ID, "The group has no such member.")
}

impl Group {
    /// The key of the member that a request names.
    pub fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<u64> {
        let key = hash(member_id);
        if let Some(instance_id) = instance_id
            && self.static_member(instance_id).ok_or_else(unknown_member)? != key
        {
            return Err(Error::kafka(ErrorCode::FENCED_INSTANCE_ID, "Another member has taken over this instance id."));
        }
        self.member(key).map(|_| key)
    }

    pub fn static_member(&self, instance_id: &str) -> Option<u64> {
        self.instances.get(&hash(instance_id)).copied()
    }

    pub fn member(&self, key: u64) -> Result<&Member> {
        self.members.get(&key).ok_or_else(unknown_member)
    }

    pub fn member_mut(&mut self, key: u64) -> Result<&mut Member> {
        self.members.get_mut(&key).ok_or_else(unknown_member)
    }

    /// Whether there is room for this profile, of a new member or in place of the one at `key`.
    pub fn check_room(&self, key: u64, profile: &Value) -> Result<()> {
        let is_new = !self.members.contains_key(&key) && !self.invited.contains_key(&key);
        let others = self.members.iter().filter(|(other, _)| **other != key);
        let message = if is_new && self.members.len() + self.invited.len() >= MEMBERS_MAX {
            format!("A group has at most {MEMBERS_MAX} members.")
        } else if others.map(|(_, member)| member.profile.size()).sum::<u64>() + profile.size() > PROFILES_BYTES_MAX {
            format!("A group's subscriptions take at most {PROFILES_BYTES_MAX} bytes.")
        } else {
            return Ok(());
        };
        Err(Error::kafka(ErrorCode::GROUP_MAX_SIZE_REACHED, message))
    }

    /// The member at `key`, who is added if new. A static member takes the place of the one with its instance id.
    pub fn seat(&mut self, key: u64, instance_id: Option<&str>, now_ms: i64) -> &mut Member {
        self.invited.remove(&key);
        if !self.members.contains_key(&key) {
            let instance = instance_id.map(hash);
            let replaced = instance.and_then(|instance| self.members.remove(&self.instances.insert(instance, key)?));
            if replaced.is_some() {
                self.raise_fence(now_ms);
            }
            let member = replaced.unwrap_or_else(|| {
                self.last_seat += 1;
                Member { seat: self.last_seat, instance, ..Member::default() }
            });
            self.members.insert(key, Member { homed_since_ms: now_ms, ..member });
        }
        self.members.entry(key).or_default()
    }

    /// False if there was no such member. The protocol's own rules decide what follows.
    pub fn unseat(&mut self, key: u64) -> bool {
        let Some(member) = self.members.remove(&key) else { return false };
        if let Some(instance) = member.instance {
            self.instances.remove(&instance);
        }
        true
    }

    pub fn keys_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<u64> {
        self.members.iter().filter(|(_, member)| wanted(member)).map(|(key, _)| *key).collect()
    }

    /// Starting from the clock lets the fence go on rising after the item itself has been erased.
    pub fn raise_fence(&mut self, now_ms: i64) {
        self.fence = (self.fence + 1).max(now_ms);
    }

    /// Makes this a new and empty group of another kind, keeping what must outlive any group of this name.
    pub fn restart_as(&mut self, kind: Kind, now_ms: i64) {
        *self = Self {
            id: std::mem::take(&mut self.id),
            kind: kind.into(),
            serial: self.serial,
            fence: self.fence,
            purge_fence: self.purge_fence,
            empty_since_ms: Some(now_ms),
            ..Self::default()
        };
        self.raise_fence(now_ms);
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let of_members = self.members.values_mut().flat_map(|member| {
            let target = member.course.as_mut().map(|course| &mut course.target);
            [&mut member.profile, &mut member.assignment].into_iter().chain(target).chain(&mut member.former_holding)
        });
        of_members.chain([&mut self.interests])
    }

    /// Brings up to date what follows from the list of members.
    pub fn tidy(&mut self, now_ms: i64) {
        self.empty_since_ms = self.members.is_empty().then(|| self.empty_since_ms.unwrap_or(now_ms));
        let offered: BTreeSet<u32> = self.members.values().flat_map(|member| &member.protocols).copied().collect();
        self.protocol_names.retain(|number, _| offered.contains(number));
    }
}
