//! Loads and changes a transactional id's item, and finishes what the last writer left undone.

use futures::join;
use prost::Message;
use wadi_protocol::ErrorCode;
use wadi_store::{ITEM_BYTES_MAX, Version};

use super::new_producer_id;
use super::rules::Moment;
use super::state::{Group, Transaction};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{ItemKey, Saved, concurrently, key_text};
use crate::upkeep::due::{self, JobKind};
use crate::{log, offsets};

const PARTITION_KEY: &str = "transactions";
/// It is copied into the head of each partition that a transaction writes to, and heads must stay small.
const TRANSACTIONAL_ID_BYTES_MAX: usize = 1024;
/// Leaves room for what ending the transaction adds, which must never be refused.
const OPEN_ITEM_BYTES_MAX: usize = ITEM_BYTES_MAX - 1024;
const IDS_PER_SCAN: usize = 256;
/// Idle ids are forgotten at multiples of this fraction of their lifetime (hourly, by default), so their jobs merge.
const ROUNDS_PER_EXPIRATION: i64 = 168;

/// An item as it was read. An absent one has no producer.
pub struct Snapshot {
    pub state: Transaction,
    version: Option<Version>,
}

/// One call's dealings with one transactional id.
pub struct Coordinator<'a> {
    cx: &'a Context<'a>,
    transactional_id: &'a str,
    key: ItemKey,
    first_number: Option<u64>,
}

impl<'a> Coordinator<'a> {
    pub fn of(cx: &'a Context<'a>, transactional_id: &'a str) -> Result<Self> {
        if !(1..=TRANSACTIONAL_ID_BYTES_MAX).contains(&transactional_id.len()) {
            let message = format!("A transactional id must have 1 to {TRANSACTIONAL_ID_BYTES_MAX} bytes.");
            return Err(Error::kafka(ErrorCode::INVALID_REQUEST, message));
        }
        let key = ItemKey::new(PARTITION_KEY, key_text(transactional_id));
        Ok(Self { cx, transactional_id, key, first_number: None })
    }

