use std::error::Error;
use std::fmt;

use aws_config::SdkConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use crate::Service;

/// A service's own words are cut here, to keep a log line a line.
const DETAIL_CHARS_MAX: usize = 400;

const BAD_CREDENTIALS_CODES: [&str; 9] = [
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignatureException",
    "InvalidAccessKeyId",
    "InvalidSignatureException",
    "InvalidToken",
    "MissingAuthenticationTokenException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The request could not be built.
    Invalid,
    NoCredentials,
    /// No connection was made.
    Unreachable,
    /// The request may have been sent, and no whole answer came.
    NoAnswer,
    /// The service answered with this HTTP status.
    Status(u16),
}

/// An SDK error, reduced to what it proves.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    service: Service,
    code: Option<String>,
    detail: String,
}

impl Failure {
    pub fn new<E>(service: Service, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: Error + ProvideErrorMetadata + 'static,
    {
        let chain = || std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source());
        let is_connect = |error: &(dyn Error + 'static)| {
            error.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
        };
        let cause = match error {
            SdkError::ServiceError(answer) => Cause::Status(answer.raw().status().as_u16()),
            SdkError::ConstructionFailure(_) => Cause::Invalid,
            SdkError::DispatchFailure(_) if chain().any(<dyn Error>::is::<CredentialsError>) => Cause::NoCredentials,
            SdkError::DispatchFailure(_) if chain().any(is_connect) => Cause::Unreachable,
            _ => Cause::NoAnswer,
        };
        let detail = match cause {
            Cause::Status(status) => {
                let status = format!("HTTP {status}");
                [Some(&*status), error.code(), error.message()].into_iter().flatten().collect::<Vec<_>>().join(" ")
            }
            _ => chain().last().map(ToString::to_string).unwrap_or_default(),
        };
        let detail = detail.chars().take(DETAIL_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Self { cause, service, code: error.code().map(str::to_owned), detail }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether the request surely had no effect and never will. It holds only where the SDK's retries are off.
    pub fn surely_did_nothing(&self) -> bool {
        match self.cause {
            Cause::Invalid | Cause::NoCredentials | Cause::Unreachable => true,
            // A 408 or 499 may come from a proxy that has already passed the request on.
            Cause::Status(status) => (400..499).contains(&status) && status != 408,
            Cause::NoAnswer => false,
        }
    }

    /// One sentence with the cause and the cure, for a failed start. `needs` names the permissions that were in play.
    pub fn advice(&self, config: &SdkConfig, needs: &str) -> String {
        let (name, variable, detail) = (self.service.name(), self.service.endpoint_variable(), &self.detail);
        let place = match (self.service.custom_endpoint(config), config.region()) {
            (Some(endpoint), _) => format!("{name} at {endpoint}"),
            (None, Some(region)) => format!("{name} in {region}"),
            (None, None) => name.to_owned(),
        };
        match self.cause {
            Cause::NoCredentials => format!(
                "no AWS credentials could be loaded ({detail}): set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_PROFILE, or run under an IAM role"
            ),
            Cause::Unreachable | Cause::NoAnswer => {
                format!("cannot reach {place} ({detail}): check that it is up, the network, AWS_REGION and {variable}")
            }
            _ if BAD_CREDENTIALS_CODES.iter().any(|code| self.has_code(code)) => format!(
                "{place} rejects the AWS credentials ({detail}): correct or renew AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY, or the profile"
            ),
            _ if self.cause == Cause::Status(403) || self.has_code("AccessDeniedException") => {
                format!("{place} denies access ({detail}): use credentials that allow {needs}")
            }
            Cause::Status(429 | 500..) => format!("{place} is not serving requests ({detail}): try again later"),
            _ => format!("{place} refuses the request ({detail}): check AWS_REGION and {variable}"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.service.name(), self.detail)
    }
}
