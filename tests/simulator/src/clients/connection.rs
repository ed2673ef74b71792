//! A client's connection to any front: pipelined requests, time-outs, and what a lost answer leaves in doubt.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use futures::StreamExt;
use wadi_protocol::{ApiKey, ErrorCode, Request, RequestHeader, Response};

use crate::cluster::Socket;
use crate::dice::between;
use crate::timeline::{Ms, now, sleep, within};
use crate::trace::{self, ensure, note};
use crate::weather::Fault;
use crate::world::World;

/// Stands for no response at all.
pub const NO_ANSWER: ErrorCode = ErrorCode::NETWORK_EXCEPTION;
/// What a front allows a request that is sent once, and a little for the network.
const REQUEST_LIFE_MS: Ms = 8_100;
const NETWORK_MS_MAX: Ms = 3;
const HEALED_PATIENCE_MS: Ms = 30_000;
/// Four fifths of it is the least that a front gives a produce request.
const PRODUCE_PATIENCE_MS_MIN: Ms = 1_250;
const LENGTH_BYTES: usize = 4;

pub struct Client {
    pub world: Rc<World>,
    pub name: String,
    /// Until then, a request that got no sure answer may still take effect.
    pub doubt_until: Ms,
    socket: Option<Socket>,
    unanswered: VecDeque<RequestHeader>,
    requests_made: i32,
}

/// Whether the request may or may not have taken effect.
pub fn is_unsure(code: ErrorCode) -> bool {
    matches!(code, NO_ANSWER | ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::REQUEST_TIMED_OUT)
}

impl Client {
    pub fn new(world: Rc<World>, name: String) -> Self {
        Self { world, name, doubt_until: 0, socket: None, unanswered: VecDeque::new(), requests_made: 0 }
    }

    pub fn hang_up(&mut self) {
        self.socket = None;
        self.unanswered.clear();
    }

    pub async fn back_off(&self) {
        sleep(between(20, 200 + self.world.mix.think_ms / 2)).await;
    }

    pub fn patience_ms(&self) -> Ms {
        if self.world.is_healed() || self.world.mix.is_healthy() {
            HEALED_PATIENCE_MS
        } else {
            self.world.mix.patience_ms
        }
    }

    /// False if it was not sent, and then no earlier request will be answered either.
    pub async fn send(&mut self, request: &Request, version: i16) -> bool {
        sleep(between(0, NETWORK_MS_MAX)).await;
        self.socket = self.socket.take().or_else(|| self.world.fronts.connect());
        self.requests_made += 1;
        let (api_key, client_id) = (request.api_key(), Some(self.name.clone()));
        let header = RequestHeader { api_key, version, correlation_id: self.requests_made, client_id };
        let Some(socket) = self.socket.as_ref().filter(|socket| socket.send(header.frame(&request.encode(version))))
        else {
            self.hang_up();
            return false;
        };
        note!("{} sends on {}: {:.600}", self.name, socket.id, format!("{request:?}"));
        self.world.count_operation(api_key.name());
        self.unanswered.push_back(header);
        true
    }

    /// The response to the oldest request, with its first error. `None` loses the connection.
    pub async fn receive(&mut self, wait_ms: Ms) -> Option<(Response, ErrorCode)> {
        let header = self.unanswered.pop_front()?;
        let patience_ms = self.patience_ms() + wait_ms;
        let patience_ms = if self.world.weather.strikes(Fault::ConnectionCut) { between(0, 100) } else { patience_ms };
        let Some(frame) = within(patience_ms, self.socket.as_mut()?.responses.next()).await else {
            // A front answers in time, if only with an error: a produce within its own time-out, and all else in 25 s.
            let limit_ms = if header.api_key == ApiKey::Produce { PRODUCE_PATIENCE_MS_MIN } else { HEALED_PATIENCE_MS };
            let is_served = self.socket.as_ref().is_some_and(|socket| self.world.fronts.serves(socket));
            let is_owed = is_served && wait_ms == 0 && patience_ms >= limit_ms;
            ensure!(!is_owed, "no-answer", "{} got none to {header:?}", self.name);
            return self.lose_connection();
        };
        let Some(frame) = frame else { return self.lose_connection() };
        sleep(between(0, NETWORK_MS_MAX)).await;
        let bytes = Bytes::from([&frame.prefix[LENGTH_BYTES..], &frame.body[..]].concat());
        let decoded = header.response_body(bytes).and_then(|body| {
            let code = Response::first_error(header.api_key, header.version, body.clone())?;
            Ok((Response::decode(header.api_key, header.version, body)?, code))
        });
        note!("{} hears: {:.900}", self.name, format!("{decoded:?}"));
        decoded.map_err(|cause| trace::fail("unexpected-error", format!("{} can't decode: {cause}", self.name))).ok()
    }

    fn lose_connection<T>(&mut self) -> Option<T> {
        note!("{} loses its connection", self.name);
        self.hang_up();
        None
    }

    /// One request, which the broker may hold for `wait_ms`.
    pub async fn exchange(&mut self, request: &Request, version: i16, wait_ms: Ms) -> Option<(Response, ErrorCode)> {
        if !self.send(request, version).await {
            return None;
        }
        let sent_at = now();
        let answer = self.receive(wait_ms).await;
        if answer.as_ref().is_none_or(|(_, code)| is_unsure(*code)) {
            self.doubt_until = sent_at + REQUEST_LIFE_MS + 2 * self.world.mix.skew_ms;
        }
        answer
    }

    /// Sends the request up to `tries` times, until it gets a sure answer. Any error but those `expected` fails the run.
    pub async fn ask(
        &mut self,
        request: impl Into<Request>,
        version: i16,
        tries: usize,
        expected: &[ErrorCode],
    ) -> Result<Response, ErrorCode> {
        let (request, mut code) = (request.into(), NO_ANSWER);
        for _ in 0..tries {
            code = match self.exchange(&request, version, 0).await {
                Some((response, ErrorCode::NONE)) => return Ok(response),
                Some((_, code)) => code,
                None => NO_ANSWER,
            };
            if !is_unsure(code) {
                self.check_error(request.api_key().name(), code, expected);
                break;
            }
            self.back_off().await;
        }
        Err(code)
    }

    pub fn check_error(&self, api: &str, code: ErrorCode, expected: &[ErrorCode]) {
        let is_expected = code.is_none() || is_unsure(code) || expected.contains(&code);
        ensure!(is_expected, "unexpected-error", "{} was told {code} by {api}", self.name);
    }

    /// Kafka's protocol can't tell a late request from a new one, so some steps are safe only after this.
    pub async fn outwait_doubt(&self) {
        sleep(self.doubt_until - now()).await;
    }
}
