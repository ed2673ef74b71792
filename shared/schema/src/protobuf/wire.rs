//! Protobuf's wire types: the low three bits of a field's tag.

use prost_reflect::{FieldDescriptor, Kind};

pub const VARINT: u64 = 0;
pub const FIXED_64: u64 = 1;
pub const DELIMITED: u64 = 2;
pub const GROUP_START: u64 = 3;
pub const GROUP_END: u64 = 4;
pub const FIXED_32: u64 = 5;

/// That of one value of the field, even if its values are packed.
pub fn wire_type_of(field: &FieldDescriptor) -> u64 {
    match field.kind() {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => FIXED_64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => FIXED_32,
        Kind::Message(_) if field.is_group() => GROUP_START,
        Kind::String | Kind::Bytes | Kind::Message(_) => DELIMITED,
        _ => VARINT,
    }
}
