//! The parsed form of schemas, and the reading of their bytes, for code that derives columns from them.

pub use crate::input::scaled;
pub use crate::json::Json;
pub use crate::json::documents::Node;
pub use crate::protobuf::{Protobuf, wire};
pub use crate::schema::Parsed;
pub use crate::varint::{Reader, utf8, write_signed};

pub mod avro {
    pub use crate::avro::logical::{Clock, Logical, Moment, print_decimal, read_decimal, to_base64};
    pub use crate::avro::walk::{blocks, bytes, choice};
    pub use crate::avro::{Avro, Enum, Field, Kind, Name, Record, Type, TypeId};
}
