//! The threads of one listener: one for its sockets and timers, and one for each busy client.

use std::net::SocketAddr;

use skein_base::error::{Error, Result};
use skein_base::memory::{BackgroundRuntime, Budget};
use tokio::net::TcpListener;

use super::ListenerConfig;

pub(crate) struct ListenerRuntime {
    pub(crate) address: SocketAddr,
    pub(crate) handle: BackgroundRuntime,
}

impl ListenerRuntime {
    pub(crate) async fn listen(
        name: &str,
        &ListenerConfig { address, max_connections, .. }: &ListenerConfig,
        memory: &Budget,
    ) -> Result<(Self, TcpListener)> {
        let cannot_listen = |cause| Error::from(cause).at(format!("cannot listen on {address}"));
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let (address, listener) = (listener.local_addr()?, listener.into_std()?);
        let runtime = memory
            .runtime_builder(name, || ())
            .worker_threads(1)
            // One thread for each busy connection, and as many again for the file reads of logins.
            .max_blocking_threads(2 * max_connections)
            .build()?;
        let handle = BackgroundRuntime::from(runtime);
        let listener = {
            let _context = handle.enter();
            TcpListener::from_std(listener)?
        };
        Ok((Self { address, handle }, listener))
    }
}
