//! Which fetched batches a consumer hands on.

use std::collections::BTreeSet;

use super::Batch;
use crate::messages::fetch::AbortedTransaction;

/// Follows which producers are inside an aborted transaction. It must see each batch of one partition's fetch in turn.
pub struct Aborts {
    /// First offsets and producer ids.
    ahead: BTreeSet<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborts {
    pub fn new(aborted: &[AbortedTransaction]) -> Self {
        Self { ahead: aborted.iter().map(|it| (it.first_offset, it.producer_id)).collect(), open: BTreeSet::new() }
    }

    /// False for a marker, and for a batch of an aborted transaction.
    pub fn is_visible(&mut self, batch: &Batch) -> bool {
        while self.ahead.first().is_some_and(|(first_offset, _)| *first_offset <= batch.last_offset()) {
            self.open.extend(self.ahead.pop_first().map(|(_, producer_id)| producer_id));
        }
        if batch.marker_commits() == Some(false) {
            self.open.remove(&batch.producer_id());
        }
        !(batch.is_control() || batch.is_transactional() && self.open.contains(&batch.producer_id()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{BatchOptions, Record};

    #[test]
    fn only_markers_and_the_aborted_producers_batches_up_to_its_marker_are_hidden() {
        let data = |producer_id: i64| {
            let options = BatchOptions { producer_id, transactional: true, ..BatchOptions::default() };
            Batch::build(&[Record::default()], &options).unwrap()
        };
        let marker = |commit: bool| Batch::marker(7, 0, commit, 0);
        let log = [
            (data(7), true),
            (marker(true), false),
            (data(7), false),
            (data(8), true),
            (data(7), false),
            (marker(false), false),
            (data(7), true),
        ];
        let mut aborts = Aborts::new(&[AbortedTransaction { producer_id: 7, first_offset: 2 }]);

        for (offset, (batch, is_visible)) in (0_i64..).zip(log) {
            assert_eq!(aborts.is_visible(&batch.at_offset(offset)), is_visible, "offset {offset}");
        }
    }
}
