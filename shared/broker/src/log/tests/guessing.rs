use wadi_envelope::{CallBody, PartitionState, ReplyBody};
use wadi_protocol::ErrorCode;
use wadi_store::testing::{Fault, Kind};

use super::{TOPIC, writes_to};
use crate::log::testing::{batch, idempotent, offsets, share};
use crate::testing::{Cluster, Node};
use crate::topics::testing::create;
use crate::topics::{self, Topic};

async fn two_guessers() -> (Cluster, Node, Node) {
    let mut cluster = Cluster::new();
    cluster.settings.guesses_heads = true;
    let (one, other) = (cluster.node().await, cluster.node().await);
    create(&one, TOPIC, 1, &[]).await;
    (cluster, one, other)
}

/// The reads and the writes of the head since the last call.
fn head_requests(node: &Node) -> (usize, usize) {
    let mut operations = node.tap.take_operations();
    operations.retain(|operation| operation.name.contains("|head"));
    (super::count(&operations, Kind::Get), super::count(&operations, Kind::Put))
}

#[tokio::test]
async fn a_lone_writer_reads_no_head_and_one_with_a_rival_soon_stops_guessing() {
    let (_, one, other) = two_guessers().await;
    for offset in 0..20 {
        assert_eq!(one.produce(TOPIC, batch(&["alone"])).await, Ok(offset));
    }
    assert_eq!(head_requests(&one), (1, 20));

    for offset in (20..30).step_by(2) {
        assert_eq!(other.produce(TOPIC, batch(&["rival"])).await, Ok(offset));
        assert_eq!(one.produce(TOPIC, batch(&["shared"])).await, Ok(offset + 1));
    }

    assert_eq!(head_requests(&one), (5, 6));
}

#[tokio::test]
async fn a_head_that_is_old_enough_to_hold_erased_records_is_read_again() {
    let (cluster, one, _) = two_guessers().await;
    one.produce(TOPIC, batch(&["a"])).await.unwrap();
    one.tap.take_operations();
    cluster.advance(cluster.settings.upkeep_settle_ms / 2);

    assert_eq!(one.produce(TOPIC, batch(&["b"])).await, Ok(1));

    assert_eq!(head_requests(&one), (1, 1));
}

