//! A folder as an object store whose writes survive a power cut.
//!
//! `LocalFileSystem` never syncs. Here a put writes a staging file, syncs it, links it under its
//! name and syncs the folder, so a name never stands for less than its whole content, and is on
//! disk before the put returns. An [`Unlisted`] file needs only the last guarantee, and is written
//! in place.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use crate::permissions::Permissions;
use crate::reserve::{DiskSpace, Priority, Reserve};

pub(crate) const RECORDS: &str = "log";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
/// The folder of files that have no name yet. A crash may leave some there.
pub const STAGING: &str = "staging";

#[derive(Debug)]
pub struct LocalStore {
    files: LocalFileSystem,
    folders: Arc<Folders>,
    reserve: Option<Arc<Reserve>>,
}

/// A put option for a fresh name that nobody reads before the put has returned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unlisted;

/// How far a failed write got. Unlike a remote store, a disk always tells.
#[derive(Debug, thiserror::Error)]
pub enum WriteFailure {
    #[error("could not write {0}: {1}")]
    NotWritten(Path, #[source] io::Error),
    #[error("could not sync the folder of {0}: {1}")]
    NotSynced(Path, #[source] io::Error),
}

impl WriteFailure {
    pub(crate) fn within(error: &Error) -> Option<&Self> {
        std::error::Error::source(error)?.downcast_ref()
    }
}

impl From<WriteFailure> for Error {
    fn from(failure: WriteFailure) -> Self {
        match failure {
            WriteFailure::NotWritten(path, cause) if cause.kind() == ErrorKind::AlreadyExists => {
                Error::AlreadyExists { path: path.into(), source: cause.into() }
            }
            _ => Error::Generic { store: "storage", source: failure.into() },
        }
    }
}

impl LocalStore {
    /// Opens a folder as a store, and creates it if it is missing.
    pub fn open(root: impl AsRef<FilePath>) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let missing: Vec<_> = root.ancestors().take_while(|folder| !folder.exists()).collect();
        let permissions = Permissions::like(&[RECORDS, CHECKPOINTS].map(|name| root.join(name)));
        if let [innermost, ..] = missing[..] {
            innermost.parent().map_or(Ok(()), fs::create_dir_all)?;
            permissions.create_folder(innermost)?;
        }
        missing.into_iter().try_for_each(sync_parent)?;

        let root = root.canonicalize()?;
        let files = LocalFileSystem::new_with_prefix(&root)?;
        let folders = Arc::new(Folders { root, permissions, synced: Mutex::default() });
        Ok(Self { files, folders, reserve: None })
    }

    pub(crate) fn with_reserve(self) -> Self {
        let reserve = Reserve::new(self.folders.root.clone(), self.folders.permissions);
        Self { reserve: Some(reserve.into()), ..self }
    }

    /// Makes the reserve large enough to write a file of this size again.
    pub(crate) fn reserve_for(&self, bytes: u64) {
        self.reserve.iter().for_each(|reserve| reserve.cover(bytes));
    }

    pub(crate) fn disk_space(&self) -> Option<DiskSpace> {
        DiskSpace::of(&self.folders.root)
    }

    pub(crate) async fn is_disk_full(&self) -> bool {
        let Some(reserve) = self.reserve.clone() else { return false };
        let scratch = self.folders.staging_file();
        spawn_blocking(move || reserve.is_disk_full(&scratch)).await.unwrap_or(false)
    }

    /// Opening a file, unlike asking for its metadata, is never answered from a cache of NFS's.
    pub(crate) fn open_file(&self, path: &Path) -> Result<File> {
        File::open(self.files.path_to_filesystem(path)?).map_err(|cause| read_error(path, cause))
    }

    pub(crate) fn read_file(&self, path: &Path) -> Result<Bytes> {
        let read = fs::read(self.files.path_to_filesystem(path)?);
        read.map(Bytes::from).map_err(|cause| read_error(path, cause))
    }

    /// Unlike a listing, this reads only names, and so shows a small folder as of one moment.
    pub(crate) async fn paths_after(&self, folder: Path, offset: Path) -> Result<Vec<Path>> {
        let (location, parent) = (self.files.path_to_filesystem(&folder)?, folder.clone());
        let list = move || {
            let names = fs::read_dir(location)?.map(|entry| Ok(entry?.file_name()));
            let paths =
                names.map(|name: io::Result<_>| Ok(parent.clone().join(&*name?.to_string_lossy())));
            paths.collect::<io::Result<Vec<_>>>()
        };
        match spawn_blocking(list).await? {
            Ok(paths) => Ok(paths.into_iter().filter(|path| *path > offset).collect()),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(cause) => Err(read_error(&folder, cause)),
        }
    }

    pub(crate) async fn sync_log(&self) -> Result<()> {
        let folder = self.folders.root.join(RECORDS);
        match spawn_blocking(move || File::open(folder)?.sync_all()).await? {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(WriteFailure::NotSynced(RECORDS.into(), cause).into())
            }
            _ => Ok(()),
        }
    }

