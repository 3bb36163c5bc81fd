//! An HTTP listener: it admits connections, and drains them when the server stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use skein_base::error::Result;
use skein_engine::session::Engine;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::collect::{self, Limits};
use super::{ServerState, put_lines, routes};
use crate::listener::{ListenerConfig, ListenerRuntime};

/// How long a client may take over its TLS handshake, and over starting each request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long running requests may take to finish when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Server {
    listener: Listener,
    runtime: ListenerRuntime,
}

#[derive(Clone)]
struct Listener {
    routes: Router,
    audience: Audience,
    tls: Option<TlsAcceptor>,
    connections: TaskTracker,
    draining: CancellationToken,
}

#[derive(Clone)]
enum Audience {
    /// Clients that log in, and those of `put` lines, which are written as this role.
    Roles(ServerState, Option<Arc<str>>),
    Anyone(Arc<Limits>),
}

impl Server {
    /// Listens on threads of its own. The caller's runtime runs the tasks of queries.
    pub(crate) async fn start(
        engine: Arc<Engine>,
        config: ListenerConfig,
        put_role: Option<&str>,
    ) -> Result<Self> {
        config.logins.check_address(config.address)?;
        let state = ServerState { engine: engine.clone(), config: Arc::new(config.clone()) };
        Self::listen(
            &engine,
            &config,
            routes(state.clone()),
            Audience::Roles(state, put_role.map(Arc::from)),
        )
        .await
    }

    /// Starts the listener for sites' events.
    pub(crate) async fn start_collector(
        engine: Arc<Engine>,
        config: ListenerConfig,
        options: &collect::Options,
    ) -> Result<Self> {
        let (routes, limits) = collect::routes(&engine, &config, options);
        Self::listen(&engine, &config, routes, Audience::Anyone(limits)).await
    }

    async fn listen(
        engine: &Engine,
        config: &ListenerConfig,
        routes: Router,
        audience: Audience,
    ) -> Result<Self> {
        let (runtime, socket) =
            ListenerRuntime::listen("skein-http", config, engine.memory()).await?;
        let slots = Arc::new(Semaphore::new(config.max_connections));
        let listener = Listener {
            tls: config.tls.as_ref().map(|tls| tls.acceptor("http/1.1")),
            routes,
            audience,
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
        };
        let listen = listener.clone().listen(socket, slots);
        runtime.handle.spawn(listener.draining.clone().run_until_cancelled_owned(listen));
        Ok(Self { listener, runtime })
    }

    pub(crate) fn url(&self) -> String {
        let scheme = if self.listener.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.runtime.address)
    }

    pub(crate) async fn stop(self) {
        let Listener { connections, draining, .. } = &self.listener;
        draining.cancel();
        connections.close();
        timeout(DRAIN_TIMEOUT, connections.wait()).await.ok();
    }
}

impl Listener {
    /// While every connection slot is taken, new connections wait in the kernel's queue.
    async fn listen(self, listener: TcpListener, slots: Arc<Semaphore>) {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let server = self.clone();
                    self.connections
                        .spawn(async move { (server.connect(socket, peer).await, slot) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn client_timeout(&self) -> Duration {
        if let Audience::Anyone(_) = self.audience {
            collect::CLIENT_TIMEOUT
        } else {
            CLIENT_TIMEOUT
        }
    }

    async fn connect(&self, socket: TcpStream, peer: SocketAddr) -> Option<()> {
        let _share = match &self.audience {
            Audience::Anyone(limits) => Some(limits.admit_connection(peer.ip())?),
            Audience::Roles(..) => None,
        };
        socket.set_nodelay(true).ok()?;
        socket2::SockRef::from(&socket).set_keepalive(true).ok()?;
        let mut first = [0];
        let peek = timeout(self.client_timeout(), socket.peek(&mut first));
        self.draining.run_until_cancelled(peek).await?.ok()?.ok()?;
        match (&self.tls, &self.audience) {
            (_, Audience::Roles(state, role)) if put_lines::is_command(first[0]) => {
                put_lines::serve(socket, state, role.as_deref(), &self.draining).await;
                Some(())
            }
            (Some(tls), _) => {
                self.serve(
                    timeout(self.client_timeout(), tls.accept(socket)).await.ok()?.ok()?,
                    peer,
                )
                .await
            }
            (None, _) => self.serve(socket, peer).await,
        }
    }

    /// A disconnect cancels the request: hyper drops the handler, and so the query.
    async fn serve(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
    ) -> Option<()> {
        let routes = TowerToHyperService::new(self.routes.clone());
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.client_timeout());
        if let Audience::Anyone(_) = self.audience {
            http.max_buf_size(collect::MAX_HEAD_BYTES);
        }
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(socket), service));
        if let Some(ended) = self.draining.run_until_cancelled(connection.as_mut()).await {
            return ended.ok();
        }
        connection.as_mut().graceful_shutdown();
        connection.await.ok()
    }
}
