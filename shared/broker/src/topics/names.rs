//! Kafka's rules for topic names.

use wadi_protocol::ErrorCode;

use crate::error::{Error, Result};

const NAME_BYTES_MAX: usize = 249;

/// Where Kafka keeps its own state. Wadi has no such topics, and tools would misread a user's topic of that name.
pub fn is_reserved(name: &str) -> bool {
    ["__cluster_metadata", "__consumer_offsets", "__share_group_state", "__transaction_state"].contains(&name)
}

pub fn check_new(name: &str) -> Result<()> {
    if is_reserved(name) {
        return Err(Error::kafka(
            ErrorCode::INVALID_REQUEST,
            format!("Creation of internal topic {name} is prohibited."),
        ));
    }
    check(name)
}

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

pub fn collision(name: &str, existing: &str) -> Error {
    Error::kafka(ErrorCode::INVALID_TOPIC_EXCEPTION, format!("Topic '{name}' collides with existing topic: {existing}"))
}
