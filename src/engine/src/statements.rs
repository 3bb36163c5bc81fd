//! The figures of `pg_stat_statements`: for each role, those of each shape of statement.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skein_planner::parser::text;

/// When there are this many entries, the twentieth that has been called least is dropped.
const MAX_ENTRIES: usize = 5000;
pub(crate) const MAX_TEXT_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct StatementStatistics(pub(crate) Mutex<HashMap<(String, u64), Entry>>);

/// Times are in milliseconds.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// The first statement of its shape, without its constants.
    pub(crate) query: String,
    pub(crate) calls: u64,
    pub(crate) rows: u64,
    pub(crate) total: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    /// The sum of the squared differences from the mean.
    pub(crate) spread: f64,
    /// The sum of the calls' shares that came from the cache.
    pub(crate) cached: f64,
}

/// One run of a statement.
pub(crate) struct Call {
    pub(crate) user: String,
    pub(crate) shape: u64,
    pub(crate) text: String,
    pub(crate) rows: u64,
}

impl StatementStatistics {
    pub(crate) fn record(&self, call: Call, time: Duration, cached_share: f64) {
        let (mut entries, time) = (self.0.lock(), time.as_secs_f64() * 1e3);
        if entries.len() >= MAX_ENTRIES {
            let mut by_calls: Vec<_> =
                entries.iter().map(|(key, own)| (own.calls, key.clone())).collect();
            for (_, key) in by_calls.select_nth_unstable(MAX_ENTRIES / 20).0 {
                entries.remove(key);
            }
        }
        let entry = entries.entry((call.user, call.shape)).or_insert_with(|| Entry {
            query: text::without_constants(&call.text),
            min: time,
            ..Entry::default()
        });
        let earlier_mean = entry.mean();
        (entry.calls, entry.rows) = (entry.calls + 1, entry.rows + call.rows);
        (entry.total, entry.min, entry.max) =
            (entry.total + time, entry.min.min(time), entry.max.max(time));
        entry.spread += (time - earlier_mean) * (time - entry.mean());
        entry.cached += cached_share;
    }
}

impl Entry {
    pub(crate) fn mean(&self) -> f64 {
        self.total / self.calls.max(1) as f64
    }
}
