//! Which reservations are granted.
//!
//! A reservation that can spill may hold twice what it leaves free. So one alone gets most of the
//! memory, several converge on equal shares, and a new one always finds room, with no list of who
//! is asking. A reservation that cannot spill is refused only when resident memory is high as well,
//! since DataFusion counts a shared buffer once for every batch that points into it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

use super::limits::BASELINE_BYTES;
use super::{Gauges, RESERVE_PERCENT, SPILL_PERCENT};

/// With less than this, an operator could not even merge what it has spilled.
const MIN_SPILLABLE_BYTES: usize = 40 << 20;

/// One query's reservations in a budget.
#[derive(Debug)]
pub(super) struct Pool {
    pub(super) gauges: Arc<Gauges>,
    reserved: AtomicUsize,
    /// Set when the query is to fail, so that it stops even between yields.
    pub(super) is_closed: AtomicBool,
}

impl Pool {
    pub(super) fn new(gauges: Arc<Gauges>) -> Arc<Self> {
        Arc::new(Self { gauges, reserved: AtomicUsize::new(0), is_closed: AtomicBool::new(false) })
    }
}

impl Gauges {
    pub(super) fn room(&self, reservation: &MemoryReservation) -> usize {
        let of_others = self.reserved.load(Relaxed).saturating_sub(reservation.size());
        let of_all = (self.limit - BASELINE_BYTES) / 100 * SPILL_PERCENT;
        let room = of_all.saturating_sub(of_others) / 3 * 2;
        let cap = if self.is_short.load(Relaxed) { self.percent(3) } else { usize::MAX };
        room.min(cap).max(MIN_SPILLABLE_BYTES.min(self.percent(10)))
    }

    fn grants(&self, reservation: &MemoryReservation, more: usize) -> bool {
        let held = reservation.size();
        let wanted = held.saturating_add(more);
        // Growth is judged in steps, since operators adjust their reservations by a little at
        // points where they cannot spill.
        let step = self.limit / 128;
        if wanted / step == held / step {
            return true;
        }
        if reservation.consumer().can_spill() && held > 0 {
            // A partial aggregate that is refused emits its groups, and meanwhile holds them with
            // no reservation.
            let is_partial_aggregate = reservation.consumer().name().starts_with("Partial");
            return wanted <= self.room(reservation) / if is_partial_aggregate { 4 } else { 1 };
        }
        let used = self.reserved.load(Relaxed).min(self.working.load(Relaxed));
        // A small query does not fail for a large one's sake.
        wanted <= self.percent(3) || used.saturating_add(more) <= self.percent(RESERVE_PERCENT)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "skein"
    }

    fn grow(&self, _: &MemoryReservation, more: usize) {
        self.reserved.fetch_add(more, Relaxed);
        self.gauges.reserved.fetch_add(more, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        self.reserved.fetch_sub(less, Relaxed);
        self.gauges.reserved.fetch_sub(less, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let is_closed = self.is_closed.load(Relaxed) && !consumer.can_spill();
        if is_closed || !self.gauges.grants(reservation, more) {
            let (name, limit) =
                (consumer.name().split('[').next().unwrap_or(""), self.gauges.describe_limit());
            let message = format!("out of memory: {name} needs more than is left of {limit}");
            return Err(DataFusionError::ResourcesExhausted(message));
        }
        self.grow(reservation, more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.gauges.limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.gauges.describe_limit())
    }
}
