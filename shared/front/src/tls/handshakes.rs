//! Connections that have not finished their TLS handshake, and so are not yet in the machine's budgets.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::Tls;
use crate::machine::{Peer, PeerCertificate};

/// Beyond this the oldest is dropped, so that clients which stall can't keep the others out.
const HANDSHAKES_MAX: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Accepted = (TlsStream<TcpStream>, Peer);

pub struct Handshakes {
    tls: Arc<Tls>,
    tasks: JoinSet<(u64, Option<Accepted>)>,
    by_age: BTreeMap<u64, AbortHandle>,
    started: u64,
}

impl Handshakes {
    pub fn new(tls: Arc<Tls>) -> Self {
        Self { tls, tasks: JoinSet::new(), by_age: BTreeMap::new(), started: 0 }
    }

    pub fn start(&mut self, stream: TcpStream, peer: Peer) {
        if self.by_age.len() >= HANDSHAKES_MAX
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            oldest.abort();
        }
        self.started += 1;
        let (number, tls, address) = (self.started, self.tls.clone(), peer.address);
        let task = async move {
            let accepted =
                timeout(HANDSHAKE_TIMEOUT, accept(tls, stream, peer)).await.unwrap_or_else(|late| Err(late.into()));
            match &accepted {
                // Health checks connect and leave.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    tracing::info!(%address, %error, "a TLS handshake failed; this listener speaks only TLS");
                }
                _ => {}
            }
            (number, accepted.ok())
        };
        self.by_age.insert(number, self.tasks.spawn(task));
    }

    /// `None` when no handshake is under way. Safe to cancel.
    pub async fn next(&mut self) -> Option<Accepted> {
        loop {
            if let Ok((number, accepted)) = self.tasks.join_next().await? {
                self.by_age.remove(&number);
                if accepted.is_some() {
                    return accepted;
                }
            }
        }
    }
}

async fn accept(tls: Arc<Tls>, stream: TcpStream, peer: Peer) -> io::Result<Accepted> {
    let stream = TlsAcceptor::from(spawn_blocking(move || tls.config()).await?).accept(stream).await?;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = leaf.map(|der| identity(der).map_err(io::Error::other)).transpose()?;
    Ok((stream, Peer { certificate, ..peer }))
}

fn identity(der: &[u8]) -> x509_cert::der::Result<PeerCertificate> {
    let certificate = Certificate::from_der(der)?;
    let signed = certificate.tbs_certificate();
    Ok(PeerCertificate {
        common_name: signed.subject().common_name()?.map(|name| name.value().into_owned()).unwrap_or_default(),
        not_after_ms: signed.validity().not_after.to_unix_duration().as_millis() as i64,
    })
}
