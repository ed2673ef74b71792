//! Logins, and the grants that they yield. None of these types shows a secret when it is printed.

use std::fmt;

use bytes::Bytes;

/// The SASL mechanisms that the handlers serve.
pub const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

/// Signed by the handlers, and opaque to a front. Whoever holds it can act as its user until it expires.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
#[prost(skip_debug)]
pub struct Grant {
    #[prost(bytes = "bytes", tag = "1")]
    pub sealed: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct GrantUpdate {
    /// An index into [`crate::Call::grants`].
    #[prost(uint32, tag = "1")]
    pub index: u32,
    /// To use from now on. `None` when the grant no longer holds.
    #[prost(message, optional, tag = "2")]
    pub renewed: Option<Grant>,
}

/// One message of a client's login. Each may go to a different function process.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Login {
    /// One of [`MECHANISMS`]; empty with a certificate.
    #[prost(string, tag = "1")]
    pub mechanism: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub message: Bytes,
    /// From the last [`LoginStep`]; empty at first.
    #[prost(bytes = "bytes", tag = "3")]
    pub state: Bytes,
    #[prost(string, tag = "4")]
    pub client_host: String,
    #[prost(message, optional, tag = "5")]
    pub certificate: Option<Certificate>,
}

/// The front's word that the client has proved that it holds a certificate.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Certificate {
    /// `TENANT/USER`, or `USER` in the default tenant.
    #[prost(string, tag = "1")]
    pub common_name: String,
    #[prost(int64, tag = "2")]
    pub not_after_ms: i64,
    #[prost(string, tag = "3")]
    pub front_secret: String,
}

/// With neither `session` nor `refusal`, the client has more to say.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LoginStep {
    /// For the client.
    #[prost(bytes = "bytes", tag = "1")]
    pub message: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub state: Bytes,
    #[prost(message, optional, tag = "3")]
    pub session: Option<Session>,
    /// For the client. It does not tell a wrong password from an unknown user or tenant.
    #[prost(string, optional, tag = "4")]
    pub refusal: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Session {
    #[prost(message, required, tag = "1")]
    pub grant: Grant,
    /// Equal for two sessions exactly when they are of one tenant.
    #[prost(string, tag = "2")]
    pub tenant: String,
    #[prost(string, tag = "3")]
    pub user: String,
    /// How long until the token or certificate runs out. Zero for a password.
    #[prost(int64, tag = "4")]
    pub lifetime_ms: i64,
    #[prost(message, required, tag = "5")]
    pub quotas: Quotas,
}

/// A tenant's limits; `None` is no limit. Each front applies the first four, and the handlers the others.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Quotas {
    #[prost(uint64, optional, tag = "1")]
    pub bytes_in_per_second: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub bytes_out_per_second: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub requests_per_second: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub connections: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub partitions: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    pub stored_bytes: Option<u64>,
}

impl fmt::Debug for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Grant").finish_non_exhaustive()
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Certificate").field("common_name", &self.common_name).finish_non_exhaustive()
    }
}
