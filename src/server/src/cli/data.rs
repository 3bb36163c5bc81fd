//! The flags that name a store, which every command but `demo` has.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use skein_base::Resources;
use skein_base::codec::parse_interval;
use skein_base::error::{Result, error};
use skein_base::memory::{Budget, parse_size};
use skein_engine::session::{Engine, EngineConfig};
use skein_files::FileAccess;
use skein_storage::Location;
use skein_storage::scan::{DiskCache, SegmentReader};

#[derive(clap::Args)]
pub(super) struct StoreArgs {
    /// The store: a directory, or a URL that begins with s3://, az://, gs:// or hdfs://
    #[arg(long, env = "SKEIN_DATA", value_name = "STORE", default_value = "./skein-data")]
    #[arg(value_parser = LocationParser)]
    pub(super) data: Location,

    /// How long the store keeps its past, such as 7d; 0 keeps none. The store remembers it
    /// [default: 24h]
    #[arg(long, env = "SKEIN_HISTORY", value_name = "PERIOD", value_parser = period)]
    history: Option<Duration>,

    /// Disk space for what was read from a remote store; 0 keeps nothing
    #[arg(long, env = "SKEIN_DISK_CACHE_LIMIT", value_name = "SIZE", help_heading = "Resources")]
    #[arg(value_parser = parse_size, default_value = "10GB")]
    disk_cache_limit: ByteSize,

    /// Where it is kept [default: skein, in the user's cache directory]
    #[arg(long, env = "SKEIN_DISK_CACHE_DIR", value_name = "DIR", help_heading = "Resources")]
    disk_cache_dir: Option<PathBuf>,
}

impl StoreArgs {
    /// Opens the engine for a command that acts with its caller's own access to files.
    pub(super) async fn open(&self, memory: Arc<Budget>) -> Result<Arc<Engine>> {
        self.open_with(
            EngineConfig { files: FileAccess::Anywhere, ..EngineConfig::default() },
            memory.into(),
        )
        .await
    }

    pub(super) async fn open_with(
        &self,
        config: EngineConfig,
        resources: Resources,
    ) -> Result<Arc<Engine>> {
        let disk = self.disk_cache().await?;
        let opened = Engine::open(self.data.open_catalog().await?, disk, resources, config).await;
        let engine = opened.map_err(|error| error.at(&self.data))?;
        // A commit would make a backup a store of its own, which takes no further backups.
        if let Some(period) = self.history
            && !engine.catalog().snapshot().await?.is_backup()
        {
            engine.catalog().keep_history(period).await?;
        }
        Ok(engine)
    }

    pub(super) async fn reader(&self, resources: Resources) -> Result<Arc<SegmentReader>> {
        Ok(SegmentReader::new(self.data.open()?, self.disk_cache().await?, resources))
    }

    async fn disk_cache(&self) -> Result<Option<DiskCache>> {
        if !self.data.is_remote() || self.disk_cache_limit.0 == 0 {
            return Ok(None);
        }
        let advice = "give --disk-cache-dir, or --disk-cache-limit 0";
        let root = self.disk_cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("skein")));
        let root = root.ok_or_else(|| error!(IoError, "the user has no home: {advice}"))?;
        let (store, name) = (self.data.open()?, self.data.to_string());
        let opened = DiskCache::open(&root, self.disk_cache_limit.0, store, &name).await;
        opened.map(Some).map_err(|cause| {
            error!(IoError, "cannot keep a disk cache in {}: {cause}; {advice}", root.display())
        })
    }
}

/// Unlike clap's own parsers, this does not quote a value that it refuses, which may hold a key.
#[derive(Clone)]
pub(super) struct LocationParser;

impl TypedValueParser for LocationParser {
    type Value = Location;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Location, clap::Error> {
        let text = value.to_str().ok_or_else(|| error!(InvalidParameterValue, "it is not UTF-8"));
        text.and_then(Location::parse).map_err(|error| {
            let name = arg.map(ToString::to_string).unwrap_or_default();
            let message = format!("invalid value for '{name}': {error}\n");
            clap::Error::raw(ErrorKind::ValueValidation, message).with_cmd(command)
        })
    }
}

/// Reads a period as an `interval` is read, in which a month counts as 30 days.
fn period(text: &str) -> Result<Duration, &'static str> {
    let seconds = parse_interval(text).ok().and_then(|time| {
        let days = i64::from(time.months) * 30 + i64::from(time.days);
        u64::try_from(days * 86_400 + time.nanoseconds / 1_000_000_000).ok()
    });
    seconds.map(Duration::from_secs).ok_or("not a period such as 90min, 24h or 7d")
}
