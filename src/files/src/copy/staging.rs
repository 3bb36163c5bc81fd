//! Makes a file or a folder appear whole, or not at all.
//!
//! The output is written in a hidden folder beside its target, synced, and renamed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use skein_base::error::{Result, bail, error};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::ExportOptions;
use super::target::TargetRules;
use crate::FileAccess;

pub(super) struct Staging {
    target: PathBuf,
    folder: PathBuf,
    rules: TargetRules,
    scratch: TempDir,
}

impl Staging {
    pub(super) fn new(path: &str, access: &FileAccess, writing: &ExportOptions) -> Result<Self> {
        let mut target = std::path::absolute(access.resolve(&access.anchor(path))?)?;
        // A link is written through, not replaced.
        if target.exists() {
            target = target.canonicalize()?;
        }
        let folder = access.resolve(target.parent().unwrap_or(&target))?;
        if !folder.is_dir() {
            bail!(UndefinedFile, "its folder does not exist");
        }
        let scratch = tempfile::Builder::new().prefix(".skein-").tempdir_in(&folder)?;
        let staging = Self { target, folder, rules: TargetRules::of(writing), scratch };
        staging.check_target()?;
        if staging.rules.is_partitioned {
            fs::create_dir(staging.path())?;
        }
        Ok(staging)
    }

    /// The path to write to until [`Self::publish`].
    pub(super) fn path(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    fn check_target(&self) -> Result<()> {
        if !self.target.exists() {
            return Ok(());
        }
        entries(&self.target).try_for_each(|entry| {
            let entry = entry?;
            let present = entry.path().symlink_metadata()?.try_into()?;
            self.rules.check(&entry.file_name().to_string_lossy(), present, entry.depth())
        })
    }

    pub(super) fn sync(&self) -> Result<()> {
        entries(&self.path()).try_for_each(|entry| Ok(File::open(entry?.path())?.sync_all()?))
    }

    /// Renames the output to its target, replacing what is there.
    pub(super) fn publish(self) -> Result<()> {
        let (new, old) = (self.path(), self.scratch.path().join("old"));
        self.check_target()?;
        if let Ok(present) = self.target.metadata() {
            fs::set_permissions(&new, present.permissions())?;
        }
        // A rename replaces a file, but no folder that holds anything.
        if self.target.is_dir() {
            fs::rename(&self.target, &old)?;
        }
        fs::rename(&new, &self.target).inspect_err(|_| _ = fs::rename(&old, &self.target))?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }
}

fn entries(root: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry>> + use<> {
    WalkDir::new(root).into_iter().map(|entry| entry.map_err(|cause| error!(IoError, "{cause}")))
}
