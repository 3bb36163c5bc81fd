//! Where a store is: a directory, or a prefix in a bucket or in HDFS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use skein_base::error::{Error, Result, bail};
use skein_base::remote::RemoteUrl;
use skein_catalog::{Catalog, Error as CatalogError, LocalStore};

#[derive(Clone)]
pub enum Location {
    Directory(PathBuf),
    Remote(RemoteUrl),
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(match text.strip_prefix("file://") {
            Some(directory) => Self::Directory(directory.into()),
            None => RemoteUrl::parse(text)?.map_or(Self::Directory(text.into()), Self::Remote),
        })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    /// Opens the store, and creates its directory if that is missing.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let opened: Result<Arc<dyn ObjectStore>> = match self {
            Self::Directory(directory) => {
                open_directory(directory).map(|store| Arc::new(store) as _)
            }
            Self::Remote(url) => url.store(),
        };
        opened.map_err(|error| error.at(self))
    }

    /// Opens the store for reading and writing.
    pub async fn open_catalog(&self) -> Result<Catalog> {
        let opened = match self {
            Self::Directory(directory) => {
                Catalog::open_local(open_directory(directory).map_err(|error| error.at(self))?)
                    .await
            }
            Self::Remote(_) => Catalog::open(self.open()?).await,
        };
        opened.map_err(|error| Error::from(error).at(self))
    }

    /// Fails if the directory is missing, so that a read-only command does not create a mistyped
    /// one.
    pub fn require_existing(&self) -> Result<&Self> {
        match self {
            Self::Directory(directory) if !directory.is_dir() => {
                Err(Error::from(CatalogError::NoStore).at(self))
            }
            _ => Ok(self),
        }
    }

    /// Fails unless the store can be listed. Otherwise a worker would learn of a wrong key or
    /// bucket only from its first task.
    pub async fn require_reachable(&self) -> Result<()> {
        let listed = self.require_existing()?.open()?.list_with_delimiter(None).await;
        listed.map(drop).map_err(|error| Error::from(error).at(self))
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        match (self, outer) {
            (Self::Directory(inner), Self::Directory(outer)) => {
                let inner = std::path::absolute(inner).unwrap_or_default();
                let nearest = inner.ancestors().find_map(|folder| folder.canonicalize().ok());
                let both = nearest.zip(Path::canonicalize(outer).ok());
                both.is_some_and(|(inner, outer)| inner.starts_with(outer))
            }
            (Self::Remote(inner), Self::Remote(outer)) => inner.is_within(outer),
            _ => false,
        }
    }
}

fn open_directory(directory: &Path) -> Result<LocalStore> {
    if directory.is_file() {
        bail!(InvalidParameterValue, "a store is a directory, and this is a file");
    }
    Ok(LocalStore::open(directory)?)
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Directory(directory) => directory.display().fmt(f),
            Self::Remote(url) => url.fmt(f),
        }
    }
}
