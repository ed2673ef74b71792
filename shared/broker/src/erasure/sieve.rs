//! Judges and counts the records of one topic in one place.

use std::fmt::Display;

use wadi_protocol::records::Record;
use wadi_schema::Schema;

use super::family::Member;
use super::matcher::{Matcher, Verdict};
use super::{CAUSES_MAX, Criterion, Order, Undecodable};
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    pub erased: u64,
    pub kept: u64,
    /// Of those two, the records that could not be judged.
    pub undecodable: u64,
    /// Of those kept, the records whose value lacks the field.
    pub without_field: u64,
    pub(super) with_field: u64,
    pub(super) first_undecodable: Option<String>,
}

impl Tally {
    pub(super) fn add(&mut self, other: Self) {
        self.erased += other.erased;
        self.kept += other.kept;
        self.undecodable += other.undecodable;
        self.without_field += other.without_field;
        self.with_field += other.with_field;
        self.first_undecodable = self.first_undecodable.take().or(other.first_undecodable);
    }
}

/// Whether a row's typed columns show the person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    None,
    Possible,
    Certain,
}

pub struct Sieve<'a> {
    order: &'a Order,
    matcher: &'a Matcher<'a>,
    member: &'a Member,
    confirmed: Tally,
    pending: Tally,
    causes: Vec<String>,
}

impl<'a> Sieve<'a> {
    pub(super) fn new(order: &'a Order, matcher: &'a Matcher<'a>, member: &'a Member) -> Self {
        Self { order, matcher, member, confirmed: Tally::default(), pending: Tally::default(), causes: Vec::new() }
    }

    pub fn tenant(&self) -> &'a str {
        &self.order.tenant
    }

    /// The topic of the order, or one with its dead letters.
    pub fn topic(&self) -> &'a str {
        &self.member.name
    }

    pub fn is_dry_run(&self) -> bool {
        self.order.is_dry_run
    }

    pub fn expects_a_table(&self) -> bool {
        self.member.has_had_table && !self.order.is_table_gone
    }

    pub fn criterion(&self) -> &'a Criterion {
        &self.order.criterion
    }

    /// The paths that the field may have, under its name and its aliases.
    pub fn spellings(&self) -> &'a [String] {
        self.matcher.paths()
    }

    /// The topic's schemas for values, if a field is sought.
    pub fn schemas(&self) -> &'a [Schema] {
        self.matcher.schemas()
    }

    /// [`Self::takes`], for a table's row. `record` has what the row keeps as it was sent.
    pub async fn takes_row(
        &mut self,
        record: &Record,
        likeness: Likeness,
        position: impl FnOnce() -> String + Send,
    ) -> Result<bool> {
        if !self.member.has_from(&self.order.topic, record) {
            return Ok(false);
        }
        let verdict = match likeness {
            Likeness::Certain => Verdict::Theirs,
            Likeness::Possible | Likeness::None => self.matcher.judge(record).await?,
        };
        let is_open = likeness == Likeness::Possible && verdict == Verdict::Nobodys;
        let verdict = if is_open { Verdict::Undecodable } else { verdict };
        Ok(self.count(verdict, position))
    }

    /// Whether the record is to go. `position` says where it is, for a person who has to look.
    pub async fn takes(&mut self, record: &Record, position: impl FnOnce() -> String + Send) -> Result<bool> {
        self.takes_row(record, Likeness::None, position).await
    }

    fn count(&mut self, verdict: Verdict, position: impl FnOnce() -> String) -> bool {
        let tally = &mut self.pending;
        match verdict {
            Verdict::Theirs | Verdict::Anothers => tally.with_field += 1,
            Verdict::WithoutField => tally.without_field += 1,
            Verdict::Nobodys => {}
            Verdict::Undecodable => {
                tally.undecodable += 1;
                tally.first_undecodable.get_or_insert_with(position);
            }
        }
        let is_taken = verdict == Verdict::Theirs
            || (verdict == Verdict::Undecodable && self.order.undecodable == Undecodable::Erase);
        *(if is_taken { &mut tally.erased } else { &mut tally.kept }) += 1;
        is_taken
    }

    /// The records that it has taken since the last call are gone. Only now do they count.
    pub fn confirm(&mut self) {
        self.confirmed.add(std::mem::take(&mut self.pending));
    }

    /// The records that it has seen since the last call will be shown again, or are given up.
    pub fn forget(&mut self) {
        self.pending = Tally::default();
    }

    /// Some records could not be looked at, or not be erased. The cause must not quote them.
    pub fn leave(&mut self, cause: impl Display) {
        if self.causes.len() < CAUSES_MAX {
            self.causes.push(cause.to_string());
        }
    }

    pub(super) fn finish(self) -> (Tally, Vec<String>) {
        (self.confirmed, self.causes)
    }
}
