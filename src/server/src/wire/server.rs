//! The listener: it admits connections, and drains them when the server stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use skein_base::error::{Result, SqlState, bail, error};
use skein_engine::environment::DATABASE;
use skein_engine::session::{Engine, Session};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::{self, ClientSocket};
use super::connection::Connection;
use super::startup::{Greeting, Handshake, TlsConfig};
use crate::listener::{ListenerConfig, ListenerRuntime, Tls, is_loopback};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// How long running statements may take to finish when the server stops, and then how long they
/// have to end once terminated. Docker waits ten seconds in all.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(2);

/// Further connections wait in the kernel's queue, where they use none of the file descriptors that
/// queries need.
const MAX_CONCURRENT_LOGINS: usize = 256;

pub(crate) struct Server {
    state: Arc<ServerState>,
    runtime: ListenerRuntime,
}

struct ServerState {
    engine: Arc<Engine>,
    config: Arc<ListenerConfig>,
    tls: Option<TlsConfig>,
    connection_slots: Arc<Semaphore>,
    long_message_budget: Arc<Semaphore>,
    connections: TaskTracker,
    draining: CancellationToken,
}

impl Server {
    /// Listens on threads of its own. The caller's runtime runs the tasks of queries.
    pub(crate) async fn start(engine: Arc<Engine>, config: ListenerConfig) -> Result<Self> {
        config.logins.check_address(config.address)?;
        let (runtime, listener) =
            ListenerRuntime::listen("skein-wire", &config, engine.memory()).await?;
        let tls_config =
            |tls: Tls| TlsConfig { acceptor: tls.acceptor("postgresql"), scram: tls.scram };
        let state = Arc::new(ServerState {
            long_message_budget: client::long_message_budget(engine.memory()),
            engine,
            tls: config.tls.clone().map(tls_config),
            connection_slots: Arc::new(Semaphore::new(config.max_connections)),
            config: Arc::new(config),
            connections: TaskTracker::new(),
            draining: CancellationToken::new(),
        });
        runtime.handle.spawn(state.clone().listen(listener));
        Ok(Self { state, runtime })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.runtime.address
    }

    /// Takes no more connections, lets running statements finish for a while, and ends the rest.
    pub(crate) async fn stop(self) {
        let ServerState { engine, connections, draining, .. } = &*self.state;
        draining.cancel();
        connections.close();
        let (engine, connections) = (engine.clone(), connections.clone());
        let drain = async move {
            if timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
                engine.activity().terminate_all();
                let _ = timeout(TERMINATE_TIMEOUT, connections.wait()).await;
            }
        };
        let _ = self.runtime.handle.spawn(drain).await;
    }
}

impl ServerState {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let logins = Arc::new(Semaphore::new(MAX_CONCURRENT_LOGINS));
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
        let connecting = timeout(LOGIN_TIMEOUT, self.connect(socket, peer));
        if let Some(Ok(Some(connection))) = self.draining.run_until_cancelled(connecting).await {
            drop(login);
            connection.serve(self.draining.clone()).await;
        }
    }

    async fn connect(&self, socket: TcpStream, peer: SocketAddr) -> Option<Box<Connection>> {
        socket.set_nodelay(true).ok()?;
        // Without keepalive probes, a client that vanished would keep its connection slot for ever.
        socket2::SockRef::from(&socket).set_keepalive(true).ok()?;
        let mut handshake = Handshake::begin(socket, self.tls.as_ref()).await.ok()?;
        let admitted = self.admit(&mut handshake, peer).await;
        let Handshake { mut socket, mut output, .. } = handshake;
        match admitted {
            Ok(Some((user, session, slot))) => {
                let backend = self.engine.activity().register(session.pid(), user, peer);
                let client = ClientSocket::new(
                    socket,
                    output,
                    (*backend).clone(),
                    self.long_message_budget.clone(),
                );
                let config = self.config.clone();
                return Some(Box::new(Connection::new(client, session, backend, config, slot)));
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

    /// Logs the client in and takes a connection slot. Returns `None` for a cancel request, which
    /// gets no answer.
    async fn admit(
        &self,
        handshake: &mut Handshake,
        peer: SocketAddr,
    ) -> Result<Option<(String, Session, OwnedSemaphorePermit)>> {
        let startup = match handshake.greeting()? {
            Greeting::Startup(startup) => startup,
            Greeting::Cancel { pid, secret } => {
                let backend = self.engine.activity().find(pid);
                backend.filter(|backend| backend.secret == secret).inspect(|found| found.cancel());
                return Ok(None);
            }
        };
        // A cancel request is exempt, because most clients never encrypt theirs.
        if !handshake.is_encrypted && self.tls.is_some() {
            check_plaintext(peer, self.config.allow_plaintext)?;
        }
        let role = self.engine.role_id(&startup.user).await?;
        handshake.authenticate(&startup.user, &self.config.logins).await?;
        let slot = self.connection_slots.clone().try_acquire_owned().map_err(|_| {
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
        Ok(Some((startup.user, session, slot)))
    }
}

/// Whether a server with a certificate takes a plain connection from `peer`.
fn check_plaintext(peer: SocketAddr, allow_plaintext: bool) -> Result<()> {
    if !allow_plaintext && !is_loopback(peer.ip()) {
        bail!(
            InvalidAuthorizationSpecification,
            "a connection from another machine must use TLS: set sslmode=verify-full, or start \
             the server with --allow-plaintext"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plaintext_is_for_loopback_unless_it_is_allowed() {
        let check = |peer: &str, allow| check_plaintext(peer.parse().unwrap(), allow);
        for peer in ["127.0.0.1:1", "127.8.9.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            check(peer, false).unwrap();
        }
        for peer in ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"] {
            assert_eq!(check(peer, false).unwrap_err().state.code(), "28000");
            check(peer, true).unwrap();
        }
    }
}
