//! The listener: it admits connections, and drains them when the server stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::link::Link;
use super::startup::{Encryption, Greeting, Handshake};
use super::{Logins, Tls};
use crate::error::{Error, Result, SqlState, bail, error};
use crate::plan::DATABASE;
use crate::session::{Engine, Session};

const LOGIN_TIME: Duration = Duration::from_secs(60);

/// How long running statements may take to finish when the server stops, and then to end.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Room for the deepest statement that the parser lets through. Only what is used is resident.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) address: SocketAddr,
    pub(crate) max_connections: usize,
    pub(crate) logins: Arc<Logins>,
    pub(crate) tls: Option<Tls>,
}

pub(crate) struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// Taken only to be shut down.
    network: Option<Runtime>,
}

struct Shared {
    engine: Arc<Engine>,
    logins: Arc<Logins>,
    tls: Option<Encryption>,
    places: Arc<Semaphore>,
    queries: Handle,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Server {
    /// Listens on threads of its own. The caller's runtime runs the tasks of queries.
    pub(crate) async fn start(engine: Arc<Engine>, config: Config) -> Result<Self> {
        let Config { address, max_connections, logins, tls } = config;
        logins.check_address(address)?;
        let cannot_listen = |cause| Error::from(cause).at(format!("cannot listen on {address}"));
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let (address, listener) = (listener.local_addr()?, listener.into_std()?);
        let shared = Arc::new(Shared {
            engine,
            logins,
            tls: tls
                .map(|tls| Encryption { acceptor: tls.acceptor("postgresql"), scram: tls.scram }),
            places: Arc::new(Semaphore::new(max_connections)),
            queries: Handle::current(),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
        });
        let network = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            // One for each connection's turn, and as many again for the file reads of logins.
            .max_blocking_threads(2 * max_connections)
            .thread_stack_size(STACK_BYTES)
            .thread_name("skein-wire")
            .enable_all()
            .build()?;
        let handle = network.handle().clone();
        let server = Self { address, shared: shared.clone(), network: Some(network) };
        let _network = handle.enter();
        tokio::spawn(shared.listen(TcpListener::from_std(listener)?));
        Ok(server)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more connections, lets running statements finish for a while, and ends the rest.
    pub(crate) async fn stop(self) {
        let Shared { engine, connections, draining, .. } = &*self.shared;
        draining.cancel();
        connections.close();
        let (engine, connections) = (engine.clone(), connections.clone());
        let drain = async move {
            if timeout(DRAIN_TIME, connections.wait()).await.is_err() {
                engine.activity().terminate_all();
                let _ = timeout(DRAIN_TIME, connections.wait()).await;
            }
        };
        if let Some(network) = &self.network {
            let _ = network.spawn(drain).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(network) = self.network.take() {
            network.shutdown_background();
        }
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.draining.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((socket, peer)) => {
                    drop(self.connections.spawn(self.clone().serve(socket, peer)))
                }
                Err(error) => {
                    // Most likely there are no descriptors left, until some connection closes.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let connecting = timeout(LOGIN_TIME, self.connect(socket, peer));
        if let Some(Ok(Some(connection))) = self.draining.run_until_cancelled(connecting).await {
            connection.serve(self.queries.clone(), self.draining.clone()).await;
        }
    }

    async fn connect(&self, socket: TcpStream, peer: SocketAddr) -> Option<Box<Connection>> {
        socket.set_nodelay(true).ok()?;
        // Without probes, a client that vanished would hold its place for ever.
        socket2::SockRef::from(&socket).set_keepalive(true).ok()?;
        let mut handshake = Handshake::begin(socket, self.tls.as_ref()).await.ok()?;
        let admitted = self.admit(&mut handshake).await;
        let Handshake { mut socket, mut output, .. } = handshake;
        match admitted {
            Ok(Some((user, session, place))) => {
                let backend = self.engine.activity().register(session.pid(), user, peer);
                let link = Link::new(socket, output, (*backend).clone());
                return Some(Box::new(Connection::new(link, session, backend, place)));
            }
            Ok(None) => {}
            Err(error) if error.state == SqlState::ConnectionFailure => return None,
            Err(error) => {
                tracing::warn!(%peer, error = ?error.message, "connection refused");
                output.fatal(&error);
                output.send(&mut socket).await.ok()?;
            }
        }
        let _ = socket.shutdown().await;
        None
    }

    /// `None` for a cancel request, which gets no answer.
    async fn admit(
        &self,
        handshake: &mut Handshake,
    ) -> Result<Option<(String, Session, OwnedSemaphorePermit)>> {
        let startup = match handshake.greeting()? {
            Greeting::Startup(startup) => startup,
            Greeting::Cancel { pid, secret } => {
                let backend = self.engine.activity().find(pid);
                backend.filter(|backend| backend.secret == secret).inspect(|found| found.cancel());
                return Ok(None);
            }
        };
        handshake.authenticate(&startup.user, &self.logins).await?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            error!(TooManyConnections, "sorry, too many clients already (see --max-connections)")
        })?;
        if !startup.database.is_empty() && startup.database != DATABASE {
            let name = startup.database;
            bail!(InvalidCatalogName, "database \"{name}\" does not exist; use \"{DATABASE}\"");
        }
        let session = self.engine.session(&startup.user, &startup.settings).await?;
        Ok(Some((startup.user, session, place)))
    }
}
