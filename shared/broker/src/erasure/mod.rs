//! Erases one person's records, and keeps every other offset. `docs/erasure.md` has the steps, and why they are safe.
//!
//! Nothing about an erasure is stored, so that the person's name is not: a run that dies is simply made again.

mod family;
mod matcher;
mod sieve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use wadi_protocol::ErrorCode;

use self::family::Member;
use self::matcher::Matcher;
pub use self::sieve::{Likeness, Sieve, Tally};
use crate::Broker;
use crate::error::{Error, Result};
use crate::log::{self, LoadedHead, Partition};
use crate::upkeep::Eraser;

/// The [place](Keeper::place) of tables.
pub const LAKE: &str = "lake";
const LOG: &str = "log";
const HEADS_AT_ONCE: usize = 256;
/// A dead letter may itself become one.
const LATE_LETTER_PASSES_MAX: usize = 4;
/// A damaged topic could give one for each batch.
const CAUSES_MAX: usize = 100;

/// Which records are the person's. It has no `Debug`, so that it can't get into a log.
#[derive(Clone)]
pub enum Criterion {
    /// A key that is this text, or that its schema decodes to it.
    Key(String),
    KeyBytes(Bytes),
    /// A value that has this at a dotted path.
    Field {
        path: String,
        value: String,
    },
}

/// What becomes of a record that can't be judged, since its key or its value can't be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecodable {
    /// It stays, and the erasure is not complete.
    Report,
    Keep,
    Erase,
}

#[derive(Clone)]
pub struct Order {
    pub tenant: String,
    pub topic: String,
    pub criterion: Criterion,
    pub undecodable: Undecodable,
    /// Only counts.
    pub is_dry_run: bool,
    /// A table that the topic once had is known to be gone, so it is no fault that none is found.
    pub is_table_gone: bool,
}

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A place outside the log that has a topic's records.
#[async_trait]
pub trait Keeper: Send + Sync {
    fn place(&self) -> &'static str;

    /// Whether its records are on their way into the log, and so must go before the log's.
    fn feeds_the_log(&self) -> bool {
        false
    }

