use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::{Either, select};

use super::super::races::stalled;
use super::*;
use crate::upkeep::shift::DAY_MS;

/// Two files, the first of which is the only copy. There are markers and aborted records in both.
async fn half_way() -> Lake {
    let lake = Lake::new(&TINY, &[]).await;
    for round in 0..2 {
        for number in 1..=3 {
            lake.write(&["k=plain", "second"]).await;
            lake.write_in(7, 10 * round + number, &["in a transaction"]).await;
            lake.end(7, 10 * round + number, number != 2).await;
        }
        lake.commit().await;
        lake.settle().await;
        if round == 0 {
            lake.repoint().await;
        }
    }
    lake
}

async fn both_views(lake: &Lake) -> [Vec<(i64, String)>; 2] {
    [consume(&lake.node, 0, false).await.unwrap(), consume(&lake.node, 0, true).await.unwrap()]
}

#[tokio::test]
async fn race_15_a_kill_at_any_step_of_repointing_merging_or_collecting_loses_nothing() {
    for step in 0.. {
        let lake = half_way().await;
        let (before, writer, seen) = (both_views(&lake).await, lake.writer().await, AtomicUsize::new(0));
        let gate = writer.tap.hold_after(move |it| it.kind.is_write() && seen.fetch_add(1, Ordering::SeqCst) == step);
        let run = async {
            writer.repoint().await.unwrap();
            lake.table.rewrite(|_| true);
            writer.repoint().await.unwrap();
            writer.collect().await.unwrap();
        };

        let has_finished = matches!(select(Box::pin(run), Box::pin(gate.reached())).await, Either::Left(_));

        // A collector may come before anybody has finished the repoint.
        lake.writer().await.collect().await.unwrap();
        assert_eq!(both_views(&lake).await, before, "step {step}");
        lake.repoint().await;
        lake.writer().await.collect().await.unwrap();
        lake.after(2 * DAY_MS).await;
        assert_eq!(both_views(&lake).await, before, "step {step}");
        lake.assert_one_copy().await;
        assert_eq!(lake.table.paths().len(), lake.table.files(true).len());
        if has_finished {
            assert!(step > 10);
            return;
        }
    }
}

#[tokio::test]
async fn race_15_a_stalled_repoint_can_not_name_a_file_that_has_been_collected() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..3).await;
    lake.commit().await;
    lake.settle().await;
    let writer = lake.writer().await;
    let once = async { writer.topic.index().await?.repoint([(0, lake.table.files(true))].into(), i64::MAX).await };
    let merge_and_collect = async {
        lake.table.rewrite(|_| true);
        lake.writer().await.collect().await.unwrap();
    };

    let repointed = stalled(writer.tap.hold(is(Kind::Put, "|head")), once, merge_and_collect).await;

    assert_eq!(repointed.unwrap().again_at_ms, Some(lake.cluster.now_ms()));
    assert_eq!(lake.table.paths(), ["file-1"]);
    assert_eq!(lake.stored().await, numbered(0..3));
}

#[tokio::test]
async fn race_15_a_reader_whose_file_is_merged_away_reads_the_head_again() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..3).await;
    lake.hand_over().await;
    let reader = lake.cluster.node().await;
    reader.broker.read_lake_with(lake.table.clone());
    let merge_and_collect = async {
        lake.table.rewrite(|_| true);
        lake.repoint().await;
        lake.writer().await.collect().await.unwrap();
        assert_eq!(lake.table.paths(), ["file-1"]);
    };

    let gate = reader.tap.hold_after(is(Kind::Get, "archive/"));
    let seen = stalled(gate, consume(&reader, 0, true), merge_and_collect).await;

    assert_eq!(seen.unwrap().len(), 3);
}

#[tokio::test]
async fn race_15_upkeep_and_a_producer_may_come_between_a_repoints_reading_and_its_commit() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write_each(0..3).await;
    lake.commit().await;
    lake.settle().await;
    lake.write_each(3..5).await;
    lake.cluster.advance(2 * SETTLE_MS);
    let writer = lake.writer().await;
    let others = async {
        lake.upkeep().await;
        lake.write_each(5..6).await;
    };

    stalled(writer.tap.hold(is(Kind::Put, "|head")), writer.repoint(), others).await.unwrap();

    assert_eq!(lake.stored().await, numbered(0..6));
    lake.hand_over().await;
    lake.assert_one_copy().await;
    assert_eq!(lake.blobs("").await, []);
    assert_eq!(lake.stored().await, numbered(0..6));
}

#[tokio::test]
async fn race_15_rows_that_are_erased_from_the_log_stay_hidden_while_the_table_has_them() {
    let lake = Lake::new(&Limits::STANDARD, &[]).await;
    lake.write(&["a=1", "b=2"]).await;
    lake.write(&["b=3"]).await;
    lake.write(&["c=4"]).await;
    lake.commit().await;
    lake.configure(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]).await;
    lake.settle().await;
    lake.configure(&[("wadi.lake", "single-copy"), FOR_EVER]).await;

    lake.repoint().await;

    lake.assert_one_copy().await;
    assert_eq!(lake.stored().await, ["0 a=1", "2 b=3", "3 c=4"]);
    lake.table.rewrite(|row| row.offset != 1);
    assert_eq!(lake.repoint().await, Repointed::default());
    lake.writer().await.collect().await.unwrap();
    assert_eq!((lake.table.paths(), lake.blobs("").await), (vec!["file-1".to_owned()], vec![]));
    assert_eq!(lake.stored().await, ["0 a=1", "2 b=3", "3 c=4"]);
}
