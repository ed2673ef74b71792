//! Copies rows from other files, to merge them or to leave some out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use bytes::Bytes;
use wadi_protocol::records::Record;

use crate::arrays::{cell_at, conform_columns};
use crate::exact::{Note, Value};
use crate::pieces::{ENVELOPE, ENVELOPE_ID};
use crate::{Error, FileWriter, Footer, Row};

impl FileWriter {
    /// Adds the rows of one row group that `keep` accepts, and gives the count of the others. `keep` sees each row once,
    /// in order. The file may have older columns, or come from another program. Columns that the table has dropped are
    /// left out. In an exact file, the rows that were exact stay so.
    pub fn copy(
        &mut self,
        source: &Footer,
        group: usize,
        bytes: Bytes,
        keep: &mut dyn FnMut(&Row<'_>) -> bool,
    ) -> Result<u64, Error> {
        self.flush()?;
        let (mut dropped, mut forms) = (0, HashMap::new());
        for batch in source.batches(group, bytes, self.options.row_group_bytes / 4)? {
            let all = batch?;
            let kept: Vec<bool> = (0..all.num_rows()).map(|row| keep(&source.row(&all, row))).collect();
            let batch = filter_record_batch(&all, &BooleanArray::from(kept))?;
            dropped += (all.num_rows() - batch.num_rows()) as u64;
            if batch.num_rows() == 0 {
                continue;
            }
            let arrays = conform_columns(&source.columns, batch.columns(), batch.num_rows(), &self.layout.columns);
            let mut arrays = arrays.map_err(|cause| Error::Columns(cause.to_string()))?;
            if self.options.exact {
                arrays.push(self.notes(source, &batch, &arrays, &mut forms)?);
            }
            self.sink.write(arrays)?;
            self.rows += batch.num_rows() as u64;
        }
        Ok(dropped)
    }

    /// `forms` has this file's number for each of the source's forms that was met.
    fn notes(
        &mut self,
        source: &Footer,
        batch: &RecordBatch,
        arrays: &[ArrayRef],
        forms: &mut HashMap<usize, Option<usize>>,
    ) -> Result<ArrayRef, Error> {
        let has_same_columns = source.has_columns(&self.layout.columns);
        let mut notes = Vec::with_capacity(batch.num_rows());
        for row in 0..batch.num_rows() {
            let Some(mut note) = source.note(batch, row)? else {
                notes.push(None);
                continue;
            };
            let mut has_form = true;
            if let Value::Formed { form, .. } = &mut note.value {
                if !forms.contains_key(form) {
                    let stored = source.stored_form(*form)?;
                    let codec = self.codecs.of_stored_value(&stored.schema, &stored.variant).map_err(Error::damaged)?;
                    forms.insert(*form, self.form_number(&codec));
                }
                match forms.get(form).copied().flatten() {
                    Some(number) => *form = number,
                    None => has_form = false,
                }
            }
            let record = if has_form && has_same_columns { None } else { Some(source.record(batch, row)?) };
            // An outside engine may have renamed or dropped a column that the value needs.
            if let Some(record) = &record
                && !(has_form && self.gives_back(&note, arrays, row, record))
            {
                note.value = record.value.as_deref().map_or(Value::InEnvelope, Value::Raw);
                if !self.gives_back(&note, arrays, row, record) {
                    return Err(Error::Columns("one of the kafka_ columns was changed or dropped".to_owned()));
                }
            }
            self.raw_rows += u64::from(matches!(note.value, Value::Raw(_)));
            notes.push(Some(note.to_bytes()));
        }
        Ok(Arc::new(notes.into_iter().collect::<BinaryArray>()))
    }

    fn gives_back(&mut self, note: &Note<'_>, arrays: &[ArrayRef], row: usize, record: &Record) -> bool {
        let cells = arrays.iter().map(|array| cell_at(array.as_ref(), row)).collect();
        let envelope = self.layout.binding(ENVELOPE_ID, &*ENVELOPE);
        let form = if let Value::Formed { form, .. } = note.value { self.forms.get(form) } else { None };
        envelope.and_then(|envelope| note.rebuild(cells, &envelope, form)).as_ref() == Some(record)
    }
}
