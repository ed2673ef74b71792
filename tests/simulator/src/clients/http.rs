//! A writer that publishes through a session, as the HTTP router does. With an idempotency key it retries.

use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use wadi_broker::{Credential, Error, Fate, Publication, Published};

use crate::dice::{below, between, one_in, pick};
use crate::history::{Draft, RecordId};
use crate::timeline::{sleep, spawn, within};
use crate::trace::note;
use crate::weather::Fault;
use crate::world::World;

const TIME_LEFT: Duration = Duration::from_secs(25);
const AWAITS: i64 = 40;
const KEYED_TRIES: usize = 6;

pub async fn run(world: Rc<World>) {
    let writer = world.history().new_writer();
    loop {
        sleep(between(0, 20)).await;
        world.rest().await;
        let is_last = world.is_healed();
        let (topic, partition) =
            (pick(&world.mix.topics), one_in(2).then(|| below(world.mix.partitions as usize) as i32));
        let draft = Draft { writer, topic, partition, transaction: None, source: None };
        let ids: Vec<RecordId> = (0..=below(4)).map(|_| world.history().new_record(draft)).collect();
        let publication = Publication {
            topic: topic.name().to_owned(),
            records: ids.iter().map(|id| world.history().record(*id)).collect(),
            partition,
            idempotency_key: one_in(2).then(|| format!("key-{}", ids[0])),
        };
        for _ in 0..if publication.idempotency_key.is_some() { KEYED_TRIES } else { 1 } {
            if post(&world, &publication, &ids).await {
                if is_last {
                    return;
                }
                break;
            }
            world.think().await;
        }
    }
}

/// Whether all of it was acknowledged. The function goes on when the client has given up.
async fn post(world: &Rc<World>, publication: &Publication, ids: &[RecordId]) -> bool {
    world.count_operation("HTTP");
    world.history().sending(ids);
    note!("http sends {ids:?} with key {:?}", publication.idempotency_key);
    let (sender, receiver) = oneshot::channel();
    let function = serve(world.clone(), publication.clone());
    spawn(async move { drop(sender.send(function.await)) });
    let patience_ms = if world.is_healed() { 30_000 } else { world.mix.patience_ms };
    let answer = within(patience_ms, receiver).await.and_then(Result::ok).flatten();
    note!("http hears of {ids:?}: {answer:?}");
    let published = match answer.filter(|_| !world.weather.strikes(Fault::ReplyLost)) {
        Some(Ok(published)) => published,
        Some(Err(_)) => {
            world.history().refused(ids);
            return false;
        }
        None => return false,
    };
    for share in &published.shares {
        let records: Vec<RecordId> = share.records.iter().map(|position| ids[*position]).collect();
        match share.fate {
            Fate::Stored { base_offset } => world.history().acknowledged(&records, share.partition, base_offset),
            Fate::NotStored => world.history().refused(&records),
            Fate::Unknown => {}
        }
    }
    published.is_stored()
}

async fn serve(world: Rc<World>, publication: Publication) -> Option<Result<Published, Error>> {
    let request = async {
        let broker = world.functions.any().await?;
        let published = broker.log_in(Credential::None, "192.0.2.2", TIME_LEFT).await?.publish(&publication).await;
        broker.send_notices().await;
        published
    };
    world.weather.expose(AWAITS, request).await
}
