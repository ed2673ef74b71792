use wadi_protocol::messages::list_transactions;

use super::*;
use crate::offsets::testing::{commit, committed};
use crate::storage::{Change, ItemKey};
use crate::transactions::rules::EPOCH_MAX;
use crate::transactions::state::{Identity, Transaction};

#[tokio::test]
async fn records_and_offsets_appear_together_or_not_at_all() {
    let (_, node, client) = start().await;

    client.work(&node, 0, 10).await;
    assert_eq!((stable(&node, 0).await, stable(&node, 1).await), ((0, 1, vec![]), (0, 1, vec![])));
    assert_eq!(committed(&node, TOPIC).await, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
    client.end(&node, 4, COMMIT).await.unwrap();
    client.work(&node, 1, 20).await;
    client.end(&node, 4, ABORT).await.unwrap();

    assert_eq!((stable(&node, 0).await, stable(&node, 1).await), ((4, 4, vec![2]), (4, 4, vec![2])));
    assert_eq!(committed(&node, TOPIC).await, Ok(10));
}

#[tokio::test]
async fn of_a_plain_and_a_transactional_commit_the_one_sent_later_wins() {
    let (_, node, client) = start().await;
    commit(&node, TOPIC, 1).await;

    client.send_offset(&node, 5, 2).await.unwrap();
    // It repeats the stored offset, and must be written all the same.
    commit(&node, TOPIC, 1).await;
    let client = client.end(&node, 5, COMMIT).await.unwrap();
    assert_eq!(committed(&node, TOPIC).await, Ok(1));

    client.send_offset(&node, 5, 3).await.unwrap();
    client.send_offset(&node, 5, 4).await.unwrap();
    client.end(&node, 5, COMMIT).await.unwrap();
    assert_eq!(committed(&node, TOPIC).await, Ok(4));
}

#[tokio::test]
async fn a_new_producer_aborts_and_fences_the_old_in_each_versions_words() {
    let (_, node, old) = start().await;
    old.work(&node, 0, 10).await;

    let new = Client::NEW.init(&node, 0).await.unwrap();

    assert_eq!(new, old.at(2));
    assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((2, 2, vec![0]), Ok(-1)));
    new.work(&node, 0, 20).await;
    let (before, since) = (ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::PRODUCER_FENCED);
    for (version, code) in [(1, before), (2, since)] {
        assert_eq!(old.add(&node, version, &[0]).await, [code]);
        assert_eq!(old.add_group(&node, version).await, Err(code));
        assert_eq!(old.end(&node, version, COMMIT).await, Err(code));
        assert_eq!(old.init(&node, version + 2).await, Err(code));
    }
    assert_eq!(old.end(&node, 5, ABORT).await, Err(since));
    for (produce, send_offset) in [(3, 0), (11, 4), (12, 5)] {
        assert_eq!(old.produce(&node, produce, 0, 1).await, Err(before));
        assert_eq!(old.send_offset(&node, send_offset, 11).await, Err(before));
    }
    new.end(&node, 4, COMMIT).await.unwrap();
    assert_eq!(committed(&node, TOPIC).await, Ok(20));
}

