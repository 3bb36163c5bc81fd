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

use super::{Account, CROWDED, budget};
use crate::cache::Cache;
use crate::error::Result;

const TICK: Duration = Duration::from_millis(20);

/// How long memory may be over the limit, as it is while a hash table doubles, and how long a
/// failed query has to let go before another is chosen.
const GRACE: Duration = Duration::from_millis(500);

/// In percent of the limit: past this there is no grace.
const CEILING: usize = 110;

/// In percent of the limit: the caches keep this much, which is a dashboard's results.
const LEAST_CACHES: usize = 5;

/// In percent of the limit: to fail a query that holds less would not help.
const LEAST_GREED: usize = 5;

#[derive(Default)]
pub(super) struct Watched {
    pub(super) caches: Mutex<Vec<Weak<Cache>>>,
    /// Oldest first.
    pub(super) accounts: Mutex<Vec<Weak<Account>>>,
}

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

pub(super) fn start() -> Result<()> {
    let system = System::new().map_err(|error| std::io::Error::other(error.to_string()))?;
    let watch = || {
        let mut watcher = Watcher { system, unreserved: 0, over_since: None, last_failure: None };
        loop {
            watcher.look();
            std::thread::sleep(TICK);
        }
    };
    Ok(std::thread::Builder::new().name("skein-memory".into()).spawn(watch).map(drop)?)
}

struct Watcher {
    system: System,
    /// Resident memory that is neither cached nor reserved.
    unreserved: usize,
    over_since: Option<Instant>,
    last_failure: Option<Instant>,
}

impl Watcher {
    fn look(&mut self) {
        let budget = budget();
        let caches = living(&budget.watched.caches);
        let resident = self.relieve(&caches);
        let working = resident.saturating_sub(caches.iter().map(|cache| cache.bytes()).sum());
        budget.resident.store(resident, Relaxed);
        budget.working.store(working, Relaxed);
        budget.is_short.store(working > budget.share(CROWDED - LEAST_CACHES), Relaxed);

        let unreserved = working.saturating_sub(budget.reserved.load(Relaxed));
        let growth =
            unreserved as isize - std::mem::replace(&mut self.unreserved, unreserved) as isize;
        let accounts = living(&budget.watched.accounts);
        for account in accounts.iter().filter(|account| account.is_at_work()) {
            account.growth.store((account.growth.load(Relaxed) + growth).max(0), Relaxed);
        }

        // What the caches can still give is on its way back.
        let needed = resident.min(working + budget.share(LEAST_CACHES));
        self.over_since =
            (needed > budget.limit).then(|| self.over_since.unwrap_or_else(Instant::now));
        let is_past = |moment: Instant| moment.elapsed() > GRACE;
        if (self.over_since.is_some_and(is_past) || needed > budget.share(CEILING))
            && self.last_failure.is_none_or(is_past)
            && let Some(account) = greediest(&accounts)
        {
            tracing::warn!(resident, limit = budget.limit, "out of memory; failing a query");
            account.close();
            self.last_failure = Some(Instant::now());
        }
    }

    /// Frees what can be freed if memory is crowded, and says how much is resident then.
    fn relieve(&mut self, caches: &[Arc<Cache>]) -> usize {
        let (budget, resident) = (budget(), self.resident());
        if resident <= budget.share(CROWDED) {
            return resident;
        }
        // In KiB. Until now it has given back only whole huge pages, which is quicker.
        mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
        mimalloc::collect(true);
        if let excess @ 1.. = self.resident().saturating_sub(budget.share(CROWDED)) {
            for cache in caches {
                // Somewhat more than is over, so that this is not needed at every tick.
                let kept = cache.bytes().saturating_sub(excess + budget.share(2));
                futures::executor::block_on(cache.shrink_to(kept.max(budget.share(LEAST_CACHES))));
            }
            mimalloc::collect(true);
        }
        self.resident()
    }

    fn resident(&mut self) -> usize {
        measure(&mut self.system).map_or(0, |process| process.memory() as usize)
    }
}

fn living<T>(all: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    let mut all = all.lock();
    all.retain(|one| one.strong_count() > 0);
    all.iter().filter_map(Weak::upgrade).collect()
}

/// Unreserved memory has no owner on record. It is put down to the youngest query that was at work
/// through nearly all of its growth: an older one ran for a while without causing any.
fn greediest(accounts: &[Arc<Account>]) -> Option<&Arc<Account>> {
    let open = || accounts.iter().filter(|account| !account.is_closed());
    let growth = |account: &Account| account.growth.load(Relaxed) as usize;
    let most = open().map(|account| growth(account)).max()?;
    let suspect = open().rfind(|account| growth(account) >= most / 10 * 9)?;
    let greed = |account: &Arc<Account>| {
        account.pool.reserved() + if Arc::ptr_eq(account, suspect) { growth(account) } else { 0 }
    };
    let greediest = open().max_by_key(|account| greed(account))?;
    (greed(greediest) >= budget().share(LEAST_GREED)).then_some(greediest)
}
