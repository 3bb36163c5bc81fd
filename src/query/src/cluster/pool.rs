//! Worker discovery, health checks, and the assignment of days to workers.
//!
//! Front ends do not talk to each other. Each resolves the names and checks the workers for itself,
//! and they agree on a day's owner whenever they see the same workers.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::Datelike;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result as PlanResult;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::error::{Result, error};
use skein_catalog::{Segment, TableId};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::tls::require_loopback;
use super::version;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// A node that is silent for this long is lost.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// The workers that a front end knows of, live or not.
pub(super) struct WorkerPool {
    names: Vec<String>,
    tls: Option<ClientTlsConfig>,
    /// The addresses that each name last resolved to.
    addresses: Mutex<HashMap<String, Vec<SocketAddr>>>,
    known: Mutex<BTreeMap<SocketAddr, Arc<RemoteWorker>>>,
}

/// A front end's connection to one worker.
pub(super) struct RemoteWorker {
    pub(super) address: SocketAddr,
    pub(super) url: Url,
    /// Seeds this worker's hash in [`owner`].
    seed: u64,
    channel: Channel,
    /// `None` until the first health check.
    is_live: Mutex<Option<bool>>,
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

/// The index of the worker that a segment's day hashes to. This is rendezvous hashing: a worker
/// that joins or leaves moves only the days that it takes or had.
pub(super) fn owner(
    workers: &[Arc<RemoteWorker>],
    table: TableId,
    segment: &Segment,
) -> Option<usize> {
    let day = segment.day.map_or(segment.id.0.as_u128(), |day| day.num_days_from_ce() as u128);
    let key = [table.0.into_bytes(), day.to_le_bytes()];
    workers.iter().position_max_by_key(|worker| xxh3_64_with_seed(key.as_flattened(), worker.seed))
}

impl WorkerPool {
    /// Resolves `names` and checks each worker once. A worker that does not answer yet is no error,
    /// but one that could never be used is.
    pub(super) async fn find(names: &[String], tls: Option<ClientTlsConfig>) -> Result<Arc<Self>> {
        let (addresses, known) = Default::default();
        let pool = Arc::new(Self { names: names.into(), tls, addresses, known });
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
        known.values().filter(|worker| *worker.is_live.lock() == Some(true)).cloned().collect()
    }

    async fn refresh(&self) -> Result<()> {
        let found = join_all(self.names.iter().map(|name| self.resolve(name))).await;
        let (mut known, mut outcome) = (BTreeMap::new(), Ok(()));
        for (name, addresses) in self.names.iter().zip(found) {
            for address in addresses {
                let old = self.known.lock().get(&address).cloned();
                match old.map_or_else(|| RemoteWorker::new(name, address, self.tls.clone()), Ok) {
                    Ok(worker) => drop(known.insert(address, worker)),
                    Err(error) => outcome = Err(error.at(format_args!("worker {name}"))),
                }
            }
        }
        *self.known.lock() = known.clone();
        join_all(known.values().map(|worker| worker.check_health())).await;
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
    fn new(name: &str, address: SocketAddr, tls: Option<ClientTlsConfig>) -> Result<Arc<Self>> {
        let unusable = |cause: &dyn std::error::Error| {
            error!(InvalidParameterValue, "cannot connect: {}", root_cause(cause))
        };
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let mut endpoint = (Endpoint::from_shared(url.clone())
            .map_err(|cause| unusable(&cause))?)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(PEER_TIMEOUT)
        .keep_alive_while_idle(true)
        // With a smaller window, a few idle cursors would use it up and stall every other stream.
        .initial_connection_window_size(i32::MAX as u32);
        match tls {
            Some(tls) => {
                let host = name.rsplit_once(':').map_or(name, |(host, _)| host);
                let tls = tls.domain_name(host.trim_matches(['[', ']'])).timeout(PEER_TIMEOUT);
                endpoint = endpoint.tls_config(tls).map_err(|cause| unusable(&cause))?;
            }
            None => require_loopback(address)?,
        }
        Ok(Arc::new(Self {
            address,
            url: url.parse().map_err(|cause| unusable(&cause))?,
            seed: xxh3_64(address.to_string().as_bytes()),
            channel: endpoint.connect_lazy(),
            is_live: Mutex::default(),
        }))
    }

    fn client(&self) -> Box<dyn WorkerChannel> {
        create_worker_client(BoxCloneSyncChannel::new(self.channel.clone()))
    }

    async fn check_health(&self) {
        let answer =
            timeout(PEER_TIMEOUT, self.client().get_worker_info(GetWorkerInfoRequest {})).await;
        let problem = match answer {
            Ok(Ok(worker)) if worker.version == version() => None,
            Ok(Ok(worker)) => {
                Some(format!("it runs skein {}, and this is {}", worker.version, version()))
            }
            // A peer that rejects the TLS handshake, or is no worker, only hangs up.
            Ok(Err(error)) => Some(format!(
                "{}; is a worker there, and do its --cluster-* files match these?",
                root_cause(&error)
            )),
            Err(_) => Some("it does not answer".into()),
        };
        if self.is_live.lock().replace(problem.is_none()) != Some(problem.is_none()) {
            match problem {
                None => tracing::info!(address = %self.address, "a worker is in use"),
                Some(reason) => {
                    tracing::warn!(address = %self.address, reason, "a worker is not used")
                }
            }
        }
    }
}

impl fmt::Display for RemoteWorker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "worker {}", self.address)
    }
}

/// The message of the innermost cause. tonic's own errors say only "transport error".
pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Gives datafusion-distributed the pool's connections.
pub(super) struct PoolChannelResolver(pub(super) Arc<WorkerPool>);

#[async_trait]
impl ChannelResolver for PoolChannelResolver {
    async fn get_worker_client_for_url(&self, url: &Url) -> PlanResult<Box<dyn WorkerChannel>> {
        let known = self.0.known.lock();
        let worker = known.values().find(|worker| worker.url == *url);
        Ok(worker.ok_or_else(|| exec_datafusion_err!("its name no longer lists it"))?.client())
    }
}
