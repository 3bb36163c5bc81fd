//! What lies at a path, on a disk or in a remote store.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;
use std::{fs, io};

use object_store::ObjectMeta;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Metadata {
    File(FileStamp),
    Folder,
    /// A pipe, a socket or a device.
    Special,
}

/// The metadata that shows that a file has changed, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    /// The inode, or a hash of an object's ETag.
    pub identity: u64,
    pub length: u64,
    pub modified: SystemTime,
}

impl TryFrom<fs::Metadata> for Metadata {
    type Error = io::Error;

    fn try_from(file: fs::Metadata) -> io::Result<Self> {
        Ok(if file.is_file() {
            let (identity, length) = (file.ino(), file.len());
            Self::File(FileStamp { identity, length, modified: file.modified()? })
        } else if file.is_dir() {
            Self::Folder
        } else {
            Self::Special
        })
    }
}

impl From<&ObjectMeta> for FileStamp {
    fn from(object: &ObjectMeta) -> Self {
        let mut hasher = DefaultHasher::new();
        // Azure quotes an ETag in a header and not in a listing.
        object.e_tag.as_deref().map(|tag| tag.trim_matches('"')).hash(&mut hasher);
        Self {
            identity: hasher.finish(),
            length: object.size,
            modified: object.last_modified.into(),
        }
    }
}
