//! Counters of clients' statements and requests, for `/metrics`.

use std::collections::BTreeMap;
use std::time::Duration;

use skein_base::error::SqlState;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    pub(crate) statements: u64,
    pub(crate) time: Duration,
    /// How many statements took no longer than each of [`Self::SECONDS`].
    pub(crate) cumulative_buckets: [u64; Self::BUCKET_SECONDS.len()],
    /// Errors sent on the wire, by SQLSTATE.
    pub(crate) errors: BTreeMap<&'static str, u64>,
    /// Answered HTTP requests, by status.
    pub(crate) http_requests: BTreeMap<u16, u64>,
}

impl Counters {
    pub(crate) const BUCKET_SECONDS: [f64; 11] =
        [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];

    pub(crate) fn add_statement(&mut self, took: Duration) {
        self.statements += 1;
        self.time += took;
        for (count, bound) in self.cumulative_buckets.iter_mut().zip(Self::BUCKET_SECONDS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }

    pub(crate) fn add_error(&mut self, state: SqlState) {
        *self.errors.entry(state.code()).or_default() += 1;
    }
}
