//! What a batch may cost to read.

use super::BatchError;

/// The most that one produced batch may decompress to.
pub const BATCH_DECOMPRESSED_BYTES_MAX: usize = 128 * 1024 * 1024;
/// The most that all the batches of one produce request may decompress to.
pub const REQUEST_DECOMPRESSED_BYTES_MAX: usize = 2 * BATCH_DECOMPRESSED_BYTES_MAX;
/// An empty header takes 2 bytes on the wire and 64 in a `Record`, so their number needs a limit of its own.
pub const RECORD_HEADERS_MAX: usize = 1024 * 1024;
/// The most records that a rejection names.
pub const RECORD_ERRORS_MAX: usize = 100;

/// Renumbering and a delete horizon widen deltas, which can grow a record of 7 bytes to 20. Whatever was accepted
/// must stay readable.
const STORED_DECOMPRESSED_BYTES_MAX: usize = 3 * BATCH_DECOMPRESSED_BYTES_MAX;

/// The decompressed bytes that one produce request may still cost. Refused batches are charged too.
#[derive(Debug)]
pub struct Budget {
    bytes_max: usize,
    bytes_left: usize,
}

impl Budget {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, bytes_left: bytes_max }
    }

    pub fn bytes_spent(&self) -> usize {
        self.bytes_max - self.bytes_left
    }

    /// Runs `read` with what the next batch may use, and charges what it did use.
    pub(super) fn charge<T>(&mut self, read: impl FnOnce(&mut Allowance) -> T) -> T {
        let mut allowance = if self.bytes_left >= BATCH_DECOMPRESSED_BYTES_MAX {
            Allowance::for_batch(BATCH_DECOMPRESSED_BYTES_MAX)
        } else {
            Allowance { bytes_left: self.bytes_left, excess: BatchError::BudgetSpent { bytes_max: self.bytes_max } }
        };
        let granted = allowance.bytes_left;
        let outcome = read(&mut allowance);
        self.bytes_left -= granted - allowance.bytes_left;
        outcome
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(REQUEST_DECOMPRESSED_BYTES_MAX)
    }
}

/// The decompressed bytes that one batch may still cost.
#[derive(Clone)]
pub(super) struct Allowance {
    bytes_left: usize,
    excess: BatchError,
}

impl Allowance {
    /// For a batch that was accepted earlier.
    pub fn stored() -> Self {
        Self::for_batch(STORED_DECOMPRESSED_BYTES_MAX)
    }

    fn for_batch(bytes_max: usize) -> Self {
        Self { bytes_left: bytes_max, excess: BatchError::DecompressedTooLarge { bytes_max } }
    }

    pub fn check(&self, bytes: usize) -> Result<(), BatchError> {
        if bytes > self.bytes_left { Err(self.excess.clone()) } else { Ok(()) }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), BatchError> {
        let outcome = self.check(bytes);
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        outcome
    }
}
