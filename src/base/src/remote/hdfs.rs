//! HDFS as an object store.
//!
//! A put writes a file under another name and renames it. The NameNode refuses a rename onto an
//! existing name unless it is told to overwrite, so that rename is the commit. The client has each
//! block synced when it closes the file.
//!
//! This wraps `HdfsObjectStore`, and differs from it in four ways:
//!
//! - A store's temporary files lie in its `staging/`, where upkeep and `VACUUM FULL` find them. The
//!   library leaves them beside their targets, also after a lost race, with their rows in them.
//! - A read takes a file's length and blocks from one answer. The library asks twice, and panics if
//!   a shorter file has replaced the first.
//! - A source that is open for writing is refused. The library gives its full blocks as the file.
//! - Every step has a time limit.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use skein_catalog::{PutAttempts, STAGING};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{MAX_RETRIES, RETRY_TIMEOUT};

/// How long a request to the NameNode, a packet of a read or a piece of a write may take.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_PIECE_BYTES: usize = 1 << 20;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct HdfsStore {
    client: Client,
    files: HdfsObjectStore,
    /// The folder of the skein store that is written, if it is one.
    store: Option<Path>,
}

impl HdfsStore {
    pub(super) fn new(url: &str, store: Option<Path>) -> Result<Self> {
        let client = ClientBuilder::new().with_url(url).with_io_runtime(Handle::current());
        let client = client.build().map_err(failure)?;
        Ok(Self { files: HdfsObjectStore::new(client.clone()), client, store })
    }

    async fn read(&self, path: &Path, options: &GetOptions) -> Result<GetResult> {
        let file = step(self.client.read(&absolute(path))).await?;
        if self.store.is_none() && self.is_open(path, file.file_length() as u64).await? {
            return Err(failure("the file is still open for writing"));
        }
        let meta = step(self.files.head(path)).await?;
        options.check_preconditions(&meta)?;
        if meta.size != file.file_length() as u64 {
            return Err(transient("the file was replaced while it was being opened"));
        }
        let range = options.range.as_ref().map_or(Ok(0..meta.size), |r| r.as_range(meta.size));
        let range = range.map_err(|cause| Error::NotSupported { source: cause.into() })?;
        let (start, length) = (range.start as usize, (range.end - range.start) as usize);
        let packets = timed(file.read_range_stream(start, length).map_err(failure).boxed());
        // The bytes are read here, so that a DataNode's failure is tried again too.
        let packets: Vec<_> = packets.try_collect().await?;
        let payload = GetResultPayload::Stream(stream::iter(packets).map(Ok).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    /// Whether a block is being written after the file's `readable` bytes. The client has no
    /// `isFileClosed`, but the NameNode counts such a block at its full size in the space consumed.
    async fn is_open(&self, path: &Path, readable: u64) -> Result<bool> {
        let file = absolute(path);
        let status = step(self.client.get_file_info(&file)).await?;
        let consumed = step(self.client.get_content_summary(&file)).await?.space_consumed;
        let layout = status.blocksize.zip(status.replication.map(u64::from));
        Ok(layout.is_some_and(|(block, replicas)| consumed == (readable + block) * replicas))
    }

    async fn write(&self, store: &Path, file: &str, data: &PutPayload) -> Result<()> {
        let create = || self.client.create(file, WriteOptions::default().create_parent(false));
        let mut writer = match step(create()).await {
            Err(Error::NotFound { .. }) => {
                // As on a local disk, a new store is closed to other users.
                self.create_folder(&store.parent().unwrap_or_default(), 0o755).await?;
                self.create_folder(store, 0o700).await?;
                self.create_folder(&store.clone().join(STAGING), 0o755).await?;
                step(create()).await?
            }
            created => created?,
        };
        for bytes in data {
            for piece in bytes.chunks(WRITE_PIECE_BYTES) {
                step(writer.write(bytes.slice_ref(piece))).await?;
            }
        }
        step(writer.close()).await
    }

    async fn rename(&self, from: &str, to: &Path, overwrite: bool) -> Result<()> {
        let target = absolute(to);
        match step(self.client.rename(from, &target, overwrite)).await {
            Err(Error::NotFound { .. }) => {
                self.create_folder(&to.parent().unwrap_or_default(), 0o755).await?;
                step(self.client.rename(from, &target, overwrite)).await
            }
            renamed => renamed,
        }
    }

    async fn create_folder(&self, folder: &Path, permission: u32) -> Result<()> {
        step(self.client.mkdirs(&absolute(folder), permission, true)).await
    }

    async fn put_once(
        &self,
        store: &Path,
        to: &Path,
        data: &PutPayload,
        options: &PutOptions,
    ) -> Result<()> {
        let staged = absolute(&store.clone().join(STAGING).join(Uuid::new_v4().to_string()));
        let (outcome, is_refused) = match self.write(store, &staged, data).await {
            Ok(()) => {
                let renamed = self.rename(&staged, to, options.mode == PutMode::Overwrite).await;
                // The client repeats a rename whose reply is lost, so no other failure is certain.
                let is_denied = matches!(renamed, Err(Error::PermissionDenied { .. }));
                (renamed, is_denied)
            }
            failed => (failed, true),
        };
        options.extensions.get::<PutAttempts>().inspect(|attempts| attempts.record(is_refused));
        if outcome.as_ref().is_err_and(|error| !is_transient(error)) {
            step(self.client.delete(&staged, false)).await.ok();
        }
        outcome.map_err(|error| match error {
            // `VACUUM FULL` deletes staging files at any moment.
            Error::NotFound { source, .. } => transient(source),
            other => other,
        })
    }
}

impl fmt::Display for HdfsStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("HDFS")
    }
}