#[tokio::test]
async fn a_refusal_never_rests_on_a_guess() {
    let (_, one, other) = two_guessers().await;
    one.produce(TOPIC, idempotent(7, 0, 0, "a")).await.unwrap();
    other.produce(TOPIC, idempotent(7, 0, 1, "b")).await.unwrap();

    assert_eq!(one.produce(TOPIC, idempotent(7, 0, 2, "c")).await, Ok(2));
    assert_eq!(other.produce(TOPIC, idempotent(7, 0, 2, "c")).await, Ok(2));

    assert_eq!(one.values(TOPIC).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_guessed_commit_that_timed_out_and_was_overtaken_is_found_rather_than_repeated() {
    let (_, one, other) = two_guessers().await;
    one.produce(TOPIC, batch(&["a"])).await.unwrap();
    one.tap.fail(writes_to("|head"), 1, Fault::UnknownApplied);
    let gate = one.tap.hold_after(writes_to("|head"));
    let overtake = async {
        gate.reached().await;
        other.produce(TOPIC, batch(&["c"])).await.unwrap();
        gate.release();
    };

    let (offset, ()) = tokio::join!(one.produce(TOPIC, batch(&["b"])), overtake);

    assert_eq!(offset, Ok(1));
    assert_eq!(one.values(TOPIC).await, ["a", "b", "c"]);
}

/// A writer of an inline topic whose next flush will read nothing, and another process.
async fn a_vouched_writer() -> (Cluster, Node, Node) {
    let cluster = Cluster::new();
    let (writer, admin) = (cluster.node().await, cluster.node().await);
    create(&admin, TOPIC, 1, &[("wadi.storage.class", "inline"), ("max.message.bytes", "200")]).await;
    for _ in 0..2 {
        writer.produce(TOPIC, batch(&["warm"])).await.unwrap();
    }
    writer.tap.take_operations();
    (cluster, writer, admin)
}

/// As a front does, sends the flush again if it is not settled.
async fn produce_patiently(node: &Node, value: &str) -> Result<i64, ErrorCode> {
    let flush = node.new_flush(vec![share(TOPIC, 0, [batch(&[value])])]);
    if let Some(ReplyBody::Flushed(flushed)) = node.call(CallBody::Flush(flush.clone())).await.body
        && flushed.partitions[0].state() == PartitionState::Settled
    {
        return offsets(&flushed.partitions[0])[0];
    }
    offsets(&node.flush(&flush).await[0])[0]
}

async fn limit_batches(admin: &Node, bytes: usize) -> crate::error::Result<()> {
    let edit = |topic: &mut Topic| {
        topic.config.overrides.insert("max.message.bytes".to_owned(), bytes.to_string());
        Ok(())
    };
    topics::change(&admin.context(), TOPIC, false, edit).await
}

#[tokio::test]
async fn a_warm_inline_flush_is_one_write_and_no_read() {
    let (_, writer, _) = a_vouched_writer().await;

    assert_eq!(writer.produce(TOPIC, batch(&["quick"])).await, Ok(2));

    assert_eq!(writer.tap.operations().iter().map(|operation| operation.kind).collect::<Vec<_>>(), [Kind::Put]);
}

#[tokio::test]
async fn race_23_a_changed_setting_holds_for_a_writer_that_does_not_read_the_topic() {
    for (limit, length, outcome) in [(100, 90, Err(ErrorCode::MESSAGE_TOO_LARGE)), (900, 500, Ok(2))] {
        let (_, writer, admin) = a_vouched_writer().await;

        limit_batches(&admin, limit).await.unwrap();

        assert_eq!(produce_patiently(&writer, &"x".repeat(length)).await, outcome);
    }
}

#[tokio::test]
async fn race_23_a_topic_that_was_read_before_the_head_had_been_written_is_not_vouched_for() {
    let cluster = Cluster::new();
    let (writer, admin) = (cluster.node().await, cluster.node().await);
    create(&admin, TOPIC, 1, &[("wadi.storage.class", "inline")]).await;
    let gate = writer.tap.hold(writes_to("|head"));

    let (first, ()) = tokio::join!(writer.produce(TOPIC, batch(&["first"])), async {
        gate.reached().await;
        limit_batches(&admin, 100).await.unwrap();
        gate.release();
    });

    assert_eq!((first, produce_patiently(&writer, &"x".repeat(90)).await), (Ok(0), Err(ErrorCode::MESSAGE_TOO_LARGE)));
}

#[tokio::test]
async fn race_23_a_change_that_failed_half_way_holds_once_it_is_repeated_or_a_minute_has_passed() {
    for is_repeated in [true, false] {
        let (cluster, writer, admin) = a_vouched_writer().await;
        admin.tap.fail(writes_to("|head"), usize::MAX, Fault::Unavailable);
        assert!(limit_batches(&admin, 100).await.is_err());
        admin.tap.heal();

        if is_repeated {
            limit_batches(&admin, 100).await.unwrap()
        } else {
            cluster.advance(60_000)
        }

        assert_eq!(produce_patiently(&writer, &"x".repeat(90)).await, Err(ErrorCode::MESSAGE_TOO_LARGE));
    }
}

#[tokio::test]
async fn race_08_a_vouched_writer_follows_its_topic_through_deletion_and_creation() {
    let (cluster, writer, admin) = a_vouched_writer().await;
    let old = topics::list(&admin.context()).await.unwrap().remove(0);

    topics::delete(&admin.context(), TOPIC, old.id).await.unwrap();
    create(&admin, TOPIC, 1, &[]).await;
    cluster.advance(1);

    assert_eq!(produce_patiently(&writer, "new").await, Ok(0));
    assert_eq!(admin.values(TOPIC).await, ["new"]);
}
