//! The front's state machine. It does no I/O and reads no clock, and the same seed and inputs give the same outputs.

mod asks;
mod connection;
mod connections;
mod context;
mod deadlines;
mod failure;
mod members;
mod produce;
mod renewal;
mod request;
#[cfg(test)]
mod tests;
mod watches;

use std::mem::take;
use std::net::SocketAddr;

use bytes::Bytes;
use tracing::warn;
use wadi_envelope::{Call, Failure, Reply, ReplyBody};

use self::asks::Asks;
use self::connection::Event;
use self::connections::Connections;
use self::context::{CallResult, Context, Purpose, unknown_outcome};
use self::deadlines::earliest;
use self::produce::Produces;
use self::renewal::Renewal;
use crate::limits::{DRAIN_MS, Ms};
use crate::{Options, TransportError};

/// Never reused.
pub type ConnectionId = u64;
/// Rises with each call.
pub type CallId = u64;

#[derive(Clone, Copy)]
pub struct Now {
    /// Never steps back. Deadlines are by this clock.
    pub steady_ms: Ms,
    pub unix_ms: i64,
}

pub struct Peer {
    pub address: SocketAddr,
    pub advertised_host: String,
    pub advertised_port: u16,
    pub certificate: Option<PeerCertificate>,
}

/// A client certificate that the TLS handshake has verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    pub common_name: String,
    pub not_after_ms: i64,
}

pub enum Input {
    Connected(ConnectionId, Peer),
    Received(ConnectionId, Bytes),
    /// The client will send no more.
    Ended(ConnectionId),
    /// This many more of the bytes sent have left the front.
    Written(ConnectionId, usize),
    Replied(CallId, Result<Reply, TransportError>),
    Shutdown,
}

pub enum Output {
    Send(ConnectionId, Frame),
    /// Bytes that were read before this took effect are still accepted.
    SetReading(ConnectionId, bool),
    Close(ConnectionId),
    /// The machine stops waiting by itself when the time is up.
    Call {
        id: CallId,
        call: Call,
        timeout_ms: Ms,
    },
}

/// A response, in two pieces so that a large body is not copied.
pub struct Frame {
    pub prefix: Bytes,
    pub body: Bytes,
}

/// Give it all the inputs at hand with `handle`, then call `advance`. Call `advance` again at `deadline`.
pub struct Machine {
    context: Context,
    connections: Connections,
    produces: Produces,
    asks: Asks,
    renewal: Renewal,
    drain_deadline: Option<Ms>,
}

impl Machine {
    pub fn new(options: Options, seed: u64) -> Self {
        let mut context = Context::new(options, seed);
        Self {
            connections: Connections::new(context.options.budget_bytes),
            produces: Produces::new(&mut context),
            asks: Asks::default(),
            renewal: Renewal::default(),
            drain_deadline: None,
            context,
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.set_time(now);
        let now = now.steady_ms;
        match input {
            Input::Connected(id, peer) => self.connections.open(id, peer, now),
            Input::Received(id, bytes) => self.connections.with(id, |connection| connection.receive(&bytes, now)),
            Input::Ended(id) => self.connections.with(id, |connection| connection.end()),
            Input::Written(id, count) => self.connections.with(id, |connection| connection.written(count, now)),
            Input::Replied(id, result) => self.replied(id, result),
            Input::Shutdown if self.context.draining => {}
            Input::Shutdown => {
                self.context.draining = true;
                self.drain_deadline = Some(now + DRAIN_MS);
                self.asks.drain(&mut self.context);
                self.connections.review_all();
            }
        }
    }

    pub fn advance(&mut self, now: Now) -> Vec<Output> {
        self.set_time(now);
        while let Some(id) = self.context.call_deadlines.pop_due(now.steady_ms) {
            self.end_call(id, Err(unknown_outcome("the handlers did not reply in time")));
        }
        self.produces.expire(&mut self.context);
        self.asks.expire(&mut self.context);
        self.connections.expire(&mut self.context);
        self.exchange();
        self.produces.dispatch(&mut self.context);
        self.asks.dispatch(&mut self.context, !self.connections.has_too_much_unwritten());
        self.renewal.dispatch(&mut self.context, self.asks.smallest_session_ms(), self.asks.is_idle());
        take(&mut self.context.outputs)
    }

    pub fn deadline(&self) -> Option<Ms> {
        earliest([
            self.context.call_deadlines.next(),
            self.connections.deadline(),
            self.produces.deadline(),
            self.asks.deadline(),
            self.renewal.deadline(),
            self.drain_deadline,
        ])
    }

    /// Whether a shutdown has finished, or has run out of time.
    pub fn is_drained(&self) -> bool {
        self.drain_deadline.is_some_and(|deadline| {
            self.context.now >= deadline || (self.connections.is_empty() && !self.context.has_calls())
        })
    }

    fn set_time(&mut self, now: Now) {
        self.context.now = now.steady_ms;
        self.context.unix_ms = now.unix_ms;
    }

    /// Passes outcomes to connections, and starts what they let go next, until neither has more for the other.
    fn exchange(&mut self) {
        let context = &mut self.context;
        let mut events = Vec::new();
        loop {
            for (id, outcome) in take(&mut context.finished) {
                self.asks.members.release(id, context.now);
                self.connections.with(id.connection, |connection| connection.finish(id, outcome));
            }
            if !self.connections.review_next(context, &mut events) {
                return;
            }
            for event in events.drain(..) {
                match event {
                    Event::Arrived(id, member) => self.asks.members.hold(id, member, context.now),
                    Event::Ask(id, question) => self.asks.start(context, id, question),
                    Event::Produce(start) => self.produces.start(context, start),
                    Event::Abandoned(id) => self.asks.abandon(context, id),
                }
            }
        }
    }

    fn replied(&mut self, id: CallId, result: Result<Reply, TransportError>) {
        let result = match result {
            Ok(reply) => {
                self.asks.changed(&mut self.context, reply.changed);
                match reply.body {
                    Some(ReplyBody::Failure(failure)) => Err(failure),
                    Some(body) => Ok(body),
                    None => Err(unknown_outcome("the reply is of a kind that this front does not know: upgrade it")),
                }
            }
            Err(TransportError::NeverRan(message)) => Err(Failure { message, changed_nothing: true }),
            Err(TransportError::Unknown(message)) => Err(unknown_outcome(message)),
        };
        self.end_call(id, result);
    }

    fn end_call(&mut self, id: CallId, result: CallResult) {
        let context = &mut self.context;
        let Some(purpose) = context.end_call(id) else { return };
        if let Err(failure) = &result {
            warn!(?purpose, cause = ?failure.message, changed_nothing = failure.changed_nothing, "a call failed");
        }
        match purpose {
            Purpose::Ask => self.asks.replied(context, id, result),
            Purpose::Flush(flush) => self.produces.replied(context, flush, result),
            Purpose::Poll => self.asks.watches.polled(),
            Purpose::Renew => self.renewal.replied(context, result.is_ok()),
        }
    }
}
