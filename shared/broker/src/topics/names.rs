//! Kafka's rules for topic names.

use wadi_protocol::ErrorCode;

use crate::error::{Error, Result};

const NAME_BYTES_MAX: usize = 249;

pub fn check(name: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = if name.is_empty() {
        "it is empty".to_owned()
    } else if matches!(name, "." | "..") {
        format!("'{name}' is not allowed")
    } else if name.len() > NAME_BYTES_MAX {
        format!("it has {} bytes, and the limit is {NAME_BYTES_MAX}", name.len())
    } else if !name.bytes().all(is_legal) {
        format!("{name:?} has a character other than ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(Error::kafka(ErrorCode::INVALID_TOPIC_EXCEPTION, format!("Topic name is invalid: {fault}.")))
}

/// Two names collide when this is the same for both.
pub fn collision_form(name: &str) -> String {
    name.replace('.', "_")
}
