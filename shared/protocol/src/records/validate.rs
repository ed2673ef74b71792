//! The topic's rules for each produced record.

use super::header::NO_TIMESTAMP;
use super::record::RecordView;
use super::{RECORD_ERRORS_MAX, Rejection, Rules};
use crate::ErrorCode;

enum Fault {
    NoKey,
    TimestampOutOfRange,
    ClaimsLogAppendTime,
}

/// Sees the records of one batch in order.
pub(super) struct Validator<'a> {
    rules: &'a Rules,
    pub record_count: i32,
    pub max_timestamp: i64,
    /// Whether the offsets so far are 0, 1, 2 and so on.
    pub is_consecutive: bool,
    fault_count: usize,
    has_timestamp_fault: bool,
    record_errors: Vec<(i32, String)>,
}

impl<'a> Validator<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            record_count: 0,
            max_timestamp: NO_TIMESTAMP,
            is_consecutive: true,
            fault_count: 0,
            has_timestamp_fault: false,
            record_errors: Vec::new(),
        }
    }

    pub fn see(&mut self, record: &RecordView<'_>, claims_log_append_time: bool) {
        if let Some(fault) = self.fault(record, claims_log_append_time) {
            self.fault_count += 1;
            self.has_timestamp_fault |= !matches!(fault, Fault::NoKey);
            if self.record_errors.len() < RECORD_ERRORS_MAX {
                self.record_errors.push((self.record_count, self.describe(&fault, record)));
            }
        }
        self.is_consecutive &= record.offset == i64::from(self.record_count);
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.record_count += 1;
    }

    /// The rejection that the records so far have earned, if any.
    pub fn verdict(&self) -> Result<(), Rejection> {
        let Some((index, first)) = self.record_errors.first() else { return Ok(()) };
        let (refused, seen) = (self.fault_count, self.record_count);
        Err(Rejection {
            code: if self.has_timestamp_fault { ErrorCode::INVALID_TIMESTAMP } else { ErrorCode::INVALID_RECORD },
            message: format!("{refused} of {seen} records were rejected, the first at index {index}: {first}"),
            record_errors: self.record_errors.clone(),
        })
    }

    fn fault(&self, record: &RecordView<'_>, claims_log_append_time: bool) -> Option<Fault> {
        let rules = self.rules;
        if rules.requires_key && record.key.is_none() {
            return Some(Fault::NoKey);
        }
        if rules.log_append_time || record.timestamp == NO_TIMESTAMP {
            return claims_log_append_time.then_some(Fault::ClaimsLogAppendTime);
        }
        let too_old = rules.now_ms.saturating_sub(record.timestamp) > rules.timestamp_before_max_ms;
        let too_new = record.timestamp.saturating_sub(rules.now_ms) > rules.timestamp_after_max_ms;
        (too_old || too_new).then_some(Fault::TimestampOutOfRange)
    }

    fn describe(&self, fault: &Fault, record: &RecordView<'_>) -> String {
        match fault {
            Fault::NoKey => "Compacted topic cannot accept message without key".to_owned(),
            Fault::TimestampOutOfRange => format!(
                "Timestamp {} is out of range: the topic accepts {} to {}",
                record.timestamp,
                self.rules.now_ms.saturating_sub(self.rules.timestamp_before_max_ms),
                self.rules.now_ms.saturating_add(self.rules.timestamp_after_max_ms),
            ),
            Fault::ClaimsLogAppendTime => "A producer may not set the timestamp type to LogAppendTime".to_owned(),
        }
    }
}
