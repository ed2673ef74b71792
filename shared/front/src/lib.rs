//! The front: it holds the clients' TCP connections, and turns their requests into calls to stateless handlers.
//!
//! Every decision is made by one state machine without I/O. [`serve`] joins it to sockets and a [`Transport`].

mod activity;
mod driver;
mod fleet;
mod limits;
mod listener;
mod load;
mod machine;
mod observer;
mod options;
mod parts;
mod repeating;
mod security;
mod socket;
mod tls;
mod transport;

pub use activity::Activity;
pub use driver::serve;
pub use fleet::{Fleet, FleetFlags};
pub use listener::{ListenError, Listener};
pub use load::LoadFlags;
pub use observer::Observer;
pub use options::Options;
pub use parts::InParts;
pub use repeating::LeaseFlags;
pub use security::SecurityFlags;
pub use tls::{Bundle, Tls};
pub use transport::{Transport, TransportError};

/// The state machine alone, for a driver other than [`serve`]: the simulator.
pub mod sans_io {
    pub use crate::machine::{CallId, ConnectionId, Frame, Input, Machine, Now, Output, Peer};
}
