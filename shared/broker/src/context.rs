//! All that a handler may touch while it serves one call.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use uuid::Uuid;
use wadi_envelope::{Peers, TimedId, Watch};
use wadi_protocol::ErrorCode;
use wadi_store::{Store, Version};

use crate::access::{Principal, Tenant};
use crate::api::sole_writer::SoleWriter;
use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::fronts::Outbox;
use crate::leases::Basis;
use crate::log::lake::LakeRows;
use crate::nudges::Nudges;
use crate::schemas::Schemas;
use crate::storage::{ItemKey, Storage};
use crate::{Clock, Entropy, Settings};

/// No tenant can have this name.
pub const GLOBAL_SCOPE: &str = "_global";
const BACK_OFF_MS_MAX: u64 = 256;

/// What outlives a call.
pub struct Process {
    pub store: Store,
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub cache: Cache,
    pub schemas: Schemas,
    pub outbox: Outbox,
    pub nudges: Nudges,
    pub lake_rows: OnceLock<Arc<dyn LakeRows>>,
}

pub struct Context<'a> {
    process: &'a Process,
    tenant: Tenant,
    deadline_ms: i64,
    /// The front that is calling; zero in upkeep.
    pub front_id: u64,
    /// What that front knows of the others.
    pub peers: Peers,
    /// What a reply should fit in, to travel in one piece.
    pub reply_bytes_max: usize,
    /// One for each of the call's grants; none in upkeep.
    pub principals: Vec<Option<Principal>>,
    /// What the call's answers rest on, for the leases that they may carry.
    pub basis: Basis,
    /// Set when the call is a flush of one request, from this process.
    pub sole_writer: Option<SoleWriter>,
    wrote: AtomicBool,
    lost_a_write: AtomicBool,
    changed: Mutex<BTreeMap<String, u64>>,
}

impl<'a> Context<'a> {
    pub fn new(process: &'a Process, tenant: Tenant, deadline_ms: i64) -> Self {
        Self {
            process,
            tenant,
            deadline_ms,
            front_id: 0,
            peers: Peers::default(),
            reply_bytes_max: usize::MAX,
            principals: Vec::new(),
            basis: Basis::default(),
            sole_writer: None,
            wrote: AtomicBool::new(false),
            lost_a_write: AtomicBool::new(false),
            changed: Mutex::default(),
        }
    }

    /// For the steps that come before a tenant is known. Its own storage is the default tenant's.
    pub fn without_tenant(process: &'a Process, deadline_ms: i64) -> Self {
        Self::new(process, Tenant::implicit(), deadline_ms)
    }

    /// For the code that decides which tenant a caller is. A handler has no use for it.
    pub fn switch_to(&self, tenant: Tenant) -> Self {
        crate::usage::note_tenant(&tenant.scope);
        Self::new(self.process, tenant, self.deadline_ms)
    }

    /// Nothing that is reached this way is scoped to the tenant, so a key in its cache must name the scope.
    pub fn process(&self) -> &'a Process {
        self.process
    }

    /// This tenant's items and blobs.
    pub fn storage(&self) -> Storage<'_> {
        Storage::new(self, self.process, &self.tenant.scope)
    }

    /// What belongs to no one tenant, such as the lists of tenants, fronts and due work, and the key that signs grants.
    pub fn global_lists(&self) -> Storage<'_> {
        Storage::new(self, self.process, GLOBAL_SCOPE)
    }

    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// Whom one of the call's grants stands for. An error if it no longer holds.
    pub fn principal(&self, grant: u32) -> Result<&Principal> {
        let lost = || Error::kafka(ErrorCode::SASL_AUTHENTICATION_FAILED, "The login no longer holds.");
        self.principals.get(grant as usize).and_then(Option::as_ref).ok_or_else(lost)
    }

    pub fn settings(&self) -> &Settings {
        &self.process.settings
    }

    pub fn outbox(&self) -> &Outbox {
        &self.process.outbox
    }

    /// The ids that the caller's clients are told of, starting with its own.
    pub fn broker_ids(&self) -> &[i32] {
        if self.peers.broker_ids.is_empty() { &[wadi_envelope::BROKER_ID] } else { &self.peers.broker_ids }
    }

    pub fn nudges(&self) -> &Nudges {
        &self.process.nudges
    }

    pub fn schemas(&self) -> &Schemas {
        &self.process.schemas
    }

    pub fn now_ms(&self) -> i64 {
        self.process.clock.now_ms()
    }

    pub fn time_left_ms(&self) -> i64 {
        self.deadline_ms.saturating_sub(self.now_ms())
    }

    pub fn check_deadline(&self) -> Result<()> {
        match self.time_left_ms() {
            1.. => Ok(()),
            left => Err(Error::Unavailable(format!(
                "the call's deadline passed {} ms ago: storage is slow, or the front's clock is behind",
                left.unsigned_abs()
            ))),
        }
    }

    pub fn random(&self) -> u64 {
        self.process.entropy.next_u64()
    }

    pub fn random_bytes(&self, count: usize) -> Vec<u8> {
        std::iter::repeat_with(|| self.random().to_le_bytes()).flatten().take(count).collect()
    }

    pub fn random_uuid(&self) -> Uuid {
        let bits = u128::from(self.random()) << 64 | u128::from(self.random());
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid()
    }

    pub fn timed_id(&self) -> TimedId {
        TimedId { time_ms: self.now_ms(), nonce: self.random() }
    }

    /// Call before each try of a read-decide-write loop, counting from 0. It spreads out rivals and ends the loop at
    /// the deadline.
    pub async fn pace(&self, attempt: u32) -> Result<()> {
        if attempt > 1 {
            let ceiling_ms = (1 << attempt.min(16)).min(BACK_OFF_MS_MAX);
            self.sleep_ms(1 + self.random() % ceiling_ms).await;
        }
        self.check_deadline()
    }

    pub async fn sleep_ms(&self, ms: u64) {
        self.process.clock.sleep(Duration::from_millis(ms)).await;
    }

    /// Tells the fronts of a write, so that they wake the requests that watch this item. `None` for a deletion.
    pub fn announce(&self, key: &ItemKey, version: Option<Version>) {
        let watch = key.watch(version);
        // What a poll finds is news only to the front that polled.
        if self.may_have_written() {
            self.process.outbox.note(self, &watch);
        }
        self.changed.lock().unwrap_or_else(PoisonError::into_inner).insert(watch.key, watch.version);
    }

    pub fn into_changed(self) -> Vec<Watch> {
        let changed = self.changed.into_inner().unwrap_or_else(PoisonError::into_inner);
        changed.into_iter().map(|(key, version)| Watch { key, version }).collect()
    }

    pub fn note_write(&self) {
        self.wrote.store(true, Ordering::Relaxed);
    }

    /// For a write that timed out.
    pub fn note_stray_write(&self) {
        self.note_write();
        self.lost_a_write.store(true, Ordering::Relaxed);
    }

    /// Whether a write may land at any later time, even though a second try of it has succeeded.
    pub fn has_stray_write(&self) -> bool {
        self.lost_a_write.load(Ordering::Relaxed)
    }

    pub fn may_have_written(&self) -> bool {
        self.wrote.load(Ordering::Relaxed)
    }
}
