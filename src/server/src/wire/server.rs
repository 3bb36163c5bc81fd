//! The listener: it admits connections, and drains them when the server stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use skein_base::error::{Result, SqlState, bail, error};
use skein_engine::environment::DATABASE;
use skein_engine::session::{Engine, Session};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::link::{self, Link};
use super::startup::{Encryption, Greeting, Handshake};
use crate::listener::{ListenerConfig, Network, Tls};

const LOGIN_TIME: Duration = Duration::from_secs(60);

/// How long running statements may take to finish when the server stops, and then to end. Docker
/// waits ten seconds in all.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const ENDING_TIME: Duration = Duration::from_secs(2);

/// More wait in the kernel's queue, where they take none of the descriptors that queries need.
const LOGINS_AT_ONCE: usize = 256;

pub(crate) struct Server {
    shared: Arc<Shared>,
    network: Network,
}

struct Shared {
    engine: Arc<Engine>,
    config: Arc<ListenerConfig>,
    tls: Option<Encryption>,
    places: Arc<Semaphore>,
    long_message_bytes: Arc<Semaphore>,
    queries: Handle,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Server {
    /// Listens on threads of its own. The caller's runtime runs the tasks of queries.
    pub(crate) async fn start(engine: Arc<Engine>, config: ListenerConfig) -> Result<Self> {
        config.logins.check_address(config.address)?;
        let (network, listener) = Network::listen("skein-wire", &config, engine.memory()).await?;
        let encryption =
            |tls: Tls| Encryption { acceptor: tls.acceptor("postgresql"), scram: tls.scram };
        let shared = Arc::new(Shared {
            long_message_bytes: link::long_message_bytes(engine.memory()),
            engine,
            tls: config.tls.clone().map(encryption),
            places: Arc::new(Semaphore::new(config.max_connections)),
            config: Arc::new(config),
            queries: Handle::current(),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
        });
        network.handle.spawn(shared.clone().listen(listener));
        Ok(Self { shared, network })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.network.address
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
                let _ = timeout(ENDING_TIME, connections.wait()).await;
            }
        };
        let _ = self.network.handle.spawn(drain).await;
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let logins = Arc::new(Semaphore::new(LOGINS_AT_ONCE));
        let accept = async || (logins.clone().acquire_owned().await, listener.accept().await);
        while let Some((Ok(login), accepted)) = self.draining.run_until_cancelled(accept()).await {
            match accepted {
                Ok((socket, peer)) => {
                    drop(self.connections.spawn(self.clone().serve(socket, peer, login)))
                }
                Err(error) => {
                    // Most likely there are no descriptors left, until some connection closes.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        login: OwnedSemaphorePermit,
    ) {
        let connecting = timeout(LOGIN_TIME, self.connect(socket, peer));
        if let Some(Ok(Some(connection))) = self.draining.run_until_cancelled(connecting).await {
            drop(login);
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
                let link =
                    Link::new(socket, output, (*backend).clone(), self.long_message_bytes.clone());
                let config = self.config.clone();
                return Some(Box::new(Connection::new(link, session, backend, config, place)));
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
        let role = self.engine.role_id(&startup.user).await?;
        handshake.authenticate(&startup.user, &self.config.logins).await?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            error!(TooManyConnections, "sorry, too many clients already (see --max-connections)")
        })?;
        if !startup.database.is_empty() && startup.database != DATABASE {
            let name = startup.database;
            bail!(InvalidCatalogName, "database \"{name}\" does not exist; use \"{DATABASE}\"");
        }
        let session = self.engine.session(&startup.user, &startup.settings).await?;
        // The password that was checked may be that of an earlier role of the same name.
        if session.role_id() != role {
            bail!(InvalidAuthorizationSpecification, "role \"{}\" was dropped", startup.user);
        }
        Ok(Some((startup.user, session, place)))
    }
}
