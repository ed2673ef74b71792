//! The encoding that all messages share. A struct is only a table of fields, which one reader and one writer walk,
//! so a declaration expands to very little code.

mod reader;
mod values;
mod writer;

pub(crate) use reader::{Fault, Reader};
pub(crate) use writer::Writer;

/// Kafka refuses a longer string, even in the versions whose length prefix could express one.
pub const STRING_BYTES_MAX: usize = i16::MAX as usize;

/// The most array elements, at every depth together, in one request. An element of one byte on the wire can take a
/// hundred in memory, and as many again in the reply, so a limit on the frame alone would bound neither.
pub const REQUEST_ELEMENTS_MAX: usize = 250_000;

/// The same for a response, which has several elements (replicas, settings) for each one asked about.
pub const RESPONSE_ELEMENTS_MAX: usize = 2_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub version: i16,
    /// Lengths are varints, and every struct ends with tagged fields.
    pub flexible: bool,
}

/// A value that has a form on the wire.
pub(crate) trait Wire {
    /// Reads over `self`, so that the fields that a version lacks keep their defaults.
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault>;

    fn write(&self, writer: &mut Writer);

    /// How this type tells null from a value.
    fn null_marker(&self) -> NullMarker {
        NullMarker::Byte
    }

    /// As `read`, in a version that allows null. Only `Option` differs.
    fn read_nullable(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        self.read(reader)
    }

    /// As `write`, in a version that allows null. Only `Option` differs.
    fn write_nullable(&self, writer: &mut Writer) {
        self.write(writer);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum NullMarker {
    /// A struct follows a byte of 1, or is replaced by a byte of -1.
    Byte,
    /// A length of -1.
    Length(Width),
}

/// The size of a length prefix in versions that are not flexible.
#[derive(Clone, Copy)]
pub(crate) enum Width {
    Int16,
    Int32,
}

/// One line of a declaration.
pub(crate) struct Field {
    pub name: &'static str,
    pub versions: Versions,
    pub nullable: Versions,
    pub tag: Option<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Versions(pub i16, pub i16);

impl Versions {
    pub fn contains(self, version: i16) -> bool {
        self.0 <= version && version <= self.1
    }
}

/// Expands declarations, whose syntax [`crate::messages`] describes, to structs that implement [`Wire`].
macro_rules! structs {
    ($($name:ident {
        $($field:ident: $type:ty
            $([$first:literal $(..)? $(..=$last:literal)? $(, null $null:literal..)? $(, tag $tag:literal)?])?
            $(= $default:expr)?,
        )*
    })*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: structs!(@or [$($default)?] <$type>::default()),)* }
            }
        }

        impl $name {
            pub(crate) const FIELDS: &[$crate::wire::Field] = &[$($crate::wire::Field {
                name: stringify!($field),
                versions: $crate::wire::Versions(
                    structs!(@or [$($first)?] 0),
                    structs!(@or [$($($last)?)?] i16::MAX),
                ),
                nullable: $crate::wire::Versions(structs!(@or [$($($null)?)?] 0), i16::MAX),
                tag: structs!(@or [$($(Some($tag))?)?] None),
            },)*];
        }

        impl $crate::wire::Wire for $name {
            fn read(&mut self, reader: &mut $crate::wire::Reader<'_>) -> Result<(), $crate::wire::Fault> {
                reader.fields(Self::FIELDS, &mut [$(&mut self.$field,)*])
            }

            fn write(&self, writer: &mut $crate::wire::Writer) {
                writer.fields(Self::FIELDS, &[$(
                    structs!(@sent self.$field, [$($($tag)?)?] structs!(@or [$($default)?] <$type>::default())),
                )*]);
            }
        }

        #[cfg(test)]
        impl $crate::tests::Arbitrary for $name {
            fn fill(&mut self, source: &mut $crate::tests::Source) {
                source.fields(Self::FIELDS, &mut [$(&mut self.$field,)*]);
            }
        }
    )*};
    (@or [] $fallback:expr) => { $fallback };
    (@or [$given:expr] $fallback:expr) => { $given };
    // A tagged field is left out while it holds its default.
    (@sent $value:expr, [] $default:expr) => { Some(&$value) };
    (@sent $value:expr, [$tag:literal] $default:expr) => { if $value == $default { None } else { Some(&$value) } };
}

pub(crate) use structs;
