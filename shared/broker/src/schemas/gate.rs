//! What one part of a topic's records must be.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;
use wadi_schema::{Format, Framed, Invalid, Schema};

use super::Part;
use super::memory::SubjectIds;
use super::registry::items::{self, Subject};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::topics::Topic;

/// Each costs a read, and bytes that only look like frames can name any number of them.
const LOOK_UPS_MAX: usize = 100;

pub struct Gate {
    part: Part,
    subject: String,
    /// From the topic's schema file.
    file: Option<Schema>,
    ids: SubjectIds,
    /// Frames are required, and with no subject any of the tenant's schemas will do.
    is_always_framed: bool,
    /// The ids that records have named, and why one is no use.
    writers: BTreeMap<u32, Result<Schema, Invalid>>,
    guids: BTreeMap<Uuid, Option<u32>>,
    has_reread: bool,
}

impl Gate {
    /// `None` if anything may pass.
    pub(super) fn new(
        topic: &Topic,
        part: Part,
        file: Option<Schema>,
        ids: SubjectIds,
        is_always_framed: bool,
    ) -> Option<Self> {
        (file.is_some() || ids.is_some() || is_always_framed).then(|| Self {
            part,
            subject: part.subject(&topic.name),
            file,
            ids,
            is_always_framed,
            writers: BTreeMap::new(),
            guids: BTreeMap::new(),
            has_reread: false,
        })
    }

    pub(super) fn part(&self) -> Part {
        self.part
    }

    fn takes_frames(&self) -> bool {
        self.ids.is_some() || self.is_always_framed
    }

    fn plain(&self) -> Option<&Schema> {
        self.file.as_ref().filter(|_| !self.is_always_framed)
    }

    /// A tombstone always passes. A key may be missing unless the schema file describes it.
    fn allows_null(&self) -> bool {
        self.part == Part::Value || self.file.is_none()
    }

    /// True if the data is valid, and that can be seen without a request.
    pub fn surely_admits(&mut self, cx: &Context<'_>, data: Option<&[u8]>) -> bool {
        let Some(data) = data else { return self.allows_null() };
        if let Some(Framed { id, body }) = Framed::split(data).filter(|_| self.takes_frames()) {
            if let Some(writer) = self.writers.get(&id) {
                return self.check_frame(writer, body).is_ok();
            }
            if self.ids.as_ref().is_none_or(|ids| ids.contains(&id))
                && let Some(schema) = cx.schemas().parsed(&cx.tenant().scope, id)
            {
                self.writers.insert(id, self.fit(id, schema));
                return self.surely_admits(cx, Some(data));
            }
        }
        self.plain().is_some_and(|schema| schema.validate(data).is_ok())
    }

    /// The fault, if there is one. `headers` may name the schema in place of a frame.
    pub async fn judge(
        &mut self,
        cx: &Context<'_>,
        data: Option<&[u8]>,
        headers: &[(Bytes, Option<Bytes>)],
    ) -> Result<Option<Invalid>> {
        let Some(data) = data else { return Ok((!self.allows_null()).then(|| Invalid::new("it is missing"))) };
        let plain = self.plain().map(|schema| schema.validate(data));
        if plain == Some(Ok(())) {
            return Ok(None);
        }
        let (name, header) = (self.part.header_name(), self.part.schema_header(headers));
        let joined = header.map(|header| [header, data].concat());
        let frame = match joined.as_deref().unwrap_or(data) {
            _ if !self.takes_frames() => None,
            [1, rest @ ..] if let Some((guid, body)) = header.and(rest.split_first_chunk()) => {
                let Some(id) = self.id_of(cx, Uuid::from_bytes(*guid)).await? else {
                    return Ok(Some(Invalid::new(format_args!("its header {name} names no registered schema"))));
                };
                Some(Framed { id, body })
            }
            bytes => Framed::split(bytes),
        };
        let Some(Framed { id, body }) = frame else {
            let unframed = || {
                Invalid::new(format_args!("it is not in Confluent's wire format, with a schema of {}", self.subject))
            };
            return Ok(Some(plain.and_then(Result::err).unwrap_or_else(unframed)));
        };
        self.look_up(cx, id).await?;
        Ok(match self.writers.get(&id) {
            Some(writer) => self.check_frame(writer, body).err(),
            None => Some(self.unknown(id)),
        })
    }

    /// A frame is no way around the topic's schema file.
    fn check_frame(&self, writer: &Result<Schema, Invalid>, body: &[u8]) -> Result<(), Invalid> {
        let data = writer.as_ref().map_err(Invalid::clone)?.validate_framed(body)?;
        self.file.as_ref().filter(|file| file.format() != Format::Avro).map_or(Ok(()), |file| file.validate(data))
    }

    /// Avro can be read only with the schema that wrote it, so there the two schemas are compared instead.
    fn fit(&self, id: u32, writer: Schema) -> Result<Schema, Invalid> {
        let compared =
            self.file.as_ref().filter(|file| file.format() == Format::Avro || file.format() != writer.format());
        match compared.and_then(|file| file.obstacles_to_reading(&writer).into_iter().next()) {
            Some(obstacle) => {
                Err(Invalid::new(format_args!("the topic's schema file can't read schema {id}: {obstacle}")))
            }
            None => Ok(writer),
        }
    }

    fn unknown(&self, id: u32) -> Invalid {
        Invalid::new(format_args!("schema {id} is not registered under {}", self.subject))
    }

    async fn look_up(&mut self, cx: &Context<'_>, id: u32) -> Result<()> {
        if self.writers.contains_key(&id) {
            return Ok(());
        }
        // The id may be newer than what this process knows of the subject.
        if !self.has_reread && self.ids.as_ref().is_some_and(|ids| !ids.contains(&id)) {
            let subject = cx.storage().get::<Subject>(&items::subject_key(&self.subject)).await?;
            self.ids = subject.and_then(|subject| subject.value.ids()).or(self.ids.take());
            self.has_reread = true;
        }
        match &self.ids {
            Some(ids) if !ids.contains(&id) => return Ok(()),
            Some(_) => {}
            None => self.check_look_ups()?,
        }
        let writer =
            items::parsed(cx, id).await?.ok_or_else(|| self.unknown(id)).and_then(|schema| self.fit(id, schema));
        self.writers.insert(id, writer);
        Ok(())
    }

    async fn id_of(&mut self, cx: &Context<'_>, guid: Uuid) -> Result<Option<u32>> {
        if let Some(known) = self.guids.get(&guid) {
            return Ok(*known);
        }
        self.check_look_ups()?;
        let id = items::id_of(cx, guid).await?;
        self.guids.insert(guid, id);
        Ok(id)
    }

    fn check_look_ups(&self) -> Result<()> {
        let misses = self.writers.values().filter(|writer| writer.is_err()).count()
            + self.guids.values().filter(|id| id.is_none()).count();
        if misses < LOOK_UPS_MAX {
            return Ok(());
        }
        let message = format!("The records name more than {LOOK_UPS_MAX} schemas that are not registered.");
        Err(Error::kafka(wadi_protocol::ErrorCode::INVALID_RECORD, message))
    }
}
