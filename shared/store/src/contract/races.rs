use bytes::Bytes;
use futures::future::{join_all, try_join, try_join_all};

use super::Checked;
use super::table::item;
use crate::{Expect, Key, Store, Version, WriteError};

const ROUNDS: u64 = 20;
const RACERS: u64 = 8;

fn racers<'a>(store: &'a Store, other: &'a Store) -> impl Iterator<Item = (u64, &'a Store)> {
    (1..=RACERS).zip([store, other].into_iter().cycle())
}

fn only_winner(results: &[Result<(), WriteError>]) -> u64 {
    let winners: Vec<_> = (1..).zip(results).filter(|(_, result)| **result != Err(WriteError::Conflict)).collect();
    assert!(matches!(winners[..], [(_, Ok(()))]), "one racer should win and the rest conflict: {results:?}");
    winners[0].0
}

pub async fn one_of_many_creators_wins(store: &Store, other: &Store) -> Checked {
    for round in 0..ROUNDS {
        let key = Key::new("create race", round.to_string());

        let writes = racers(store, other).map(|(racer, store)| store.table.put(&key, item(racer, ""), Expect::Absent));
        let winner = only_winner(&join_all(writes).await);

        assert_eq!(other.table.get(&key).await?, Some(item(winner, "")));
    }
    Ok(())
}

pub async fn one_of_many_replacers_and_deleters_wins(store: &Store, other: &Store) -> Checked {
    for round in 0..ROUNDS {
        let key = Key::new("replace race", round.to_string());
        store.table.put(&key, item(0, ""), Expect::Absent).await?;
        let outcome = |racer: u64| (!(racer + round).is_multiple_of(3)).then(|| item(racer, ""));

        let writes = racers(store, other).map(|(racer, store)| match outcome(racer) {
            Some(item) => store.table.put(&key, item, Expect::Version(Version(0))),
            None => store.table.delete(&key, Expect::Version(Version(0))),
        });
        let winner = only_winner(&join_all(writes).await);

        assert_eq!(other.table.get(&key).await?, outcome(winner));
    }
    Ok(())
}

/// The version is the counter. A read that missed the reader's own write would show too.
pub async fn no_increment_is_lost(store: &Store, other: &Store) -> Checked {
    const INCREMENTS: u64 = 5;
    let key = Key::new("counter", "counter");
    store.table.put(&key, item(0, ""), Expect::Absent).await?;

    let count = async |store: &Store| -> Checked {
        let (mut done, mut written) = (0, 0);
        while done < INCREMENTS {
            let seen = store.table.get(&key).await?.ok_or("the counter has gone")?.version;
            assert!(seen.0 >= written, "a read missed an acknowledged write");
            match store.table.put(&key, item(seen.0 + 1, ""), Expect::Version(seen)).await {
                Ok(()) => (done, written) = (done + 1, seen.0 + 1),
                Err(WriteError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    };
    try_join_all(racers(store, other).map(|(_, store)| count(store))).await?;

    assert_eq!(store.table.get(&key).await?, Some(item(RACERS * INCREMENTS, "")));
    Ok(())
}

pub async fn a_blob_is_seen_whole_or_not_at_all(store: &Store, other: &Store) -> Checked {
    let bytes = Bytes::from(vec![9; 200_000]);
    for round in 0..ROUNDS {
        let name = format!("blob race/{round}");

        let puts = try_join(store.blobs.put(&name, bytes.clone()), other.blobs.put(&name, bytes.clone()));
        let (_, during) = try_join(puts, other.blobs.get(&name, None)).await?;

        assert!(during.is_none_or(|seen| seen == bytes));
        assert!(other.blobs.get(&name, None).await? == Some(bytes.clone()));
    }
    Ok(())
}
