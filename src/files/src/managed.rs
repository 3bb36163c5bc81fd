//! Folders in which a log says which files are live: skein's stores, and the tables of data lakes.
//!
//! Their files include removed and uncommitted ones, so to read them all would give wrong rows.

use skein_base::error::{Error, Result, error};

use crate::input::InputFile;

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
    pub(crate) fn of(folder: &InputFile) -> Result<Option<Self>> {
        let is_iceberg_metadata =
            |name: &str| name.trim_end_matches(".gz").ends_with(".metadata.json");
        let is_store_folder = STORE_FOLDERS.iter().any(|name| folder.path.ends_with(name));
        Ok(if folder.join("_delta_log").is_folder()? {
            Some(Self::Table("Delta Lake"))
        } else if folder.join(".hoodie").is_folder()? {
            Some(Self::Table("Hudi"))
        } else if has_entry(&folder.join("metadata"), is_iceberg_metadata)? {
            Some(Self::Table("Iceberg"))
        } else {
            (is_store_folder && is_store(&folder.folder())?).then_some(Self::Store)
        })
    }

    /// What manages `folder` or a folder above it.
    pub(crate) fn around(folder: &InputFile) -> Result<Option<Self>> {
        folder.ancestors().iter().find_map(|folder| Self::of(folder).transpose()).transpose()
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
pub(crate) fn is_store(folder: &InputFile) -> Result<bool> {
    let is_record = |name: &str| {
        let number = name.strip_suffix(".jsonl").unwrap_or_default();
        number.len() == RECORD_NAME_DIGITS && number.bytes().all(|byte| byte.is_ascii_digit())
    };
    Ok(has_entry(&folder.join("log"), is_record)?
        || has_entry(&folder.join("checkpoints"), is_record)?)
}

fn has_entry(folder: &InputFile, is_wanted: impl Fn(&str) -> bool) -> Result<bool> {
    Ok(folder.if_visible(folder.children())?.iter().any(|entry| is_wanted(&entry.file_name())))
}
