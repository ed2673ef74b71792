//! What classic consumers put inside the opaque bytes of JoinGroup and SyncGroup.

use bytes::Bytes;

use crate::wire::{Fault, Layout, Reader, Wire, Writer, structs};
use crate::{Cause, DecodeError, REQUEST_ELEMENTS_MAX};

/// The newest version declared here. Later ones only add fields at the end, so they are read as this one.
const VERSION_MAX: i16 = 3;

structs! {
    ConsumerProtocolSubscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }
    TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }
    ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }
}

impl ConsumerProtocolSubscription {
    /// Reads the bytes as they travel, which start with their version.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        decode(&bytes).map_err(|fault| fault.in_message("consumer subscription"))
    }

    pub fn encode(&self, version: i16) -> Bytes {
        encode(self, version)
    }
}

impl ConsumerProtocolAssignment {
    /// Reads the bytes as they travel, which start with their version.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        decode(&bytes).map_err(|fault| fault.in_message("consumer assignment"))
    }

    pub fn encode(&self, version: i16) -> Bytes {
        encode(self, version)
    }
}

fn layout(version: i16) -> Layout {
    Layout { version: version.min(VERSION_MAX), flexible: false }
}

fn decode<T: Wire + Default>(bytes: &Bytes) -> Result<T, Fault> {
    let mut prefix = Reader::new(bytes, layout(0), 0);
    let version: i16 = prefix.value().map_err(|fault| fault.in_field("version"))?;
    if version < 0 {
        return Err(Cause::UnknownVersion { version }.into());
    }
    Reader::new(&prefix.rest(), layout(version), REQUEST_ELEMENTS_MAX).value()
}

fn encode(message: &dyn Wire, version: i16) -> Bytes {
    let layout = layout(version);
    let mut writer = Writer::new(layout);
    layout.version.write(&mut writer);
    writer.message(message)
}
