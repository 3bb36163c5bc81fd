//! Keeps queries from allocating faster than the monitor measures.
//!
//! Each measurement is good for as long as it would take to fill the memory that was left. After
//! that, work waits at its next checkpoint for a new one. So the ceiling holds even if the monitor
//! is kept from running, and a failed query, which is dropped only while it waits, stops at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// About how fast a few cores can make fresh pages resident.
const BYTES_PER_MICROSECOND: usize = 4000;

#[derive(Debug)]
pub(super) struct Headroom {
    began: Instant,
    /// When the last measurement ceases to be good, in microseconds since `began`.
    good_until: AtomicU64,
    measured: Notify,
}

impl Default for Headroom {
    fn default() -> Self {
        Self { began: Instant::now(), good_until: AtomicU64::new(0), measured: Notify::new() }
    }
}

impl Headroom {
    /// Records that `bytes` are left, and says how long they are sure to last.
    pub(super) fn set(&self, bytes: usize) -> Duration {
        let micros = (bytes / BYTES_PER_MICROSECOND) as u64;
        self.good_until.store(self.now() + micros, Relaxed);
        self.measured.notify_waiters();
        Duration::from_micros(micros)
    }

    pub(super) fn may_be_spent(&self) -> bool {
        self.now() >= self.good_until.load(Relaxed)
    }

    pub(super) async fn next_measurement(&self) {
        self.measured.notified().await;
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}
