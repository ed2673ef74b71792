//! Making one connection, and saying what went wrong on one.

use std::error::Error as _;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Error, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Address;
use crate::OpenError;

/// The first half of every advisory lock's key: "Wadi" in ASCII.
pub const LOCK_SPACE: i32 = 0x5761_6469;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Whatever the server's defaults are, a commit is durable, a lost race is no error, and a stalled broker lets go.
/// A wait for a lock ends before ours for the answer does, or abandoned sessions would pile up behind it.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '10s';
    SET lock_timeout = '8s';
    SET statement_timeout = '10min'";

#[derive(Clone)]
pub struct Connector {
    address: Address,
    tls: MakeRustlsConnect,
    /// Run on each new connection, after the settings.
    pub greeting: String,
}

impl Connector {
    pub fn new(address: &Address) -> Result<Self, OpenError> {
        let tls = MakeRustlsConnect::new(address.tls.client_config().map_err(OpenError)?);
        Ok(Self { address: address.clone(), tls, greeting: String::new() })
    }

    /// The driver's own limit covers only the socket, and not a server that then says nothing.
    pub fn timeout(&self) -> Duration {
        let config = &self.address.config;
        config.get_connect_timeout().map_or(Duration::ZERO, |each| *each * config.get_hosts().len() as u32)
            + LOGIN_TIMEOUT
    }

    /// The task ends with the connection. It hands notifications to `heard`, and waits while that is full.
    pub async fn connect(&self, heard: Option<mpsc::Sender<Notification>>) -> Result<(Client, JoinHandle<()>), Error> {
        let attempt = async |mode| self.address.config.clone().ssl_mode(mode).connect(self.tls.clone()).await;
        let is_local = !self.address.config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)));
        let (first, second) = if is_local { (SslMode::Disable, None) } else { self.address.tls.attempts() };
        let (client, mut connection) = match (attempt(first).await, second) {
            (Err(error), Some(second)) if may_be_about_tls(&error) => attempt(second).await.map_err(|other| {
                if other.as_db_error().is_some() && !may_be_about_tls(&other) { other } else { error }
            })?,
            (connected, _) => connected?,
        };
        let task = tokio::spawn(async move {
            let mut messages = stream::poll_fn(move |waker| connection.poll_message(waker));
            while let Some(Ok(message)) = messages.next().await {
                if let (AsyncMessage::Notification(notification), Some(heard)) = (message, &heard) {
                    drop(heard.send(notification).await);
                }
            }
        });
        client.batch_execute(&format!("{SESSION}; {}", self.greeting)).await?;
        Ok((client, task))
    }

    /// For start-up, where an error names its cure.
    pub async fn connect_first(&self) -> Result<(Client, JoinHandle<()>), OpenError> {
        let error = match tokio::time::timeout(self.timeout(), self.connect(None)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => error,
            Err(_) => return Err(OpenError(format!("{} does not answer: check the host and the port", self.address))),
        };
        let cure = match error.code() {
            Some(&SqlState::INVALID_CATALOG_NAME) => "create the database, or name another",
            Some(&SqlState::INVALID_PASSWORD) => "correct the user or the password",
            Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => "check the user, sslmode and pg_hba.conf",
            Some(_) => "see the server's log",
            None if is_tls(&error) => "check sslmode, sslrootcert and the server's certificate",
            None => "check the URL, and that the server is up and is no standby",
        };
        Err(OpenError(format!("cannot connect to {} ({}): {cure}", self.address, describe(&error))))
    }
}

/// Gives a pool its connections, starting with the one that set up the tables: a login is most of a start's time.
pub struct Supplier {
    pub connector: Connector,
    pub first: Mutex<Option<(Client, JoinHandle<()>)>>,
}

impl deadpool_postgres::Connect for Supplier {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        let first = self.first.lock().unwrap_or_else(PoisonError::into_inner).take();
        Box::pin(async move {
            let Some((client, task)) = first else { return self.connector.connect(None).await };
            client.batch_execute(&format!("{SESSION}; {}", self.connector.greeting)).await?;
            Ok((client, task))
        })
    }
}

/// The driver keeps the kind of an error to itself.
fn is_tls(error: &Error) -> bool {
    error.to_string().contains("TLS")
}

fn may_be_about_tls(error: &Error) -> bool {
    is_tls(error) || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// One line, without the server's details, which may quote users' data.
pub fn describe(error: &Error) -> String {
    let text = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    text.replace(char::is_control, " ")
}
