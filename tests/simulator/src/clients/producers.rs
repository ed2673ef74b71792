//! The three kinds of producer. Each goes on until a write that it began after the faults has succeeded.

use wadi_protocol::Response;
use wadi_protocol::messages::init_producer_id;

use super::batches::{self, IN_FLIGHT_MAX, Sender};
use super::connection::Client;
use super::transactor::Transactor;
use crate::dice::{between, one_in, pick};
use crate::timeline::{Ms, now, sleep};
use crate::world::World;

/// Longer than a head keeps an idle producer.
const NAP_MS_MAX: Ms = 70_000;
/// A front takes a connection with more than 5 unanswered requests for a stream, and holds its flushes back.
const STREAM_IN_FLIGHT_MAX: usize = 16;
const NAPS_END_MS: Ms = 600_000;

async fn nap(world: &World) {
    if world.mix.naps && now() < NAPS_END_MS && !world.is_healed() && one_in(4) {
        sleep(between(0, NAP_MS_MAX)).await;
    }
    world.rest().await;
}

/// It never sends a record twice, so any duplicate is the broker's.
pub async fn run_plain(mut client: Client) {
    let world = client.world.clone();
    let (writer, mut sender) = (world.history().new_writer(), Sender::new(None, pick(&[3, 9, 12])));
    let in_flight_max = pick(&[IN_FLIGHT_MAX, STREAM_IN_FLIGHT_MAX]);
    loop {
        world.rest().await;
        let is_last = world.is_healed();
        let batches = batches::draw(&world, writer, None, in_flight_max);
        for batch in batches.iter().filter(|_| world.mix.flips_timestamps && !is_last && one_in(8)) {
            world.history().backdate(batch.records[0]);
        }
        if sender.deliver(&mut client, &batches, 1).await && is_last {
            return;
        }
    }
}

/// When it gives up on a batch, it takes a new producer id.
pub async fn run_idempotent(mut client: Client) {
    let world = client.world.clone();
    let (writer, mut sender) = (world.history().new_writer(), Sender::new(None, pick(&[3, 9, 12])));
    let (tries, in_flight_max) = (pick(&[2, 30]), pick(&[1, IN_FLIGHT_MAX]));
    loop {
        nap(&world).await;
        if sender.identity.is_none() {
            let request = init_producer_id::Request { transactional_id: None, ..Default::default() };
            let Ok(Response::InitProducerId(given)) = client.ask(request, 4, 1, &[]).await else { continue };
            sender.start_as(Some((given.producer_id, given.producer_epoch)));
        }
        let is_last = world.is_healed();
        let batches = batches::draw(&world, writer, None, in_flight_max);
        match sender.deliver(&mut client, &batches, tries).await {
            true if is_last => return,
            true => {}
            false => sender.start_as(None),
        }
    }
}

pub async fn run_transactional(client: Client) {
    let (world, id) = (client.world.clone(), client.name.clone());
    let mut transactor = Transactor::new(client, id);
    loop {
        nap(&world).await;
        let is_last = world.is_healed();
        if transact(&world, &mut transactor).await && is_last {
            return;
        }
    }
}

/// Fences another producer now and then, and is fenced by it, for as long as the faults last.
pub async fn run_rival(client: Client, transactional_id: &str) {
    let world = client.world.clone();
    let mut transactor = Transactor::new(client, transactional_id.to_owned());
    while !world.is_healed() {
        transact(&world, &mut transactor).await;
        sleep(between(0, 2_000 + 4 * world.mix.think_ms)).await;
    }
}

async fn transact(world: &World, transactor: &mut Transactor) -> bool {
    let id = world.history().new_transaction();
    let batches = batches::draw(world, transactor.writer, Some(id), IN_FLIGHT_MAX);
    transactor.run(id, &batches, None).await
}
