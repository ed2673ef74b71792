use futures::join;

use super::*;
use crate::{Expect, Item, Key, Version};

fn key() -> Key {
    Key::new("p", "s")
}

async fn create(store: &Store, version: u64) -> Result<(), WriteError> {
    store.table.put(&key(), Item { version: Version(version), value: "abc".into() }, Expect::Absent).await
}

async fn version(store: &Store) -> Option<u64> {
    store.table.get(&key()).await.unwrap().map(|item| item.version.0)
}

fn is_put(operation: &Operation) -> bool {
    operation.kind == Kind::Put
}

#[tokio::test]
async fn operations_are_listed_with_their_sizes() {
    let tap = Tap::new(Store::in_memory());
    create(&tap.store(), 1).await.unwrap();
    assert_eq!(tap.take_operations(), [Operation { kind: Kind::Put, name: "p|s".into(), bytes: 3 }]);

    version(&tap.store()).await;

    assert_eq!(tap.operations(), [Operation { kind: Kind::Get, name: "p|s".into(), bytes: 3 }]);
}

#[tokio::test]
async fn a_held_write_loses_to_one_that_overtakes_it() {
    let store = Store::in_memory();
    let tap = Tap::new(store.clone());
    let (tapped, gate) = (tap.store(), tap.hold(is_put));

    let (held, ()) = join!(create(&tapped, 1), async {
        gate.reached().await;
        create(&store, 2).await.unwrap();
        gate.release();
    });

    assert_eq!(held, Err(WriteError::Conflict));
}

#[tokio::test]
async fn a_caller_that_dies_after_its_write_leaves_it_behind() {
    let store = Store::in_memory();
    let tap = Tap::new(store.clone());
    let gate = tap.hold_after(is_put);
    assert!(!gate.was_reached());

    assert_eq!(create(&tap.store(), 1).now_or_never(), None);

    assert!(gate.was_reached());
    assert_eq!(version(&store).await, Some(1));
}

#[tokio::test]
async fn faults_act_in_order_and_as_often_as_asked() {
    let tap = Tap::new(Store::in_memory());
    let store = tap.store();
    tap.fail(is_put, 2, Fault::Unavailable);
    tap.fail(is_put, 1, Fault::UnknownNotApplied);
    tap.fail(is_put, 1, Fault::UnknownApplied);

    assert!(matches!(create(&store, 1).await, Err(WriteError::Unavailable(_))));
    assert!(matches!(create(&store, 2).await, Err(WriteError::Unavailable(_))));
    assert!(matches!(create(&store, 3).await, Err(WriteError::Unknown(_))));
    assert!(matches!(create(&store, 4).await, Err(WriteError::Unknown(_))));
    assert_eq!(create(&store, 5).await, Err(WriteError::Conflict));
    assert_eq!(version(&store).await, Some(4));
}

#[tokio::test]
async fn a_delayed_write_lands_only_if_its_condition_still_holds() {
    let tap = Tap::new(Store::in_memory());
    let store = tap.store();
    let (first, second) = (tap.delay_write(|_| true), tap.delay_write(|_| true));
    assert!(matches!(create(&store, 1).await, Err(WriteError::Unknown(_))));
    assert_eq!(version(&store).await, None);
    assert!(matches!(create(&store, 2).await, Err(WriteError::Unknown(_))));

    assert!(second.land().await);
    assert!(!first.land().await);

    assert_eq!(version(&store).await, Some(2));
}
