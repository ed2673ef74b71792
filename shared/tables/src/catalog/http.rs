//! JSON over HTTP. A request that changes anything is sent once.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: usize = 64 * 1024 * 1024;
/// A server's own words are cut here, to keep a log line a line.
const DETAIL_CHARS_MAX: usize = 400;

pub struct Answer {
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    /// The name of an AWS error, or empty.
    pub code: String,
}

pub fn client() -> Result<Client, Error> {
    let _installed_already = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // A redirect would take the credentials elsewhere.
    let builder =
        Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    builder.build().map_err(|error| Error::Refused(format!("cannot make a client for the catalog ({error})")))
}

/// For a request that may be repeated: a pooled connection may have died while a function was frozen.
pub async fn ask(server: &str, request: RequestBuilder) -> Result<Answer, Error> {
    let again = request.try_clone();
    match (send(server, request).await, again) {
        (Err(_) | Ok(Answer { status: 500.., .. }), Some(again)) => send(server, again).await,
        (answer, _) => answer,
    }
}

pub async fn send(server: &str, request: RequestBuilder) -> Result<Answer, Error> {
    let unreachable = |error: reqwest::Error| {
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source());
        Error::Unavailable(format!(
            "cannot reach {server} ({})",
            chain.last().map(ToString::to_string).unwrap_or_default()
        ))
    };
    let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > ANSWER_BYTES_MAX {
            return Err(Error::Unavailable(format!("{server} gave an answer of more than 64 MiB")));
        }
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    // AWS may put it in any of these places, as NAMESPACE#NAME:URL.
    let header = response.headers().get("x-amzn-errortype").and_then(|value| value.to_str().ok());
    let code = header.or(body["code"].as_str()).or(body["__type"].as_str());
    let code = code.and_then(|code| code.split(':').next()?.rsplit('#').next()).unwrap_or_default().to_owned();
    Ok(Answer { status: response.status().as_u16(), body, code })
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn error(&self, server: &str, doing: &str) -> Error {
        let body = &self.body;
        let places = ["/Message", "/message", "/error", "/error_description", "/error/type", "/error/message"];
        let words = places.into_iter().filter_map(|place| body.pointer(place)?.as_str());
        let words = [self.code.as_str()].into_iter().chain(words).filter(|text| !text.is_empty());
        let detail = words.flat_map(|text| [" ", text]).flat_map(str::chars);
        let detail: String = detail.take(DETAIL_CHARS_MAX).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let cause = format!("{server} did not {doing} (HTTP {}{detail})", self.status);
        let passing = ["ThrottlingException", "OperationTimeoutException", "InternalServiceException"];
        if matches!(self.status, 408 | 429 | 500..) || passing.contains(&self.code.as_str()) {
            Error::Unavailable(cause)
        } else {
            Error::Refused(cause)
        }
    }
}