#[async_trait]
impl ObjectStore for HdfsStore {
    async fn put_opts(&self, to: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        match &self.store {
            Some(store) if !matches!(opts.mode, PutMode::Update(_)) => {
                retried(|| self.put_once(store, to, &data, &opts)).await?;
                Ok(PutResult { e_tag: None, version: None })
            }
            _ => step(self.files.put_opts(to, data, opts)).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        step(self.files.put_multipart_opts(to, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match options.head {
            true => retried(|| step(self.files.get_opts(path, options.clone()))).await,
            false => retried(|| self.read(path, &options)).await,
        }
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        timed(self.files.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        timed(self.files.list(prefix))
    }

    /// Every statement lists the end of the log, which is short, so this is tried again.
    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (files, prefix, offset) = (self.files.clone(), prefix.cloned(), offset.clone());
        let listed = async move {
            let list = || timed(files.list_with_offset(prefix.as_ref(), &offset)).try_collect();
            retried(list).await.map(|found: Vec<_>| stream::iter(found).map(Ok))
        };
        stream::once(listed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        retried(|| step(self.files.list_with_delimiter(prefix))).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await.map_err(failure)
    }
}

fn absolute(path: &Path) -> String {
    format!("/{path}")
}

fn step<T, E: Into<Cause>>(
    request: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T>> {
    // The client's futures are large.
    let outcome = timeout(STEP_TIMEOUT, Box::pin(request));
    outcome.map(|outcome| outcome.map_err(|_| timed_out())?.map_err(failure))
}

/// `items`, ending with an error if one of them takes too long.
fn timed<T: Send + 'static>(items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    let next = |items: Option<BoxStream<'static, Result<T>>>| async {
        let mut items = items?;
        Some(match timeout(STEP_TIMEOUT, items.next()).await {
            Ok(item) => (item?.map_err(failure), Some(items)),
            Err(_) => (Err(timed_out()), None),
        })
    };
    stream::unfold(Some(items), next).boxed()
}

async fn retried<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let (began, mut retries) = (Instant::now(), 0);
    loop {
        match request().await {
            Err(error) if is_transient(&error) && retries < MAX_RETRIES => {
                sleep(FIRST_RETRY_PAUSE * (1 << retries)).await;
                if began.elapsed() > RETRY_TIMEOUT {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
        retries += 1;
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure that another try may not meet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Transient(String);

fn transient(reason: impl ToString) -> Error {
    Error::Generic { store: "HDFS", source: Transient(reason.to_string()).into() }
}

fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Generic { source, .. } if source.is::<Transient>())
}

fn timed_out() -> Error {
    transient(format!("timed out: no answer in {} s", STEP_TIMEOUT.as_secs()))
}

/// Gives an error of either library the kind that callers test for, without Java's stack trace.
fn failure(cause: impl Into<Cause>) -> Error {
    let cause = match cause.into().downcast::<Error>().map(|error| *error) {
        Ok(Error::Generic { source, .. }) | Err(source) => source,
        Ok(other) => return other,
    };
    let first_line = |text: &str| Cause::from(text.lines().next().unwrap_or_default());
    let path = || "in HDFS".to_owned();
    match cause.downcast_ref() {
        Some(HdfsError::FileNotFound(_)) => Error::NotFound { path: path(), source: cause },
        Some(HdfsError::AlreadyExists(text)) => {
            Error::AlreadyExists { path: path(), source: first_line(text) }
        }
        Some(HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text)) => {
            let source = first_line(text);
            match class.rsplit('.').next().unwrap_or_default() {
                "FileNotFoundException" | "LeaseExpiredException" => {
                    Error::NotFound { path: path(), source }
                }
                "AccessControlException" => Error::PermissionDenied { path: path(), source },
                "StandbyException" | "RetriableException" => transient(source),
                _ => Error::Generic { store: "HDFS", source },
            }
        }
        Some(HdfsError::IOError(error)) if error.kind() != ErrorKind::InvalidInput => {
            transient(cause)
        }
        // The rest of this message lists every field of every DataNode.
        Some(HdfsError::DataTransferError(text)) => {
            transient(text.split_once(": [").map_or(text.as_str(), |(reason, _)| reason))
        }
        _ => Error::Generic { store: "HDFS", source: cause },
    }
}
