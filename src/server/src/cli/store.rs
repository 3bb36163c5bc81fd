//! `skein check` and `skein backup`. Both read a store as files, so both work beside a server.

use bytesize::ByteSize;
use skein_base::error::{Error, Result, bail};
use skein_catalog::{Error as CatalogError, Report, Snapshot};
use skein_storage::Location;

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

pub(super) async fn backup(store: StoreArgs, destination: &Location) -> Result<()> {
    let source = store.data.require_existing()?.open()?;
    // The store's clean-up would delete files from a backup inside the store.
    if destination.is_within(&store.data) {
        bail!(InvalidParameterValue, "{destination}: a backup cannot lie inside its store");
    }
    let copied = skein_catalog::back_up(source, destination.open()?).await;
    let snapshot = copied.map_err(|error| match error {
        CatalogError::NotEmpty => at_location(error, destination),
        CatalogError::Store(_) => error.into(),
        _ => at_location(error, &store.data),
    })?;
    print(format_args!("Copied {} to {destination}\n", contents(&snapshot)))?;
    if snapshot.tables().any(|table| table.def.retention.is_some()) {
        eprintln!("In the copy, retention is paused until ALTER TABLE ... SET (retention = ...)");
    }
    Ok(())
}

fn at_location(error: CatalogError, location: &Location) -> Error {
    Error::from(error).at(location)
}

fn contents(snapshot: &Snapshot) -> String {
    let (rows, bytes) = snapshot.segments().fold((0, 0), |(r, b), s| (r + s.rows, b + s.bytes));
    format!(
        "version {}: {}, {}, {}, {}",
        snapshot.version(),
        counted(snapshot.tables().count(), "table"),
        counted(snapshot.segments().count(), "segment"),
        counted(rows as usize, "row"),
        ByteSize(bytes).display().si()
    )
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
