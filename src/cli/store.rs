//! `skein check` and `skein backup`. Both read a store as files, so both work beside a server.

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use object_store::ObjectStore;
use skein_catalog::{Error as CatalogError, Report, Snapshot};

use super::{StoreArgs, print};
use crate::error::{Error, Result, bail};
use crate::session::open_store;

pub(super) async fn check(store: StoreArgs) -> Result<()> {
    let report = skein_catalog::check(existing(&store.data)?).await;
    let Report { snapshot, problems } = report.map_err(|error| placed(error, &store.data))?;
    for problem in &problems {
        match problem {
            CatalogError::Unreadable { source, .. } => {
                print(format_args!("{problem}: {source}\n"))?
            }
            _ => print(format_args!("{problem}\n"))?,
        };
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

pub(super) async fn backup(store: StoreArgs, destination: &str) -> Result<()> {
    let source = existing(&store.data)?;
    // The store's clean-up would delete from it.
    if !destination.contains("://") && lies_within(Path::new(destination), Path::new(&store.data)) {
        bail!(InvalidParameterValue, "{destination}: a backup cannot lie inside its store");
    }
    let copied = skein_catalog::back_up(source, open_store(destination)?).await;
    let snapshot = copied.map_err(|error| match error {
        CatalogError::NotEmpty => placed(error, destination),
        CatalogError::Store(_) => error.into(),
        _ => placed(error, &store.data),
    })?;
    print(format_args!("Copied {} to {destination}\n", contents(&snapshot))).map(drop)
}

/// A mistyped name must not make a folder.
fn existing(location: &str) -> Result<Arc<dyn ObjectStore>> {
    if !location.contains("://") && !Path::new(location).is_dir() {
        return Err(placed(CatalogError::NoStore, location));
    }
    open_store(location)
}

fn lies_within(inner: &Path, outer: &Path) -> bool {
    let inner = std::path::absolute(inner).unwrap_or_default();
    let nearest = inner.ancestors().find_map(|folder| folder.canonicalize().ok());
    nearest.zip(outer.canonicalize().ok()).is_some_and(|(inner, outer)| inner.starts_with(outer))
}

fn placed(error: CatalogError, location: &str) -> Error {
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
