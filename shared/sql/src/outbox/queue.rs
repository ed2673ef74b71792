//! One partition's rows of a round, cut into batches.

use std::collections::BTreeMap;

use wadi_protocol::records::{BATCH_HEADER_BYTES, partition_of_key};

use super::rows::Row;

/// The most that a record's lengths, time and offset take.
const RECORD_OVERHEAD_BYTES: usize = 36;

pub struct Queue {
    rows: Vec<Row>,
    /// Rows before this are produced or have failed.
    first: usize,
    /// Of the batch that is being sent.
    count: usize,
    count_max: usize,
}

/// Without a key, a transaction's records stay together, and so in order.
fn partition_of(row: &Row, partitions: i32) -> i32 {
    partition_of_key(row.record.key.as_deref().unwrap_or(&row.transaction_id.to_be_bytes()), partitions)
}

impl Queue {
    pub fn split(rows: Vec<Row>, partitions: i32) -> BTreeMap<i32, Self> {
        let mut queues = BTreeMap::new();
        for row in rows {
            let empty = || Self { rows: Vec::new(), first: 0, count: 0, count_max: usize::MAX };
            queues.entry(partition_of(&row, partitions)).or_insert_with(empty).rows.push(row);
        }
        queues
    }

    pub fn is_empty(&self) -> bool {
        self.first == self.rows.len()
    }

    /// A row that may be too large goes alone, for the broker to judge.
    pub fn next_batch(&mut self, bytes_max: usize) -> &[Row] {
        let (rows, mut bytes) = (&self.rows[self.first..], BATCH_HEADER_BYTES);
        let fits = |row: &&Row| {
            bytes += RECORD_OVERHEAD_BYTES + row.size;
            bytes <= bytes_max
        };
        self.count = rows.iter().take(self.count_max).take_while(fits).count().max(1);
        &rows[..self.count]
    }

    pub fn accepted(&mut self) {
        self.first += self.count;
        self.count_max = self.count_max.saturating_mul(2);
    }

    /// Takes out the rows at fault, and gives their ids and causes. Where the broker names none, the next batch is
    /// half as long, until one row is left to blame.
    pub fn refused(&mut self, cause: &str, records: Vec<(usize, String)>) -> Vec<(i64, String)> {
        let mut causes: BTreeMap<_, _> = records.into_iter().filter(|(index, _)| *index < self.count).collect();
        if causes.is_empty() && self.count == 1 {
            causes.insert(0, cause.to_owned());
        } else if causes.is_empty() {
            self.count_max = self.count / 2;
        }
        let take_out = |(index, cause): (usize, String)| (self.rows.remove(self.first + index).id, cause);
        causes.into_iter().rev().map(take_out).collect()
    }
}

#[cfg(test)]
mod tests {
    use wadi_protocol::records::Record;

    use super::*;

    #[test]
    fn whichever_rows_are_bad_the_rest_go_once_and_in_order() {
        for (bad_rows, names_them) in (0..256).flat_map(|bits| [(bits, false), (bits, true)]) {
            let is_bad = |id: &i64| bad_rows >> id & 1 == 1;
            let rows = (0..8).map(|id| Row { id, transaction_id: 1, size: 100, record: Record::default() });
            let (_, mut queue) = Queue::split(rows.collect(), 3).pop_first().unwrap();
            let (mut sent, mut failed) = (Vec::new(), Vec::new());

            while !queue.is_empty() {
                let batch: Vec<i64> = queue.next_batch(800).iter().map(|row| row.id).collect();
                assert!(batch.len() <= 5);
                if batch.iter().any(is_bad) {
                    let named = (0..batch.len()).filter(|at| names_them && is_bad(&batch[*at])).take(2);
                    failed.extend(queue.refused("", named.map(|at| (at, String::new())).collect()));
                } else {
                    sent.extend(batch);
                    queue.accepted();
                }
            }

            failed.sort();
            assert_eq!((failed.into_iter().map(|(id, _)| id).collect(), sent), (0..8).partition::<Vec<_>, _>(is_bad));
        }
    }
}
