//! The request and response of DescribeClientQuotas.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        components: Vec<ComponentData>,
        strict: bool,
    }
    ComponentData {
        entity_type: String,
        match_type: i8,
        _match: Option<String>,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<EntryData>>,
    }
    EntryData {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }
    EntityData {
        entity_type: String,
        entity_name: Option<String>,
    }
    ValueData {
        key: String,
        value: f64,
    }
}
