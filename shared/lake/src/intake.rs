//! Takes new records into a table: read, convert, upload, write dead letters, and one commit of files and offsets.
//!
//! A commit needs the table's offsets to be those that the reading started from, so no record goes in twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use wadi_broker::lake::{LakeMode, LakeReader, LakeTopic, ReadMark, Round};
use wadi_protocol::records::Record;
use wadi_rows::{Columns, Widening};
use wadi_tables::{Advance, Format, Partitioning, Source, Table, Upload};

use crate::encoding::{Encoded, Encoder, period};
use crate::error::{Error, Result, committed};
use crate::lake::{Lake, partitioning, source, table_name};
use crate::schemas::Resolver;

/// A wave is the slices that are in memory together. They share its limits.
const WAVE_BYTES_MAX: usize = 32 * 1024 * 1024;
const WAVE_FILES_MAX: usize = 2048;
const WAVE_PARTITIONS_MAX: usize = 8;
/// No further wave joins a commit that has this many.
const COMMIT_FILES_MAX: usize = 2048;
const UPLOADS_AT_ONCE: usize = 16;
/// A tiny record grows severalfold with its headers.
const LETTERS_AT_ONCE: usize = 10_000;

struct Slice {
    reader: LakeReader,
    records: Vec<Record>,
}

/// What the next commit is to add.
#[derive(Default)]
struct Pending {
    uploads: Vec<Upload>,
    /// By partition, with where it will end.
    reached: BTreeMap<i32, (ReadMark, i64)>,
    dead_letters: u64,
}

struct Intake<'a> {
    lake: &'a Lake,
    round: &'a mut Round,
    topic: LakeTopic,
    resolver: Resolver,
    /// The table's, as they were before the log was read, and as this round's own commits have moved them.
    offsets: BTreeMap<Source, i64>,
    pending: Pending,
}

/// Creates the table once there is something for it.
pub async fn take_in(lake: &Lake, round: &mut Round, table: &mut Option<Table>) -> Result<()> {
    let topic = round.topic().clone();
    let offsets = table.as_ref().map(Table::offsets).unwrap_or_default();
    let offset = |index| offsets.get(&source(&topic, index)).copied().unwrap_or(0);
    let starts: Vec<(i32, i64)> = round.partitions().into_iter().map(|index| (index, offset(index))).collect();
    let mut waiting = VecDeque::new();
    for reader in round.readers(&starts).await? {
        if reader.is_at_end() {
            round.took(reader.index(), reader.position());
        } else {
            waiting.push_back(reader);
        }
    }
    let resolver = Resolver::load(round).await?;
    // The table was dropped, or this is another lake. Quiet partitions have records for it too.
    let follows_a_table = round.has_ever_committed() || waiting.iter().any(LakeReader::was_taken_from);
    if table.is_none() && !waiting.is_empty() && follows_a_table {
        round.survey_again().await?;
    }
    let mut intake = Intake { lake, round, topic, resolver, offsets, pending: Pending::default() };
    while !waiting.is_empty() {
        let readers = waiting.drain(..waiting.len().min(WAVE_PARTITIONS_MAX)).collect();
        for reader in intake.wave(table, readers).await?.into_iter().filter(|reader| !reader.is_at_end()) {
            waiting.push_front(reader);
        }
        let has_room = intake.round.may_go_on().await? && intake.pending.uploads.len() < COMMIT_FILES_MAX;
        if !has_room && !waiting.is_empty() {
            intake.round.leave_work();
            break;
        }
    }
    match table {
        Some(table) => intake.commit(table).await,
        None => Ok(()),
    }
}

async fn read(topic: &LakeTopic, mut reader: LakeReader, partitioning: Partitioning, share: usize) -> Result<Slice> {
    let mut periods = BTreeSet::new();
    let admits = |record: &Record| {
        periods.insert(period(partitioning, record));
        periods.len() <= WAVE_FILES_MAX / share
    };
    let records = reader.slice(topic, WAVE_BYTES_MAX / share, admits).await?;
    Ok(Slice { reader, records })
}

/// Of this topic, and not of earlier ones of its name.
pub fn offsets_sum(topic: &LakeTopic, offsets: &BTreeMap<Source, i64>) -> i64 {
    let own = offsets.iter().filter(|(source, _)| source.topic_id == topic.id().into_bytes());
    own.fold(0, |sum: i64, (_, offset)| sum.saturating_add(*offset))
}

fn erased() -> Error {
    Error::Other("records were erased while they were being read".to_owned())
}

