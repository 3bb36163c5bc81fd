//! The thread that holds resident memory to the limit.
//!
//! Reservations miss much: decoded columns in use, slices being computed, series, the results of
//! functions. So the process is measured, and what is over is taken first from the allocator's
//! spare pages, then from the caches and last from a query.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{Account, Budget, Gauges, PRESSURE_PERCENT};
use crate::cache::Cache;
use crate::error::Result;

/// The time between measurements, which is shorter when little memory is left.
const MAX_TICK: Duration = Duration::from_millis(20);
const MIN_TICK: Duration = Duration::from_millis(2);

/// How long memory may be over the limit, as it is while a hash table doubles, and how long a
/// failed query has to let go before another is chosen.
const GRACE: Duration = Duration::from_millis(500);

/// Past this share of the limit a query is failed at once.
const CEILING_PERCENT: usize = 110;

/// The caches always keep this share of the limit, which holds a dashboard's results.
const MIN_CACHE_PERCENT: usize = 5;

/// To fail a query that holds less than this share of the limit would not help.
const MIN_VICTIM_PERCENT: usize = 5;

/// The memory of the machine or, if that is less, of the process's control group.
pub(super) fn installed() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let group = measure(&mut system).and_then(Process::cgroup_limits);
    Some(group.map_or(u64::MAX, |group| group.total_memory).min(system.total_memory()))
}

fn measure(system: &mut System) -> Option<&Process> {
    let pid = Pid::from_u32(std::process::id());
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    system.process(pid)
}

pub(super) fn start(budget: Weak<Budget>) -> Result<()> {
    let system = System::new().map_err(|error| std::io::Error::other(error.to_string()))?;
    let run = move || {
        let mut monitor = Monitor { system, unreserved: 0, over_since: None, last_failure: None };
        while let Some(safe_for) = budget.upgrade().map(|budget| monitor.tick(&budget)) {
            std::thread::sleep((safe_for / 2).clamp(MIN_TICK, MAX_TICK));
        }
    };
    Ok(std::thread::Builder::new().name("skein-memory".into()).spawn(run).map(drop)?)
}

struct Monitor {
    system: System,
    /// Resident memory that is neither cached nor reserved.
    unreserved: usize,
    over_since: Option<Instant>,
    last_failure: Option<Instant>,
}

impl Monitor {
    /// Returns the least time in which memory could reach the ceiling.
    fn tick(&mut self, budget: &Budget) -> Duration {
        let gauges = &*budget.gauges;
        let caches = upgrade_all(&budget.caches);
        let resident = self.relieve(gauges, &caches);
        let working = resident.saturating_sub(caches.iter().map(|cache| cache.bytes()).sum());
        gauges.resident.store(resident, Relaxed);
        gauges.working.store(working, Relaxed);
        gauges
            .is_short
            .store(working > gauges.percent(PRESSURE_PERCENT - MIN_CACHE_PERCENT), Relaxed);

        let unreserved = working.saturating_sub(gauges.reserved.load(Relaxed));
        let growth =
            unreserved as isize - std::mem::replace(&mut self.unreserved, unreserved) as isize;
        let accounts = upgrade_all(&budget.accounts);
        for account in accounts.iter().filter(|account| account.is_running()) {
            account.growth.store((account.growth.load(Relaxed) + growth).max(0), Relaxed);
        }

        // What the caches can still give is on its way back.
        let needed = resident.min(working + gauges.percent(MIN_CACHE_PERCENT));
        self.over_since =
            (needed > gauges.limit).then(|| self.over_since.unwrap_or_else(Instant::now));
        let is_past = |moment: Instant| moment.elapsed() > GRACE;
        if (self.over_since.is_some_and(is_past) || needed > gauges.percent(CEILING_PERCENT))
            && self.last_failure.is_none_or(is_past)
            && let Some(account) = largest(gauges, &accounts)
        {
            tracing::warn!(resident, limit = gauges.limit, "out of memory; failing a query");
            account.close();
            self.last_failure = Some(Instant::now());
        }
        gauges.headroom.set(gauges.percent(CEILING_PERCENT).saturating_sub(needed))
    }

    /// Frees what can be freed if memory is under pressure, and says how much is resident then.
    fn relieve(&mut self, gauges: &Gauges, caches: &[Arc<Cache>]) -> usize {
        let resident = self.resident();
        if resident <= gauges.percent(PRESSURE_PERCENT) {
            return resident;
        }
        mimalloc::collect(true);
        if let excess @ 1.. = self.resident().saturating_sub(gauges.percent(PRESSURE_PERCENT)) {
            for cache in caches {
                // Somewhat more than is over, so that this is not needed at every tick.
                let kept = cache.bytes().saturating_sub(excess + gauges.percent(2));
                futures::executor::block_on(
                    cache.shrink_to(kept.max(gauges.percent(MIN_CACHE_PERCENT))),
                );
            }
            mimalloc::collect(true);
        }
        self.resident()
    }

    fn resident(&mut self) -> usize {
        measure(&mut self.system).map_or(0, |process| process.memory() as usize)
    }
}

fn upgrade_all<T>(all: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    let mut all = all.lock();
    all.retain(|one| one.strong_count() > 0);
    all.iter().filter_map(Weak::upgrade).collect()
}

/// The query that holds the most memory, if that is enough to be worth failing it.
///
/// Unreserved memory has no owner on record. It is counted for the youngest query that was running
/// through nearly all of its growth: an older one ran for a while without causing any.
fn largest<'a>(gauges: &Gauges, accounts: &'a [Arc<Account>]) -> Option<&'a Arc<Account>> {
    let open = || accounts.iter().filter(|account| !account.is_closed());
    let growth = |account: &Account| account.growth.load(Relaxed) as usize;
    let max_growth = open().map(|account| growth(account)).max()?;
    let suspect = open().rfind(|account| growth(account) >= max_growth / 10 * 9)?;
    let size = |account: &Arc<Account>| {
        account.pool.reserved() + if Arc::ptr_eq(account, suspect) { growth(account) } else { 0 }
    };
    let largest = open().max_by_key(|account| size(account))?;
    (size(largest) >= gauges.percent(MIN_VICTIM_PERCENT)).then_some(largest)
}
