//! What an export may replace.

use skein_base::error::{Result, bail};

use super::ExportOptions;
use crate::metadata::Metadata;

#[derive(Clone, Copy)]
pub(super) struct TargetRules {
    pub(super) is_partitioned: bool,
    overwrite: bool,
}

impl TargetRules {
    pub(super) fn of(writing: &ExportOptions) -> Self {
        Self { is_partitioned: !writing.partition_by.is_empty(), overwrite: writing.overwrite }
    }

    /// Fails unless something that lies at the target, or `depth` levels below it, may go.
    pub(super) fn check(self, name: &str, present: Metadata, depth: usize) -> Result<()> {
        match (present, depth) {
            (Metadata::File(_), 0) if !self.is_partitioned => Ok(()),
            _ if !self.is_partitioned => bail!(WrongObjectType, "is not a regular file"),
            (Metadata::Folder, 0) => Ok(()),
            (_, 0) => bail!(WrongObjectType, "is not a folder, as PARTITION_BY needs"),
            _ if !self.overwrite => {
                bail!(DuplicateFile, "is not empty; OVERWRITE replaces an earlier export")
            }
            (Metadata::Folder, _) if name.contains('=') => Ok(()),
            (Metadata::File(_), 2..) if name.starts_with("data.") => Ok(()),
            _ => bail!(DuplicateFile, "holds {name}, which COPY did not write"),
        }
    }
}
