//! What a run leaves behind: a hash of all that happened, counts, and the first broken promise.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::{fmt, ptr};

use crc_fast::CrcAlgorithm;

use crate::timeline::{self, Ms};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Of every stored write, call and response, with its time.
    pub hash: u64,
    pub counts: Counts,
    pub violation: Option<Violation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub checker: &'static str,
    pub at_ms: Ms,
    pub detail: String,
}

/// By heading, then by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<(&'static str, &'static str), u64>);

impl Counts {
    pub fn total(&self, heading: &str) -> u64 {
        self.under(heading).map(|(_, count)| count).sum()
    }

    pub fn under(&self, heading: &str) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().filter(move |((its, _), _)| *its == heading).map(|((_, name), count)| (*name, *count))
    }

    pub fn add(&mut self, more: &Self) {
        more.0.iter().for_each(|(key, count)| *self.0.entry(*key).or_default() += count);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headings: Vec<&str> = self.0.keys().map(|(heading, _)| *heading).collect();
        headings.dedup();
        for heading in headings {
            let parts: Vec<String> = self.under(heading).map(|(name, count)| format!("{name} {count}")).collect();
            writeln!(formatter, "{heading}: {} ({})", self.total(heading), parts.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {} ms: {}", self.checker, self.at_ms, self.detail)
    }
}

thread_local! {
    static REPORT: RefCell<Report> = RefCell::default();
    /// [`Counts`] by the addresses of their texts, which are far quicker to compare.
    static TALLIES: RefCell<Vec<(&'static str, &'static str, u64)>> = RefCell::default();
    static IS_PRINTING: Cell<bool> = const { Cell::new(false) };
}

pub fn begin(is_printing: bool) {
    REPORT.take();
    TALLIES.take();
    IS_PRINTING.set(is_printing);
}

pub fn end() -> Report {
    let mut report = REPORT.take();
    for (heading, name, count) in TALLIES.take() {
        *report.counts.0.entry((heading, name)).or_default() += count;
    }
    report
}

pub fn is_printing() -> bool {
    IS_PRINTING.get()
}

pub fn absorb(bytes: &[u8]) {
    let word = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) ^ (timeline::now() as u64) << 32;
    REPORT.with_borrow_mut(|report| report.hash = (report.hash.rotate_left(23) ^ word).wrapping_mul(0x100_0000_01b3));
}

pub fn count(heading: &'static str, name: &'static str) {
    TALLIES.with_borrow_mut(|tallies| {
        match tallies.iter_mut().find(|tally| ptr::eq(tally.1, name) && ptr::eq(tally.0, heading)) {
            Some((.., count)) => *count += 1,
            None => tallies.push((heading, name, 1)),
        }
    });
}

pub fn fail(checker: &'static str, detail: String) {
    note!("VIOLATION {checker}: {detail}");
    let violation = Violation { checker, at_ms: timeline::now(), detail };
    REPORT.with_borrow_mut(|report| report.violation = report.violation.take().or(Some(violation)));
}

pub fn has_failed() -> bool {
    REPORT.with_borrow(|report| report.violation.is_some())
}

/// A line of the printed trace. Its arguments are not evaluated otherwise.
macro_rules! note {
    ($($text:tt)*) => {
        if $crate::trace::is_printing() {
            println!("{:>9} {}", $crate::timeline::now(), format_args!($($text)*));
        }
    };
}

/// Fails the run in the name of a checker, unless the promise holds.
macro_rules! ensure {
    ($holds:expr, $checker:expr, $($text:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            $crate::trace::fail($checker, format!($($text)*));
        }
    }};
}

pub(crate) use {ensure, note};
