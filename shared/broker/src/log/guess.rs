//! Lets an append start from the head that this process last wrote, without reading it.
//!
//! It is for where no upload hides the time of a read, or each read is a billed request. A guess is no different from a
//! read followed by a stall, which the commit's condition already guards against. But only a commit proves the guess
//! right, so any other outcome is worked out again from a read.

use prost::Message;
use wadi_store::Version;

use super::{Head, LoadedHead, Partition};
use crate::context::Context;

/// A wrong guess costs a write, so after one a process reads for a while.
const DISTRUST_MS: i64 = 30_000;

#[derive(Clone, PartialEq, prost::Message)]
struct Guess {
    #[prost(message, optional, tag = "1")]
    head: Option<Head>,
    #[prost(fixed64, tag = "2")]
    version: u64,
    #[prost(int64, tag = "3")]
    distrusted_until_ms: i64,
    #[prost(int64, tag = "4")]
    written_ms: i64,
}

fn cache_key(cx: &Context<'_>, partition: Partition) -> String {
    format!("guess:{}/{partition}", cx.tenant().scope)
}

/// `None` while guessing is off, for the process or for the partition.
fn held(cx: &Context<'_>, partition: Partition) -> Option<Guess> {
    let cached = cx.process().cache.get(&cache_key(cx, partition)).and_then(|bytes| Guess::decode(bytes).ok());
    let guess = cached.or_else(|| cx.settings().guesses_heads.then(Guess::default))?;
    (guess.distrusted_until_ms <= cx.now_ms()).then_some(guess)
}

fn keep(cx: &Context<'_>, partition: Partition, guess: &Guess) {
    cx.process().cache.insert(cache_key(cx, partition), guess.encode_to_vec().into());
}

/// Turns guessing on for this partition.
pub fn begin(cx: &Context<'_>, partition: Partition) {
    if cx.process().cache.get(&cache_key(cx, partition)).is_none() {
        keep(cx, partition, &Guess::default());
    }
}

pub fn recall(cx: &Context<'_>, partition: Partition) -> Option<LoadedHead> {
    // An older head may hold records that have been erased since, and a spill would store them again.
    let is_recent = |guess: &Guess| (0..cx.settings().upkeep_settle_ms / 2).contains(&(cx.now_ms() - guess.written_ms));
    let guess = held(cx, partition).filter(is_recent)?;
    Some(LoadedHead { partition, head: guess.head?, version: Some(Version(guess.version)) })
}

pub fn remember(cx: &Context<'_>, LoadedHead { partition, head, version }: &LoadedHead) {
    if let Some((_, Version(version))) = held(cx, *partition).zip(*version) {
        let guess = Guess { head: Some(head.clone()), version, distrusted_until_ms: 0, written_ms: cx.now_ms() };
        keep(cx, *partition, &guess);
    }
}

pub fn distrust(cx: &Context<'_>, partition: Partition) {
    keep(cx, partition, &Guess { distrusted_until_ms: cx.now_ms() + DISTRUST_MS, ..Guess::default() });
}
