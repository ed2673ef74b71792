//! The request and response of AlterClientQuotas.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        entries: Vec<EntryData>,
        validate_only: bool,
    }
    EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }
    EntityData {
        entity_type: String,
        entity_name: Option<String>,
    }
    OpData {
        key: String,
        value: f64,
        remove: bool,
    }
    Response {
        throttle_time_ms: i32,
        entries: Vec<EntryResult>,
    }
    EntryResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        entity: Vec<EntityData>,
    }
}
