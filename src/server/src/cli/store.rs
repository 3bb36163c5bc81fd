//! `skein check` and `skein backup`. Both read a store as files, so both work beside a server.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_catalog::{Backup, BackupOptions, Error as CatalogError, Report, Snapshot};
use skein_storage::Location;

use super::data::LocationParser;
use super::{StoreArgs, print};

pub(super) async fn check(store: StoreArgs) -> Result<()> {
    let report = skein_catalog::check(store.data.require_existing()?.open()?).await;
    let Report { snapshot, problems } = report.map_err(|error| at_location(error, &store.data))?;
    for problem in &problems {
        print(format_args!("{problem}\n"))?;
    }
    match (snapshot, problems.len()) {
        (Some(snapshot), 0) => {
            print(format_args!("No damage found in {}\n", contents(&snapshot))).map(drop)
        }
        (Some(snapshot), count) => {
            bail!(DataCorrupted, "{} in {}", counted(count, "problem"), contents(&snapshot))
        }
        (None, _) => bail!(DataCorrupted, "the log cannot be read, so no segment was checked"),
    }
}

#[derive(clap::Args)]
pub(super) struct BackupArgs {
    #[command(flatten)]
    store: StoreArgs,

    /// A directory or URL that is empty, missing or an earlier backup of the store
    #[arg(value_name = "DEST", value_parser = LocationParser)]
    destination: Location,

    /// Removes all but this many of the destination's snapshots, oldest first
    #[arg(long, env = "SKEIN_KEEP", value_name = "N")]
    keep: Option<NonZeroUsize>,

    /// Copies this earlier snapshot, if the store is a backup
    #[arg(long, env = "SKEIN_SNAPSHOT", value_name = "VERSION")]
    snapshot: Option<u64>,
}

pub(super) async fn backup(args: BackupArgs) -> Result<()> {
    let BackupArgs { store, destination, keep, snapshot: version } = &args;
    let source = store.data.require_existing()?.open()?;
    // The store's clean-up would delete files from a backup inside the store.
    if destination.is_within(&store.data) {
        bail!(InvalidParameterValue, "{destination}: a backup cannot lie inside its store");
    }
    let copied = skein_catalog::back_up(
        source,
        destination.open()?,
        BackupOptions { version: *version, keep: *keep },
    )
    .await;
    let Backup { snapshot, copied_bytes, versions } = copied.map_err(|error| match error {
        CatalogError::NotABackup(_) => at_location(error, destination),
        CatalogError::Store(_) => error.into(),
        _ => at_location(error, &store.data),
    })?;
    print(format_args!("Copied {} to {destination}\n", contents(&snapshot)))?;
    if versions.len() > 1 {
        let (new, versions) = (ByteSize(copied_bytes).display().si(), versions.iter().join(", "));
        print(format_args!("{new} were new. The backup holds the versions {versions}\n"))?;
    }
    if snapshot.tables().any(|table| table.def.retention.is_some()) {
        eprintln!("In the copy, retention is paused until ALTER TABLE ... SET (retention = ...)");
    }
    Ok(())
}

fn at_location(error: CatalogError, location: &Location) -> Error {
    Error::from(error).at(location)
}

fn contents(snapshot: &Snapshot) -> String {
    let totals = snapshot.totals();
    format!(
        "version {}: {}, {}, {}, {}",
        snapshot.version(),
        counted(snapshot.tables().count(), "table"),
        counted(totals.segments as usize, "segment"),
        counted(totals.live_rows() as usize, "row"),
        ByteSize(totals.bytes).display().si()
    )
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
