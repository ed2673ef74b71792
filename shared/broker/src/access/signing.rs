//! Seals what the handlers hand to a front and must get back unaltered.

use aws_lc_rs::hmac;
use bytes::Bytes;
use prost::Message;

use crate::cluster::fixed_on_first_use;
use crate::context::Context;
use crate::error::Result;
use crate::storage::ItemKey;

const TAG_BYTES: usize = 32;

/// Signed along with the content, so that one kind of thing can't pass for another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Grant = 1,
    ScramState = 2,
    DecoySalt = 3,
    RememberedLogin = 16,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
struct SigningKey {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

pub struct Signer(hmac::Key);

impl Signer {
    /// The key is made on first use. It is in the table, which a front has no right to read.
    pub async fn load(cx: &Context<'_>) -> Result<Self> {
        let item_key = ItemKey::new("keys", "grants");
        let make = || SigningKey { key: cx.random_bytes(TAG_BYTES) };
        let SigningKey { key } = fixed_on_first_use(cx.global_lists(), &item_key, make).await?;
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    pub fn tag(&self, purpose: Purpose, content: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, &[&[purpose as u8], content].concat())
    }

    pub fn seal(&self, purpose: Purpose, value: &impl Message) -> Bytes {
        let content = value.encode_to_vec();
        [self.tag(purpose, &content).as_ref(), &content].concat().into()
    }

    /// `None` unless it is exactly what [`Self::seal`] gave.
    pub fn open<T: Message + Default>(&self, purpose: Purpose, sealed: &[u8]) -> Option<T> {
        let (tag, content) = sealed.split_at_checked(TAG_BYTES)?;
        aws_lc_rs::constant_time::verify_slices_are_equal(tag, self.tag(purpose, content).as_ref()).ok()?;
        T::decode(content).ok()
    }
}
