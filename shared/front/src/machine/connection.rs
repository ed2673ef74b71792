//! One connection: its requests start, and are answered, in the order in which they came.

use std::collections::VecDeque;

use bytes::BytesMut;
use tracing::warn;
use wadi_protocol::RequestHeader;

use super::context::{Context, Outcome, RequestId};
use super::members::Member;
use super::produce::Start;
use super::request::{Arrival, Question, Work, take_request};
use super::{ConnectionId, Frame, Output, Peer};
use crate::limits::{
    CONNECTION_ALLOWANCE_BYTES, CONNECTION_REQUESTS_MAX, CONNECTION_UNWRITTEN_BYTES_MAX, IDLE_MS, Ms, STALL_MS,
};

/// What a connection needs from the rest of the machine.
pub enum Event {
    /// A group member's request was read, though it may have to wait its turn.
    Arrived(RequestId, Member),
    Ask(RequestId, Question),
    Produce(Start),
    /// Nobody waits for this request any more.
    Abandoned(RequestId),
}

/// Bytes charged to each of the front's budgets.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub unanswered: usize,
    pub partial: usize,
    pub unwritten: usize,
}

/// Only produce requests run side by side. A partition has one queue under its topic's name and one under its id, so
/// they must also agree in how they name topics.
#[derive(Clone, Copy, PartialEq)]
enum Running {
    Produces { version: i16 },
    Ask(RequestId),
}

struct Slot {
    header: RequestHeader,
    weight: usize,
    work: Option<Work>,
    outcome: Option<Outcome>,
}

pub struct Connection {
    id: ConnectionId,
    pub peer: Peer,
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
    request_bytes: usize,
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
    pub fn new(id: ConnectionId, peer: Peer, now: Ms) -> Self {
        Self {
            id,
            peer,
            buffer: BytesMut::new(),
            partial_since: None,
            slots: VecDeque::new(),
            answered: 0,
            started: 0,
            running: None,
            request_bytes: 0,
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

    pub fn finish(&mut self, id: RequestId, outcome: Outcome) {
        let index = id.number.checked_sub(self.answered);
        if let Some(slot) = index.and_then(|index| self.slots.get_mut(index as usize)) {
            slot.outcome = Some(outcome);
            self.running = self.running.filter(|(_, count)| *count > 1).map(|(kind, count)| (kind, count - 1));
        }
    }

    /// Does all that can be done now.
    pub fn progress(&mut self, context: &mut Context, events: &mut Vec<Event>) {
        loop {
            let answered = self.answered;
            self.take_requests(context, events);
            self.start_requests(context, events);
            self.answer_requests(context);
            if self.answered == answered {
                break;
            }
        }
        if let (true, Some((Running::Ask(id), _))) = (self.ended, self.running) {
            events.push(Event::Abandoned(id));
        }
        let has_said_all = self.hung_up || ((self.ended || context.draining) && self.slots.is_empty());
        if has_said_all && self.unwritten_bytes == 0 && !self.closed {
            self.cut();
            self.closed = true;
            context.outputs.push(Output::Close(self.id));
        }
    }

    fn take_requests(&mut self, context: &Context, events: &mut Vec<Event>) {
        while self.has_room() {
            let Arrival { header, weight, member, work } = match take_request(&mut self.buffer, &self.peer) {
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
            events.extend(member.map(|member| Event::Arrived(self.request_id(self.slots.len()), member)));
            self.partial_since = None;
            self.request_bytes += weight;
            self.slots.push_back(Slot { header, weight, work: Some(work), outcome: None });
        }
    }

    fn discard_input(&mut self) {
        self.ended = true;
        self.buffer = BytesMut::new();
        self.partial_since = None;
    }

    fn start_requests(&mut self, context: &mut Context, events: &mut Vec<Event>) {
        loop {
            let id = self.request_id(self.started);
            let Some(slot) = self.slots.get_mut(self.started) else { return };
            let version = slot.header.version;
            let may_start = match (&slot.work, self.running) {
                (Some(Work::Produce(_)), Some((kind, _))) => kind == Running::Produces { version },
                (Some(Work::Ask(_)), None) => {
                    self.unwritten_bytes < CONNECTION_UNWRITTEN_BYTES_MAX && self.started == 0
                }
                (_, running) => running.is_none(),
            };
            match slot.work.take_if(|_| may_start) {
                None => return,
                Some(Work::Respond(body)) => slot.outcome = Some(Outcome::Response(body)),
                Some(Work::Ask(question)) => {
                    self.running = Some((Running::Ask(id), 1));
                    if self.hung_up && question.read_only {
                        context.finished.push((id, Outcome::Silence));
                    } else {
                        events.push(Event::Ask(id, question));
                    }
                }
                Some(Work::Produce(request)) => {
                    self.running =
                        Some((Running::Produces { version }, self.running.map_or(1, |(_, count)| count + 1)));
                    events.push(Event::Produce(Start { id, version, request, first_unanswered: self.answered }));
                }
            }
            self.started += 1;
        }
    }

    fn answer_requests(&mut self, context: &mut Context) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.outcome.is_some()) {
            self.answered += 1;
            self.started -= 1;
            self.request_bytes -= slot.weight;
            if self.unwritten_bytes == 0 {
                self.written_at = context.now;
            }
            match slot.outcome {
                Some(Outcome::Response(body)) if !self.hung_up => {
                    let prefix = slot.header.response_prefix(body.len());
                    self.unwritten_bytes += prefix.len() + body.len();
                    context.outputs.push(Output::Send(self.id, Frame { prefix, body }));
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
        let fits = match self.running {
            // That request may be parked for minutes, and what queues behind it is held as long.
            Some((Running::Ask(_), _)) => {
                let asked_bytes = self.slots.front().map_or(0, |slot| slot.weight);
                self.request_bytes - asked_bytes + self.buffer.len() < CONNECTION_ALLOWANCE_BYTES
            }
            _ => self.request_bytes < share_bytes,
        };
        fits && self.has_room() && !self.ended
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

    pub fn is_finished(&self) -> bool {
        self.closed && self.slots.is_empty() && self.buffer.is_empty()
    }
}
