//! Which schemas a record may have been written with.

use std::collections::HashMap;

use wadi_broker::lake::{FileSchemas, LakeTopic, Round};
use wadi_protocol::records::Record;
use wadi_rows::{Part, PartSchemas, SchemaName, Schemas, schema_name};
use wadi_schema::Schema;

use crate::error::Result;

/// Each costs a read, and bytes that only look like frames can name any number of schemas.
const MISSES_MAX: usize = 1000;

/// For one round. It is loaded after the heads, so it knows every schema that their records were checked by.
pub struct Resolver {
    files: FileSchemas,
    last_id: Option<u32>,
    named: HashMap<SchemaName, Option<Schema>>,
    misses: usize,
}

impl Resolver {
    pub async fn load(round: &mut Round) -> Result<Self> {
        let files = round.topic().file_schemas().await?;
        for versions in [&files.key, &files.value] {
            if let [current, before, ..] = versions.as_slice()
                && let Some(obstacle) = current.obstacles_to_sharing_a_table(before).first()
            {
                round.warn(&format!("the schema file is incompatible with its last version: {obstacle}"));
            }
        }
        Ok(Self { files, last_id: None, named: HashMap::new(), misses: 0 })
    }

    pub async fn look_up(&mut self, topic: &LakeTopic, records: &[Record]) -> Result<()> {
        for record in records {
            for name in [schema_name(record, Part::Key), schema_name(record, Part::Value)].into_iter().flatten() {
                if self.named.contains_key(&name) || self.misses >= MISSES_MAX {
                    continue;
                }
                let id = match name {
                    SchemaName::Id(id) if id == 0 || id > self.last_id(topic).await? => continue,
                    SchemaName::Id(id) => Some(id),
                    SchemaName::Guid(guid) => topic.schema_id_of(guid).await?,
                };
                let schema = match id {
                    Some(id) => topic.registered_schema(id).await?,
                    None => None,
                };
                self.misses += usize::from(schema.is_none());
                self.named.insert(name, schema);
            }
        }
        Ok(())
    }

    async fn last_id(&mut self, topic: &LakeTopic) -> Result<u32> {
        match self.last_id {
            Some(id) => Ok(id),
            None => Ok(*self.last_id.insert(topic.last_schema_id().await?)),
        }
    }

    /// For a record that has been looked up.
    pub fn of(&self, record: &Record) -> Schemas {
        let of_part = |part, versions: &[Schema], data: Option<&[u8]>| {
            let fitting = data
                .filter(|_| versions.len() > 1)
                .and_then(|data| versions.iter().find(|it| it.validate(data).is_ok()));
            let named = schema_name(record, part).and_then(|name| self.named.get(&name)?.clone());
            PartSchemas { plain: fitting.or(versions.first()).cloned(), named }
        };
        Schemas {
            key: of_part(Part::Key, &self.files.key, record.key.as_deref()),
            value: of_part(Part::Value, &self.files.value, record.value.as_deref()),
        }
    }
}
