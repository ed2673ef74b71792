//! Writes values. Nothing here can fail.

use bytes::Bytes;

use super::{Field, Layout, NullMarker, Width, Wire};

pub(crate) struct Writer {
    output: Vec<u8>,
    layout: Layout,
}

impl Writer {
    pub fn new(layout: Layout) -> Self {
        Self { output: Vec::new(), layout }
    }

    pub fn message(mut self, message: &dyn Wire) -> Bytes {
        message.write(&mut self);
        self.finish()
    }

    pub fn finish(self) -> Bytes {
        self.output.into()
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.output.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.output.push(value as u8);
    }

    /// Strings are cut to fit 16 bits, and the limits on frames keep all else far below 32.
    pub fn length(&mut self, width: Width, length: usize) {
        match width {
            _ if self.layout.flexible => self.varint(length + 1),
            Width::Int16 => self.put(&(length as i16).to_be_bytes()),
            Width::Int32 => self.put(&(length as i32).to_be_bytes()),
        }
    }

    pub fn null(&mut self, marker: NullMarker) {
        match marker {
            NullMarker::Byte => (-1i8).write(self),
            NullMarker::Length(_) if self.layout.flexible => self.varint(0),
            NullMarker::Length(Width::Int16) => (-1i16).write(self),
            NullMarker::Length(Width::Int32) => (-1i32).write(self),
        }
    }

    pub fn not_null(&mut self, marker: NullMarker) {
        if let NullMarker::Byte = marker {
            1i8.write(self);
        }
    }

    /// A value of `None` is left out. Tagged fields go in the order declared, which must be that of their tags.
    pub fn fields(&mut self, fields: &[Field], values: &[Option<&dyn Wire>]) {
        let version = self.layout.version;
        let mut tagged = Vec::new();
        for (field, value) in fields.iter().zip(values) {
            match (field.tag, value) {
                _ if !field.versions.contains(version) => {}
                (_, None) => {}
                (None, Some(value)) => self.field(field, *value),
                (Some(tag), Some(value)) => tagged.push((tag, field, *value)),
            }
        }
        if self.layout.flexible {
            self.varint(tagged.len());
            for (tag, field, value) in tagged {
                let mut content = Self::new(self.layout);
                content.field(field, value);
                self.varint(tag as usize);
                self.varint(content.output.len());
                self.put(&content.output);
            }
        }
    }

    fn field(&mut self, field: &Field, value: &dyn Wire) {
        if field.nullable.contains(self.layout.version) { value.write_nullable(self) } else { value.write(self) }
    }
}
