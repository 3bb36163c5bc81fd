//! Which reservations are granted.
//!
//! One that can spill may hold twice what it leaves free. So one alone gets most of the memory, any
//! number of them settle at equal shares, and a newcomer always finds room, with no list of who is
//! asking. One that cannot spill is refused only when resident memory bears the reservations out,
//! since DataFusion counts a shared buffer once for every batch that points into it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

use super::{PROGRAM, RESERVING, SPILLING, budget};

/// With less than this, an operator could not even merge what it has spilled.
const FEW_BATCHES: usize = 40 << 20;

/// The budget as one query draws on it.
#[derive(Debug, Default)]
pub(super) struct Pool {
    reserved: AtomicUsize,
    /// Set when the query is to fail, so that it stops even between yields.
    pub(super) is_closed: AtomicBool,
}

/// How many bytes a reservation that can spill may hold now, counting those that it has.
pub fn room(reservation: &MemoryReservation) -> usize {
    let budget = budget();
    let of_others = budget.reserved.load(Relaxed).saturating_sub(reservation.size());
    let of_all = (budget.limit - PROGRAM) / 100 * SPILLING;
    let room = of_all.saturating_sub(of_others) / 3 * 2;
    let most = if budget.is_short.load(Relaxed) { budget.share(3) } else { usize::MAX };
    room.min(most).max(FEW_BATCHES.min(budget.share(10)))
}

/// Growth is judged only when it passes a multiple of this. Operators adjust their reservations by
/// a little at points where they cannot spill.
fn step() -> usize {
    budget().limit / 128
}

fn grants(reservation: &MemoryReservation, more: usize) -> bool {
    let (budget, held) = (budget(), reservation.size());
    let wanted = held.saturating_add(more);
    if wanted / step() == held / step() {
        return true;
    }
    if reservation.consumer().can_spill() && held > 0 {
        // When it is refused it passes its groups on, and holds them meanwhile with no reservation.
        let is_partial_aggregate = reservation.consumer().name().starts_with("Partial");
        return wanted <= room(reservation) / if is_partial_aggregate { 4 } else { 1 };
    }
    let used = budget.reserved.load(Relaxed).min(budget.working.load(Relaxed));
    // A small query does not fail for a large one's sake.
    wanted <= budget.share(3) || used.saturating_add(more) <= budget.share(RESERVING)
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "skein"
    }

    fn grow(&self, _: &MemoryReservation, more: usize) {
        self.reserved.fetch_add(more, Relaxed);
        budget().reserved.fetch_add(more, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        self.reserved.fetch_sub(less, Relaxed);
        budget().reserved.fetch_sub(less, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let is_closed = self.is_closed.load(Relaxed) && !consumer.can_spill();
        if is_closed || !grants(reservation, more) {
            let (name, limit) = (consumer.name().split('[').next().unwrap_or(""), budget().name());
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
        MemoryLimit::Finite(budget().limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&budget().name())
    }
}
