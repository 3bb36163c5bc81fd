//! Counters of clients' statements and requests, for `/metrics`.

use std::collections::BTreeMap;

use skein_base::error::SqlState;
use skein_engine::counters::Histogram;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    pub(crate) statements: Histogram,
    /// Errors sent on the wire, by SQLSTATE.
    pub(crate) errors: BTreeMap<&'static str, u64>,
    /// Answered HTTP requests, by status.
    pub(crate) http_requests: BTreeMap<u16, u64>,
}

impl Counters {
    pub(crate) fn add_error(&mut self, state: SqlState) {
        *self.errors.entry(state.code()).or_default() += 1;
    }
}
