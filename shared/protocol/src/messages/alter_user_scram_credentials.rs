//! The request and response of AlterUserScramCredentials. The request holds secrets, so it is never to be logged.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }
    ScramCredentialDeletion {
        name: String,
        mechanism: i8,
    }
    ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }
    Response {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }
    AlterUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