    /// Shows every record of the sieve's topic to it, and unless it is a dry run, erases those that it takes.
    async fn erase(&self, sieve: &mut Sieve<'_>) -> Result<(), Failure>;

    /// A settling period later: removes what writers have stored in vain, who had read the records before they went.
    async fn tidy(&self, _sieve: &mut Sieve<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// By topic and place.
    pub places: BTreeMap<(String, &'static str), Tally>,
    /// Why some of the person's records may remain. None does if this is empty.
    pub causes: Vec<String>,
}

impl Report {
    fn note(&mut self, cause: String) {
        if self.causes.len() < CAUSES_MAX && !self.causes.contains(&cause) {
            self.causes.push(cause);
        }
    }

    fn erased(&self) -> u64 {
        self.places.values().map(|tally| tally.erased).sum()
    }
}

impl Broker {
    /// Takes two settling periods at least. An error means that the order is wrong, or that storage failed.
    pub fn erase<'a>(&'a self, order: &'a Order, keepers: &'a [&'a dyn Keeper]) -> BoxFuture<'a, Result<Report>> {
        Box::pin(async move {
            crate::topics::names::check(&order.topic)?;
            let tenant = self.operator().inside(&order.tenant).await?.tenant().clone();
            let eraser = Eraser::new(&self.process, tenant);
            let matcher = Matcher::new(eraser.context(), order).await?;
            let (report, sifted) = (Report::default(), BTreeMap::new());
            Run { broker: self, order, keepers, eraser: &eraser, matcher: &matcher, report, sifted }.all().await
        })
    }
}

struct Run<'a> {
    broker: &'a Broker,
    order: &'a Order,
    keepers: &'a [&'a dyn Keeper],
    eraser: &'a Eraser<'a>,
    matcher: &'a Matcher<'a>,
    report: Report,
    /// How far each log has been looked through.
    sifted: BTreeMap<Partition, i64>,
}

impl<'a> Run<'a> {
    async fn all(mut self) -> Result<Report> {
        let (order, family) = (self.order, self.family().await?);
        let deleted = self.eraser.deleted_topics(&family.iter().map(|it| it.name.as_str()).collect::<Vec<_>>()).await?;
        if deleted.is_empty() && !family.iter().any(|member| member.is_known() && !member.is_shared) {
            let cause = format!("there is no topic {:?}, and nothing is left of one: check the name", order.topic);
            return Err(Error::kafka(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, cause));
        }
        for keeper in self.keepers.iter().filter(|keeper| keeper.feeds_the_log()) {
            for member in &family {
                self.ask(*keeper, member).await;
            }
        }
        if order.is_dry_run {
            self.pass(&family).await?;
            return Ok(self.conclude());
        }

        for id in deleted {
            self.eraser.purge(id).await?;
        }
        self.settle(&family).await?;
        self.pass(&self.family().await?).await?;
        // Until now the records could be read. So they may be in a stored reply, or on their way to be dead letters.
        for _ in 0..LATE_LETTER_PASSES_MAX {
            self.settle(&self.family().await?).await?;
            let (family, erased) = (self.family().await?, self.report.erased());
            self.tidy(&family[0]).await?;
            for keeper in self.keepers {
                let mut sieve = Sieve::new(order, self.matcher, &family[0]);
                keeper.tidy(&mut sieve).await.unwrap_or_else(|failure| sieve.leave(failure));
                self.count(keeper.place(), sieve);
            }
            self.pass(&family[1..]).await?;
            if self.report.erased() == erased {
                return Ok(self.conclude());
            }
        }
        self.report.note("the person's records keep arriving as dead letters: stop their source".to_owned());
        Ok(self.conclude())
    }

    async fn family(&self) -> Result<Vec<Member>> {
        family::of(&self.eraser.context(), &self.order.topic).await
    }

    /// The member's partitions that have been written to, and the time of the newest flush in them.
    async fn written(&self, member: &Member) -> Result<(Vec<Partition>, i64)> {
        let Some(topic) = &member.topic else { return Ok((Vec::new(), 0)) };
        let all = topic.all_partitions();
        let (mut written, mut newest_ms) = (Vec::new(), 0);
        for partitions in all.chunks(HEADS_AT_ONCE) {
            for LoadedHead { partition, head, version } in log::heads(&self.eraser.context(), partitions).await? {
                written.extend(version.map(|_| partition));
                let own = head.entries.iter().filter_map(|entry| Some(entry.origin?.flush.time_ms));
                newest_ms =
                    own.chain(head.roots.iter().filter_map(|root| root.newest_flush_ms)).fold(newest_ms, i64::max);
            }
        }
        Ok((written, newest_ms))
    }

    async fn settle(&mut self, family: &[Member]) -> Result<()> {
        let mut newest_ms = 0;
        for member in family {
            newest_ms = newest_ms.max(self.written(member).await?.1);
        }
        if let Some(cause) = Box::pin(self.eraser.settle(newest_ms)).await? {
            self.report.note(cause);
        }
        self.broker.send_notices().await;
        Ok(())
    }

    async fn pass(&mut self, members: &[Member]) -> Result<()> {
        for member in members {
            let mut sieve = Sieve::new(self.order, self.matcher, member);
            for partition in self.written(member).await?.0 {
                let from = self.sifted.entry(partition).or_default();
                Box::pin(self.eraser.sift(partition, from, &mut sieve)).await?;
            }
            if sieve.expects_a_table() && !self.keepers.iter().any(|keeper| keeper.place() == LAKE) {
                let cure = "give the broker's --data-lake, or --table-is-gone";
                self.report.note(format!("{} has had a table, which was not searched: {cure}", member.name));
            }
            self.count(LOG, sieve);
            self.tidy(member).await?;
            for keeper in self.keepers.iter().filter(|keeper| member.is_known() && !keeper.feeds_the_log()) {
                self.ask(*keeper, member).await;
                // A table may have served the log's readers.
                self.tidy(member).await?;
            }
        }
        Ok(())
    }

    async fn tidy(&self, member: &Member) -> Result<()> {
        if !self.order.is_dry_run {
            for partition in self.written(member).await?.0 {
                Box::pin(self.eraser.tidy(partition)).await?;
            }
            self.broker.send_notices().await;
        }
        Ok(())
    }

    /// One place that fails keeps no other from being erased.
    async fn ask(&mut self, keeper: &dyn Keeper, member: &Member) {
        let (place, mut sieve) = (keeper.place(), Sieve::new(self.order, self.matcher, member));
        keeper.erase(&mut sieve).await.unwrap_or_else(|failure| sieve.leave(failure));
        // It has looked at everything again.
        if let Some(tally) = self.report.places.get_mut(&(member.name.clone(), place)) {
            *tally = Tally { erased: tally.erased, ..Tally::default() };
        }
        self.count(place, sieve);
    }

    fn count(&mut self, place: &'static str, sieve: Sieve<'_>) {
        let topic = sieve.topic().to_owned();
        let (tally, causes) = sieve.finish();
        for cause in causes {
            self.report.note(format!("{topic}, {place}: {cause}"));
        }
        if tally != Tally::default() || (place == LOG && topic == self.order.topic) {
            self.report.places.entry((topic, place)).or_default().add(tally);
        }
    }

    fn conclude(mut self) -> Report {
        let places = self.report.places.clone();
        let (what, other_cure) = match &self.order.criterion {
            Criterion::Field { .. } => ("records", ""),
            Criterion::Key(_) | Criterion::KeyBytes(_) => ("keys", "name a binary key with --key-hex, "),
        };
        for ((topic, place), tally) in places.iter().filter(|_| self.order.undecodable == Undecodable::Report) {
            if let Some(first) = &tally.first_undecodable {
                self.report.note(format!(
                    "{topic}, {place}: {} {what} could not be decoded, the first at {first}: give their schema with \
                     --schema-registry, {other_cure}or decide with --undecodable erase or keep",
                    tally.undecodable
                ));
            }
        }
        let sum = |count: fn(&Tally) -> u64| places.values().map(count).sum::<u64>();
        if let Criterion::Field { path, .. } = &self.order.criterion
            && self.matcher.schemas().is_empty()
            && sum(|tally| tally.kept) > 0
            && sum(|tally| tally.with_field) == 0
        {
            self.report.note(format!("no record has a field {path:?}: check its spelling, and --schema-registry"));
        }
        self.report
    }
}
