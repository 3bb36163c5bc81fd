//! Worker discovery and health checks.
//!
//! Front ends do not talk to each other. Each resolves the names and checks the workers for itself.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::GetWorkerInfoRequest;
use futures::future::join_all;
use parking_lot::Mutex;
use skein_base::error::Result;
use tokio::time::timeout;
use tonic::transport::ClientTlsConfig;
use url::Url;

use super::connections::{Connections, PEER_TIMEOUT, root_cause};
use super::version::{memory_limit, version};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// The workers that a front end knows of, live or not.
pub(super) struct WorkerPool {
    names: Vec<String>,
    pub(super) connections: Arc<Connections>,
    /// The addresses that each name last resolved to.
    addresses: Mutex<HashMap<String, Vec<SocketAddr>>>,
    known: Mutex<BTreeMap<SocketAddr, Arc<RemoteWorker>>>,
}

pub(super) struct RemoteWorker {
    pub(super) address: SocketAddr,
    pub(super) url: Url,
    health: Mutex<Health>,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Unchecked,
    Live { memory_limit: usize },
    Down,
}

/// Validates an entry of `--workers`. An empty entry is allowed, since a template may leave its
/// variable blank.
pub fn worker_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_host_and_port = |(host, port): (&str, &str)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    let is_valid = name.is_empty() || name.rsplit_once(':').is_some_and(is_host_and_port);
    is_valid.then(|| name.into()).ok_or("not a HOST:PORT")
}

impl WorkerPool {
    /// Resolves `names` and checks each worker once. A worker that does not answer yet is no error,
    /// but one that could never be used is.
    pub(super) async fn find(names: &[String], tls: Option<ClientTlsConfig>) -> Result<Arc<Self>> {
        let (addresses, known) = Default::default();
        let connections = Connections::new(tls);
        let pool = Arc::new(Self { names: names.into(), connections, addresses, known });
        pool.refresh().await?;
        Ok(pool)
    }

    /// Refreshes the pool for ever, and logs an error only when it differs from the last.
    pub(super) async fn watch(self: Arc<Self>) {
        let mut last = None;
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            let failure = self.refresh().await.err().map(|error| error.message);
            if let Some(reason) = failure.as_ref().filter(|_| failure != last) {
                tracing::warn!(reason, "a worker is not used");
            }
            last = failure;
        }
    }

    /// The workers that passed their last health check, in order of address.
    pub(super) fn live(&self) -> Vec<Arc<RemoteWorker>> {
        let known = self.known.lock();
        known.values().filter(|worker| worker.memory_limit().is_some()).cloned().collect()
    }

    async fn refresh(&self) -> Result<()> {
        let found = join_all(self.names.iter().map(|name| self.resolve(name))).await;
        let (mut known, mut outcome) = (BTreeMap::new(), Ok(()));
        for (name, addresses) in self.names.iter().zip(found) {
            for address in addresses {
                let old = self.known.lock().get(&address).cloned();
                match old.map_or_else(|| RemoteWorker::new(name, address, &self.connections), Ok) {
                    Ok(worker) => drop(known.insert(address, worker)),
                    Err(error) => outcome = Err(error.at(format_args!("worker {name}"))),
                }
            }
        }
        *self.known.lock() = known.clone();
        join_all(known.values().map(|worker| worker.check_health(&self.connections))).await;
        outcome
    }

    async fn resolve(&self, name: &str) -> Vec<SocketAddr> {
        let found = tokio::net::lookup_host(name).await;
        let mut addresses = self.addresses.lock();
        match found {
            Ok(found) => {
                // A machine with both an IPv4 and an IPv6 address is still one worker.
                let (v4, v6): (Vec<_>, _) = found.partition(SocketAddr::is_ipv4);
                addresses.insert(name.into(), if v4.is_empty() { v6 } else { v4 });
            }
            Err(error) if !addresses.contains_key(name) => {
                tracing::warn!(name, %error, "a name of workers has no address yet");
            }
            Err(_) => {}
        }
        addresses.entry(name.into()).or_default().clone()
    }
}

impl RemoteWorker {
    fn new(name: &str, address: SocketAddr, connections: &Connections) -> Result<Arc<Self>> {
        let url = connections.url(name, address)?;
        connections.client(&url)?;
        Ok(Arc::new(Self { address, url, health: Mutex::new(Health::Unchecked) }))
    }

    /// `None` unless the worker passed its last health check.
    pub(super) fn memory_limit(&self) -> Option<usize> {
        let Health::Live { memory_limit } = *self.health.lock() else { return None };
        Some(memory_limit)
    }

    async fn check_health(&self, connections: &Connections) {
        let answer = self.ask(connections).await;
        let health =
            answer.as_ref().map_or(Health::Down, |&memory_limit| Health::Live { memory_limit });
        match answer {
            _ if std::mem::replace(&mut *self.health.lock(), health) == health => {}
            Ok(_) => tracing::info!(address = %self.address, "a worker is in use"),
            Err(reason) => tracing::warn!(address = %self.address, reason, "a worker is not used"),
        }
    }

    /// The worker's memory limit, or why it cannot be used.
    async fn ask(&self, connections: &Connections) -> Result<usize, String> {
        let mut client = connections.client(&self.url).map_err(|error| error.message)?;
        match timeout(PEER_TIMEOUT, client.get_worker_info(GetWorkerInfoRequest {})).await {
            Ok(Ok(worker)) => memory_limit(&worker.version).ok_or_else(|| {
                format!("it runs skein {}, and this is {}", worker.version, version())
            }),
            // A peer that rejects the TLS handshake, or is no worker, only hangs up.
            Ok(Err(error)) => Err(format!(
                "{}; is a worker there, and do its --cluster-* files match these?",
                root_cause(&error)
            )),
            Err(_) => Err("it does not answer".into()),
        }
    }
}

impl fmt::Display for RemoteWorker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "worker {}", self.address)
    }
}
