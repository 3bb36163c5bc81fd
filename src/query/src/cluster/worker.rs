//! The server that runs worker tasks. It holds nothing but caches, and may be killed at any time.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use futures::FutureExt;
use skein_base::error::{Error, Result, error};
use skein_storage::scan::SegmentReader;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::channel::with_channels;
use super::codec::Codec;
use super::connections::{Connections, KEEPALIVE_INTERVAL, PEER_TIMEOUT, root_cause};
use super::lifetime::serve_call;
use super::task::{TaskCodec, TaskFactory};
use super::tls::{TlsFiles, require_loopback};
use super::version::greeting;
use crate::runtime;

/// If more tasks than this are cancelled before they start, HTTP/2 treats their reader as a reset
/// flood.
const MAX_PENDING_RESETS: usize = 10_000;

pub struct Worker {
    server: Server,
    listener: TcpIncoming,
    peers: Arc<Connections>,
}

impl Worker {
    /// Listens on `address`, which must be loopback unless `tls` names certificates.
    pub fn bind(address: SocketAddr, tls: &TlsFiles) -> Result<Self> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(PEER_TIMEOUT))
            .http2_max_pending_accept_reset_streams(Some(MAX_PENDING_RESETS));
        match tls.server()? {
            Some(tls) => {
                server = server.tls_config(tls.timeout(PEER_TIMEOUT)).map_err(|cause| {
                    let cause = root_cause(&cause);
                    error!(InvalidParameterValue, "cannot use the cluster's files for TLS: {cause}")
                })?;
            }
            None => require_loopback(address)?,
        }
        let listener = TcpIncoming::bind(address)
            .map_err(|cause| Error::from(cause).at(format_args!("cannot listen on {address}")))?;
        let peers = Connections::new(tls.client()?);
        Ok(Self { server, listener: listener.with_nodelay(Some(true)), peers })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    pub async fn serve(self, reader: Arc<SegmentReader>) -> Result<()> {
        let mut state = runtime::state(&reader.resources).build();
        *state.config_mut() = with_channels(state.config().clone(), self.peers, None);
        let runtime_env = state.runtime_env().clone();
        // A plan that is sent here must not read the machine's files. It reaches a segment only by its
        // random name, which the sender can learn only from the store.
        runtime_env.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
        let (greeting, codec) =
            (greeting(reader.memory().limit()), Codec { context: state.task_ctx() });
        let codec = TaskCodec(Some(Arc::new(TaskFactory { reader, state, codec })));
        let session = move |query: WorkerQueryContext| {
            std::future::ready(Ok(query.builder.with_distributed_user_codec(codec.clone()).build()))
        };
        let worker = datafusion_distributed::Worker::from_session_builder(session)
            .with_runtime_env(runtime_env)
            .with_version(greeting);
        let service = tower::service_fn(move |request| {
            serve_call(worker.clone(), request).map(Ok::<_, Infallible>)
        });
        let served = self.server.serve_with_incoming(service, self.listener).await;
        served.map_err(|cause| error!(IoError, "{}", root_cause(&cause)))
    }
}
