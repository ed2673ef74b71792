//! What a caller sees of a row, to decide on it.

use std::borrow::Cow;

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use bytes::Bytes;

use crate::arrays::cell_at;
use crate::cell::Cell;
use crate::names;

/// One row of a file.
pub struct Row<'a> {
    pub(crate) columns: &'a Fields,
    pub(crate) batch: &'a RecordBatch,
    pub(crate) index: usize,
}

/// Each is `None` if the file lacks the column.
impl<'a> Row<'a> {
    pub fn partition(&self) -> Option<i32> {
        self.named(names::PARTITION).as_int()?.try_into().ok()
    }

    pub fn offset(&self) -> Option<i64> {
        self.named(names::OFFSET).as_int()
    }

    /// In milliseconds.
    pub fn timestamp(&self) -> Option<i64> {
        self.named(names::TIMESTAMP).as_int().map(|micros| micros.div_euclid(1000))
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        self.bytes(names::KEY)
    }

    /// A name that is not UTF-8 has replacement characters.
    pub fn headers(&self) -> Vec<(Bytes, Option<Bytes>)> {
        let owned = |cell: &Cell<'_>| cell.as_bytes().map(Bytes::copy_from_slice);
        let header = |header: &Cell<'_>| {
            let [name, value] = header.children() else { return None };
            Some((owned(name)?, owned(value)))
        };
        self.named(names::HEADERS).children().iter().filter_map(header).collect()
    }

    /// The record's whole value, if the row holds it as bytes or as JSON text.
    pub fn untyped_value(&self) -> Option<&'a [u8]> {
        self.bytes(names::BYTES_VALUE).or_else(|| self.bytes(names::JSON_VALUE))
    }

    fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        match self.named(name) {
            Cell::Bytes(Cow::Borrowed(bytes)) => Some(bytes),
            Cell::Text(Cow::Borrowed(text)) => Some(text.as_bytes()),
            _ => None,
        }
    }

    pub(crate) fn cell(&self, column: usize) -> Cell<'a> {
        cell_at(self.batch.column(column).as_ref(), self.index)
    }

    fn named(&self, name: &str) -> Cell<'a> {
        self.columns.find(name).map(|(column, _)| self.cell(column)).unwrap_or_default()
    }
}
