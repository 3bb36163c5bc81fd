//! Which workers there are, which of them answer, and whose each day is.
//!
//! Front ends do not talk to each other. Each looks the names up and asks the workers for itself,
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

const LOOK_EVERY: Duration = Duration::from_secs(1);
const CONNECT_WITHIN: Duration = Duration::from_secs(3);
pub(super) const PING_EVERY: Duration = Duration::from_secs(5);

/// A node that is silent for this long is lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Members {
    names: Vec<String>,
    tls: Option<ClientTlsConfig>,
    /// What each name stood for when it last had an answer.
    addresses: Mutex<HashMap<String, Vec<SocketAddr>>>,
    known: Mutex<BTreeMap<SocketAddr, Arc<Member>>>,
}

pub(super) struct Member {
    pub(super) address: SocketAddr,
    pub(super) url: Url,
    seed: u64,
    channel: Channel,
    /// `None` until it has been asked.
    is_live: Mutex<Option<bool>>,
}

/// Checks an entry of `--workers`. It may be empty, as a variable that a template left blank is.
pub fn worker_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_sound = |(host, port): (&str, &str)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    let is_taken = name.is_empty() || name.rsplit_once(':').is_some_and(is_sound);
    is_taken.then(|| name.into()).ok_or("not a HOST:PORT")
}

/// The position of the worker that a segment's day hashes to. A worker that joins or leaves changes
/// this only for the days that it takes or had.
pub(super) fn owner(workers: &[Arc<Member>], table: TableId, segment: &Segment) -> Option<usize> {
    let day = segment.day.map_or(segment.id.0.as_u128(), |day| day.num_days_from_ce() as u128);
    let key = [table.0.into_bytes(), day.to_le_bytes()];
    workers.iter().position_max_by_key(|worker| xxh3_64_with_seed(key.as_flattened(), worker.seed))
}

impl Members {
    /// Workers that do not answer yet are no error, but those that could never be used are.
    pub(super) async fn find(names: &[String], tls: Option<ClientTlsConfig>) -> Result<Arc<Self>> {
        let (addresses, known) = Default::default();
        let members = Arc::new(Self { names: names.into(), tls, addresses, known });
        members.look().await?;
        Ok(members)
    }

    pub(super) async fn watch(self: Arc<Self>) {
        let mut last = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let refusal = self.look().await.err().map(|error| error.message);
            if let Some(reason) = refusal.as_ref().filter(|_| refusal != last) {
                tracing::warn!(reason, "a worker is not used");
            }
            last = refusal;
        }
    }

    /// In order of address.
    pub(super) fn live(&self) -> Vec<Arc<Member>> {
        let known = self.known.lock();
        known.values().filter(|member| *member.is_live.lock() == Some(true)).cloned().collect()
    }

    async fn look(&self) -> Result<()> {
        let found = join_all(self.names.iter().map(|name| self.resolve(name))).await;
        let (mut known, mut outcome) = (BTreeMap::new(), Ok(()));
        for (name, addresses) in self.names.iter().zip(found) {
            for address in addresses {
                let old = self.known.lock().get(&address).cloned();
                match old.map_or_else(|| Member::new(name, address, self.tls.clone()), Ok) {
                    Ok(member) => drop(known.insert(address, member)),
                    Err(error) => outcome = Err(error.at(format_args!("worker {name}"))),
                }
            }
        }
        *self.known.lock() = known.clone();
        join_all(known.values().map(|member| member.ask())).await;
        outcome
    }

    async fn resolve(&self, name: &str) -> Vec<SocketAddr> {
        let found = tokio::net::lookup_host(name).await;
        let mut addresses = self.addresses.lock();
        match found {
            Ok(found) => {
                // A machine with an address of each kind is still one worker.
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

impl Member {
    fn new(name: &str, address: SocketAddr, tls: Option<ClientTlsConfig>) -> Result<Arc<Self>> {
        let unusable = |cause: &dyn std::error::Error| {
            error!(InvalidParameterValue, "cannot connect: {}", deepest_cause(cause))
        };
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let mut endpoint = (Endpoint::from_shared(url.clone())
            .map_err(|cause| unusable(&cause))?)
        .connect_timeout(CONNECT_WITHIN)
        .http2_keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PATIENCE)
        .keep_alive_while_idle(true)
        // Or a few idle cursors would use the window up, and stall every other stream.
        .initial_connection_window_size(i32::MAX as u32);
        match tls {
            Some(tls) => {
                let host = name.rsplit_once(':').map_or(name, |(host, _)| host);
                let tls = tls.domain_name(host.trim_matches(['[', ']'])).timeout(PATIENCE);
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

    async fn ask(&self) {
        let answer =
            timeout(PATIENCE, self.client().get_worker_info(GetWorkerInfoRequest {})).await;
        let fault = match answer {
            Ok(Ok(worker)) if worker.version == version() => None,
            Ok(Ok(worker)) => {
                Some(format!("it runs skein {}, and this is {}", worker.version, version()))
            }
            // A peer that turns TLS down, or is no worker, only hangs up.
            Ok(Err(error)) => Some(format!(
                "{}; is a worker there, and do its --cluster-* files match these?",
                deepest_cause(&error)
            )),
            Err(_) => Some("it does not answer".into()),
        };
        if self.is_live.lock().replace(fault.is_none()) != Some(fault.is_none()) {
            match fault {
                None => tracing::info!(address = %self.address, "a worker is in use"),
                Some(reason) => {
                    tracing::warn!(address = %self.address, reason, "a worker is not used")
                }
            }
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "worker {}", self.address)
    }
}

/// The transport's errors say only "transport error" themselves.
pub(super) fn deepest_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), deepest_cause)
}

/// Gives the library the connections that are kept here.
pub(super) struct Channels(pub(super) Arc<Members>);

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> PlanResult<Box<dyn WorkerChannel>> {
        let known = self.0.known.lock();
        let member = known.values().find(|member| member.url == *url);
        Ok(member.ok_or_else(|| exec_datafusion_err!("its name no longer lists it"))?.client())
    }
}