impl Intake<'_> {
    async fn wave(&mut self, table: &mut Option<Table>, readers: Vec<LakeReader>) -> Result<Vec<LakeReader>> {
        let (by, share) = (table.as_ref().map_or(partitioning(&self.topic), Table::partitioning), readers.len());
        let reads: Vec<_> = readers.into_iter().map(|reader| read(&self.topic, reader, by, share)).collect();
        let (mut readers, mut slices) = (Vec::new(), Vec::new());
        for Slice { reader, records } in try_join_all(reads).await? {
            self.resolver.look_up(&self.topic, &records).await?;
            slices.push((reader.index(), records));
            readers.push(reader);
        }
        let fitted = match table.as_ref() {
            Some(table) => self.encode(table, &slices, false)?,
            None => None,
        };
        let encoded = match fitted {
            Some(encoded) => encoded,
            None => {
                let table = self.evolve(table, &slices).await?;
                self.encode(table, &slices, true)?.unwrap_or_default()
            }
        };
        drop(slices);
        let Some(table) = table.as_ref() else { return Err(Error::Other("the table was not created".to_owned())) };

        let mut uploads = Vec::new();
        for (reader, Encoded { files, mut refused }) in readers.iter_mut().zip(encoded) {
            let (mark, position) = (reader.mark(), reader.position());
            self.pending.reached.insert(reader.index(), (mark, position));
            self.pending.dead_letters += refused.len() as u64;
            while !refused.is_empty() {
                let letters = refused.drain(..refused.len().min(LETTERS_AT_ONCE)).collect();
                if !self.topic.write_dead_letters(mark, letters).await? {
                    return Err(erased());
                }
            }
            uploads.extend(files.into_iter().map(|(bytes, contents)| table.upload(bytes, contents, None)));
        }
        let uploaded: Vec<Upload> = futures::stream::iter(uploads).buffered(UPLOADS_AT_ONCE).try_collect().await?;
        self.pending.uploads.extend(uploaded);
        Ok(readers)
    }

    /// `None` if the table needs more columns first.
    fn encode(&self, table: &Table, slices: &[(i32, Vec<Record>)], is_evolved: bool) -> Result<Option<Vec<Encoded>>> {
        let encoder = Encoder {
            schema: table.schema(),
            partitioning: table.partitioning(),
            is_exact: self.topic.settings().mode == LakeMode::SingleCopy,
            resolver: &self.resolver,
            is_evolved,
        };
        slices.iter().map(|(index, records)| encoder.encode(source(&self.topic, *index), records)).collect()
    }

    /// Gives the table the columns that these records need. What has been uploaded is good for only one commit, and
    /// so goes in first.
    async fn evolve<'t>(&mut self, table: &'t mut Option<Table>, slices: &[(i32, Vec<Record>)]) -> Result<&'t Table> {
        let widening = if self.lake.format() == Format::Iceberg { Widening::InPlace } else { Widening::Never };
        let wanted = {
            let mut columns = Columns::new(table.as_ref().map(Table::schema).as_deref(), widening);
            for record in slices.iter().flat_map(|(_, records)| records) {
                // One that can't be a row is refused again when it is written.
                drop(columns.admit(record, &self.resolver.of(record)));
            }
            columns.schema()
        };
        let table = match table.take() {
            Some(existing) => table.insert(existing),
            None => {
                let (tables, name) = (self.lake.tables(&self.topic), table_name(&self.topic));
                table.insert(tables.open_or_create(&name, &wanted, partitioning(&self.topic)).await?)
            }
        };
        self.commit(table).await?;
        table.evolve(&wanted).await?;
        Ok(table)
    }

    async fn commit(&mut self, table: &mut Table) -> Result<()> {
        let Pending { uploads, reached, dead_letters } = std::mem::take(&mut self.pending);
        if reached.is_empty() {
            return Ok(());
        }
        let marks: Vec<ReadMark> = reached.values().map(|(mark, _)| *mark).collect();
        if !self.topic.is_unerased(&marks).await? {
            return Err(erased());
        }
        let advance = |(index, (_, to)): (&i32, &(ReadMark, i64))| {
            let source = source(&self.topic, *index);
            Advance { source, from: self.offsets.get(&source).copied(), to: *to }
        };
        let advances: Vec<Advance> = reached.iter().map(advance).collect();
        let mut offsets = self.offsets.clone();
        offsets.extend(advances.iter().map(|advance| (advance.source, advance.to)));
        self.round.offer(offsets_sum(&self.topic, &offsets)).await?;
        committed(table.append(&uploads, &advances).await?)?;

        self.offsets = offsets;
        self.round.committed(dead_letters);
        reached.into_iter().for_each(|(index, (_, to))| self.round.took(index, to));
        crate::chores::note_commit(self.round, &uploads);
        Ok(())
    }
}
