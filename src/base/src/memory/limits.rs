//! The flags that bound an engine's memory and spill space.

use std::path::PathBuf;

use bytesize::ByteSize;

/// About what the process takes before it holds any rows.
pub(super) const BASELINE_BYTES: usize = 100_000_000;

pub(super) const MIN_LIMIT: ByteSize = ByteSize::b(2 * BASELINE_BYTES as u64);

const DEFAULT_SPILL_LIMIT: &str = "100GB";

#[derive(clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct Limits {
    /// Memory for queries, writes and caches together, such as 2GB [default: 75% of the machine's
    /// or the container's]
    #[arg(long, env = "SKEIN_MEMORY_LIMIT", value_name = "SIZE", global = true)]
    #[arg(value_parser = memory_limit)]
    pub memory_limit: Option<ByteSize>,

    /// Disk space for the sorts, aggregates and joins that do not fit in memory
    #[arg(long, env = "SKEIN_SPILL_LIMIT", value_name = "SIZE", global = true)]
    #[arg(value_parser = parse_size, default_value = DEFAULT_SPILL_LIMIT)]
    pub spill_limit: ByteSize,

    /// Where they spill [default: the system's temporary directory]
    #[arg(long, env = "SKEIN_SPILL_DIR", value_name = "DIR", global = true)]
    pub spill_dir: Option<PathBuf>,
}

impl Default for Limits {
    fn default() -> Self {
        let spill_limit = parse_size(DEFAULT_SPILL_LIMIT).expect("the default is a size");
        Self { memory_limit: None, spill_limit, spill_dir: None }
    }
}

pub fn parse_size(text: &str) -> Result<ByteSize, String> {
    text.parse().map_err(|_| "not a size such as 500MB, 2GB or 1.5GiB".into())
}

fn memory_limit(text: &str) -> Result<ByteSize, String> {
    let too_small = || format!("skein needs at least {}", MIN_LIMIT.display().si());
    Some(parse_size(text)?).filter(|limit| *limit >= MIN_LIMIT).ok_or_else(too_small)
}
