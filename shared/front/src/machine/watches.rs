//! Which parked requests wait for which items, and how the front learns that those changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use wadi_envelope::{CallBody, Poll, Watch};

use super::CallId;
use super::context::{Context, Purpose, RequestId};
use super::deadlines::Deadlines;
use super::tenants::{GrantList, Grants};
use crate::limits::{CALL_MS, Ms, POLL_MS_MAX, POLL_MS_MIN, POLL_WATCHES_MAX};

/// The changes seen of one item. Each is stamped with the id of the next call, so that it was seen during a call in
/// flight exactly if its stamp is greater than that call's id.
struct Seen {
    version: u64,
    stamp: CallId,
    /// When it was last seen at any other version.
    other_stamp: CallId,
}

struct Waiter {
    watches: Vec<Watch>,
    since: Ms,
}

#[derive(Default)]
pub struct Watches {
    waiters: BTreeMap<RequestId, Waiter>,
    /// By key, then by version.
    by_item: BTreeMap<String, BTreeMap<u64, BTreeSet<RequestId>>>,
    seen: BTreeMap<String, Seen>,
    seen_order: VecDeque<(CallId, String)>,
    poll_times: Deadlines<RequestId>,
    pub polls_in_flight: usize,
}

impl Watches {
    pub fn add(&mut self, id: RequestId, watches: Vec<Watch>, now: Ms) {
        if watches.is_empty() {
            return;
        }
        for Watch { key, version } in &watches {
            self.by_item.entry(key.clone()).or_default().entry(*version).or_default().insert(id);
        }
        self.waiters.insert(id, Waiter { watches, since: now });
        self.poll_times.set(id, now + POLL_MS_MIN);
    }

    pub fn remove(&mut self, id: RequestId) {
        let Some(waiter) = self.waiters.remove(&id) else { return };
        self.poll_times.cancel(&id);
        for Watch { key, version } in waiter.watches {
            let Some(versions) = self.by_item.get_mut(&key) else { continue };
            if versions.get_mut(&version).is_some_and(|waiting| waiting.remove(&id) && waiting.is_empty()) {
                versions.remove(&version);
            }
            if versions.is_empty() {
                self.by_item.remove(&key);
            }
        }
    }

    /// Notes a change, and gives the requests that wait for it.
    pub fn changed(&mut self, Watch { key, version }: Watch, stamp: CallId) -> Vec<RequestId> {
        let versions = self.by_item.get(&key).into_iter().flatten();
        let woken = versions.filter(|(watched, _)| **watched != version).flat_map(|(_, ids)| ids).copied().collect();
        let other_stamp = match self.seen.get(&key) {
            Some(seen) if seen.version == version => seen.other_stamp,
            Some(seen) => seen.stamp,
            None => 0,
        };
        self.seen.insert(key.clone(), Seen { version, stamp, other_stamp });
        self.seen_order.push_back((stamp, key));
        woken
    }

    /// Versions have no order and replies overtake each other, so any other version may be the newer one.
    pub fn changed_during(&self, call: CallId, watches: &[Watch]) -> bool {
        watches.iter().any(|watch| {
            self.seen
                .get(&watch.key)
                .is_some_and(|seen| call < if seen.version == watch.version { seen.other_stamp } else { seen.stamp })
        })
    }

    /// Forgets the changes that were seen before this call was made.
    pub fn forget_before(&mut self, call: CallId) {
        while let Some((_, key)) = self.seen_order.pop_front_if(|(stamp, _)| *stamp <= call) {
            if self.seen.get(&key).is_some_and(|seen| seen.stamp <= call) {
                self.seen.remove(&key);
            }
        }
    }

    /// When any request is due a poll, polls for all. That puts every next poll at least `POLL_MS_MIN` away.
    pub fn poll(&mut self, context: &mut Context, grants: &mut Grants) {
        let now = context.now;
        for (id, waiter) in &self.waiters {
            self.poll_times.set(*id, now + ((now - waiter.since) / 2).clamp(POLL_MS_MIN, POLL_MS_MAX));
        }
        let watches: Vec<Watch> = (self.by_item.iter())
            .flat_map(|(key, versions)| versions.keys().map(|version| Watch { key: key.clone(), version: *version }))
            .collect();
        for watches in watches.chunks(POLL_WATCHES_MAX) {
            self.polls_in_flight += 1;
            let poll = CallBody::Poll(Poll { watches: watches.to_vec() });
            grants.call(context, Purpose::Poll, GrantList::default(), poll, now + CALL_MS);
        }
    }

    pub fn polled(&mut self) {
        self.polls_in_flight -= 1;
    }

    pub fn deadline(&self) -> Option<Ms> {
        self.poll_times.next().filter(|_| self.polls_in_flight == 0)
    }
}
