//! An engine's memory budget, and the disk that takes what does not fit.
//!
//! Nothing is set aside for any one use. As memory fills, things give way in this order:
//!
//! | Past               | What happens                                                        |
//! |--------------------|---------------------------------------------------------------------|
//! | `SPILL_PERCENT`    | Sorts, aggregates and joins spill, and writers flush (`pool`)       |
//! | `RESERVE_PERCENT`  | A reservation that cannot spill is refused (`pool`)                 |
//! | `PRESSURE_PERCENT` | The caches shrink, whatever has taken the memory (`monitor`)        |
//! | The limit          | The largest query fails, even if it reserved nothing (`monitor`)    |
//!
//! Each engine has a [`Budget`] of its own. Resident memory can be measured only for a whole
//! process, so engines that share a process each count the others' against their limit.

mod account;
mod headroom;
mod limits;
mod monitor;
mod pool;
mod spill;
mod thread;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytesize::ByteSize;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use parking_lot::Mutex;

pub use account::Account;
pub use limits::{Limits, parse_size};
pub use thread::{BackgroundRuntime, check_size, checkpoint, stack_bytes, thread_limit};

use crate::cache::Cache;
use crate::error::Result;
use headroom::Headroom;
use limits::MIN_LIMIT;
use pool::Pool;

// Shares of the limit.
const CACHE_PERCENT: usize = 60;
const SPILL_PERCENT: usize = 60;
const RESERVE_PERCENT: usize = 80;
const PRESSURE_PERCENT: usize = 85;

/// The share of the machine's or the container's memory that is the default limit.
const DEFAULT_LIMIT_PERCENT: u64 = 75;

/// A merge of spill files takes all the memory that it is granted, and leaves none to its reader.
/// So each core merges one file at a time for this much of the limit: twice what a file of rows of
/// a kilobyte reserves.
const MEMORY_PER_SPILL_FILE: usize = 64 << 20;

pub struct Budget {
    gauges: Arc<Gauges>,
    spill: Arc<spill::SpillSpace>,
    /// Has the pool for the reservations that belong to no query.
    runtime_env: Arc<RuntimeEnv>,
    caches: Mutex<Vec<Weak<Cache>>>,
    /// The accounts of running plans, oldest first.
    accounts: Mutex<Vec<Weak<Account>>>,
}

/// The limit and the figures that are held against it, in bytes. Every pool of a budget shares
/// them.
#[derive(Debug, Default)]
struct Gauges {
    limit: usize,
    /// The sum of all reservations.
    reserved: AtomicUsize,
    /// The process's resident memory when it was last measured.
    resident: AtomicUsize,
    /// Resident memory less the caches.
    working: AtomicUsize,
    /// Whether memory is under pressure although the caches have given what they can.
    is_short: AtomicBool,
    headroom: Headroom,
}

/// In bytes.
pub struct Usage {
    pub resident: usize,
    pub reserved: usize,
    pub spilled: u64,
}

impl Budget {
    /// Makes a budget, and starts the thread that enforces it for as long as it lives.
    pub fn start(limits: Limits) -> Result<Arc<Self>> {
        if let Some(directory) = &limits.spill_dir {
            spill::create_in(directory).map_err(|error| error.at(directory.display()))?;
        }
        let default =
            || (monitor::installed().unwrap_or(0) / 100 * DEFAULT_LIMIT_PERCENT).max(MIN_LIMIT.0);
        let limit = limits.memory_limit.map_or_else(default, |limit| limit.0) as usize;
        let gauges = Arc::new(Gauges { limit, ..Gauges::default() });

        let directory = limits.spill_dir.unwrap_or_else(std::env::temp_dir);
        let spill = Arc::new(spill::SpillSpace::new(directory, limits.spill_limit));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let disk = DiskManager::builder()
            .with_temp_file_factory(Arc::new(spill::SpillFileFactory(spill.clone())))
            .with_max_spill_merge_fan_in((limit / cores / MEMORY_PER_SPILL_FILE).max(2));
        let runtime_env = RuntimeEnvBuilder::new()
            .with_memory_pool(Pool::new(gauges.clone()))
            .with_disk_manager_builder(disk)
            .build_arc()?;

        let (caches, accounts) = Default::default();
        let budget = Arc::new(Self { gauges, spill, runtime_env, caches, accounts });
        monitor::start(Arc::downgrade(&budget))?;
        Ok(budget)
    }

    /// In bytes.
    pub fn limit(&self) -> usize {
        self.gauges.limit
    }

    pub fn usage(&self) -> Usage {
        Usage {
            resident: self.gauges.resident.load(Relaxed),
            reserved: self.gauges.reserved.load(Relaxed),
            spilled: self.spill.used(),
        }
    }

    /// Whether work that reserves nothing should take no more memory than it must.
    pub fn is_tight(&self) -> bool {
        self.gauges.working.load(Relaxed) > self.gauges.percent(SPILL_PERCENT)
    }

    /// To be called by a thread that is about to idle. The allocator keeps some megabytes for each
    /// thread, which only that thread can give back.
    pub fn trim_thread_heap(&self) {
        if self.gauges.resident.load(Relaxed) > self.gauges.percent(SPILL_PERCENT) {
            mimalloc::collect(false);
        }
    }

    /// A cache that takes what memory is free, and gives it back when other work needs it.
    pub fn new_cache(&self) -> Arc<Cache> {
        let cache = Cache::new(self.gauges.percent(CACHE_PERCENT) as u64);
        self.caches.lock().push(Arc::downgrade(&cache));
        cache
    }

    /// The budget and the spill space, as DataFusion takes them.
    pub fn runtime_env(&self) -> Arc<RuntimeEnv> {
        self.runtime_env.clone()
    }

    /// An empty reservation for work that fails, with 53200, when it is refused more.
    pub fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&self.runtime_env.memory_pool)
    }

    /// An empty reservation for work that can make do with less. It is refused sooner.
    pub fn reserve_spillable(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(true).register(&self.runtime_env.memory_pool)
    }

    /// How many bytes a reservation that can spill may hold now, counting those that it has.
    pub fn room(&self, reservation: &MemoryReservation) -> usize {
        self.gauges.room(reservation)
    }
}

impl Gauges {
    fn percent(&self, percent: usize) -> usize {
        self.limit / 100 * percent
    }

    /// How errors name the limit.
    fn describe_limit(&self) -> String {
        let limit = ByteSize(self.limit as u64).display().si();
        format!("the memory limit of {limit} (--memory-limit)")
    }
}
