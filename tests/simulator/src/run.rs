//! One seed from start to end: faults, healing, catching up, and days of upkeep.

use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use wadi_broker::{Error, UpkeepProgress};

use crate::cluster::{self, Functions, Mail};
use crate::dice::{self, one_in};
use crate::mix::Mix;
use crate::timeline::{self, Ms, now, sleep, spawn};
use crate::trace::{self, Report, ensure, note};
use crate::weather::{STALL_END_MS, Weather};
use crate::world::World;
use crate::{audit, clients, history};

/// The faults last until the clients have sent this many requests. More follow while they catch up.
pub const OPERATIONS_MIN: u64 = 1_000;

const STORM_STRENGTH: usize = 12;
/// The longest back-off, a trigger's, is 5 minutes.
const RECOVERY_MS_MAX: Ms = 15 * 60_000;
const HOUR_MS: Ms = 3_600_000;
const DAY_MS: Ms = 24 * HOUR_MS;
/// Some garbage gets a last look a day after the first. A group's members, offsets and packs take a day each to go.
const AFTERMATH_MS: [Ms; 8] = [HOUR_MS / 6, HOUR_MS, DAY_MS, DAY_MS, DAY_MS, DAY_MS, DAY_MS, HOUR_MS];
const UPKEEP_SLICES_MAX: usize = 200;

/// The same seed always gives the same report. With `prints_trace`, every step goes to standard output.
pub fn simulate(seed: u64, prints_trace: bool) -> Report {
    trace::begin(prints_trace);
    dice::seed(seed);
    let played = catch_unwind(|| {
        timeline::play(async {
            if let Err(failure) = conduct(Mix::draw()).await {
                trace::fail("progress", format!("a step failed without any fault: {failure}"));
            }
        });
    });
    ensure!(played.is_ok(), "panic", "its message is on standard error");
    trace::end()
}

async fn conduct(mix: Mix) -> Result<(), Error> {
    note!("{mix:?}");
    let world = start_cluster(mix).await?;
    clients::start(&world).await?;

    let (mut is_storm, enough) = (false, world.operations() + OPERATIONS_MIN);
    while world.operations() < enough {
        is_storm = world.mix.has_storms && if is_storm { !one_in(8) } else { one_in(60) };
        world.weather.set_strength(if is_storm { STORM_STRENGTH } else { 1 });
        sleep(250).await;
    }
    note!("the faults stop");
    world.weather.set_strength(0);
    sleep(STALL_END_MS).await;
    world.healed_at.set(Some(now()));

    wait_until_none(|| world.writing.borrow().first().map(|name| format!("{name} can't finish its last write"))).await;
    wait_until_none(|| world.history().laggard(&world.mix)).await;
    world.history().check_copies(&world.mix);
    note!("everybody has caught up");
    if world.mix.idles && world.mix.fronts > 1 && !world.mix.groups.is_empty() {
        // Long enough for fronts to misjudge each other's members.
        sleep(3 * world.mix.session_ms).await;
    }
    world.stop_actors();
    world.history().clients_stopped();
    // Lets the calls in flight end.
    sleep(60_000).await;
    audit::read_everything(&world).await?;

    for (round, ms) in AFTERMATH_MS.into_iter().enumerate() {
        sleep(ms).await;
        finish_upkeep(&world).await?;
        // For the runs that it has nudged.
        sleep(HOUR_MS / 12).await;
        if round == 1 && one_in(2) {
            clients::die_in_a_flush(&world).await?;
        }
    }
    audit::find_leaked_files(&world).await.map_err(Error::Unavailable)?;
    audit::read_everything(&world).await?;
    audit::find_leaks(&world).await
}

async fn start_cluster(mix: Mix) -> Result<Rc<World>, Error> {
    let weather = Arc::new(Weather::new(&mix));
    let (functions, Mail { sightings, notices, nudges }) = Functions::new(&mix, weather.clone());
    let observer = functions.open_observer(functions.store.engine.clone()).await?;
    let world = World::new(mix, weather, functions);
    spawn(history::observe(world.clone(), observer, sightings));
    (0..world.mix.fronts).for_each(|slot| world.start_actor(cluster::keep_front(world.clone(), slot)));
    world.start_actor(cluster::carry_notices(world.clone(), notices));
    spawn(cluster::run_tasks(world.clone(), nudges));
    world.start_actor(cluster::run_schedule(world.clone()));
    if let Some(lake) = world.mix.lake.filter(|lake| lake.is_single_copy && one_in(2)) {
        world.start_actor(cluster::forget_history(world.clone(), lake));
    }
    Ok(world)
}

async fn wait_until_none(obstacle: impl Fn() -> Option<String>) {
    let limit = now() + RECOVERY_MS_MAX;
    while let Some(obstacle) = obstacle() {
        ensure!(now() < limit, "progress", "{obstacle}");
        sleep(500).await;
    }
}

async fn finish_upkeep(world: &World) -> Result<(), Error> {
    let broker = world.functions.any().await?;
    broker.nudge_overdue().await?;
    for _ in 0..UPKEEP_SLICES_MAX {
        if broker.upkeep(Duration::from_secs(60)).await? == UpkeepProgress::Idle {
            return Ok(());
        }
    }
    trace::fail("progress", "upkeep never comes to rest".to_owned());
    Ok(())
}
