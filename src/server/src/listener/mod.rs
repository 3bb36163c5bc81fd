//! What the wire and HTTP listeners share: their threads, logins, TLS and counters.

mod counters;
mod login;
mod network;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skein_base::error::{Error, error};

pub(crate) use counters::Counters;
pub(crate) use login::{Logins, refusal};
pub(crate) use network::Network;
pub(crate) use tls::Tls;

#[derive(Clone)]
pub(crate) struct ListenerConfig {
    pub(crate) address: SocketAddr,
    pub(crate) max_connections: usize,
    pub(crate) logins: Arc<Logins>,
    pub(crate) tls: Option<Tls>,
    pub(crate) slow_query_time: Duration,
    pub(crate) counters: Arc<Mutex<Counters>>,
}

/// What a client is told of a panic.
pub(crate) fn unexpected() -> Error {
    error!(InternalError, "skein failed unexpectedly; the server's log has the cause")
}
