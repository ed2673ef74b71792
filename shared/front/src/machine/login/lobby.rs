//! The memory of the connections that have not logged in.

use std::collections::{BTreeMap, BTreeSet};

use super::Source;
use crate::limits::LOBBY_OVERHEAD_BYTES;
use crate::machine::ConnectionId;

#[derive(Default)]
pub struct Lobby {
    weights: BTreeMap<(Source, ConnectionId), usize>,
    source_weights: BTreeMap<Source, usize>,
    sources_by_weight: BTreeSet<(usize, Source)>,
    weight: usize,
}

impl Lobby {
    /// `None` when the connection has logged in or gone.
    pub fn update(&mut self, source: Source, connection: ConnectionId, bytes: Option<usize>) {
        let weight = bytes.map_or(0, |bytes| bytes + LOBBY_OVERHEAD_BYTES);
        let before = set(&mut self.weights, (source, connection), weight);
        if weight == before {
            return;
        }
        self.weight = self.weight + weight - before;
        let source_before = self.source_weights.get(&source).copied().unwrap_or(0);
        let source_weight = source_before + weight - before;
        set(&mut self.source_weights, source, source_weight);
        self.sources_by_weight.remove(&(source_before, source));
        self.sources_by_weight.extend((source_weight > 0).then_some((source_weight, source)));
    }

    /// While they hold too much, takes out the oldest connection of the source that holds most.
    pub fn shed(&mut self, budget_bytes: usize) -> Option<ConnectionId> {
        let &(_, source) = self.sources_by_weight.last().filter(|_| self.weight > budget_bytes)?;
        let (&(_, connection), _) = self.weights.range((source, 0)..).next()?;
        self.update(source, connection, None);
        Some(connection)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty() && self.source_weights.is_empty() && self.sources_by_weight.is_empty()
    }
}

/// Gives the weight that it had. A weight of zero is not kept.
fn set<K: Ord>(weights: &mut BTreeMap<K, usize>, key: K, weight: usize) -> usize {
    if weight > 0 { weights.insert(key, weight) } else { weights.remove(&key) }.unwrap_or(0)
}