#[tokio::test]
async fn a_fenced_producer_cannot_pass_for_a_retry() {
    let (_, node, old) = start().await;
    Client::NEW.init(&node, 5).await.unwrap();

    assert_eq!(old.init(&node, 5).await, Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(old.end(&node, 5, ABORT).await, Err(ErrorCode::PRODUCER_FENCED));
}

#[tokio::test]
async fn a_producer_may_raise_its_own_epoch_and_ask_twice() {
    let (_, node, client) = start().await;
    client.work(&node, 0, 10).await;

    for _ in 0..2 {
        assert_eq!(client.init(&node, 5).await, Ok(client.at(1)));
    }

    assert_eq!(stable(&node, 0).await, (2, 2, vec![0]));
    assert_eq!(client.at(1).init(&node, 5).await, Ok(client.at(2)));
    assert_eq!(client.init(&node, 5).await, Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(Client { id: client.id ^ 1, epoch: 2 }.init(&node, 5).await, Err(ErrorCode::PRODUCER_FENCED));
    client.at(2).work(&node, 0, 10).await;
}

#[tokio::test]
async fn init_refuses_bad_arguments() {
    let (_, node, client) = start().await;
    let good = Client::NEW.init_request();
    let with_id = |id: &str| init_producer_id::Request { transactional_id: Some(id.to_owned()), ..good.clone() };
    let with_timeout = |transaction_timeout_ms| init_producer_id::Request { transaction_timeout_ms, ..good.clone() };

    for (request, code) in [
        (with_id(""), ErrorCode::INVALID_REQUEST),
        (with_id(&"x".repeat(1025)), ErrorCode::INVALID_REQUEST),
        (with_id(&"/".repeat(1024)), ErrorCode::NONE),
        (client.at(-1).init_request(), ErrorCode::INVALID_REQUEST),
        (with_timeout(0), ErrorCode::INVALID_TRANSACTION_TIMEOUT),
        (with_timeout(900_001), ErrorCode::INVALID_TRANSACTION_TIMEOUT),
        (with_timeout(900_000), ErrorCode::NONE),
    ] {
        assert_eq!(ask!(node, InitProducerId, 5, request).error_code, code);
    }
}

#[tokio::test]
async fn an_idempotent_producer_gets_a_new_id_without_storage() {
    let (_, node, _) = start().await;
    node.tap.take_operations();
    let mut ids = std::collections::BTreeSet::new();

    for version in 0..=5 {
        let request = init_producer_id::Request { transactional_id: None, ..Default::default() };
        let response = ask!(node, InitProducerId, version, request);
        assert_eq!((response.error_code, response.producer_epoch), (ErrorCode::NONE, 0));
        assert!(response.producer_id >= 0 && ids.insert(response.producer_id));
    }
    assert_eq!(node.tap.operations(), []);
}

#[tokio::test]
async fn only_what_was_added_may_be_written() {
    let (_, node, client) = start().await;

    let codes = client.add(&node, 3, &[0, 2]).await;
    assert_eq!(codes, [ErrorCode::OPERATION_NOT_ATTEMPTED, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(describe(&node).await.transaction_state, "Empty");
    client.add(&node, 3, &[1]).await;

    assert_eq!(client.produce(&node, 10, 0, 0).await, Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(client.produce(&node, 11, 0, 0).await, Err(ErrorCode::TRANSACTION_ABORTABLE));
    assert_eq!(client.send_offset(&node, 3, 1).await, Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(client.send_offset(&node, 4, 1).await, Err(ErrorCode::TRANSACTION_ABORTABLE));
    let stranger = Client { id: client.id ^ 1, ..client };
    assert_eq!(stranger.produce(&node, 12, 0, 0).await, Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
    assert_eq!(stranger.end(&node, 4, COMMIT).await, Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
    assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((0, 0, vec![]), Ok(-1)));
}

#[tokio::test]
async fn before_kip_890_only_the_same_outcome_may_be_asked_again() {
    for outcome in [COMMIT, ABORT] {
        let (_, node, client) = start().await;
        assert_eq!(client.end(&node, 4, outcome).await, Err(ErrorCode::INVALID_TXN_STATE));
        client.work(&node, 0, 10).await;
        client.end(&node, 4, outcome).await.unwrap();

        assert_eq!(client.end(&node, 4, outcome).await, Ok(client));
        assert_eq!(client.end(&node, 4, !outcome).await, Err(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(stable(&node, 0).await.1, 2);
    }
}

#[tokio::test]
async fn with_kip_890_each_end_raises_the_epoch_and_a_retry_is_known_by_the_old_one() {
    for outcome in [COMMIT, ABORT] {
        let (_, node, client) = start().await;
        assert_eq!(client.end(&node, 5, COMMIT).await, Err(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(client.produce(&node, 12, 0, 0).await, Ok(0));

        for _ in 0..2 {
            assert_eq!(client.end(&node, 5, outcome).await, Ok(client.at(1)));
        }

        let refusal = if outcome == COMMIT { ErrorCode::INVALID_TXN_STATE } else { ErrorCode::PRODUCER_FENCED };
        assert_eq!(client.end(&node, 5, !outcome).await, Err(refusal));
        assert_eq!(client.produce(&node, 12, 1, 0).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
        assert_eq!(client.at(1).end(&node, 5, COMMIT).await, Err(ErrorCode::INVALID_TXN_STATE));
        assert_eq!(client.at(1).end(&node, 5, ABORT).await, Ok(client.at(2)));
        assert_eq!(client.at(2).produce(&node, 12, 0, 0).await, Ok(2));
        assert_eq!(client.at(1).end(&node, 5, ABORT).await, Err(ErrorCode::PRODUCER_FENCED));
    }
}

async fn exhausted() -> (Node, Client) {
    let (_, node, client) = start().await;
    let skip_ahead = |state: Option<Transaction>| {
        Ok((Change::Put(Transaction { producer: Some(Identity::new(client.id, EPOCH_MAX)), ..state.unwrap() }), ()))
    };
    node.context().storage().update(&ItemKey::new("transactions", ID), skip_ahead).await.unwrap();
    let client = client.at(EPOCH_MAX);
    client.work(&node, 0, 10).await;
    (node, client)
}

#[tokio::test]
async fn an_exhausted_epoch_brings_a_new_producer_id() {
    let (node, client) = exhausted().await;
    let next = client.end(&node, 5, COMMIT).await.unwrap();
    assert!(next.id != client.id && next.epoch == 0);
    assert_eq!(client.end(&node, 5, COMMIT).await, Ok(next));
    assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((2, 2, vec![]), Ok(10)));
    assert_eq!(next.produce(&node, 12, 0, 0).await, Ok(2));

    let (node, client) = exhausted().await;
    let next = client.init(&node, 5).await.unwrap();
    assert!(next.id != client.id && next.epoch == 0);
    assert_eq!(client.init(&node, 5).await, Ok(next));
    assert_eq!((stable(&node, 0).await, committed(&node, TOPIC).await), ((2, 2, vec![0]), Ok(-1)));
}

#[tokio::test]
async fn transactions_are_described_and_listed() {
    let (cluster, node, client) = start().await;
    let idle = init_producer_id::Request { transactional_id: Some("xy".to_owned()), ..Client::NEW.init_request() };
    ask!(node, InitProducerId, 5, idle);
    let started_ms = cluster.now_ms();
    client.work(&node, 0, 10).await;
    cluster.advance(5_000);

    let state = describe(&node).await;
    assert_eq!((&*state.transaction_state, state.transaction_start_time_ms), ("Ongoing", started_ms));
    assert_eq!((state.producer_id, state.producer_epoch, state.transaction_timeout_ms), (client.id, 0, TIMEOUT_MS));
    assert_eq!(state.topics, [describe_transactions::TopicData { topic: TOPIC.to_owned(), partitions: vec![0, 1] }]);

    let list = async |filter: &dyn Fn(&mut list_transactions::Request)| {
        let mut request = list_transactions::Request::default();
        filter(&mut request);
        let response = ask!(node, ListTransactions, 2, request);
        let ids: Vec<String> = response.transaction_states.into_iter().map(|state| state.transactional_id).collect();
        outcome(response.error_code).map(|()| (ids.join(" "), response.unknown_state_filters.join(" ")))
    };
    let listed = |ids: &str, unknown: &str| Ok((ids.to_owned(), unknown.to_owned()));
    assert_eq!(list(&|_| {}).await, listed("x xy", ""));
    assert_eq!(list(&|it| it.state_filters = vec!["Empty".into(), "Dead".into()]).await, listed("xy", ""));
    assert_eq!(list(&|it| it.state_filters = vec!["Odd".into()]).await, listed("", "Odd"));
    assert_eq!(list(&|it| it.producer_id_filters = vec![client.id]).await, listed("x", ""));
    assert_eq!(list(&|it| it.duration_filter = 4_000).await, listed("x xy", ""));
    assert_eq!(list(&|it| it.duration_filter = 6_000).await, listed("xy", ""));
    assert_eq!(list(&|it| it.transactional_id_pattern = Some("x|y".into())).await, listed("x", ""));
    let unbalanced = list(&|it| it.transactional_id_pattern = Some("x)|(y".into())).await;
    assert_eq!(unbalanced, Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
}
