//! The last offset of each key, by the first 128 bits of its SHA-256.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use sha2::{Digest, Sha256};
use wadi_protocol::records::{Batch, BatchError};

use crate::error::{Error, Result};
use crate::storage::format::FORMAT;

const HASH_BYTES: usize = 16;
/// A hash, then an offset.
const ROW_BYTES: usize = HASH_BYTES + 8;

type Hash = [u8; HASH_BYTES];

fn hash(key: &[u8]) -> Hash {
    let digest = Sha256::digest(key);
    std::array::from_fn(|index| digest[index])
}

fn split(row: &[u8; ROW_BYTES]) -> (Hash, i64) {
    (std::array::from_fn(|index| row[index]), i64::from_be_bytes(std::array::from_fn(|index| row[HASH_BYTES + index])))
}

#[derive(Default)]
pub struct KeyMap(BTreeMap<Hash, i64>);

impl KeyMap {
    /// Takes the batch's records within `offsets`. Gives the offset of the first that did not fit, or else their end.
    pub fn add(&mut self, batch: &Batch, offsets: Range<i64>, keys_max: usize) -> Result<i64, BatchError> {
        for record in batch.records() {
            let record = record?;
            let Some(key) = record.key.filter(|_| offsets.contains(&record.offset)) else { continue };
            let hash = hash(&key);
            if self.0.len() >= keys_max && !self.0.contains_key(&hash) {
                return Ok(record.offset);
            }
            self.0.insert(hash, record.offset);
        }
        Ok(offsets.end)
    }

    pub fn store(self) -> StoredKeys {
        let mut bytes = Vec::with_capacity(1 + self.0.len() * ROW_BYTES);
        bytes.put_u8(FORMAT);
        for (hash, offset) in self.0 {
            bytes.put_slice(&hash);
            bytes.put_i64(offset);
        }
        StoredKeys(bytes.into())
    }
}

/// A format byte, then rows in order of hash.
#[derive(Clone)]
pub struct StoredKeys(Bytes);

impl StoredKeys {
    pub fn parse(name: &str, bytes: Bytes) -> Result<Self> {
        if bytes.first() != Some(&FORMAT) || bytes.len() % ROW_BYTES != 1 {
            return Err(Error::Unreadable(format!("{name} is damaged, or from a newer release")));
        }
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    pub fn into_map(self) -> KeyMap {
        KeyMap(self.rows().iter().map(split).collect())
    }

    pub fn last_offset(&self, key: &[u8]) -> Option<i64> {
        let (rows, hash) = (self.rows(), hash(key));
        rows.binary_search_by(|row| row[..HASH_BYTES].cmp(&hash)).ok().map(|position| split(&rows[position]).1)
    }

    fn rows(&self) -> &[[u8; ROW_BYTES]] {
        self.0[1..].as_chunks().0
    }
}
