//! Keeps what was last made from files that never change. Callers that want the same thing at once share the work.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// They are searched one by one.
const SLOTS_MAX: usize = 256;

pub struct Cache<K, V> {
    bytes_max: usize,
    /// The one that was used last is in front.
    slots: Mutex<VecDeque<(K, Arc<Slot<V>>)>>,
}

struct Slot<V> {
    value: futures::lock::Mutex<Option<Arc<V>>>,
    bytes: AtomicUsize,
}

impl<K: PartialEq, V> Cache<K, V> {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, slots: Mutex::default() }
    }

    /// `make` gives the value with its size. Neither a failure nor an absence is kept.
    pub async fn get<E>(
        &self,
        key: K,
        make: impl Future<Output = Result<Option<(V, usize)>, E>>,
    ) -> Result<Option<Arc<V>>, E> {
        let slot = self.slot(key);
        let mut value = slot.value.lock().await;
        if value.is_none()
            && let Some((made, bytes)) = make.await?
        {
            *value = Some(Arc::new(made));
            slot.bytes.store(bytes, Ordering::Relaxed);
            self.shrink();
        }
        Ok(value.clone())
    }

    fn slot(&self, key: K) -> Arc<Slot<V>> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let held = slots.iter().position(|(held, _)| *held == key).and_then(|at| slots.remove(at));
        let new = || Arc::new(Slot { value: futures::lock::Mutex::new(None), bytes: AtomicUsize::new(0) });
        let slot = held.map_or_else(new, |(_, slot)| slot);
        slots.push_front((key, slot.clone()));
        slots.truncate(SLOTS_MAX);
        slot
    }

    /// The newest stays whatever its size.
    fn shrink(&self) {
        let mut total = 0;
        self.slots.lock().unwrap_or_else(PoisonError::into_inner).retain(|(_, slot)| {
            let (is_first, bytes) = (total == 0, slot.bytes.load(Ordering::Relaxed));
            total += bytes;
            is_first || bytes == 0 || total <= self.bytes_max
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_is_made_once_until_newer_ones_take_its_room() {
        let (cache, made) = (Cache::new(100), AtomicUsize::new(0));
        let get = async |key: u8| {
            let make = async {
                tokio::task::yield_now().await;
                Ok::<_, ()>(Some((made.fetch_add(1, Ordering::Relaxed), 40)))
            };
            *cache.get(key, make).await.unwrap().unwrap()
        };

        assert_eq!(futures::join!(get(1), get(1)), (0, 0));
        assert_eq!([get(2).await, get(1).await, get(3).await], [1, 0, 2]);
        assert_eq!([get(1).await, get(2).await], [0, 3]);
    }
}
