//! What a warm process remembers. Nothing is ever dropped for being stale, so an entry either never changes or
//! says when it was read.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// The cache holds two generations of this size.
const GENERATION_BYTES_MAX: usize = 8 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct Cache(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<String, Bytes>,
    young_bytes: usize,
    old: HashMap<String, Bytes>,
}

impl Generations {
    fn insert(&mut self, key: String, value: Bytes) {
        if self.young_bytes > GENERATION_BYTES_MAX {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.old.remove(&key);
        self.young_bytes += key.len() + value.len() + ENTRY_OVERHEAD_BYTES;
        self.young.insert(key, value);
    }
}

impl Cache {
    pub fn get(&self, key: &str) -> Option<Bytes> {
        let mut generations = self.lock();
        if let Some((key, value)) = generations.old.remove_entry(key) {
            generations.insert(key, value);
        }
        generations.young.get(key).cloned()
    }

    pub fn insert(&self, key: String, value: Bytes) {
        self.lock().insert(key, value);
    }

    fn lock(&self) -> MutexGuard<'_, Generations> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
#[test]
fn a_value_that_is_replaced_as_the_generations_turn_does_not_come_back() {
    let cache = Cache::default();
    cache.insert("key".to_owned(), vec![0; GENERATION_BYTES_MAX].into());

    cache.insert("key".to_owned(), Bytes::from_static(b"new"));

    assert_eq!(cache.get("key").map(|value| value.len()), Some(3));
}
