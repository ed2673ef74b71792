//! The runs that no client starts: upkeep on a schedule, and the tasks that writers nudge for.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use wadi_broker::lake::{LAKE_WORKER, LakeProgress, one_per_table};
use wadi_broker::{
    Courier, Delivery, Error, NewTrigger, Nudge, Start, Targets, TaskProgress, TriggerSettings, Undelivered,
    UpkeepProgress,
};
use wadi_lake::single;
use wadi_tables::History;

use crate::dice::{any_size, between, one_in, pick};
use crate::history::{Event, Sighting};
use crate::mix::{LakeMix, Topic};
use crate::timeline::{Ms, now, sleep, spawn, unix_ms};
use crate::trace::{self, note};
use crate::weather::{Fault, Weather};
use crate::world::World;

pub const TRIGGER: &str = "hook";

const TARGET_TIMEOUT_MS: Ms = 3_000;
const UPKEEP_AWAITS: i64 = 120;
const TASK_AWAITS: i64 = 60;
const TABLE_AWAITS: i64 = 160;
const TABLE_WAITERS_MAX: usize = 2;
/// The schedule takes over from there.
const TABLE_HOPS_MAX: usize = 4;

/// Runs may overlap, as those of a scheduled function do.
pub async fn run_schedule(world: Rc<World>) {
    loop {
        sleep(between(0, world.mix.upkeep_interval_ms)).await;
        let world = world.clone();
        spawn(async move {
            let Ok(broker) = world.functions.any().await else { return };
            trace::count("invocations", "upkeep");
            let run = async {
                let budget = Duration::from_millis(pick(&[100, 20_000]));
                let _ = broker.nudge_overdue().await;
                while broker.upkeep(budget).await == Ok(UpkeepProgress::MoreDue) && !one_in(3) {}
            };
            world.weather.expose(UPKEEP_AWAITS, run).await;
        });
    }
}

pub async fn run_tasks(world: Rc<World>, mut nudges: UnboundedReceiver<Nudge>) {
    let waiters = Rc::new(Cell::new(0));
    while let Some(Nudge { worker, tasks }) = nudges.next().await {
        let is_lake = worker == LAKE_WORKER;
        for task in if is_lake { one_per_table(&tasks) } else { tasks } {
            // An asynchronous invocation is delivered at least once, if it is accepted.
            let is_lost = world.weather.strikes(Fault::CallLost) || world.weather.strikes(Fault::NoticeLost);
            let copies = if is_lost { 0 } else { 1 + usize::from(world.weather.strikes(Fault::CallDoubled)) };
            for _ in 0..copies {
                if is_lake {
                    spawn(write_table(world.clone(), task.clone(), waiters.clone()));
                } else {
                    spawn(deliver(world.clone(), task.clone()));
                }
            }
        }
    }
}

/// More than one run may wait for the table's next tick, so that they race when it comes.
async fn write_table(world: Rc<World>, task: String, waiters: Rc<Cell<usize>>) {
    for _ in 0..TABLE_HOPS_MAX {
        sleep(world.weather.latency_ms()).await;
        let Some(lake) = world.functions.any_process().await.ok().and_then(|process| process.lake) else { return };
        trace::count("invocations", "lake");
        match world.weather.expose(TABLE_AWAITS, lake.work(&task, Duration::from_secs(60))).await {
            Some(Ok(LakeProgress::MoreDue)) => {}
            Some(Ok(LakeProgress::Wait { until_ms })) if waiters.get() < TABLE_WAITERS_MAX => {
                waiters.set(waiters.get() + 1);
                sleep(until_ms - unix_ms()).await;
                waiters.set(waiters.get() - 1);
            }
            _ => return,
        }
    }
}

/// As when an erasure or another engine expires a table's snapshots. Otherwise a file outlives its repoint by an hour.
pub async fn forget_history(world: Rc<World>, mix: LakeMix) {
    while !world.is_healed() {
        sleep(between(0, 2 * mix.interval_ms)).await;
        let forget = async {
            let process = world.functions.any_process().await.ok()?;
            let topic = process.broker.lake_topic("default", mix.topic.name()).await.ok()??;
            let mut table = process.lake?.table(&topic).await.ok()??;
            table.expire(History::None).await.ok()?;
            single::collect(&topic, &mut table).await.ok()
        };
        world.weather.expose(TABLE_AWAITS, forget).await;
    }
}

async fn deliver(world: Rc<World>, task: String) {
    sleep(world.weather.latency_ms()).await;
    let Ok(broker) = world.functions.any().await else { return };
    trace::count("invocations", "trigger");
    let target = Target { weather: world.weather.clone(), sightings: world.functions.store.sightings.clone() };
    let courier = Courier::new(Arc::new(target), "front:9092".to_owned());
    let run =
        async { while broker.deliver(&courier, &task, Duration::from_secs(60)).await == Ok(TaskProgress::MoreDue) {} };
    world.weather.expose(TASK_AWAITS, run).await;
}

pub async fn create_trigger(world: &World, topic: Topic) -> Result<(), Error> {
    let settings = TriggerSettings {
        batch_size: pick(&[3, 100]),
        batch_wait_ms: pick(&[0, 0, 500]),
        timeout_ms: TARGET_TIMEOUT_MS,
        attempts: None,
        backoff_ms: 50,
        ..TriggerSettings::new(TRIGGER, "target".to_owned())
    };
    let new = NewTrigger { name: TRIGGER, topic: topic.name(), start: Start::Earliest, is_paused: false, settings };
    world.functions.any().await?.operator().create_trigger("default", new).await.map(drop)
}

struct Target {
    weather: Arc<Weather>,
    sightings: UnboundedSender<Sighting>,
}

#[async_trait]
impl Targets for Target {
    async fn deliver(&self, delivery: Delivery<'_>) -> Result<(), Undelivered> {
        let (work_ms, is_taken) = (any_size(TARGET_TIMEOUT_MS / 4), !self.weather.strikes(Fault::TargetFailed));
        note!("delivery {} for {work_ms} ms", delivery.id);
        let event = Event { id: delivery.id, json: delivery.event, is_taken, busy_until: now() + work_ms };
        let _ = self.sightings.unbounded_send(Sighting::Delivery(event));
        sleep(work_ms).await;
        if is_taken { Ok(()) } else { Err(Undelivered::Refused("it failed".to_owned())) }
    }
}
