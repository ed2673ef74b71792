//! A tenant's users. A password is kept only as SCRAM's salted verifiers, which PLAIN is checked against too.

use std::num::NonZeroU32;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use wadi_protocol::ErrorCode;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::storage::{ItemKey, key_text};

/// Twice Kafka's least. Every PLAIN login costs the broker this many rounds.
pub const ITERATIONS: u32 = 8192;
pub const SALT_BYTES: usize = 32;
const NAME_BYTES_MAX: usize = 255;
const USERS_PARTITION: &str = "users";

/// Numbered as in Kafka's SCRAM credential APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    pub fn hmac(self, key: &[u8], content: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), content).as_ref().to_vec()
    }

    pub fn digest(self, content: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), content).as_ref().to_vec()
    }

    /// SCRAM's `SaltedPassword`.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.algorithm().digest_algorithm().output_len()];
        pbkdf2::derive(algorithm, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
        salted
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct User {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Random, so that a deleted user's grants don't hold for a new user of the same name.
    #[prost(fixed64, tag = "2")]
    pub id: u64,
    #[prost(bool, tag = "3")]
    pub is_admin: bool,
    /// Newest first. Those of one hash have one salt and iteration count, since a SCRAM server can offer only one.
    #[prost(message, repeated, tag = "4")]
    pub verifiers: Vec<Verifier>,
    #[prost(bool, tag = "5")]
    pub is_operator: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Verifier {
    /// Random. A grant holds only while the verifier that yielded it does.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(enumeration = "Hash", tag = "2")]
    pub hash: i32,
    #[prost(bytes = "vec", tag = "3")]
    pub salt: Vec<u8>,
    #[prost(uint32, tag = "4")]
    pub iterations: u32,
    #[prost(bytes = "vec", tag = "5")]
    stored_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    server_key: Vec<u8>,
    /// The end of the overlap, for a password that has been replaced.
    #[prost(int64, optional, tag = "7")]
    pub expires_ms: Option<i64>,
    /// Made together with one for the other hash, from one password. Whoever replaces either means to replace both.
    #[prost(bool, tag = "8")]
    pub is_paired: bool,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Verifier").field("hash", &self.hash()).finish_non_exhaustive()
    }
}

impl Verifier {
    pub fn new(id: u64, hash: Hash, salt: Vec<u8>, iterations: u32, salted_password: &[u8]) -> Self {
        let stored_key = hash.digest(&hash.hmac(salted_password, b"Client Key"));
        let server_key = hash.hmac(salted_password, b"Server Key");
        Self { id, hash: hash.into(), salt, iterations, stored_key, server_key, expires_ms: None, is_paired: false }
    }

    pub fn accepts_salted_password(&self, salted_password: &[u8]) -> bool {
        self.accepts_client_key(&self.hash().hmac(salted_password, b"Client Key"))
    }

    /// The server's signature, if `proof` shows that the client knows the password.
    pub fn accept_proof(&self, auth_message: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let signature = self.hash().hmac(&self.stored_key, auth_message);
        let client_key: Vec<u8> = signature.iter().zip(proof).map(|(one, other)| one ^ other).collect();
        (proof.len() == signature.len() && self.accepts_client_key(&client_key))
            .then(|| self.hash().hmac(&self.server_key, auth_message))
    }

    fn accepts_client_key(&self, client_key: &[u8]) -> bool {
        verify_slices_are_equal(&self.hash().digest(client_key), &self.stored_key).is_ok()
    }
}

impl User {
    pub fn new(cx: &Context<'_>, name: &str, is_admin: bool) -> Self {
        Self { name: name.to_owned(), id: cx.random(), is_admin, ..Self::default() }
    }

    pub fn live_verifiers(&self, now_ms: i64) -> impl Iterator<Item = &Verifier> {
        self.verifiers.iter().filter(move |verifier| verifier.expires_ms.is_none_or(|expires_ms| now_ms < expires_ms))
    }

    /// The present password goes on working for `overlap_ms`; any before it stops now.
    pub fn set_password(&mut self, cx: &Context<'_>, password: &[u8], overlap_ms: i64) {
        self.verifiers.retain(|verifier| overlap_ms > 0 && verifier.expires_ms.is_none());
        for old in &mut self.verifiers {
            old.expires_ms = Some(cx.now_ms().saturating_add(overlap_ms));
        }
        for hash in Hash::ALL {
            let old = self.verifiers.iter().find(|old| old.hash() == hash);
            let (salt, rounds) =
                old.map_or_else(|| (cx.random_bytes(SALT_BYTES), ITERATIONS), |old| (old.salt.clone(), old.iterations));
            let salted_password = hash.salt_password(password, &salt, rounds);
            let verifier = Verifier::new(cx.random(), hash, salt, rounds, &salted_password);
            self.verifiers.insert(0, Verifier { is_paired: true, ..verifier });
        }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains(char::is_control) && name != "*" {
        return Ok(());
    }
    let message = format!("a user name has 1 to {NAME_BYTES_MAX} bytes and no control characters, and is not \"*\"");
    Err(Error::kafka(ErrorCode::UNACCEPTABLE_CREDENTIAL, message))
}

pub fn key(name: &str) -> ItemKey {
    ItemKey::new(USERS_PARTITION, key_text(name))
}

pub async fn list(cx: &Context<'_>) -> Result<Vec<User>> {
    let stored = cx.storage().scan_all::<User>(USERS_PARTITION).await?;
    let mut users: Vec<User> = stored.into_iter().map(|(_, item)| item.value).collect();
    users.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(users)
}
