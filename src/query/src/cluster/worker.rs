//! The server that does errands. It holds nothing but caches, and may be killed at any time.

use std::net::SocketAddr;
use std::sync::Arc;

use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use skein_base::error::{Error, Result, error};
use skein_storage::scan::SegmentReader;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::members::{PATIENCE, PING_EVERY, deepest_cause};
use super::stage::Codec;
use super::tls::{TlsFiles, require_loopback};
use super::version;
use crate::runtime;

/// Past this many errands that are cancelled before they start, HTTP/2 takes a front end for a flood.
const CANCELS_AT_ONCE: usize = 10_000;

pub struct Worker {
    server: Server,
    listener: TcpIncoming,
}

impl Worker {
    pub fn bind(address: SocketAddr, tls: &TlsFiles) -> Result<Self> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_EVERY))
            .http2_keepalive_timeout(Some(PATIENCE))
            .http2_max_pending_accept_reset_streams(Some(CANCELS_AT_ONCE));
        match tls.server()? {
            Some(tls) => {
                server = server.tls_config(tls.timeout(PATIENCE)).map_err(|cause| {
                    let cause = deepest_cause(&cause);
                    error!(InvalidParameterValue, "cannot use the cluster's files for TLS: {cause}")
                })?;
            }
            None => require_loopback(address)?,
        }
        let listener = TcpIncoming::bind(address)
            .map_err(|cause| Error::from(cause).at(format_args!("cannot listen on {address}")))?;
        Ok(Self { server, listener: listener.with_nodelay(Some(true)) })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    pub async fn serve(self, reader: Arc<SegmentReader>) -> Result<()> {
        let state = Arc::new(runtime::state(&reader.resources).build());
        let runtime_env = state.runtime_env().clone();
        let codec = Codec::Worker { reader, state };
        let session = move |query: WorkerQueryContext| {
            std::future::ready(Ok(query.builder.with_distributed_user_codec(codec.clone()).build()))
        };
        let service = datafusion_distributed::Worker::from_session_builder(session)
            .with_runtime_env(runtime_env)
            .with_version(version())
            .into_worker_server();
        let served = self.server.serve_with_incoming(service, self.listener).await;
        served.map_err(|cause| error!(IoError, "{}", deepest_cause(&cause)))
    }
}
