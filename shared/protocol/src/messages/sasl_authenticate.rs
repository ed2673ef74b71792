//! The request and response of SaslAuthenticate. The request holds a secret, so it is never to be logged.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        auth_bytes: Bytes,
    }
    Response {
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
