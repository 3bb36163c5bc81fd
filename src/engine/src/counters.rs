//! What an engine counts of its writes and its upkeep, for monitoring.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct WriteCounters {
    /// Rows that inserts have brought and that were committed.
    pub rows_taken: u64,
    /// Rows that inserts had brought when they, or their transactions, failed.
    pub rows_refused: u64,
    pub commits: Histogram,
    /// By the name of the step.
    pub upkeep_failures: BTreeMap<&'static str, u64>,
}

/// How long something took, each time.
#[derive(Clone, Default)]
pub struct Histogram {
    pub count: u64,
    pub sum: Duration,
    /// How many took no longer than each of [`Self::BUCKET_SECONDS`].
    pub cumulative_buckets: [u64; Self::BUCKET_SECONDS.len()],
}

impl Histogram {
    pub const BUCKET_SECONDS: [f64; 11] =
        [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];

    pub fn add(&mut self, took: Duration) {
        self.count += 1;
        self.sum += took;
        for (count, bound) in self.cumulative_buckets.iter_mut().zip(Self::BUCKET_SECONDS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }
}
