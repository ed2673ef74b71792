//! What every part of the machine shares: the time, randomness, the calls in flight and the outputs.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wadi_envelope::{Call, CallBody, Failure, ReplyBody, TimedId};

use super::deadlines::Deadlines;
use super::{CallId, ConnectionId, Output};
use crate::Options;
use crate::limits::{BACKOFF_MS_MAX, BACKOFF_MS_MIN, Ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub connection: ConnectionId,
    /// Counts the connection's requests.
    pub number: u64,
}

pub enum Outcome {
    /// A response without its header.
    Response(Bytes),
    /// The client expects no response.
    Silence,
    /// There is no response to give, so the connection is closed.
    HangUp,
}

/// Which part of the machine waits for a call's reply.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Ask,
    Flush(TimedId),
    Poll,
    Renew,
}

pub type CallResult = Result<ReplyBody, Failure>;

pub fn unknown_outcome(message: impl Into<String>) -> Failure {
    Failure { message: message.into(), changed_nothing: false }
}

pub struct Context {
    pub options: Options,
    /// By the steady clock, like every time in the machine that is not named for Unix.
    pub now: Ms,
    pub unix_ms: i64,
    pub draining: bool,
    pub random: StdRng,
    pub outputs: Vec<Output>,
    /// Requests whose outcomes their connections have yet to hear.
    pub finished: Vec<(RequestId, Outcome)>,
    pub call_deadlines: Deadlines<CallId>,
    pub next_call: CallId,
    calls: BTreeMap<CallId, Purpose>,
    front_id: u64,
}

impl Context {
    pub fn new(options: Options, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self {
            options,
            now: 0,
            unix_ms: 0,
            draining: false,
            front_id: random.random_range(1..=u64::MAX),
            random,
            outputs: Vec::new(),
            finished: Vec::new(),
            call_deadlines: Deadlines::default(),
            next_call: 0,
            calls: BTreeMap::new(),
        }
    }

    pub fn call(&mut self, purpose: Purpose, body: CallBody, deadline: Ms) -> CallId {
        let id = self.next_call;
        self.next_call += 1;
        self.calls.insert(id, purpose);
        self.call_deadlines.set(id, deadline);
        let timeout_ms = (deadline - self.now).max(0);
        let deadline_ms = self.unix_ms + timeout_ms;
        let call = Call { front_id: self.front_id, deadline_ms, body: Some(body), ..Call::default() };
        self.outputs.push(Output::Call { id, call, timeout_ms });
        id
    }

    /// `None` if the call has ended already.
    pub fn end_call(&mut self, id: CallId) -> Option<Purpose> {
        self.call_deadlines.cancel(&id);
        self.calls.remove(&id)
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// When to try again, after this many earlier failures.
    pub fn retry_at(&mut self, earlier_failures: u32) -> Ms {
        let longest = (BACKOFF_MS_MIN << earlier_failures.min(16)).min(BACKOFF_MS_MAX);
        self.now + self.random.random_range(longest / 2..=longest)
    }
}
