//! The threads of one listener: one for its sockets and timers, and one for each busy client.

use std::net::SocketAddr;

use skein_base::admission::STACK_BYTES;
use skein_base::error::{Error, Result};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle, Runtime};

pub(crate) struct Network {
    pub(crate) address: SocketAddr,
    pub(crate) handle: Handle,
    /// Taken only to be shut down.
    runtime: Option<Runtime>,
}

impl Network {
    pub(crate) async fn listen(
        name: &str,
        address: SocketAddr,
        max_connections: usize,
    ) -> Result<(Self, TcpListener)> {
        let cannot_listen = |cause| Error::from(cause).at(format!("cannot listen on {address}"));
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let (address, listener) = (listener.local_addr()?, listener.into_std()?);
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            // One for each connection's turn, and as many again for the file reads of logins.
            .max_blocking_threads(2 * max_connections)
            .thread_stack_size(STACK_BYTES)
            .thread_name(name)
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let network = Self { address, handle: handle.clone(), runtime: Some(runtime) };
        let _network = handle.enter();
        Ok((network, TcpListener::from_std(listener)?))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
