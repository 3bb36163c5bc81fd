//! A node's connections to workers. Front ends and workers both make them.
//!
//! A worker goes by a URL such as `https://10.0.0.7:5533/workers.internal`: its address, and the name
//! that its certificate must hold. Plans carry these URLs, so a worker needs no list of its peers.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::WorkerChannel;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use parking_lot::Mutex;
use skein_base::error::{Error, Result, error};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use url::Url;

use super::tls::require_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// A node that is silent for this long is lost.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Workers come and go. Past this many, all are forgotten, and those in use are connected anew.
const MAX_CHANNELS: usize = 4096;

pub(super) struct Connections {
    tls: Option<ClientTlsConfig>,
    channels: Mutex<HashMap<Url, Channel>>,
}

impl Connections {
    pub(super) fn new(tls: Option<ClientTlsConfig>) -> Arc<Self> {
        Arc::new(Self { tls, channels: Mutex::default() })
    }

    /// The URL of the worker at `address`, which the `HOST:PORT` in `name` resolved to.
    pub(super) fn url(&self, name: &str, address: SocketAddr) -> Result<Url> {
        let host = name.rsplit_once(':').map_or(name, |(host, _)| host).trim_matches(['[', ']']);
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{address}/{host}").parse().map_err(|cause| unusable(&cause))
    }

    /// Fails only for a worker that could never be used. It connects when first asked something.
    pub(super) fn client(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let mut channels = self.channels.lock();
        if channels.len() > MAX_CHANNELS {
            channels.clear();
        }
        if !channels.contains_key(url) {
            channels.insert(url.clone(), self.connect(url)?);
        }
        Ok(create_worker_client(BoxCloneSyncChannel::new(channels[url].clone())))
    }

    fn connect(&self, url: &Url) -> Result<Channel> {
        let mut endpoint = Endpoint::from_shared(url.origin().ascii_serialization())
            .map_err(|cause| unusable(&cause))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(PEER_TIMEOUT)
            .keep_alive_while_idle(true)
            // With a smaller window, a few waiting streams would use it up and stall all others.
            .initial_connection_window_size(i32::MAX as u32);
        match self.tls.clone() {
            Some(tls) => {
                let tls = tls.domain_name(url.path().trim_start_matches('/')).timeout(PEER_TIMEOUT);
                endpoint = endpoint.tls_config(tls).map_err(|cause| unusable(&cause))?;
            }
            None => require_loopback(address_of(url)?)?,
        }
        Ok(endpoint.connect_lazy())
    }
}

pub(super) fn address_of(url: &Url) -> Result<SocketAddr> {
    let (host, port) = (url.host_str().unwrap_or(""), url.port_or_known_default().unwrap_or(0));
    format!("{host}:{port}").parse().map_err(|cause| unusable(&cause))
}

fn unusable(cause: &dyn std::error::Error) -> Error {
    error!(InvalidParameterValue, "cannot connect: {}", root_cause(cause))
}

/// The message of the innermost cause. tonic's own errors say only "transport error".
pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
