//! The lanes in which requests wait for a call, and the calls that are made of them. A group has one at a time.

use std::collections::VecDeque;
use std::mem::take;

use tracing::warn;
use wadi_envelope::{CallBody, GroupCall, KafkaRequest, ReplyBody};

use super::{Asks, State};
use crate::limits::{CALL_MS, Ms};
use crate::machine::CallId;
use crate::machine::context::{CallResult, Context, Purpose, RequestId};
use crate::machine::request::Route;
use crate::machine::tenants::{GrantList, Grants};

/// A group's call gets this long even if one request in it is nearly out of time, since the others share its fate.
const GROUP_CALL_MS_MIN: Ms = 1_500;

pub struct Lane<T> {
    waiting: VecDeque<T>,
    pub in_flight: usize,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), in_flight: 0 }
    }
}

impl<T> Lane<T> {
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

pub(super) struct Sent {
    route: Route,
    requests: Vec<RequestId>,
    expired_members: Vec<String>,
}

impl Asks {
    pub fn expire_members(&mut self, now: Ms) {
        while let Some(group_id) = self.members.pop_expired(now) {
            self.next_call_of(group_id);
        }
    }

    pub fn call_next_group(&mut self, context: &mut Context, grants: &mut Grants) {
        if let Some(group_id) = self.group_lane.waiting.pop_front() {
            self.call_group(context, grants, group_id);
        }
    }

    pub fn call_next_other(&mut self, context: &mut Context, grants: &mut Grants) {
        if let Some(id) = self.other_lane.waiting.pop_front() {
            self.call_alone(context, grants, id, Route::Other);
        }
    }

    pub fn call_next_fetch(&mut self, context: &mut Context, grants: &mut Grants) {
        // While it waited, the reply to another consumer's fetch may have brought the tails up to date.
        if let Some(id) = self.fetch_lane.waiting.pop_front()
            && !self.follow(context, id)
        {
            self.call_alone(context, grants, id, Route::Fetch);
        }
    }

    pub fn forget_old_changes(&mut self, context: &Context) {
        self.watches.forget_before(self.sent.keys().next().copied().unwrap_or(context.next_call));
    }

    pub fn replied(&mut self, context: &mut Context, call: CallId, result: CallResult) {
        let Some(Sent { route, requests, expired_members }) = self.sent.remove(&call) else { return };
        *self.in_flight(&route) -= 1;
        let answers = match result {
            Ok(ReplyBody::Answers(reply)) if reply.answers.len() == requests.len() => Ok(reply.answers),
            Ok(_) => {
                warn!("a reply does not match its call");
                Err(false)
            }
            Err(failure) => Err(failure.changed_nothing),
        };
        if let Route::Group(group_id) = route {
            self.members.reported(context, &group_id, expired_members, answers.is_ok());
            // If nothing turns out to be waiting, the group is dropped when its turn comes.
            self.group_lane.waiting.push_back(group_id);
        }
        match answers {
            Ok(answers) => requests.into_iter().zip(answers).for_each(|(id, it)| self.answered(context, call, id, it)),
            Err(never_ran) => self.retry_or_fail(context, requests, never_ran),
        }
    }

    pub(super) fn enqueue(&mut self, id: RequestId) {
        let Some(ask) = self.asks.get_mut(&id) else { return };
        ask.state = State::Waiting;
        self.timers.set(id, ask.deadline);
        match ask.question.route.clone() {
            Route::Fetch => self.fetch_lane.waiting.push_back(id),
            Route::Other => self.other_lane.waiting.push_back(id),
            Route::Group(group_id) => self.next_call_of(group_id).push(id),
        }
    }

    fn next_call_of(&mut self, group_id: String) -> &mut Vec<RequestId> {
        self.groups.entry(group_id).or_insert_with_key(|group_id| {
            self.group_lane.waiting.push_back(group_id.clone());
            Vec::new()
        })
    }

    fn in_flight(&mut self, route: &Route) -> &mut usize {
        match route {
            Route::Fetch => &mut self.fetch_lane.in_flight,
            Route::Other => &mut self.other_lane.in_flight,
            Route::Group(_) => &mut self.group_lane.in_flight,
        }
    }

    /// Gives the request and its deadline, unless it timed out in the lane.
    fn take_for_call(
        &mut self,
        id: RequestId,
        now: Ms,
        grants: &Grants,
        list: &mut GrantList,
    ) -> Option<(KafkaRequest, Ms)> {
        let ask = self.asks.get_mut(&id)?;
        self.timers.cancel(&id);
        ask.state = State::Sent;
        ask.sent_at = now;
        let grant = list.add(grants.of(id.connection));
        Some((KafkaRequest { waited_ms: now - ask.started_at, grant, ..ask.question.request.clone() }, ask.deadline))
    }

    fn call_alone(&mut self, context: &mut Context, grants: &mut Grants, id: RequestId, route: Route) {
        let mut list = GrantList::default();
        if let Some((request, deadline)) = self.take_for_call(id, context.now, grants, &mut list) {
            let call = grants.call(context, Purpose::Ask, list, CallBody::Request(request), deadline);
            self.note_sent(call, Sent { route, requests: vec![id], expired_members: Vec::new() });
        }
    }

    fn call_group(&mut self, context: &mut Context, grants: &mut Grants, group_id: String) {
        let expired_members = self.members.take_unreported(&group_id);
        let mut call = GroupCall { group_id: group_id.clone(), requests: Vec::new(), expired_members };
        let (mut requests, mut left_over) = (Vec::new(), Vec::new());
        let mut list = GrantList::default();
        let mut deadline = context.now + CALL_MS;
        for id in self.groups.get_mut(&group_id).map(take).unwrap_or_default() {
            if !list.has_room_for(grants.of(id.connection)) {
                left_over.push(id);
            } else if let Some((request, its_deadline)) = self.take_for_call(id, context.now, grants, &mut list) {
                call.requests.push(request);
                requests.push(id);
                deadline = deadline.min(its_deadline.max(context.now + GROUP_CALL_MS_MIN));
            }
        }
        if requests.is_empty() && call.expired_members.is_empty() {
            self.groups.remove(&group_id);
            return;
        }
        self.groups.insert(group_id.clone(), left_over);
        let sent = Sent { route: Route::Group(group_id), requests, expired_members: call.expired_members.clone() };
        let call = grants.call(context, Purpose::Ask, list, CallBody::Group(call), deadline);
        self.note_sent(call, sent);
    }

    fn note_sent(&mut self, call: CallId, sent: Sent) {
        *self.in_flight(&sent.route) += 1;
        self.sent.insert(call, sent);
    }
}
