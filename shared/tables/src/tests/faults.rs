use std::sync::Arc;
use std::task::{Context, Waker};

use super::world::*;
use crate::*;

/// What a lake run does, until the table has `end` rows in one file and no past.
async fn run(process: Arc<Process>, end: i64) -> Result<(), Error> {
    let settled = |outcome| if outcome == Commit::Committed { Ok(()) } else { Err(Error::Unavailable("lost".into())) };
    let mut table = process.table().await?;
    while table.offset(SOURCE).unwrap_or(0) < end {
        settled(append(&mut table, 1, TIME_MS).await?)?;
    }
    let files = table.files().await?;
    if files.len() > 1 {
        settled(rewrite(&*process, &mut table, &files, None).await?)?;
    }
    table.expire(History::None).await?;
    table.collect(&NoIndex).await.map(drop)
}

/// No row twice. Only plain Parquet may lack rows, in the middle of a merge.
async fn check(world: &Arc<World>, context: &str) {
    let rows = world.rows().await;
    assert!(rows.is_sorted_by(|one, next| one < next), "{context}: {rows:?}");
    if world.format != Format::Parquet {
        let table = world.process().tables().open(&orders()).await.unwrap();
        let end = table.and_then(|table| table.offset(SOURCE)).unwrap_or(0);
        assert_eq!(rows, (0..end).collect::<Vec<_>>(), "{context}");
    }
}

async fn finish(world: &Arc<World>, end: i64, context: &str) {
    run(world.process(), end).await.expect(context);
    let all: Vec<_> = (0..end).collect();
    assert_eq!((&world.rows().await, &world.stored().await), (&all, &all), "{context}");
}

#[tokio::test]
async fn a_crash_at_any_request_loses_and_repeats_nothing_and_leaves_no_garbage() {
    for (format, lands) in FORMATS.into_iter().flat_map(|format| [(format, false), (format, true)]) {
        for step in 0.. {
            let (world, context) = (World::new(format), format!("{format:?}, request {step}, lands: {lands}"));
            let process = world.doomed(step, lands);
            let outcome = run(process.clone(), 2).await;
            check(&world, &context).await;
            finish(&world, 2, &context).await;
            if !process.is_dead() {
                assert!(outcome.is_ok() && step > 20, "{context}");
                break;
            }
        }
    }
}

#[tokio::test]
async fn an_outcome_is_never_stated_wrongly() {
    for format in FORMATS {
        let mut unknown_and_landed = 0;
        for step in 0..16 {
            let world = World::new(format);
            world.table().await;
            let Ok(mut table) = world.doomed(step, true).table().await else { continue };
            let outcome = append(&mut table, 1, TIME_MS).await;
            let has_landed = world.table().await.offset(SOURCE).is_some();
            match outcome {
                Ok(Commit::Unknown(_)) => unknown_and_landed += usize::from(has_landed),
                outcome => assert_eq!(has_landed, outcome == Ok(Commit::Committed), "{format:?}, request {step}"),
            }
            assert_eq!(world.rows().await.len(), usize::from(has_landed));
        }
        assert!(unknown_and_landed > 0);
    }
}

#[tokio::test]
async fn three_writers_that_stall_anywhere_write_each_row_once() {
    for (format, seed) in FORMATS.into_iter().flat_map(|format| (0..6).map(move |seed| (format, seed))) {
        let (world, context) = (World::new(format), format!("{format:?}, seed {seed}"));
        (0..seed * 1000).for_each(|_| _ = world.next_u64());
        let writer = |last: i64| {
            let world = world.clone();
            Box::pin(async move {
                for end in [2, 2, last, last] {
                    let outcome = run(world.process(), end).await;
                    assert!(!matches!(outcome, Err(Error::Refused(_) | Error::Incompatible(_))), "{outcome:?}");
                }
            })
        };
        let mut writers = vec![writer(3), writer(4), writer(5)];
        while !writers.is_empty() {
            // Mostly a few requests, and sometimes enough for a whole run while the others stand still.
            let (chosen, scale) =
                (world.next_u64() as usize % writers.len(), [4, 12, 90][world.next_u64() as usize % 3]);
            let mut steps = 0..=world.next_u64() % scale;
            if steps.any(|_| writers[chosen].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()) {
                drop(writers.remove(chosen));
            }
            check(&world, &context).await;
        }
        finish(&world, 5, &context).await;
    }
}