    /// Reads the item, after aborting an overdue transaction and finishing a decided one.
    pub async fn settled(&mut self) -> Result<Snapshot> {
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            attempt += 1;
            let mut snapshot = self.read().await?;
            if snapshot.state.is_overdue(self.cx.now_ms()) {
                snapshot.state.time_out(self.moment());
                if !self.save(&mut snapshot).await? {
                    continue;
                }
                tracing::info!(transactional_id = ?self.transactional_id, "aborted a transaction that timed out");
            }
            if self.finish(&mut snapshot).await? {
                return Ok(snapshot);
            }
        }
    }

    /// Applies a rule to the settled state, stores the result, and carries out any decision that it made.
    ///
    /// `rule` may run several times, and must take its own earlier success for a client's retry. It also gets the
    /// number of the transaction that this call first saw.
    pub async fn apply<R>(&mut self, rule: impl Fn(&mut Transaction, Moment, u64) -> Result<R>) -> Result<R> {
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            attempt += 1;
            let mut snapshot = self.settled().await?;
            let before = snapshot.state.clone();
            let result = rule(&mut snapshot.state, self.moment(), self.first_number.unwrap_or_default())?;
            if snapshot.state == before {
                return Ok(result);
            }
            if snapshot.state.is_open() && snapshot.state.encoded_len() > OPEN_ITEM_BYTES_MAX {
                let message =
                    format!("A transaction's list of partitions and groups is limited to {OPEN_ITEM_BYTES_MAX} bytes.");
                return Err(Error::kafka(ErrorCode::INVALID_REQUEST, message));
            }
            self.ensure_due(&mut snapshot.state).await?;
            if self.save(&mut snapshot).await? {
                // A rival that completes it first has written the same markers.
                return self.finish(&mut snapshot).await.map(|_| result);
            }
        }
    }

    /// The due job: settles the transaction, forgets an idle id, and says when to look again.
    pub async fn upkeep(&mut self) -> Result<Option<i64>> {
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            attempt += 1;
            let mut snapshot = self.settled().await?;
            let Some(version) = snapshot.version else { return Ok(None) };
            let (state, now_ms) = (&mut snapshot.state, self.cx.now_ms());
            let mut due_ms = self.needs_a_look_ms(state);
            if !state.is_open() {
                if due_ms <= now_ms {
                    if self.cx.storage().remove(&self.key, version).await? {
                        return Ok(None);
                    }
                    continue;
                }
                // A busy producer is between transactions: cover its next ones, so that it need not.
                if now_ms - state.updated_ms < state.timeout_ms.into() {
                    due_ms = due_ms.min(now_ms + i64::from(state.timeout_ms));
                }
            }
            // A second job for this id joins the one that is listed.
            let due_ms = state.due_ms.filter(|listed_ms| (now_ms + 1..due_ms).contains(listed_ms)).unwrap_or(due_ms);
            state.due_ms = Some(due_ms);
            // Even if unchanged: a writer that counts on the job that is now running must conflict, and look again.
            if self.save(&mut snapshot).await? {
                return Ok(Some(due_ms));
            }
        }
    }

    fn needs_a_look_ms(&self, state: &Transaction) -> i64 {
        if state.is_open() || state.decision().is_some() {
            return state.expires_ms();
        }
        let expiration_ms = self.cx.settings().transactional_id_expiration_ms;
        let round_ms = (expiration_ms / ROUNDS_PER_EXPIRATION).max(1);
        (state.updated_ms.saturating_add(expiration_ms) / round_ms).saturating_add(1).saturating_mul(round_ms)
    }

    async fn ensure_due(&self, state: &mut Transaction) -> Result<()> {
        let needed_ms = self.needs_a_look_ms(state);
        if state.due_ms.is_none_or(|listed_ms| listed_ms > needed_ms) {
            due::schedule(self.cx, JobKind::Transaction, self.transactional_id, needed_ms).await?;
            state.due_ms = Some(needed_ms);
        }
        Ok(())
    }

    /// Writes a decided transaction's markers and offsets, then completes it. False if the item has changed.
    async fn finish(&self, snapshot: &mut Snapshot) -> Result<bool> {
        let state = &mut snapshot.state;
        let Some((commit, producer)) = state.decision().zip(state.marked_as) else { return Ok(true) };
        let marker =
            log::Marker { producer_id: producer.id, producer_epoch: producer.epoch(), number: state.number, commit };
        let markers: Vec<_> = (state.partitions.iter())
            .map(|(topic_id, index)| log::write_marker(self.cx, log::Partition { topic_id, index }, &marker))
            .collect();
        let (marked, resolved) = join!(concurrently(markers), self.resolve_offsets(&state.groups, &marker));
        marked.into_iter().chain([resolved]).collect::<Result<()>>()?;
        state.complete(commit, self.moment());
        self.save(snapshot).await
    }

    async fn resolve_offsets(&self, groups: &[Group], marker: &log::Marker) -> Result<()> {
        for group in groups {
            let ids: Vec<_> =
                group.shards.iter().map(|(topic_id, range)| offsets::ShardId { topic_id, range }).collect();
            offsets::resolve(self.cx, &group.group_id, &ids, (marker.producer_id, marker.number), marker.commit)
                .await?;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Snapshot> {
        let loaded = self.cx.storage().get::<Transaction>(&self.key).await?;
        let (state, version) = loaded.map(|loaded| (loaded.value, loaded.version)).unzip();
        let unused = || Transaction { transactional_id: self.transactional_id.to_owned(), ..Transaction::default() };
        let state = state.unwrap_or_else(unused);
        self.first_number.get_or_insert(state.number);
        Ok(Snapshot { state, version })
    }

    /// False if another writer came, before this write or perhaps after it.
    async fn save(&self, snapshot: &mut Snapshot) -> Result<bool> {
        let saved = self.cx.storage().try_save(&self.key, &snapshot.state, snapshot.version).await?;
        let Saved::Applied(version) = saved else { return Ok(false) };
        snapshot.version = Some(version);
        Ok(true)
    }

    fn moment(&self) -> Moment {
        Moment { now_ms: self.cx.now_ms(), unused_producer_id: new_producer_id(self.cx) }
    }
}

/// Shows every transactional id to `visit`, settled.
pub async fn visit_all(cx: &Context<'_>, mut visit: impl FnMut(Transaction)) -> Result<()> {
    let mut after = None;
    loop {
        cx.check_deadline()?;
        let page = cx.storage().scan::<Transaction>(PARTITION_KEY, after.as_deref(), None, IDS_PER_SCAN).await?;
        after = page.get(IDS_PER_SCAN - 1).map(|(sort, _)| sort.clone());
        for (_, loaded) in page {
            let mut state = loaded.value;
            if state.decision().is_some() || state.is_overdue(cx.now_ms()) {
                let settled = Coordinator::of(cx, &state.transactional_id)?.settled().await?;
                state = settled.state;
            }
            visit(state);
        }
        if after.is_none() {
            return Ok(());
        }
    }
}
