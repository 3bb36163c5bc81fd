//! Folders in which a log says which files are live: skein's stores, and the tables of data lakes.
//!
//! Their files include removed and uncommitted ones, so to read them all would give wrong rows.

use std::path::Path;

use skein_base::error::{Error, error};

/// The folders that a store keeps for itself.
const STORE_FOLDERS: [&str; 9] =
    ["log", "checkpoints", "manifests", "data", "states", "leases", "reserve", "salts", "staging"];
const RECORD_NAME_DIGITS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) enum Managed {
    Store,
    /// A table in the format of this name.
    Table(&'static str),
}

impl Managed {
    /// What `folder` is, if a log manages all of it.
    pub(crate) fn of(folder: &Path) -> Option<Self> {
        let is_iceberg_metadata =
            |name: &str| name.trim_end_matches(".gz").ends_with(".metadata.json");
        let is_store_folder = STORE_FOLDERS.iter().any(|name| folder.ends_with(name));
        if folder.join("_delta_log").is_dir() {
            Some(Self::Table("Delta Lake"))
        } else if folder.join(".hoodie").is_dir() {
            Some(Self::Table("Hudi"))
        } else if has_entry(&folder.join("metadata"), is_iceberg_metadata) {
            Some(Self::Table("Iceberg"))
        } else {
            (is_store_folder && folder.parent().is_some_and(is_store)).then_some(Self::Store)
        }
    }

    /// What manages `folder` or a folder above it.
    pub(crate) fn around(folder: &Path) -> Option<Self> {
        Path::new(".").join(folder).canonicalize().ok()?.ancestors().find_map(Self::of)
    }

    pub(crate) fn refusal(self) -> Error {
        match self {
            Self::Store => error!(
                WrongObjectType,
                "is part of a skein store, whose files are not its live rows; export them with COPY"
            ),
            Self::Table(format) => error!(
                FeatureNotSupported,
                "belongs to a table of {format}, whose files are not its live rows; \
                 export those as plain Parquet"
            ),
        }
    }
}

/// Whether `folder` is a store or a backup, which may lie among other files.
pub(crate) fn is_store(folder: &Path) -> bool {
    let is_record = |name: &str| {
        let number = name.strip_suffix(".jsonl").unwrap_or_default();
        number.len() == RECORD_NAME_DIGITS && number.bytes().all(|byte| byte.is_ascii_digit())
    };
    ["log", "checkpoints"].iter().any(|name| has_entry(&folder.join(name), is_record))
}

fn has_entry(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| is_wanted(&entry.file_name().to_string_lossy()))
}
