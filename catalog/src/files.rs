//! A store's files, whether they lie in a folder or a bucket.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutOptions};

use crate::{Error, LocalStore, Priority, Result};

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) store: Arc<dyn ObjectStore>,
    /// The same store, if it is known to be a folder.
    pub(crate) local: Option<Arc<LocalStore>>,
}

impl From<Arc<dyn ObjectStore>> for Files {
    fn from(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, local: None }
    }
}

impl Files {
    pub(crate) async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        read(&*self.store, path).await
    }

    /// Like [`Self::read`], but spares a small file in a folder the thread switches.
    pub(crate) async fn read_small(&self, path: &Path) -> Result<Option<Bytes>> {
        match &self.local {
            Some(local) => unless_missing(path, local.read_file(path)),
            None => self.read(path).await,
        }
    }

    pub(crate) async fn exists(&self, path: &Path) -> Result<bool> {
        let found = match &self.local {
            Some(local) => local.open_file(path).map(drop),
            None => self.store.head(path).await.map(drop),
        };
        Ok(unless_missing(path, found)?.is_some())
    }

    pub(crate) async fn put(&self, path: &Path, bytes: Vec<u8>, priority: Priority) -> Result<()> {
        let mut options = PutOptions::default();
        options.extensions.insert(priority);
        Ok(self.store.put_opts(path, bytes.into(), options).await.map(drop)?)
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        Ok(self.store.list(Some(&folder.into())).try_collect().await?)
    }

    /// The files of `folder` whose paths sort after `offset`, in any order.
    pub(crate) async fn paths_after(&self, folder: &str, offset: Path) -> Result<Vec<Path>> {
        Ok(match &self.local {
            Some(local) => local.paths_after(folder.into(), offset).await?,
            None => {
                let listing = self.store.list_with_offset(Some(&folder.into()), &offset);
                // Azurite ignores the offset.
                let later =
                    |file: ObjectMeta| ready(Ok(Some(file.location).filter(|p| *p > offset)));
                listing.try_filter_map(later).try_collect().await?
            }
        })
    }

    /// A missing file is no error, since another process may be deleting the same files.
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// Reads a whole file, or returns `None` if there is no such file.
pub(crate) async fn read(store: &dyn ObjectStore, path: &Path) -> Result<Option<Bytes>> {
    unless_missing(path, async { store.get(path).await?.bytes().await }.await)
}

fn unless_missing<T>(path: &Path, read: object_store::Result<T>) -> Result<Option<T>> {
    match read {
        Ok(found) => Ok(Some(found)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(Error::Unreadable { path: path.clone(), source: error.into() }),
    }
}
