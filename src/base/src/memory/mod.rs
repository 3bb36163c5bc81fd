//! The process's one memory budget, and the disk that takes what does not fit.
//!
//! Nothing is set aside for any one use. As memory fills, things give way in this order:
//!
//! | Past          | What happens                                                             |
//! |---------------|--------------------------------------------------------------------------|
//! | [`SPILLING`]  | Sorts, aggregates and joins spill, and writers flush (`pool`)            |
//! | [`RESERVING`] | What cannot spill is refused (`pool`)                                    |
//! | [`CROWDED`]   | The caches shrink, whatever has taken the memory (`watch`)               |
//! | The limit     | The greediest query fails, though it may have reserved nothing (`watch`) |
//!
//! The budget is a static because what it bounds, resident memory, belongs to the process.

mod account;
mod pool;
mod spill;
mod value;
mod watch;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

pub use account::Account;
pub use pool::room;
pub use value::check_size;

use crate::cache::Cache;
use crate::error::Result;

// Shares of the limit, in percent.
const CACHES: usize = 60;
const SPILLING: usize = 60;
const RESERVING: usize = 80;
const CROWDED: usize = 85;

/// The share of the machine's or the container's memory that is the default limit.
const DEFAULT: u64 = 75;

/// About what the process takes before it holds any rows.
const PROGRAM: usize = 100_000_000;

const LEAST_LIMIT: ByteSize = ByteSize::b(2 * PROGRAM as u64);

/// A merge of spilled runs takes all the memory that it is granted, and leaves none to what reads it.
/// So each core merges one run at a time for this much of the limit: twice what a run of rows of a
/// kilobyte reserves.
const MEMORY_PER_RUN: usize = 64 << 20;

const DEFAULT_SPILL_LIMIT: &str = "100GB";

#[derive(clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct Limits {
    /// Memory for queries, writes and caches together, such as 2GB [default: 75% of the machine's
    /// or the container's]
    #[arg(long, env = "SKEIN_MEMORY_LIMIT", value_name = "SIZE", global = true)]
    #[arg(value_parser = memory_limit)]
    memory_limit: Option<ByteSize>,

    /// Disk space for the sorts, aggregates and joins that do not fit in memory
    #[arg(long, env = "SKEIN_SPILL_LIMIT", value_name = "SIZE", global = true)]
    #[arg(value_parser = size, default_value = DEFAULT_SPILL_LIMIT)]
    spill_limit: ByteSize,

    /// Where they spill [default: the system's temporary directory]
    #[arg(long, env = "SKEIN_SPILL_DIR", value_name = "DIR", global = true)]
    spill_dir: Option<PathBuf>,
}

pub fn size(text: &str) -> Result<ByteSize, String> {
    text.parse().map_err(|_| "not a size such as 500MB, 2GB or 1.5GiB".into())
}

fn memory_limit(text: &str) -> Result<ByteSize, String> {
    let too_small = || format!("skein needs at least {}", LEAST_LIMIT.display().si());
    Some(size(text)?).filter(|limit| *limit >= LEAST_LIMIT).ok_or_else(too_small)
}

static BUDGET: OnceLock<Budget> = OnceLock::new();

struct Budget {
    limit: usize,
    /// The sum of all reservations.
    reserved: AtomicUsize,
    /// When it was last measured.
    resident: AtomicUsize,
    /// That, less the caches.
    working: AtomicUsize,
    /// Whether memory is crowded although the caches have given what they can.
    is_short: AtomicBool,
    watched: watch::Watched,
    spill: Arc<spill::Space>,
    /// With the pool of whatever belongs to no query.
    runtime: Arc<RuntimeEnv>,
}

impl Limits {
    /// To be called before any store is opened.
    pub fn apply(self) -> Result<()> {
        if let Some(directory) = &self.spill_dir {
            spill::create_in(directory).map_err(|error| error.at(directory.display()))?;
        }
        BUDGET.get_or_init(|| Budget::new(self));
        watch::start()
    }
}

impl Budget {
    fn new(limits: Limits) -> Self {
        let default = || (watch::installed().unwrap_or(0) / 100 * DEFAULT).max(LEAST_LIMIT.0);
        let directory = limits.spill_dir.unwrap_or_else(std::env::temp_dir);
        let spill = Arc::new(spill::Space::new(directory, limits.spill_limit));
        let files = Arc::new(spill::Files(spill.clone()));
        let limit = limits.memory_limit.map_or_else(default, |limit| limit.0) as usize;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let disk = DiskManager::builder()
            .with_temp_file_factory(files)
            .with_max_spill_merge_fan_in((limit / cores / MEMORY_PER_RUN).max(2));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool::Pool::default()))
            .with_disk_manager_builder(disk);
        Self {
            limit,
            reserved: AtomicUsize::new(0),
            resident: AtomicUsize::new(0),
            working: AtomicUsize::new(0),
            is_short: AtomicBool::new(false),
            watched: Default::default(),
            spill,
            runtime: runtime.build_arc().expect("it opens nothing"),
        }
    }

    fn share(&self, percent: usize) -> usize {
        self.limit / 100 * percent
    }

    /// How errors name the limit.
    fn name(&self) -> String {
        format!(
            "the memory limit of {} (--memory-limit)",
            ByteSize(self.limit as u64).display().si()
        )
    }
}

fn budget() -> &'static Budget {
    BUDGET.get_or_init(|| {
        let spill_limit = size(DEFAULT_SPILL_LIMIT).expect("it is a size");
        Budget::new(Limits { memory_limit: None, spill_limit, spill_dir: None })
    })
}

/// In bytes.
pub fn limit() -> usize {
    budget().limit
}

/// In bytes.
pub struct Usage {
    pub resident: usize,
    pub reserved: usize,
    pub spilled: u64,
}

pub fn usage() -> Usage {
    let Budget { resident, reserved, spill, .. } = budget();
    Usage {
        resident: resident.load(Relaxed),
        reserved: reserved.load(Relaxed),
        spilled: spill.used(),
    }
}

/// Whether work that reserves nothing should take no more than it must.
pub fn is_tight() -> bool {
    budget().working.load(Relaxed) > budget().share(SPILLING)
}

/// For a thread that is about to idle. The allocator keeps some megabytes at hand for each, which
/// only the thread itself can give back.
pub fn rest() {
    if budget().resident.load(Relaxed) > budget().share(SPILLING) {
        mimalloc::collect(false);
    }
}

/// A cache that takes what memory is free, and gives it back when other work needs it.
pub fn cache() -> Arc<Cache> {
    let cache = Cache::new(budget().share(CACHES) as u64);
    budget().watched.caches.lock().push(Arc::downgrade(&cache));
    cache
}

/// The budget and the spill space, as DataFusion takes them.
pub fn runtime() -> Arc<RuntimeEnv> {
    budget().runtime.clone()
}

/// An empty reservation for something that fails, with 53200, when it is refused more.
pub fn reserve(name: &str) -> MemoryReservation {
    MemoryConsumer::new(name).register(&budget().runtime.memory_pool)
}

/// An empty reservation for something that can make do with less. It is refused sooner.
pub fn reserve_spillable(name: &str) -> MemoryReservation {
    MemoryConsumer::new(name).with_can_spill(true).register(&budget().runtime.memory_pool)
}
