//! Adding a version: an id, the schema under it, the guid's claim, and last the subject. Until that last write nothing
//! shows, and a retry takes up what an earlier try left.

use std::collections::BTreeSet;

use prost::Message;
use sha2::{Digest, Sha256};
use uuid::Uuid;
use wadi_schema::{REFERENCES_MAX, SCHEMA_BYTES_MAX, Schema};
use wadi_store::ITEM_BYTES_MAX;

use super::items::{self, Definition, Entry, GuidItem, Link, Subject};
use super::types::Result;
use super::{Compatibility, Draft, Mode, Named, Registry, RegistryError, SubjectVersion, VersionChoice};
use crate::access::acls::Operation::{Describe, Write};
use crate::schemas::tables;

const SCHEMAS_MAX: u32 = 100_000;
/// Some 10,000 versions.
const SUBJECT_ITEM_BYTES_MAX: usize = 320 * 1024;
/// The wire format and the API both have signed numbers of 32 bits.
const NUMBER_MAX: u32 = i32::MAX as u32;

struct Prepared {
    schema: Schema,
    definition: Definition,
    guid: Uuid,
}

impl Registry<'_> {
    /// Gives the version that the schema has, whether or not it is new.
    pub async fn register(&self, name: &str, draft: &Draft) -> Result<SubjectVersion> {
        self.require(Write, Some(name)).await?;
        let prepared = self.prepare(draft).await?;
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            attempt += 1;
            let ((mut subject, read), root) = (self.load(name).await?, self.root().await?);
            let is_same = |entry: &&Entry| {
                entry.guid == prepared.definition.guid
                    && draft.id.is_none_or(|id| id == entry.id)
                    && draft.version.is_none_or(|version| version == entry.version)
            };
            if let Some(entry) = subject.entries(false).rfind(is_same) {
                return Ok(subject.describe(entry));
            }
            let version = draft.version.unwrap_or(subject.last_version + 1);
            match (root.writable_mode(&subject)?, draft.id) {
                (Mode::Import, Some(_))
                    if version <= NUMBER_MAX && subject.versions.iter().all(|entry| entry.version != version) => {}
                (Mode::Import, Some(_)) => {
                    return Err(RegistryError::not_permitted(format!("Version {version} is taken.")));
                }
                (Mode::Import, None) => {
                    return Err(RegistryError::not_permitted(format!(
                        "Subject {name} is in import mode: give the schema's id."
                    )));
                }
                (_, Some(_)) => {
                    return Err(RegistryError::not_permitted(format!("Subject {name} is not in import mode.")));
                }
                _ if version != subject.last_version + 1 || version > NUMBER_MAX => {
                    return Err(RegistryError::invalid_schema(format_args!(
                        "version {version} is not the subject's next"
                    )));
                }
                _ => self.check_compatible(&prepared.schema, &subject, root.compatibility(&subject)?).await?,
            }
            let id = self.store(&prepared, draft.id).await?;
            let uses = prepared.definition.links.iter().map(|link| link.id).collect();
            let entry = Entry { version, id, guid: prepared.definition.guid.clone(), is_deleted: false, uses };
            let registered = subject.describe(&entry);
            subject.versions.insert(subject.versions.partition_point(|earlier| earlier.version < version), entry);
            subject.last_version = subject.last_version.max(version);
            if subject.encoded_len() > SUBJECT_ITEM_BYTES_MAX {
                return Err(RegistryError::not_permitted(
                    "The subject has too many versions: delete some permanently.",
                ));
            }
            if self.save(&subject, read).await? {
                return self.restamp_topic(name).await.map(|()| registered);
            }
        }
    }

    pub async fn look_up(&self, name: &str, draft: &Draft, with_deleted: bool) -> Result<SubjectVersion> {
        self.require(Describe, Some(name)).await?;
        let (subject, _) = self.load(name).await?;
        subject.find(VersionChoice::Latest, with_deleted)?;
        let guid = self.prepare(draft).await?.definition.guid;
        let found =
            subject.entries(with_deleted).filter(|entry| entry.guid == guid).max_by_key(|entry| !entry.is_deleted);
        found.map(|entry| subject.describe(entry)).ok_or_else(RegistryError::no_schema)
    }

    /// Why the subject's level would refuse the schema after one version, or after those that registering would try.
    pub async fn obstacles(&self, name: &str, against: Option<VersionChoice>, draft: &Draft) -> Result<Vec<String>> {
        self.require(Describe, Some(name)).await?;
        let (mut subject, _) = self.load(name).await?;
        let level = self.root().await?.compatibility(&subject)?;
        // Tools ask about the latest version before they register the first.
        if let Some(choice) = against.filter(|choice| *choice != VersionChoice::Latest || subject.ids().is_some()) {
            subject.versions = vec![subject.find(choice, false)?.clone()];
        }
        self.compare(&self.prepare(draft).await?.schema, &subject, level).await
    }

    async fn prepare(&self, draft: &Draft) -> Result<Prepared> {
        let too_large = || {
            RegistryError::new(
                42209,
                format!("A schema may have {SCHEMA_BYTES_MAX} bytes and {REFERENCES_MAX} references."),
            )
        };
        if draft.text.len() > SCHEMA_BYTES_MAX || draft.references.len() > REFERENCES_MAX {
            return Err(too_large());
        }
        let (mut links, mut names) = (Vec::new(), BTreeSet::new());
        for reference in &draft.references {
            if !names.insert(&reference.name) {
                return Err(RegistryError::invalid_schema("two references have the same name"));
            }
            let target =
                self.version(&reference.subject, reference.version, false).await.map_err(|error| match error.code {
                    40401 | 40402 => RegistryError::invalid_schema(format_args!(
                        "its reference to {} fails: {error}",
                        reference.subject
                    )),
                    _ => error,
                })?;
            links.push(Link {
                name: reference.name.clone(),
                subject: target.subject,
                version: target.version,
                id: target.id,
            });
        }
        let references = items::references(&self.cx, &links).await?;
        let schema = Schema::parse(draft.format, &draft.text, &references).map_err(RegistryError::invalid_schema)?;

        let mut identity = Definition {
            format: draft.format.spelling().to_owned(),
            text: schema.canonical_text(),
            links: links.clone(),
            guid: Vec::new(),
        };
        identity.links.sort_by(|left, right| left.name.cmp(&right.name));
        let guid =
            Uuid::from_bytes(Sha256::digest(identity.encode_to_vec()).first_chunk().copied().unwrap_or_default());
        let definition = Definition { text: draft.text.clone(), links, guid: guid.as_bytes().to_vec(), ..identity };
        if definition.encoded_len() >= ITEM_BYTES_MAX {
            Err(too_large())
        } else {
            Ok(Prepared { schema, definition, guid })
        }
    }

    async fn check_compatible(&self, schema: &Schema, subject: &Subject, level: Compatibility) -> Result<()> {
        let obstacles = self.compare(schema, subject, level).await?;
        if obstacles.is_empty() {
            return Ok(());
        }
        let (name, level, details) = (&subject.name, level.spelling(), obstacles.join("; "));
        let message = format!(
            "Schema being registered is incompatible with an earlier schema for subject \"{name}\" at level {level}: {details}"
        );
        Err(RegistryError::new(409, message))
    }

    /// The obstacles of the latest version that has any, or else those of the topic's table.
    async fn compare(&self, new: &Schema, subject: &Subject, level: Compatibility) -> Result<Vec<String>> {
        let count = if level.transitive { usize::MAX } else { usize::from(level.backward || level.forward) };
        let earlier: Vec<_> = subject.entries(false).rev().take(count).map(|entry| (entry.version, entry.id)).collect();
        for (version, id) in earlier {
            self.cx.check_deadline()?;
            let old = items::parsed(&self.cx, id).await?.ok_or_else(RegistryError::no_schema)?;
            let mut obstacles = Vec::new();
            for (is_checked, reader, writer, roles) in [
                (level.backward, new, &old, format!("the new schema reading version {version}")),
                (level.forward, &old, new, format!("version {version} reading the new schema")),
            ] {
                let found = if is_checked { reader.obstacles_to_reading(writer) } else { Vec::new() };
                obstacles.extend(found.iter().map(|obstacle| format!("{roles}: {obstacle}")));
            }
            if !obstacles.is_empty() {
                return Ok(obstacles);
            }
        }
        Ok(tables::obstacles(&self.cx, subject, new).await?)
    }

    /// Gives the schema's id. Of two that race with one schema, the loser's id stays unused.
    async fn store(&self, prepared: &Prepared, imported: Option<u32>) -> Result<u32> {
        let storage = self.cx.storage();
        let mut attempt = 0;
        loop {
            self.cx.pace(attempt).await?;
            attempt += 1;
            let known = items::id_of(&self.cx, prepared.guid).await?;
            if let Some(id) = known.filter(|id| imported.is_none_or(|imported| imported == *id)) {
                return Ok(id);
            }
            let id = self.reserve(imported).await?;
            if storage.save(&items::definition_key(id), &prepared.definition, None).await?.is_none()
                && items::named_definition(&self.cx, id).await?.guid != prepared.definition.guid
            {
                match imported {
                    Some(_) => return Err(RegistryError::not_permitted(format!("Id {id} belongs to another schema."))),
                    None => continue,
                }
            }
            if storage.save(&items::guid_key(prepared.guid), &GuidItem { id }, None).await?.is_some()
                || imported.is_some()
            {
                return Ok(id);
            }
        }
    }

    async fn reserve(&self, imported: Option<u32>) -> Result<u32> {
        let reserve = |root: &mut items::Root| {
            let id = imported.unwrap_or(root.last_id + 1);
            if root.schema_count >= SCHEMAS_MAX || id > NUMBER_MAX {
                return Err(RegistryError::not_permitted(format!(
                    "A registry may have {SCHEMAS_MAX} schemas, with ids up to {NUMBER_MAX}."
                )));
            }
            (root.last_id, root.schema_count) = (root.last_id.max(id), root.schema_count + 1);
            Ok(id)
        };
        self.change_root(reserve).await
    }
}
