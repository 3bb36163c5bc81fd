//! Publishes an export in a bucket or in HDFS.
//!
//! The output is written to a temporary folder first, so a query that fails uploads nothing. Each
//! file appears whole. A bucket cannot rename, so the files of a folder appear one by one.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_base::error::{Result, error};
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use walkdir::WalkDir;

use super::ExportOptions;
use super::target::TargetRules;
use crate::input::private_folder;
use crate::metadata::Metadata;
use crate::remote::{RemotePath, wait};

const MIN_PART_BYTES: u64 = 8 << 20;
/// Fewer than the 10,000 that S3 and Google allow.
const MAX_PARTS: u64 = 9000;
const CONCURRENT_FILES: usize = 4;
/// Longer than a bucket's own limits. The client of HDFS has none for an upload in parts.
const PART_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Upload {
    target: RemotePath,
    rules: TargetRules,
    scratch: TempDir,
}

impl Upload {
    pub(super) fn new(target: RemotePath, writing: &ExportOptions) -> Result<Self> {
        let upload = Self { target, rules: TargetRules::of(writing), scratch: private_folder()? };
        upload.check_target()?;
        Ok(upload)
    }

    /// The path to write to until [`Self::publish`].
    pub(super) fn path(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Fails unless the target may be written, and returns the files that it has now.
    fn check_target(&self) -> Result<HashSet<ObjectPath>> {
        let (target, mut files) = (self.target.refreshed(), HashSet::new());
        let mut pending = vec![(target, 0)];
        while let Some((path, depth)) = pending.pop() {
            let Some(present) = path.metadata()? else { continue };
            self.rules.check(path.url.path.filename().unwrap_or_default(), present, depth)?;
            if matches!(present, Metadata::Folder) {
                path.list_recursively()?;
                pending.extend(path.names()?.iter().map(|name| (path.join(name), depth + 1)));
            } else {
                files.insert(path.url.path);
            }
        }
        Ok(files)
    }

    /// Uploads the output, and then deletes what is left of an earlier export. After a failure it
    /// deletes the files that it has added.
    pub(super) fn publish(self) -> Result<()> {
        let (old, root, store) = (self.check_target()?, self.path(), self.target.store());
        let mut files = Vec::new();
        // A query without rows makes no folder.
        for entry in WalkDir::new(&root).into_iter().filter(|_| root.exists()) {
            let file = entry.map_err(|cause| error!(IoError, "{cause}"))?.into_path();
            if let Some(relative) = file.strip_prefix(&root).ok().filter(|_| file.is_file()) {
                files.push((self.target.join(&relative.to_string_lossy()).url.path, file));
            }
        }
        let new: HashSet<_> = files.iter().map(|(to, _)| to.clone()).collect();
        for (index, group) in files.chunks(CONCURRENT_FILES).enumerate() {
            let puts = group.iter().map(|(to, file)| put(store.clone(), to.clone(), file.clone()));
            let puts = futures::future::join_all(puts.collect::<Vec<_>>());
            if let Err(error) = wait(async { puts.await.into_iter().collect::<Result<(), _>>() }) {
                let begun = files.iter().take((index + 1) * CONCURRENT_FILES).map(|(to, _)| to);
                delete(&store, begun.filter(|to| !old.contains(to))).ok();
                return Err(error);
            }
        }
        delete(&store, old.difference(&new))
    }
}

fn delete<'a>(
    store: &Arc<dyn ObjectStore>,
    paths: impl Iterator<Item = &'a ObjectPath>,
) -> Result<()> {
    let (store, paths) = (Arc::clone(store), paths.cloned().map(Ok).collect::<Vec<_>>());
    wait(async move {
        let outcomes: Vec<_> = store.delete_stream(stream::iter(paths).boxed()).collect().await;
        outcomes.into_iter().try_for_each(|outcome| match outcome {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        })
    })
}

async fn put(
    store: Arc<dyn ObjectStore>,
    to: ObjectPath,
    file: PathBuf,
) -> object_store::Result<()> {
    let mut file = File::open(file).await.map_err(failure)?;
    let length = file.metadata().await.map_err(failure)?.len();
    let part_bytes = MIN_PART_BYTES.max(length / MAX_PARTS);
    if length <= part_bytes {
        return store.put(&to, read_part(&mut file, length).await?.into()).await.map(drop);
    }
    let mut upload = store.put_multipart(&to).await?;
    let parts = async {
        for _ in 0..length.div_ceil(part_bytes) {
            let part = upload.put_part(read_part(&mut file, part_bytes).await?.into());
            timeout(PART_TIMEOUT, part).await.map_err(failure)??;
        }
        timeout(PART_TIMEOUT, upload.complete()).await.map_err(failure)?
    };
    let outcome = parts.await;
    if outcome.is_err() {
        timeout(PART_TIMEOUT, upload.abort()).await.ok();
    }
    outcome.map(drop)
}

async fn read_part(file: &mut File, bytes: u64) -> object_store::Result<Vec<u8>> {
    let mut part = Vec::with_capacity(bytes as usize);
    file.take(bytes).read_to_end(&mut part).await.map_err(failure)?;
    Ok(part)
}

fn failure(cause: impl std::error::Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic { store: "upload", source: cause.into() }
}
