//! One connection: its requests start, and are answered, in the order in which they came.

use std::collections::VecDeque;
use std::mem::take;

use bytes::{Bytes, BytesMut};
use tracing::warn;
use wadi_envelope::LoginStep;
use wadi_protocol::{ApiKey, RequestHeader, with_throttle_time};

use super::context::{Context, Outcome, RequestId};
use super::login::{Access, Logins, Source};
use super::memory::Usage;
use super::produce::Start;
use super::request::{Arrival, Work};
use super::tenants::{Draw, Tenant, Tenants};
use super::{ConnectionId, Frame, Output, Peer};
use crate::limits::{
    CONNECTION_ALLOWANCE_BYTES, CONNECTION_REQUESTS_MAX, CONNECTION_UNWRITTEN_BYTES_MAX, FREE_HEARTBEAT_MS, IDLE_MS,
    LOGIN_MS, Ms, STALL_MS,
};

/// Only produce requests run side by side. A partition has one queue under its topic's name and one under its id, so
/// they must also agree in how they name topics.
#[derive(Clone, Copy, PartialEq)]
enum Running {
    Produces { version: i16 },
    Ask(RequestId),
    Login,
}

/// Whether the next request waits for its tenant's quotas.
#[derive(Clone, Copy, PartialEq)]
enum Mute {
    Off,
    On,
    /// It has waited, and is paid for.
    Lifted,
}

struct Slot {
    /// Without one, the response is a bare frame.
    header: Option<RequestHeader>,
    size: usize,
    weight: usize,
    /// Which quotas it draws on. `None` for what is free.
    draw: Option<Draw>,
    /// Kept for FindCoordinator, whose response depends on the other fronts and may not name its key.
    request: Option<Bytes>,
    work: Option<Work>,
    outcome: Option<Outcome>,
}

pub struct Connection {
    id: ConnectionId,
    pub peer: Peer,
    pub access: Access,
    buffer: BytesMut,
    /// When the first bytes came of the request that is partly in the buffer.
    partial_since: Option<Ms>,
    /// The requests that have not been answered.
    slots: VecDeque<Slot>,
    /// How many have been answered, and so the number of the first slot.
    answered: u64,
    /// How many of the slots have been started.
    started: usize,
    /// What kind of request is running, and how many.
    running: Option<(Running, usize)>,
    mute: Mute,
    next_free_heartbeat_at: Ms,
    request_bytes: usize,
    /// The part of those that has not been started.
    queued_bytes: usize,
    unwritten_bytes: usize,
    /// No more input counts. What came before is still carried out.
    ended: bool,
    /// A response has been skipped, so no later one can be given.
    hung_up: bool,
    closed: bool,
    reading: bool,
    read_at: Ms,
    written_at: Ms,
}

