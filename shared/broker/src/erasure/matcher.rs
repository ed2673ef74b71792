//! Whether a record is the person's. Every place that has whole records asks this, so they agree.

use wadi_protocol::ErrorCode;
use wadi_protocol::records::Record;
use wadi_schema::{Presence, Schema, Sought};

use super::{Criterion, Order};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::schemas::{Decoder, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Theirs,
    Anothers,
    WithoutField,
    /// It has no key, or no value, to look in.
    Nobodys,
    Undecodable,
}

pub struct Matcher<'a> {
    criterion: &'a Criterion,
    decoder: Decoder<'a>,
    sought: Sought,
    /// The field's spellings, or for a key the empty path.
    paths: Vec<String>,
    /// Those of the values. Empty for a key.
    schemas: Vec<Schema>,
}

impl<'a> Matcher<'a> {
    /// Fails if the topic has schemas, and none of them has the field.
    pub async fn new(cx: Context<'a>, order: &'a Order) -> Result<Self> {
        let invalid = |cause: String| Err(Error::kafka(ErrorCode::INVALID_REQUEST, cause));
        let (part, path, text) = match &order.criterion {
            Criterion::Key(text) => (Part::Key, "", text.as_str()),
            Criterion::KeyBytes(_) => (Part::Key, "", ""),
            Criterion::Field { path, .. } if path.split('.').any(str::is_empty) => {
                return invalid(format!("{path:?} is no path to a field: write it as user.email"));
            }
            Criterion::Field { path, value } => (Part::Value, path.as_str(), value.as_str()),
        };
        let decoder = Decoder::load(cx, &order.topic, part).await?;
        let schemas = if part == Part::Value { decoder.schemas().await? } else { Vec::new() };
        let mut paths: Vec<String> = schemas.iter().flat_map(|schema| schema.spellings_of(path)).collect();
        if paths.is_empty() && !schemas.is_empty() {
            return invalid(format!("no schema of {} has a field {path:?}: check its spelling", order.topic));
        }
        paths.push(path.to_owned());
        paths.sort();
        paths.dedup();
        Ok(Self { criterion: &order.criterion, decoder, sought: Sought::new(text), paths, schemas })
    }

    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    pub fn schemas(&self) -> &[Schema] {
        &self.schemas
    }

    pub async fn judge(&self, record: &Record) -> Result<Verdict> {
        let of_key = |is_theirs| if is_theirs { Verdict::Theirs } else { Verdict::Anothers };
        Ok(match (self.criterion, record.key.as_deref(), record.value.as_deref()) {
            (Criterion::KeyBytes(sought), Some(key), _) => of_key(key == sought.as_ref()),
            (Criterion::Key(sought), Some(key), _) if key == sought.as_bytes() => Verdict::Theirs,
            (Criterion::Key(sought), Some(key), _) => {
                let readings = self.decoder.readings(key, &record.headers).await?;
                match self.best(readings.iter().map(String::as_str)) {
                    Some(presence) => of_key(presence == Presence::Equal),
                    None if is_other_text(key, sought) && !self.decoder.is_framed_by(&record.headers) => {
                        Verdict::Anothers
                    }
                    None => Verdict::Undecodable,
                }
            }
            (Criterion::Field { .. }, _, Some(value)) => {
                let readings = self.decoder.readings(value, &record.headers).await?;
                // Also behind the frame of a registry that is not this one.
                let body =
                    wadi_schema::Framed::split(value).map(|frame| frame.body).filter(|body| body.starts_with(b"{"));
                let plain = str::from_utf8(body.unwrap_or(value)).ok().map(|text| text.trim_start_matches('\u{feff}'));
                // A few bytes of Avro may happen to be a JSON number.
                let plain = plain.filter(|text| self.schemas.is_empty() || text.trim_start().starts_with(['{', '[']));
                match self.best(readings.iter().map(String::as_str).chain(plain)) {
                    Some(Presence::Equal) => Verdict::Theirs,
                    Some(Presence::Different) => Verdict::Anothers,
                    Some(Presence::Absent) => Verdict::WithoutField,
                    None if value.is_empty() => Verdict::Nobodys,
                    None => Verdict::Undecodable,
                }
            }
            _ => Verdict::Nobodys,
        })
    }

    /// `None` if none of them is JSON.
    fn best<'j>(&self, readings: impl Iterator<Item = &'j str>) -> Option<Presence> {
        readings.filter_map(|json| self.sought.look_in(json, &self.paths).ok()).max()
    }
}

/// Whether a key that is not `sought` needs no schema to show that it is another's. Frames, Protobuf and binary numbers
/// have control characters or are not UTF-8, but the length before an Avro string can pass for a letter.
fn is_other_text(key: &[u8], sought: &str) -> bool {
    let is_avro =
        matches!(key, [length, rest @ ..] if usize::from(*length) == 2 * rest.len() && rest == sought.as_bytes());
    !is_avro && str::from_utf8(key).is_ok_and(|text| !text.contains(char::is_control))
}
