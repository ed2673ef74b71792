//! Logins, and the limits on what a connection may cost before it has logged in.

mod access;
mod calls;
mod lobby;

use std::net::{IpAddr, Ipv6Addr};

pub use self::access::Access;
pub use self::calls::Logins;
pub use self::lobby::Lobby;
use super::Peer;

/// Whom a stranger's costs are counted against: an IPv4 address, or the /64 of an IPv6 one, which one host may own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(IpAddr);

impl Source {
    pub fn of(peer: &Peer) -> Self {
        Self(match peer.address.ip().to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
            address => address,
        })
    }
}
