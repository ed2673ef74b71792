//! The request and response of SaslHandshake.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        mechanism: String,
    }
    Response {
        error_code: ErrorCode,
        mechanisms: Vec<String>,
    }
}
