//! Files in buckets and in HDFS, seen as files in folders.
//!
//! A [`RemotePath`] cannot leave the prefix that it was made within. What it learns by a listing is
//! shared with every path derived from it, so a statement lists a folder once and sees it as of one
//! moment. A read fails unless the object is still the version that was listed.

mod client;
mod listings;
mod reader;

use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use object_store::ObjectStore;
use object_store::path::{Path, PathPart};
use skein_base::error::{Result, bail, error};
use skein_base::remote::RemoteUrl;

pub(crate) use client::wait;
pub(crate) use reader::{Object, ObjectReader};

use crate::metadata::Metadata;
use listings::Listings;

#[derive(Clone)]
pub(crate) struct RemotePath {
    pub(crate) url: RemoteUrl,
    /// The prefix that may be reached.
    allowed: Path,
    listings: Arc<Listings>,
}

impl RemotePath {
    /// `url` must lie within the prefix `allowed`.
    pub(crate) fn new(url: RemoteUrl, allowed: Path) -> Result<Self> {
        let listings = Arc::new(Listings::new(client::of(&url)?, url.is_bucket()));
        Ok(Self { url, allowed, listings })
    }

    /// The same path, with nothing known of the store.
    pub(crate) fn refreshed(&self) -> Self {
        Self {
            listings: Arc::new(Listings::new(self.store(), self.url.is_bucket())),
            ..self.clone()
        }
    }

    pub(crate) fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::clone(&self.listings.store)
    }

    fn at(&self, path: Path) -> Self {
        let (allowed, listings) = (self.allowed.clone(), Arc::clone(&self.listings));
        Self { url: self.url.with_path(path), allowed, listings }
    }

    /// The path that `url` names, if it is in the same store and may be reached.
    pub(crate) fn other(&self, url: RemoteUrl) -> Option<Self> {
        url.is_within(&self.url.with_path(self.allowed.clone())).then(|| self.at(url.path))
    }

    /// A name such as `..`, which an archive may hold, is escaped.
    pub(crate) fn join(&self, relative: &str) -> Self {
        let names = relative.split('/').filter(|name| !name.is_empty());
        let parts = names.map(|name| PathPart::parse(name).unwrap_or_else(|_| name.into()));
        self.at(self.url.path.parts().chain(parts).collect())
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        let parent = self.url.path.parent().filter(|_| self.url.path != self.allowed);
        parent.map(|parent| self.at(parent))
    }

    pub(crate) fn metadata(&self) -> Result<Option<Metadata>> {
        match self.url.path == self.allowed {
            true => Ok(Some(Metadata::Folder)),
            false => self.listings.metadata(&self.url.path),
        }
    }

    /// The names in this folder, in order. A missing folder has none.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        Ok(self.listings.entries(&self.url.path)?.keys().cloned().collect())
    }

    /// Lists everything below this folder at once, which takes fewer requests than folder by folder.
    pub(crate) fn list_recursively(&self) -> Result<()> {
        self.listings.list_recursively(&self.url.path)
    }

    pub(crate) fn object(&self) -> Result<Object> {
        match self.metadata()? {
            Some(Metadata::File(stamp)) => {
                let object = Object { store: self.store(), path: self.url.path.clone(), stamp };
                // HDFS lists a file as empty while its first block is being written, and only a
                // read is refused.
                if stamp.length == 0 && !self.url.is_bucket() {
                    object.download(0..0)?.wait()?;
                }
                Ok(object)
            }
            Some(_) => bail!(WrongObjectType, "is not a file"),
            None => bail!(UndefinedFile, "no such file or folder"),
        }
    }

    /// The paths below this folder that the parts of a glob match.
    pub(crate) fn glob(&self, parts: &[&str], options: MatchOptions) -> Result<Vec<Self>> {
        let [part, rest @ ..] = parts else { return Ok(vec![self.clone()]) };
        let pattern = Pattern::new(part)
            .map_err(|cause| error!(InvalidParameterValue, "is not a glob: {}", cause.msg))?;
        let is_recursive = *part == "**";
        let mut found = Vec::new();
        if is_recursive {
            self.list_recursively()?;
            found = self.glob(rest, options)?;
        }
        for name in self.names()?.iter().filter(|name| pattern.matches_with(name, options)) {
            let child = self.join(name);
            if matches!(child.metadata()?, Some(Metadata::Folder)) {
                found.extend(child.glob(if is_recursive { parts } else { rest }, options)?);
            } else if rest.is_empty() && !is_recursive {
                found.push(child);
            }
        }
        Ok(found)
    }
}

/// A client's own `Debug` may show its keys.
impl std::fmt::Debug for RemotePath {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.url)
    }
}
