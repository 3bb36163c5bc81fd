//! What the wire and HTTP listeners share: their threads, logins, TLS and counters.

mod counters;
mod login;
mod runtime;
mod threads;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skein_base::error::{Error, error};

pub(crate) use counters::Counters;
pub(crate) use login::{Logins, authentication_failed};
pub(crate) use runtime::ListenerRuntime;
pub(crate) use threads::ClientThreads;
pub(crate) use tls::Tls;

#[derive(Clone)]
pub(crate) struct ListenerConfig {
    pub(crate) address: SocketAddr,
    pub(crate) max_connections: usize,
    pub(crate) logins: Arc<Logins>,
    pub(crate) tls: Option<Tls>,
    /// Whether the wire takes plain connections from other machines although it has a certificate.
    pub(crate) allow_plaintext: bool,
    pub(crate) slow_query_time: Duration,
    pub(crate) threads: Arc<ClientThreads>,
    pub(crate) counters: Arc<Mutex<Counters>>,
}

/// Also true of an IPv4 loopback address as a socket of both families reports it.
pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// The error that a client is sent after a panic.
pub(crate) fn panic_error() -> Error {
    error!(InternalError, "skein failed unexpectedly; the server's log has the cause")
}
