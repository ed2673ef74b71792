//! Drives the fronts' state machines, as the socket driver does, and restarts them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use clap::Parser;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt};
use wadi_envelope::{Call, CallBody, Notice};
use wadi_front::sans_io::{CallId, ConnectionId, Frame, Input, Machine, Now, Output, Peer};
use wadi_front::{LeaseFlags, Options};

use crate::dice::{self, any_size, below};
use crate::timeline::{Ms, now, sleep, spawn, unix_ms, within};
use crate::trace::{self, note};
use crate::weather::Fault;
use crate::world::World;

/// As in the socket driver: a reply that is later than this after its deadline is dropped.
const LATE_REPLY_MS: Ms = 1_000;
const FAULT_INTERVAL_MS: Ms = 1_000;
const DOWN_MS_MAX: Ms = 20_000;

/// The fronts that take connections. Any of them can serve any request, so clients choose at random.
pub struct Fronts {
    listening: RefCell<Vec<Option<Address>>>,
    connections_made: Cell<ConnectionId>,
}

#[derive(Clone)]
struct Address {
    front_id: u64,
    events: UnboundedSender<Event>,
}

enum Event {
    Input(Box<Input>),
    Connected(ConnectionId, UnboundedSender<Frame>),
}

/// A client's end of a connection. Dropping it hangs up.
pub struct Socket {
    pub id: ConnectionId,
    front: Address,
    pub responses: UnboundedReceiver<Frame>,
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    leases: LeaseFlags,
}

impl Address {
    /// False if the front has gone.
    fn give(&self, input: Input) -> bool {
        self.events.unbounded_send(Event::Input(Box::new(input))).is_ok()
    }
}

impl Fronts {
    pub fn new(count: usize) -> Self {
        Self { listening: vec![None; count].into(), connections_made: Cell::default() }
    }

    /// False once its front has begun to stop, and so may leave a request unread.
    pub fn serves(&self, socket: &Socket) -> bool {
        self.listening.borrow().iter().flatten().any(|front| front.front_id == socket.front.front_id)
    }

    pub fn connect(&self) -> Option<Socket> {
        let listening = self.listening.borrow();
        let front = listening[below(listening.len())].clone()?;
        let (id, (sender, responses)) = (self.connections_made.get() + 1, unbounded());
        self.connections_made.set(id);
        front.events.unbounded_send(Event::Connected(id, sender)).ok()?;
        note!("connection {id} to front {:x}", front.front_id);
        Some(Socket { id, front, responses })
    }
}

impl Socket {
    pub fn send(&self, bytes: Bytes) -> bool {
        self.front.give(Input::Received(self.id, bytes))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.front.give(Input::Ended(self.id));
    }
}

/// Runs one front after another in a slot.
pub async fn keep_front(world: Rc<World>, slot: usize) {
    let mut options = if world.mix.is_lambda { Options::lambda() } else { Options::embedded() };
    let leases = format!("--leases={}", world.mix.leases);
    Flags::parse_from(["front", &leases, "--poll-max-ms=5000"]).leases.apply(&mut options);
    loop {
        let (sender, events) = unbounded();
        let address = Address { front_id: dice::next().max(1), events: sender };
        note!("front {:x} starts", address.front_id);
        address.give(Input::Hearing(world.mix.notices));
        world.fronts.listening.borrow_mut()[slot] = Some(address.clone());
        let machine = Machine::new(options.clone(), dice::next());
        let skew_ms = world.weather.draw_skew();
        let front = Front { world: world.clone(), slot, address, machine, skew_ms, sockets: BTreeMap::new() };
        front.serve(events).await;
        world.fronts.listening.borrow_mut()[slot] = None;
        sleep(any_size(DOWN_MS_MAX)).await;
    }
}

struct Front {
    world: Rc<World>,
    slot: usize,
    address: Address,
    machine: Machine,
    skew_ms: Ms,
    sockets: BTreeMap<ConnectionId, UnboundedSender<Frame>>,
}

impl Front {
    fn now(&self) -> Now {
        Now { steady_ms: now(), unix_ms: unix_ms() + self.world.weather.skew(self.skew_ms) }
    }

    async fn serve(mut self, mut events: UnboundedReceiver<Event>) {
        let (weather, mut fault_at) = (self.world.weather.clone(), now() + FAULT_INTERVAL_MS);
        while !self.machine.is_drained() {
            let wake_at = self.machine.deadline().map_or(fault_at, |deadline| deadline.min(fault_at));
            let mut next = within(wake_at - now(), events.next()).await;
            while let Some(Some(event)) = next {
                self.take(event);
                next = events.next().now_or_never();
            }
            if fault_at <= now() {
                fault_at = now() + FAULT_INTERVAL_MS;
                if weather.strikes(Fault::FrontCrashed) {
                    return;
                }
                if weather.strikes(Fault::FrontStopped) {
                    self.world.fronts.listening.borrow_mut()[self.slot] = None;
                    self.machine.handle(self.now(), Input::Shutdown);
                }
                if weather.strikes(Fault::ClockStepped) {
                    self.skew_ms = weather.draw_skew();
                }
            }
            for output in self.machine.advance(self.now()) {
                self.carry_out(output);
            }
        }
    }

    fn take(&mut self, event: Event) {
        let input = match event {
            Event::Input(input) => *input,
            Event::Connected(id, socket) => {
                self.sockets.insert(id, socket);
                let (address, advertised_host) = (([192, 0, 2, 1], id as u16).into(), "front".to_owned());
                Input::Connected(id, Peer { address, advertised_host, advertised_port: 9092, certificate: None })
            }
        };
        self.machine.handle(self.now(), input);
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Send(id, frame) => {
                trace::absorb(&frame.body);
                self.address.give(Input::Written(id, frame.prefix.len() + frame.body.len()));
                if let Some(socket) = self.sockets.get(&id) {
                    let _ = socket.unbounded_send(frame);
                }
            }
            // The clients send too little to fill a budget, and the machine takes what was read already.
            Output::SetReading(..) => {}
            Output::Close(id) => drop(self.sockets.remove(&id)),
            Output::Call { id, call, timeout_ms } => self.call(id, call, timeout_ms),
        }
    }

    fn call(&self, id: CallId, call: Call, timeout_ms: Ms) {
        let (world, address) = (self.world.clone(), self.address.clone());
        let (front_id, dropped_at) = (address.front_id, now() + timeout_ms + LATE_REPLY_MS);
        note!("front {front_id:x} call {id}: {}, for {timeout_ms} ms", call.kind());
        trace::absorb(call.kind().as_bytes());
        if let Some(CallBody::Flush(flush)) = &call.body {
            world.history().flush_sent(flush);
        }
        let reply = move |result| {
            note!("front {front_id:x} reply {id}");
            if now() <= dropped_at {
                address.give(Input::Replied(id, result));
            }
        };
        spawn(async move { world.functions.invoke(Call { front_id, ..call }, reply).await });
    }
}

pub async fn carry_notices(world: Rc<World>, mut notices: UnboundedReceiver<Notice>) {
    while let Some(notice) = notices.next().await {
        for front in world.fronts.listening.borrow().iter().flatten() {
            if front.front_id != notice.origin && !world.weather.strikes(Fault::NoticeLost) {
                let (front, notice) = (front.clone(), notice.clone());
                spawn(sleep(world.weather.latency_ms()).map(move |()| _ = front.give(Input::Notice(notice))));
            }
        }
    }
}
