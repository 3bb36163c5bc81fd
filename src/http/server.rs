//! The listener: it admits connections, and drains them when the server stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Shared, routes};
use crate::error::{Error, Result};
use crate::session::Engine;
use crate::wire::Config;

/// How long a client may take over its TLS handshake, and over starting each request.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long running requests may take to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Server {
    address: SocketAddr,
    routes: Router,
    tls: Option<TlsAcceptor>,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Server {
    pub(crate) async fn start(engine: Arc<Engine>, config: Config) -> Result<Self> {
        let Config { address, max_connections, logins, tls } = config;
        logins.check_address(address)?;
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.map_err(|e| Error::from(e).at(format!("cannot listen on {address}")))?;
        let server = Self {
            address: listener.local_addr()?,
            routes: routes(Shared { engine, logins }),
            tls: tls.map(|tls| tls.acceptor("http/1.1")),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
        };
        let listen = server.clone().listen(listener, Semaphore::new(max_connections).into());
        tokio::spawn(server.draining.clone().run_until_cancelled_owned(listen));
        Ok(server)
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub(crate) async fn stop(self) {
        self.draining.cancel();
        self.connections.close();
        timeout(DRAIN_TIME, self.connections.wait()).await.ok();
    }

    /// While every place is taken, new connections wait in the kernel's queue.
    async fn listen(self, listener: TcpListener, places: Arc<Semaphore>) {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let server = self.clone();
                    self.connections.spawn(async move { (server.connect(socket).await, place) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn connect(&self, socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        socket2::SockRef::from(&socket).set_keepalive(true).ok()?;
        match &self.tls {
            Some(tls) => self.serve(timeout(PATIENCE, tls.accept(socket)).await.ok()?.ok()?).await,
            None => self.serve(socket).await,
        }
    }

    /// A client that leaves takes its request with it: hyper drops the handler, and so the query.
    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let service = TowerToHyperService::new(self.routes.clone());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(socket), service));
        if let Some(ended) = self.draining.run_until_cancelled(connection.as_mut()).await {
            return ended.ok();
        }
        connection.as_mut().graceful_shutdown();
        connection.await.ok()
    }
}
