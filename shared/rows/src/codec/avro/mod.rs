//! Avro's types as columns. Decoding and encoding walk the schema and its shape side by side.

mod decode;
mod encode;

use wadi_schema::Invalid;
use wadi_schema::inside::avro::{Avro, Clock, Kind, Logical, TypeId};

pub use self::decode::decode;
pub use self::encode::encode;
use crate::limits::Room;
use crate::names::BRANCH_PREFIX;
use crate::shape::{Member, Presence, Shape};

const NANOS_PER_MICRO: i64 = 1000;

pub fn shape(avro: &Avro) -> Result<Shape, Invalid> {
    Room::deepest(|levels, room| Planner { avro, room, records: Vec::new() }.shape(avro.root, levels))
}

fn is_null(avro: &Avro, type_id: TypeId) -> bool {
    matches!(avro.types[type_id].kind, Kind::Null)
}

/// A union of one type, with or without null, is that type's column.
fn sole_branch(avro: &Avro, branches: &[TypeId]) -> Option<TypeId> {
    match *branches {
        [only] => Some(only),
        [null, other] | [other, null] if is_null(avro, null) => Some(other),
        _ => None,
    }
}

/// The branches that are fields of a union's struct, with their numbers.
fn fields_of_union<'a>(avro: &'a Avro, branches: &'a [TypeId]) -> impl Iterator<Item = (usize, TypeId)> + 'a {
    branches.iter().copied().enumerate().filter(|(_, branch)| !is_null(avro, *branch))
}

struct Planner<'a> {
    avro: &'a Avro,
    room: &'a mut Room,
    /// Those that hold the type being planned.
    records: Vec<TypeId>,
}

impl Planner<'_> {
    fn shape(&mut self, type_id: TypeId, levels: usize) -> Option<Shape> {
        let avro = self.avro;
        let declared = &avro.types[type_id];
        if let Kind::Union(branches) = &declared.kind
            && let Some(only) = sole_branch(avro, branches)
        {
            return self.shape(only, levels);
        }
        self.room.take_column()?;
        Some(match (&declared.kind, declared.logical) {
            (_, Some(Logical::Decimal { precision, scale })) => Shape::decimal(precision, scale).unwrap_or(Shape::Text),
            (_, Some(Logical::Moment(moment))) => match moment.clock {
                Clock::Date => Shape::Date,
                Clock::TimeOfDay => Shape::Long,
                Clock::Utc | Clock::Local => Shape::Timestamp,
            },
            (_, Some(Logical::Uuid)) | (Kind::Null | Kind::String | Kind::Enum(_), _) => Shape::Text,
            (Kind::Boolean, _) => Shape::Bool,
            (Kind::Int, _) => Shape::Int,
            (Kind::Long, _) => Shape::Long,
            (Kind::Float, _) => Shape::Float,
            (Kind::Double, _) => Shape::Double,
            (Kind::Bytes | Kind::Fixed(..), _) => Shape::Bytes,
            _ if levels == 0 || self.records.contains(&type_id) => Shape::Text,
            (Kind::Array(item), _) => Shape::List(Box::new(self.shape(*item, levels - 1)?)),
            (Kind::Map(value), _) => Shape::Map(Box::new(Shape::Text), Box::new(self.shape(*value, levels - 1)?)),
            (Kind::Union(branches), _) => {
                let member = |(_, branch): (usize, TypeId)| {
                    let label = avro.types[branch].kind.label().rsplit('.').next().unwrap_or_default();
                    self.member(&format!("{BRANCH_PREFIX}{label}"), branch, levels)
                };
                Shape::Struct(fields_of_union(avro, branches).map(member).collect::<Option<_>>()?)
            }
            (Kind::Record(record), _) => {
                self.records.push(type_id);
                let members = record.fields.iter().map(|field| self.member(&field.name, field.type_id, levels));
                let members = members.collect::<Option<_>>()?;
                self.records.pop();
                Shape::Struct(members)
            }
        })
    }

    fn member(&mut self, name: &str, type_id: TypeId, levels: usize) -> Option<Member> {
        let presence = if is_null(self.avro, type_id) { Presence::OnDemand } else { Presence::Nullable };
        Some(Member::new(name, self.shape(type_id, levels - 1)?).with(presence))
    }
}
