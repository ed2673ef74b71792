//! What an item's object holds. No two states have the same bytes, so an ETag that hashes them never comes back.

use bytes::{Buf, BufMut, Bytes};
use wadi_store::{Item, Version};

const FORMAT: u8 = 1;
const ITEM: u8 = 0;
const TOMBSTONE: u8 = 1;
const CONDEMNED: u8 = 2;
/// Less than any item, so a listing tells the two apart.
pub const TOMBSTONE_BYTES: u64 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// The partition key is here because a long one is hashed in the name.
    Item {
        partition: String,
        item: Item,
    },
    Tombstone,
    /// A tombstone that a collector is about to remove.
    Condemned,
}

impl Content {
    pub fn encode(&self) -> Bytes {
        let mut bytes = vec![FORMAT];
        match self {
            Self::Item { partition, item } => {
                bytes.put_u8(ITEM);
                bytes.put_u64(item.version.0);
                bytes.put_u16(partition.len() as u16);
                bytes.put_slice(partition.as_bytes());
                bytes.put_slice(&item.value);
            }
            Self::Tombstone | Self::Condemned => {
                bytes.put_u8(if *self == Self::Tombstone { TOMBSTONE } else { CONDEMNED });
                bytes.put_u64(rand::random());
            }
        }
        bytes.into()
    }

    pub fn decode(mut bytes: Bytes) -> Result<Self, String> {
        match bytes.try_get_u8() {
            Ok(FORMAT) => Self::decode_fields(bytes),
            Ok(newer) if newer > FORMAT => {
                return Err(format!(
                    "is in format {newer}, and this release reads up to format {FORMAT}: upgrade Wadi"
                ));
            }
            _ => None,
        }
        .ok_or_else(|| "is damaged".to_owned())
    }

    fn decode_fields(mut bytes: Bytes) -> Option<Self> {
        match (bytes.try_get_u8().ok()?, bytes.try_get_u64().ok()?) {
            (ITEM, version) => {
                let length = bytes.try_get_u16().ok()?.into();
                let partition = String::from_utf8(bytes.get(..length)?.to_vec()).ok()?;
                Some(Self::Item { partition, item: Item { version: Version(version), value: bytes.slice(length..) } })
            }
            (TOMBSTONE, _) => Some(Self::Tombstone),
            (CONDEMNED, _) => Some(Self::Condemned),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_object_with_any_byte_changed_or_cut_off_is_refused_or_read_as_it_stands(
            partition in ".{0,8}",
            value in vec(any::<u8>(), 0..8),
            version: u64,
            damage: u8,
        ) {
            let content = Content::Item { partition, item: Item { version: Version(version), value: value.into() } };
            let whole = content.encode();
            prop_assert_eq!(Content::decode(whole.clone()), Ok(content));

            for place in 0..whole.len() {
                let mut changed = whole.to_vec();
                changed[place] ^= damage;
                for bytes in [whole.slice(..place), changed.into()] {
                    match Content::decode(bytes.clone()) {
                        Ok(read @ Content::Item { .. }) => prop_assert_eq!(read.encode(), bytes),
                        Ok(_) => prop_assert!([TOMBSTONE, CONDEMNED].contains(&bytes[1])),
                        Err(cause) => prop_assert!(cause == "is damaged" || cause.ends_with("upgrade Wadi")),
                    }
                }
            }
        }
    }
}
