//! Looks at all that is stored, from a cold process, while nothing else runs.

use std::collections::BTreeSet;

use wadi_broker::{Broker, Error};
use wadi_store::testing::Tap;
use wadi_tables::{Files, History, NoIndex};

use crate::history::{LogId, check_table, fetch_directly, open_table};
use crate::trace::{self, ensure};
use crate::world::World;

/// Items of these kinds are garbage unless a live log names them.
const COLLECTED_ITEMS: [&str; 2] = ["default/archive/", "default/spilled/"];

/// Reads every log from its start to its end, at both isolation levels.
pub async fn read_everything(world: &World) -> Result<(), Error> {
    let observer = world.functions.open_observer(world.functions.store.engine.clone()).await?;
    check_table(world, &observer).await;
    let logs: Vec<LogId> = world.history().live_logs().map(|(id, ..)| id).collect();
    for id in logs {
        for read_committed in [false, true] {
            read_log(world, &observer.broker, id, read_committed).await;
        }
    }
    Ok(())
}

/// For the moment when the lake's files are deleted, since the next repoint would mend an index that names one.
pub async fn read_single_copy(world: &World) {
    let Some(lake) = world.mix.lake.filter(|lake| lake.is_single_copy) else { return };
    let logs: Vec<LogId> =
        world.history().live_logs().filter_map(|(id, topic, _)| (topic == lake.topic).then_some(id)).collect();
    match world.functions.open_observer(world.functions.store.engine.clone()).await {
        Ok(observer) => {
            for id in logs {
                read_log(world, &observer.broker, id, false).await;
            }
        }
        Err(failure) => trace::fail("simulator", failure.to_string()),
    }
}

async fn read_log(world: &World, broker: &Broker, id: LogId, read_committed: bool) {
    let (mut from, end) = world.history().bounds(id);
    while from < end && !trace::has_failed() {
        let data = fetch_directly(broker, id, from, read_committed).await;
        let code = data.error_code;
        let (next, _) = world.history().fetched(id, from, read_committed, data);
        let checker = if code.is_error() { "dangling-object" } else { "progress" };
        ensure!(next > from, checker, "{id} can't be read on from {from} to {end}: {code}");
        from = next;
    }
}

/// For when upkeep has had all the time that it needs. What `wadi storage check` does not read, nothing names.
pub async fn find_leaks(world: &World) -> Result<(), Error> {
    let engine = &world.functions.store.engine;
    let tap = Tap::new(engine.clone());
    let broker = world.functions.open_observer(tap.store()).await?.broker;
    let report = |_, fault: Option<String>| fault.into_iter().for_each(|fault| trace::fail("dangling-object", fault));
    broker.operator().check(&report).await?;
    // Between clocks that are a period apart a sweep may run early, and then garbage waits for the next write.
    if 2 * world.mix.skew_ms >= world.mix.settle_ms {
        return Ok(());
    }
    let named: BTreeSet<String> = tap.operations().into_iter().map(|operation| operation.name).collect();

    let mut stored: Vec<String> =
        engine.blobs.list("", None, usize::MAX).await?.into_iter().map(|it| it.name).collect();
    for prefix in COLLECTED_ITEMS {
        let keys = engine.table.keys(prefix, None).await?.keys;
        stored.extend(keys.iter().map(|key| format!("{}|{}", key.partition, key.sort)));
    }
    for name in stored {
        ensure!(named.contains(&name) && !name.contains("/uploads/"), "leaked-object", "{name} is never collected");
    }
    Ok(())
}

/// A quiet table keeps what a dead writer left until its next commit. So this commits, and collects all that the table
/// does not name: that must leave no other data file, and take none that the log still needs.
pub async fn find_leaked_files(world: &World) -> Result<(), String> {
    let (store, failed) = (&world.functions.store, |cause: wadi_tables::Error| cause.to_string());
    let observer = world.functions.open_observer(store.engine.clone()).await.map_err(|cause| cause.to_string())?;
    let Some(mut table) = open_table(world, &observer).await? else { return Ok(()) };
    table.expire(History::None).await.map_err(failed)?;
    table.collect(&NoIndex).await.map_err(failed)?;
    let named: BTreeSet<String> = table.files().await.map_err(failed)?.into_iter().map(|file| file.path).collect();
    let stored = store.files.list("", None, usize::MAX).await.map_err(|cause| cause.to_string())?;
    for path in stored.into_iter().map(|file| file.path) {
        let is_data = path.contains(".parquet") && !path.contains(".checkpoint.");
        ensure!(!is_data || named.contains(&path), "leaked-file", "{path} is never collected");
    }
    Ok(())
}