    /// Writes a few bytes over the start of a file. It syncs nothing, and so needs no thread.
    pub(crate) fn overwrite(&self, to: Path, bytes: &[u8]) -> Result<()> {
        let opened = self.folders.permissions.open_or_create(&self.files.path_to_filesystem(&to)?);
        let written = opened.and_then(|mut file| file.write_all(bytes));
        Ok(written.map_err(|cause| WriteFailure::NotWritten(to, cause))?)
    }

    fn unsupported(&self, operation: &str) -> Error {
        Error::NotImplemented { operation: operation.into(), implementer: self.to_string() }
    }
}

#[derive(Debug)]
struct Folders {
    root: PathBuf,
    permissions: Permissions,
    /// The folders known to be durable. That one exists is not enough: whoever made it may not have
    /// synced it yet.
    synced: Mutex<HashSet<PathBuf>>,
}

impl Folders {
    /// Makes every folder between the root and `file` exist durably.
    fn prepare(&self, file: &FilePath) -> io::Result<()> {
        let Some(folder) = file.parent().filter(|folder| *folder != self.root) else {
            return Ok(());
        };
        if !self.synced.lock().contains(folder) {
            self.prepare(folder)?;
            self.permissions.create_folder(folder)?;
            sync_parent(folder)?;
            self.synced.lock().insert(folder.into());
        }
        Ok(())
    }

    fn create(&self, file: &FilePath, payload: &PutPayload) -> io::Result<File> {
        self.prepare(file)?;
        let mut created = self.permissions.create_file(file)?;
        let written = payload.iter().try_for_each(|part| created.write_all(part));
        // Remove a partial file, which on a full disk would keep everything else from being
        // written.
        written.inspect_err(|_| drop(fs::remove_file(file))).map(|()| created)
    }

    fn staging_file(&self) -> PathBuf {
        self.root.join(STAGING).join(Uuid::new_v4().to_string())
    }

    fn write(&self, file: &FilePath, payload: &PutPayload, mode: &PutMode) -> io::Result<()> {
        self.prepare(file)?;
        loop {
            let staging = self.staging_file();
            let written = self.create(&staging, payload)?.sync_all().and_then(|()| match mode {
                PutMode::Create => fs::hard_link(&staging, file),
                _ => fs::rename(&staging, file),
            });
            let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
            let was_swept = fs::remove_file(&staging).as_ref().is_err_and(is_missing);
            if !(was_swept && written.as_ref().is_err_and(is_missing)) {
                return written;
            }
        }
    }
}

/// Runs a write, with the help of the reserve if there is one.
fn admit<T>(
    reserve: Option<&Reserve>,
    data: &PutPayload,
    options: &PutOptions,
    write: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let priority = options.extensions.get::<Priority>().copied().unwrap_or_default();
    match reserve {
        Some(reserve) => reserve.admit(data.content_length() as u64, priority, write),
        None => write(),
    }
}

fn read_error(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::NotFound => Error::NotFound { path: path.to_string(), source: cause.into() },
        _ => Error::Generic { store: "storage", source: cause.into() },
    }
}

fn sync_parent(path: &FilePath) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl std::fmt::Display for LocalStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folders.root.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for LocalStore {
    async fn put_opts(&self, to: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        if matches!(opts.mode, PutMode::Update(_)) {
            return Err(self.unsupported("conditional update"));
        }
        let file = self.files.path_to_filesystem(to)?;
        let (folders, reserve, to) = (self.folders.clone(), self.reserve.clone(), to.clone());
        if opts.extensions.get::<Unlisted>().is_some() {
            // The file is written in place, and synced at the same time as its folder.
            let write = move || {
                let created =
                    admit(reserve.as_deref(), &data, &opts, || folders.create(&file, &data))?;
                let folder = spawn_blocking(move || sync_parent(&file));
                created.sync_all().map(|()| folder)
            };
            let written = async { spawn_blocking(write).await??.await? };
            written.await.map_err(|cause| WriteFailure::NotWritten(to, cause))?;
            return Ok(PutResult { e_tag: None, version: None });
        }
        let put = move || {
            let write = || folders.write(&file, &data, &opts.mode);
            let written = admit(reserve.as_deref(), &data, &opts, write);
            written.map_err(|cause| WriteFailure::NotWritten(to.clone(), cause))?;
            sync_parent(&file).map_err(|cause| WriteFailure::NotSynced(to, cause))
        };
        spawn_blocking(put).await??;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(self.unsupported("multipart upload"))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.files.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(self.unsupported("copy"))
    }
}
