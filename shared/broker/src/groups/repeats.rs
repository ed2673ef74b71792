//! Which heartbeats a front may answer by itself.

use wadi_envelope::Lease;
use wadi_protocol::Response;

use super::draft::Draft;
use super::state::{Group, Kind, Phase, Progress};

/// Only so many of a front's members come back to look for other fronts' dead, so the cost does not grow with the group.
const LOOKOUTS: usize = 2;

/// Outside a rebalance, any change to a group may end a lease, and has to be announced.
pub fn is_rebalancing(group: &Group) -> bool {
    group.kind() == Kind::Classic && !matches!(group.phase(), Phase::Stable | Phase::Empty)
}

fn is_steady(group: &Group) -> bool {
    match group.kind() {
        Kind::Classic => group.phase() == Phase::Stable,
        Kind::Consumer => group.epoch == group.assigned_epoch,
        Kind::Absent => false,
    }
}

pub struct Repeats {
    lookouts: Vec<u64>,
    /// Until time alone would change the group. Whoever touches it then writes it, and that ends every lease.
    quiet_for_ms: Option<i64>,
}

impl Repeats {
    pub fn of(draft: &Draft<'_>) -> Option<Self> {
        let group = &draft.group;
        if !draft.cx.basis.is_wanted() || !is_steady(group) {
            return None;
        }
        let own = (group.members.iter())
            .filter(|(_, member)| member.home == draft.cx.front_id && member.progress() != Progress::Away);
        let time_outs = group.members.values().flat_map(|member| {
            [draft.homes.overdue_at_ms(member), member.course.as_ref().and_then(|course| course.deadline_ms)]
        });
        Some(Self {
            lookouts: own.map(|(key, _)| *key).take(LOOKOUTS).collect(),
            quiet_for_ms: time_outs.chain([group.deadline_ms]).flatten().min().map(|at_ms| at_ms - draft.now_ms),
        })
    }

    pub fn offer(&self, member: u64, response: &Response) -> Option<Lease> {
        let is_plain = match response {
            Response::Heartbeat(response) => response.error_code.is_none(),
            Response::ConsumerGroupHeartbeat(response) => response.error_code.is_none() && response.member_epoch > 0,
            _ => false,
        };
        let lasts_ms = self.quiet_for_ms.filter(|_| self.lookouts.contains(&member));
        is_plain.then(|| Lease { lasts_ms, ..Lease::default() })
    }
}
