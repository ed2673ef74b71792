//! The request and response of DescribeUserScramCredentials.

use crate::ErrorCode;
use crate::wire::structs;

structs! {
    Request {
        users: Option<Vec<UserName>>,
    }
    UserName {
        name: String,
    }
    Response {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }
    DescribeUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
        credential_infos: Vec<CredentialInfo>,
    }
    CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }
}
