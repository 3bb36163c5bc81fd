//! What one address may take of the collector: a rate of events, and a share of the connections.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use skein_base::error::error;
use skein_ingest::TrustedProxies;

use crate::http::error::ErrorResponse;
use crate::listener::is_loopback;

const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(1000).expect("it is not zero");

/// An address that has been quiet may send this many seconds' events at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("it is not zero");

/// After so many requests, the addresses that have been quiet are forgotten.
const REQUESTS_PER_SWEEP: usize = 1 << 14;

pub(in crate::http) struct Limits {
    pub(super) proxies: TrustedProxies,
    rates: DefaultKeyedRateLimiter<IpAddr>,
    burst: NonZeroU32,
    /// An untrusted proxy on this machine would have all its clients limited as one.
    spares_loopback: bool,
    requests: AtomicUsize,
    /// Each connection holds a clone of its address's entry.
    connections: Mutex<HashMap<IpAddr, Arc<()>>>,
    max_connections: usize,
}

impl Limits {
    pub(super) fn new(
        rate: Option<NonZeroU32>,
        proxies: TrustedProxies,
        max_connections: usize,
    ) -> Self {
        let (spares_loopback, rate) = (rate.is_none(), rate.unwrap_or(DEFAULT_RATE));
        let (burst, (requests, connections)) =
            (rate.saturating_mul(BURST_SECONDS), Default::default());
        let rates = RateLimiter::keyed(Quota::per_second(rate).allow_burst(burst));
        Self { proxies, rates, burst, spares_loopback, requests, connections, max_connections }
    }

    pub(super) fn admit_events(&self, client: IpAddr, count: usize) -> Result<(), ErrorResponse> {
        let Some(count) = NonZeroU32::new(count as u32)
            .filter(|_| !(self.spares_loopback && is_loopback(client)))
        else {
            return Ok(());
        };
        if self.requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(REQUESTS_PER_SWEEP) {
            self.rates.retain_recent();
        }
        match self.rates.check_key_n(&network(client), count) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => {
                let error = error!(
                    TooManyConnections,
                    "this address sends more events than --collect-rate allows"
                );
                Err(ErrorResponse { status: StatusCode::TOO_MANY_REQUESTS, error })
            }
            Err(_) => {
                Err(error!(ProgramLimitExceeded, "a batch may have {} calls", self.burst).into())
            }
        }
    }

    /// What a connection holds while it lasts. `None` if its peer already has a quarter of them all.
    pub(in crate::http) fn admit_connection(&self, peer: IpAddr) -> Option<Arc<()>> {
        let mut connections = self.connections.lock();
        if connections.len() > 2 * self.max_connections {
            connections.retain(|_, held| Arc::strong_count(held) > 1);
        }
        let held = connections.entry(network(peer)).or_default();
        let is_shared = is_loopback(peer) || self.proxies.contains(peer);
        (is_shared || Arc::strong_count(held) <= self.max_connections.div_ceil(4))
            .then(|| held.clone())
    }
}

/// One customer of a provider has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
