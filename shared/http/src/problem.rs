//! Why a request failed, as a status and a JSON body.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde_json::{Map, Value, json};
use wadi_broker::{Error, Throttled};
use wadi_protocol::ErrorCode;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    fields: Map<String, Value>,
}

impl Problem {
    pub fn new(status: StatusCode, error: &str, message: impl Into<String>) -> Self {
        // Schema registry clients read `error_code`.
        let problem = Self { status, fields: Map::new() }.with("error_code", status.as_u16());
        problem.with("error", error).with("message", message.into())
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID_REQUEST", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "MESSAGE_TOO_LARGE", message)
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE", message)
    }

    /// Without a message, it gets one that fits the code.
    pub fn of_kafka(code: ErrorCode, message: Option<String>) -> Self {
        let (status, usual) = match code {
            ErrorCode::SASL_AUTHENTICATION_FAILED => (StatusCode::UNAUTHORIZED, "The credential is not valid."),
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => (StatusCode::FORBIDDEN, "This is not allowed on this topic."),
            ErrorCode::GROUP_AUTHORIZATION_FAILED => (StatusCode::FORBIDDEN, "This is not allowed in this group."),
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED | ErrorCode::POLICY_VIOLATION => {
                (StatusCode::FORBIDDEN, "This is not allowed.")
            }
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => (StatusCode::NOT_FOUND, "There is no such topic or partition."),
            ErrorCode::INVALID_TOPIC_EXCEPTION => {
                (StatusCode::BAD_REQUEST, "A topic's name has up to 249 ASCII letters, digits, '.', '_' and '-'.")
            }
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION | ErrorCode::REBALANCE_IN_PROGRESS => {
                (StatusCode::CONFLICT, "The group has Kafka consumers, and only they may commit: stop them first.")
            }
            ErrorCode::MESSAGE_TOO_LARGE => (StatusCode::PAYLOAD_TOO_LARGE, "A record is too large."),
            ErrorCode::INVALID_RECORD | ErrorCode::INVALID_TIMESTAMP | ErrorCode::DUPLICATE_RESOURCE => {
                (StatusCode::UNPROCESSABLE_ENTITY, "The topic refuses a record.")
            }
            ErrorCode::THROTTLING_QUOTA_EXCEEDED => (StatusCode::TOO_MANY_REQUESTS, "Send fewer requests."),
            ErrorCode::UNSTABLE_OFFSET_COMMIT => {
                (StatusCode::SERVICE_UNAVAILABLE, "A transaction is committing the group's offsets: try again.")
            }
            ErrorCode::NOT_ENOUGH_REPLICAS
            | ErrorCode::REQUEST_TIMED_OUT
            | ErrorCode::KAFKA_STORAGE_ERROR
            | ErrorCode::LEADER_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::NOT_CONTROLLER
            | ErrorCode::UNKNOWN_SERVER_ERROR => (StatusCode::SERVICE_UNAVAILABLE, STORAGE_FAILED),
            _ => (StatusCode::BAD_REQUEST, "The request breaks one of Kafka's rules."),
        };
        let message = message.filter(|message| !message.is_empty());
        Self::new(status, &code.to_string(), message.unwrap_or_else(|| usual.to_owned()))
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }

    /// Lines count from 1.
    pub fn at_line(self, line: usize) -> Self {
        let message = format!("Line {line}: {}", self.field("message").as_str().unwrap_or_default());
        self.with("message", message).with("line", line)
    }

    pub fn field(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }

    /// With the body that Iceberg's REST specification gives every error.
    pub fn for_iceberg(self) -> Response {
        let own_kind = self.field("error").as_str().filter(|kind| kind.ends_with("Exception"));
        let kind = own_kind.unwrap_or(match self.status {
            StatusCode::UNAUTHORIZED => "NotAuthorizedException",
            StatusCode::FORBIDDEN => "ForbiddenException",
            StatusCode::TOO_MANY_REQUESTS => "SlowDownException",
            StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailableException",
            _ => "BadRequestException",
        });
        let body = json!({"error": {"message": self.field("message"), "type": kind, "code": self.status.as_u16()}});
        (self.into_response().into_parts().0, Json(body)).into_response()
    }
}

const STORAGE_FAILED: &str = "The broker's storage failed; its log has the cause.";

/// The answer of a host that has no broker to route to.
pub fn unavailable() -> Response {
    Problem::unavailable("The broker could not be opened; its log has the cause.").into_response()
}

pub fn check(code: ErrorCode, message: Option<String>) -> Result<()> {
    if code.is_none() { Ok(()) } else { Err(Problem::of_kafka(code, message)) }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Kafka(code, message) => Self::of_kafka(code, Some(message)),
            Error::LakeFile(fault) => {
                Self::of_kafka(ErrorCode::KAFKA_STORAGE_ERROR, Some(format!("Records can't be read, because {fault}.")))
            }
            failure => {
                // The cause may name tables and buckets, which are the operator's business.
                tracing::warn!(%failure, "an HTTP request failed");
                Self::unavailable(STORAGE_FAILED)
            }
        }
    }
}

impl From<Throttled> for Problem {
    fn from(Throttled { limit, retry_after }: Throttled) -> Self {
        let seconds = (retry_after + Duration::from_millis(999)).as_secs();
        let message = format!("The rate limit of {limit} is used up: try again in {seconds} s.");
        Self::of_kafka(ErrorCode::THROTTLING_QUOTA_EXCEEDED, Some(message)).with("retry_after", seconds)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let header = match self.status {
            // Never Basic: a browser would remember the password, and send it along with any page's request.
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"wadi\""))),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, self.field("retry_after").as_u64().unwrap_or(1).into()))
            }
            _ => None,
        };
        let mut response = (self.status, Json(self.fields)).into_response();
        response.headers_mut().extend(header);
        response
    }
}
