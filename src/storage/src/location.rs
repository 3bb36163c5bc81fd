//! Where a store is: a directory, or a prefix in an S3 bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use skein_base::error::{Error, Result, bail};
use skein_catalog::{Catalog, Error as CatalogError, LocalStore};

use crate::s3;

#[derive(Clone)]
pub enum Location {
    Directory(PathBuf),
    S3 { bucket: String, prefix: object_store::path::Path },
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None => Ok(Self::Directory(text.into())),
            Some(("file", directory)) => Ok(Self::Directory(directory.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                match object_store::path::Path::parse(prefix) {
                    Ok(prefix) if !bucket.is_empty() && bucket.chars().all(is_plain) => {
                        Ok(Self::S3 { bucket: bucket.into(), prefix })
                    }
                    _ => bail!(InvalidParameterValue, "not of the form s3://BUCKET/PREFIX"),
                }
            }
            Some((scheme, _)) => bail!(
                FeatureNotSupported,
                "a store is a directory or s3://BUCKET/PREFIX; {scheme}:// is not supported"
            ),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::S3 { .. })
    }

    /// Opens the store, and creates its directory if that is missing.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let opened: Result<Arc<dyn ObjectStore>> = match self {
            Self::Directory(directory) => {
                open_directory(directory).map(|store| Arc::new(store) as _)
            }
            Self::S3 { bucket, prefix } => s3::client(bucket)
                .map(|bucket| Arc::new(PrefixStore::new(bucket, prefix.clone())) as _),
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
            Self::S3 { .. } => Catalog::open(self.open()?).await,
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
            (Self::S3 { bucket, prefix }, Self::S3 { bucket: other, prefix: outer }) => {
                bucket == other && prefix.prefix_matches(outer)
            }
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
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}
