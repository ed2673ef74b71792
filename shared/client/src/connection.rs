//! One connection to one broker, with one request at a time.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use wadi_protocol::messages::api_versions;
use wadi_protocol::{ApiKey, Request, RequestHeader, Response, UNSHARED_MARK};

use crate::apis::Ask;
use crate::{Address, Error, Result, Settings, read_frame};

/// A connection that takes longer is tried afresh, since the name may by then stand for another address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that is asked to answer within the client's patience needs a little more to say that it could not.
const ANSWER_GRACE: Duration = Duration::from_secs(5);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// TCP, and TLS over it if the settings ask.
pub async fn open_stream(address: &Address, settings: &Settings) -> io::Result<Box<dyn Stream>> {
    let open = async {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &settings.tls else { return Ok(Box::new(tcp) as Box<dyn Stream>) };
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        let failed = |cause: io::Error| io::Error::new(cause.kind(), format!("the TLS handshake failed: {cause}"));
        Ok(Box::new(tls.connect(name, tcp).await.map_err(failed)?) as Box<dyn Stream>)
    };
    timeout(CONNECT_TIMEOUT.min(settings.patience), open).await?
}

pub struct Connection {
    stream: Box<dyn Stream>,
    address: Address,
    client_id: String,
    patience: Duration,
    served: BTreeMap<i16, RangeInclusive<i16>>,
    requests_sent: i32,
    login_ends: Option<Instant>,
}

impl Connection {
    pub async fn open(address: &Address, settings: &Settings) -> Result<Self> {
        let mut connection = Self {
            stream: open_stream(address, settings).await.map_err(|cause| lost(address, &cause))?,
            address: address.clone(),
            client_id: settings.client_id.clone(),
            patience: settings.patience + ANSWER_GRACE,
            served: [(ApiKey::ApiVersions.code(), 0..=0)].into(),
            requests_sent: 0,
            login_ends: None,
        };
        let versions = connection.ask(api_versions::Request::default()).await?;
        Error::check(versions.error_code, None, "ask for the broker's versions")?;
        connection.served.extend(versions.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)));
        if let Some(credentials) = &settings.credentials {
            let started = Instant::now();
            let lifetime = credentials.log_in(&mut connection).await?;
            connection.login_ends = lifetime.and_then(|lifetime| started.checked_add(lifetime / 5 * 4));
        }
        Ok(connection)
    }

    pub fn is_logged_out(&self) -> bool {
        self.login_ends.is_some_and(|end| end <= Instant::now())
    }

    /// After an error, the connection is of no more use.
    pub async fn ask<A: Ask>(&mut self, request: A) -> Result<A::Answer> {
        let response = self.exchange(request.into(), A::VERSIONS).await?;
        A::answer_in(response).ok_or_else(|| Error::Other("the response is of another API".to_owned()))
    }

    async fn exchange(&mut self, request: Request, versions: RangeInclusive<i16>) -> Result<Response> {
        let api_key = request.api_key();
        let version = self.served.get(&api_key.code()).and_then(|served| versions.rev().find(|v| served.contains(v)));
        let Some(version) = version else {
            let text = format!("the broker at {} serves no version of {api_key} that Wadi can use", self.address);
            return Err(Error::Refused { code: wadi_protocol::ErrorCode::UNSUPPORTED_VERSION, text });
        };
        self.requests_sent = self.requests_sent.wrapping_add(1);
        // Fronts that disagree on which of them are alive could leave a group in nobody's share.
        let mark = if api_key == ApiKey::ListGroups { UNSHARED_MARK } else { "" };
        let client_id = Some(format!("{}{mark}", self.client_id));
        let header = RequestHeader { api_key, version, correlation_id: self.requests_sent, client_id };
        let exchange = async {
            self.stream.write_all(&header.frame(&request.encode(version))).await?;
            self.stream.flush().await?;
            read_frame(&mut self.stream).await?.ok_or(io::Error::from(ErrorKind::UnexpectedEof))
        };
        let frame = timeout(self.patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let body = header.response_body(frame.map_err(|cause| lost(&self.address, &cause))?);
        body.and_then(|body| Response::decode(api_key, version, body))
            .map_err(|cause| Error::Other(format!("cannot understand the broker at {}: {cause}", self.address)))
    }
}

fn lost(address: &Address, cause: &io::Error) -> Error {
    let text = format!("cannot talk to the broker at {address}");
    match cause.kind() {
        ErrorKind::InvalidData => Error::Other(format!("{text}: {cause}")),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Error::Unreachable(format!(
            "{text}: it closed the connection, as one does that needs TLS (--tls) or a login (--username)"
        )),
        _ => Error::Unreachable(format!("{text}: {cause}")),
    }
}
