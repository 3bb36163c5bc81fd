//! Who may open the files of a store in a folder.
//!
//! A new store is closed to other users. In an existing one, new files take the log's
//! permissions and owner. So one that was opened to a group stays open, and a command run as root
//! leaves nothing that the store's owner cannot read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Permissions {
    /// The mode of new folders. Files have the same, but are not executable.
    mode: u32,
    /// A user and a group.
    owner: Option<(u32, u32)>,
}

impl Permissions {
    /// Those of the first of these folders that exists.
    pub(crate) fn like(folders: &[PathBuf]) -> Self {
        let model = folders.iter().find_map(|folder| fs::metadata(folder).ok());
        let mode = 0o700 | model.as_ref().map_or(0, |model| model.mode() & 0o077);
        Self { mode, owner: model.map(|model| (model.uid(), model.gid())) }
    }

    /// Creates a folder unless it exists.
    pub(crate) fn create_folder(self, path: &Path) -> io::Result<()> {
        match DirBuilder::new().mode(self.mode).create(path) {
            Ok(()) => self.hand_over(File::open(path)?).map(drop),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Creates a file, which must not exist.
    pub(crate) fn create_file(self, path: &Path) -> io::Result<File> {
        self.hand_over(
            OpenOptions::new().write(true).create_new(true).mode(self.mode & 0o666).open(path)?,
        )
    }

    /// Opens a file for writing, and creates it if it is missing.
    pub(crate) fn open_or_create(self, path: &Path) -> io::Result<File> {
        match OpenOptions::new().write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.create_file(path),
            opened => opened,
        }
    }

    /// Only root may give a file away, and for others there is no need.
    fn hand_over(self, created: File) -> io::Result<File> {
        if let Some((user, group)) = self.owner.filter(|(user, _)| *user != 0)
            && created.metadata()?.uid() == 0
        {
            fchown(&created, Some(user), Some(group)).ok();
        }
        Ok(created)
    }
}