impl Connection {
    pub fn new(id: ConnectionId, peer: Peer, access: Access, now: Ms) -> Self {
        Self {
            id,
            peer,
            access,
            buffer: BytesMut::new(),
            partial_since: None,
            slots: VecDeque::new(),
            answered: 0,
            started: 0,
            running: None,
            mute: Mute::Off,
            next_free_heartbeat_at: now,
            request_bytes: 0,
            queued_bytes: 0,
            unwritten_bytes: 0,
            ended: false,
            hung_up: false,
            closed: false,
            reading: true,
            read_at: now,
            written_at: now,
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Ms) {
        if !self.ended {
            self.buffer.extend_from_slice(bytes);
            self.read_at = now;
        }
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn written(&mut self, count: usize, now: Ms) {
        self.unwritten_bytes = self.unwritten_bytes.saturating_sub(count);
        self.written_at = now;
    }

    /// Closes the socket without waiting for anything to be written.
    pub fn cut(&mut self) {
        self.ended = true;
        self.hung_up = true;
        self.unwritten_bytes = 0;
    }

    /// As `cut`, but what has not started never does.
    pub fn evict(&mut self) {
        self.cut();
        self.discard_input();
        self.slots.truncate(self.started);
        self.request_bytes -= take(&mut self.queued_bytes);
    }

    pub fn unmute(&mut self) {
        if self.mute == Mute::On {
            self.mute = Mute::Lifted;
        }
    }

    /// Takes the handlers' answer to a step of its login.
    pub fn verified(
        &mut self,
        context: &Context,
        tenants: &mut Tenants,
        logins: &mut Logins,
        id: RequestId,
        step: LoginStep,
    ) {
        if self.hung_up {
            return self.finish(id, Outcome::HangUp);
        }
        let (outcome, has_logged_in) = self.access.verified(context, tenants, self.id, &self.peer, step);
        if has_logged_in {
            logins.refund(Source::of(&self.peer), context.now);
        }
        self.finish(id, outcome);
    }

    pub fn finish(&mut self, id: RequestId, outcome: Outcome) {
        let index = id.number.checked_sub(self.answered);
        if let Some(slot) = index.and_then(|index| self.slots.get_mut(index as usize)) {
            slot.outcome = Some(outcome);
            self.running = self.running.filter(|(_, count)| *count > 1).map(|(kind, count)| (kind, count - 1));
        }
    }

    /// Does all that can be done now. There is no tenant until it has logged in.
    pub fn progress(&mut self, context: &mut Context, mut tenant: Option<&mut Tenant>, logins: &mut Logins) {
        if self.access.runs_out(context.now) {
            if self.access.is_refused() {
                self.ended = true;
            } else {
                warn!(client = %self.peer.address, "closing a connection: it did not log in within {LOGIN_MS} ms");
                self.evict();
            }
        }
        loop {
            let answered = self.answered;
            self.take_requests(context, tenant.as_deref_mut());
            self.start_requests(context, tenant.as_deref_mut(), logins);
            self.answer_requests(context, tenant.as_deref_mut());
            if self.answered == answered {
                break;
            }
        }
        if self.slots.is_empty() {
            self.access.all_answered(context.now);
        }
        match (self.running, tenant) {
            (Some((Running::Ask(id), _)), Some(tenant)) if self.ended => tenant.asks.abandon(context, id),
            // Requests that were sent behind a login still take effect.
            (Some((Running::Login, _)), _) if self.hung_up || (self.ended && self.buffer.is_empty()) => {
                logins.abandon(context, self.id);
            }
            _ => {}
        }
        let has_said_all = self.hung_up || ((self.ended || context.draining) && self.slots.is_empty());
        if has_said_all && self.unwritten_bytes == 0 && !self.closed {
            self.cut();
            self.closed = true;
            context.outputs.push(Output::Close(self.id));
        }
        if self.access.is_refused() || (self.hung_up && !self.access.takes_requests()) {
            (self.buffer, self.partial_since) = (BytesMut::new(), None);
        }
    }

    fn take_requests(&mut self, context: &Context, tenant: Option<&mut Tenant>) {
        let before = self.buffer.len();
        self.take_whole_requests(context, tenant);
        // What is left would keep the memory of all that came before it, where no budget counts it.
        if self.buffer.len() <= before / 2 {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }

    fn take_whole_requests(&mut self, context: &Context, mut tenant: Option<&mut Tenant>) {
        while self.has_room() && self.access.takes_requests() {
            let Arrival { header, size, weight, member, work } =
                match self.access.take(context, &mut self.buffer, &self.peer) {
                    Ok(Some(arrival)) => arrival,
                    Ok(None) if self.buffer.is_empty() => return,
                    Ok(None) if self.ended => return self.discard_input(),
                    Ok(None) => {
                        self.partial_since.get_or_insert(context.now);
                        return;
                    }
                    Err(cause) => {
                        warn!(client = %self.peer.address, "closing a connection: {cause}");
                        return self.discard_input();
                    }
                };
            if let Some((member, tenant)) = member.zip(tenant.as_deref_mut()) {
                // From now on, though the request may have to wait its turn.
                tenant.asks.members.hold(self.request_id(self.slots.len()), member, context.now);
            }
            let draw = header.as_ref().and_then(|header| self.draw(header.api_key, context.now));
            self.partial_since = None;
            self.request_bytes += weight;
            self.queued_bytes += weight;
            let request = match &work {
                Work::Ask(question) if question.api == ApiKey::FindCoordinator => Some(question.request.body.clone()),
                _ => None,
            };
            self.slots.push_back(Slot { header, size, weight, draw, request, work: Some(work), outcome: None });
        }
    }

    /// Heartbeats at an honest rate are free, so that a quota slows a group down and does not break it up.
    fn draw(&mut self, api: ApiKey, now: Ms) -> Option<Draw> {
        match api {
            ApiKey::Heartbeat | ApiKey::ConsumerGroupHeartbeat if self.next_free_heartbeat_at <= now => {
                self.next_free_heartbeat_at = now + FREE_HEARTBEAT_MS;
                None
            }
            ApiKey::SaslAuthenticate if !self.access.takes_requests() => None,
            api => Some(Draw::of(api)),
        }
    }

    fn discard_input(&mut self) {
        self.ended = true;
        self.buffer = BytesMut::new();
        self.partial_since = None;
    }

    fn start_requests(&mut self, context: &mut Context, mut tenant: Option<&mut Tenant>, logins: &mut Logins) {
        while self.is_next_in_turn() {
            let id = self.request_id(self.started);
            let is_muted = tenant.as_deref_mut().is_some_and(|tenant| self.is_next_muted(context, tenant));
            let Some(slot) = self.slots.get_mut(self.started) else { return };
            let is_read_only = matches!(&slot.work, Some(Work::Ask(question)) if question.read_only);
            let is_pointless = is_read_only && (self.hung_up || (self.ended && is_muted));
            let Some(work) = slot.work.take_if(|_| is_pointless || !is_muted) else { return };
            let version = slot.header.as_ref().map_or(0, |header| header.version);
            match (work, tenant.as_deref_mut()) {
                (Work::Respond(body), _) => slot.outcome = Some(Outcome::Response(body)),
                (Work::Login(login), _) => {
                    self.running = Some((Running::Login, 1));
                    logins.start(id, Source::of(&self.peer), login, context.now);
                }
                (Work::Ask(_), Some(tenant)) if is_pointless => {
                    tenant.throttle.cancel(self.id);
                    slot.outcome = Some(Outcome::HangUp);
                }
                (Work::Ask(question), Some(tenant)) => {
                    self.running = Some((Running::Ask(id), 1));
                    tenant.ask(context, id, question);
                }
                (Work::Produce(request), Some(tenant)) => {
                    self.running =
                        Some((Running::Produces { version }, self.running.map_or(1, |(_, count)| count + 1)));
                    let (client_host, grant) = (self.peer.host(), tenant.grants.of(self.id).cloned());
                    let start = Start { id, version, request, first_unanswered: self.answered, client_host, grant };
                    tenant.produces.start(context, start);
                }
                (Work::Ask(_) | Work::Produce(_), None) => slot.outcome = Some(Outcome::HangUp),
            }
            self.mute = Mute::Off;
            self.queued_bytes -= slot.weight;
            self.started += 1;
        }
    }

    fn is_next_in_turn(&self) -> bool {
        let Some(slot) = self.slots.get(self.started) else { return false };
        match (&slot.work, self.running) {
            (Some(Work::Produce(_)), Some((kind, _))) => {
                slot.header.as_ref().is_some_and(|header| kind == Running::Produces { version: header.version })
            }
            (Some(Work::Ask(_)), None) => self.unwritten_bytes < CONNECTION_UNWRITTEN_BYTES_MAX && self.started == 0,
            (_, running) => running.is_none(),
        }
    }

    /// If not, the next request has been charged to the tenant's quotas.
    fn is_next_muted(&mut self, context: &Context, tenant: &mut Tenant) -> bool {
        if self.mute == Mute::Off
            && let Some(&Slot { draw: Some(draw), size, .. }) = self.slots.get(self.started)
            && !context.draining
            && !tenant.throttle.admit(self.id, draw, size, context.now)
        {
            self.mute = Mute::On;
        }
        self.mute == Mute::On && !context.draining
    }

    fn answer_requests(&mut self, context: &mut Context, mut tenant: Option<&mut Tenant>) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.outcome.is_some()) {
            self.answered += 1;
            self.started -= 1;
            self.request_bytes -= slot.weight;
            if self.unwritten_bytes == 0 {
                self.written_at = context.now;
            }
            match slot.outcome {
                Some(Outcome::Response(mut body)) if !self.hung_up => {
                    if let Some(header) = slot.header.as_ref().filter(|it| context.directory.concerns(it.api_key)) {
                        body = context.directory.relabel(header, slot.request, &self.peer.host(), body);
                    }
                    let charged = slot.draw.zip(tenant.as_deref_mut());
                    let throttle_ms =
                        charged.map_or(0, |(draw, it)| it.throttle.respond(draw, body.len(), context.now));
                    let frame = frame(slot.header, body, throttle_ms);
                    self.unwritten_bytes += frame.prefix.len() + frame.body.len();
                    context.outputs.push(Output::Send(self.id, frame));
                }
                Some(Outcome::HangUp) => (self.ended, self.hung_up) = (true, true),
                _ => {}
            }
        }
    }

    fn request_id(&self, slot: usize) -> RequestId {
        RequestId { connection: self.id, number: self.answered + slot as u64 }
    }

    fn has_room(&self) -> bool {
        self.slots.len() < CONNECTION_REQUESTS_MAX && self.unwritten_bytes < CONNECTION_UNWRITTEN_BYTES_MAX
    }

    /// Whether its own limits let it read, given the most that it may leave unanswered.
    pub fn wants_to_read(&self, share_bytes: usize) -> bool {
        // A request may be parked or muted for minutes, and what queues behind it is held as long.
        let may_wait_long =
            self.mute == Mute::On || matches!(self.running, Some((Running::Ask(_) | Running::Login, _)));
        let fits = if may_wait_long {
            self.queued_bytes + self.buffer.len() < CONNECTION_ALLOWANCE_BYTES
        } else {
            self.request_bytes < share_bytes
        };
        fits && self.has_room() && !self.ended && !self.access.is_refused()
    }

    pub fn set_reading(&mut self, context: &mut Context, reading: bool) {
        if reading != self.reading && !self.closed {
            self.reading = reading;
            // The time for which it was not read is not the client's fault.
            self.read_at = context.now;
            context.outputs.push(Output::SetReading(self.id, reading));
        }
    }

    pub fn usage(&self) -> Usage {
        let partial = self.partial_since.map_or(0, |_| self.buffer.len());
        Usage { unanswered: self.request_bytes + self.buffer.len() - partial, partial, unwritten: self.unwritten_bytes }
    }

    pub fn partial_since(&self) -> Option<Ms> {
        self.partial_since
    }

    /// When the client last took any of the bytes that wait for it.
    pub fn unwritten_since(&self) -> Option<Ms> {
        (self.unwritten_bytes > 0).then_some(self.written_at)
    }

    /// When to give up on hearing from the client.
    pub fn silence_deadline(&self) -> Option<Ms> {
        match self.partial_since {
            _ if self.closed || !self.reading => None,
            Some(_) => Some(self.read_at + STALL_MS),
            None => self.slots.is_empty().then(|| self.read_at.max(self.written_at) + IDLE_MS),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn is_finished(&self) -> bool {
        self.closed && self.slots.is_empty() && self.buffer.is_empty()
    }
}

fn frame(header: Option<RequestHeader>, mut body: Bytes, throttle_ms: i32) -> Frame {
    let Some(header) = header else {
        return Frame { prefix: Bytes::copy_from_slice(&(body.len() as u32).to_be_bytes()), body };
    };
    if throttle_ms > 0 {
        body = with_throttle_time(header.api_key, header.version, body, throttle_ms);
    }
    Frame { prefix: header.response_prefix(body.len()), body }
}
