//! A store that fails on request. The server's own fault tests use it too.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use skein_catalog::WriteFailure;
use tokio::sync::Barrier;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The request does nothing and fails.
    Refused,
    /// A put or delete lands, and its reply is an error.
    ReplyLost,
    /// A put lands, and the client's own retry of it finds the name taken.
    Retried,
    /// Puts find no room, and all else works.
    DiskFull,
    /// A put can be read, but fails to be synced.
    NotSynced,
    /// A put that should fail if its name is taken overwrites instead.
    NotExclusive,
}

/// The ways in which a sound store fails.
pub(crate) const FAULTS: [Fault; 5] =
    [Fault::Refused, Fault::ReplyLost, Fault::Retried, Fault::DiskFull, Fault::NotSynced];

/// Fails the requests whose numbers, counted from the call of `fail`, lie in a range.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultyStore {
    pub(crate) files: Arc<InMemory>,
    state: Arc<Mutex<FaultState>>,
}

#[derive(Debug, Default)]
struct FaultState {
    requests: usize,
    /// The files that were read, and the folders that were listed.
    reads: Vec<Path>,
    plan: Option<(Range<usize>, Fault)>,
    pause: Option<(Path, Arc<Barrier>)>,
    /// What a power cut undoes. A put that succeeds syncs its folder; a delete syncs nothing.
    unsynced: Vec<(Path, Option<Bytes>)>,
}

impl FaultyStore {
    pub(crate) fn from_arrow(files: &InMemory) -> Arc<Self> {
        Arc::new(Self { files: files.fork().into(), state: Arc::default() })
    }

    pub(crate) fn fail(&self, requests: Range<usize>, fault: Fault) {
        let mut state = self.state.lock();
        (state.requests, state.plan) = (0, Some((requests, fault)));
    }

    /// Makes the next put of `path` wait twice at the barrier: when it arrives, and to go on.
    pub(crate) fn pause_before_put(&self, path: Path) -> Arc<Barrier> {
        self.state.lock().pause.insert((path, Barrier::new(2).into())).1.clone()
    }

    /// Ends the faults, and says how many requests there were since they were planned.
    pub(crate) fn clear_faults(&self) -> usize {
        let mut state = self.state.lock();
        state.plan = None;
        std::mem::take(&mut state.requests)
    }

    /// Says how many reads and listings there were within each folder since the last call.
    pub(crate) fn take_reads<const N: usize>(&self, folders: [&str; N]) -> [usize; N] {
        let reads = std::mem::take(&mut self.state.lock().reads);
        folders
            .map(|folder| reads.iter().filter(|path| path.prefix_matches(&folder.into())).count())
    }

    /// A copy without what was not synced: deleted files are back, and segments are cut short.
    pub(crate) async fn after_power_cut(&self) -> Arc<InMemory> {
        let (files, unsynced) = (self.files.fork(), self.state.lock().unsynced.clone());
        for (path, before) in unsynced.into_iter().rev() {
            match before {
                Some(bytes) => drop(files.put(&path, bytes.into()).await.unwrap()),
                None => files.delete(&path).await.unwrap(),
            }
        }
        files.into()
    }

    fn fault(&self) -> Option<Fault> {
        let mut state = self.state.lock();
        state.requests += 1;
        let (failing, fault) = state.plan.as_ref()?;
        failing.contains(&(state.requests - 1)).then_some(*fault)
    }

    fn admit(&self) -> Result<()> {
        match self.fault() {
            Some(Fault::Refused | Fault::ReplyLost) => Err(injected()),
            _ => Ok(()),
        }
    }

    async fn content(&self, path: &Path) -> Option<Bytes> {
        self.files.get(path).await.ok()?.bytes().await.ok()
    }

    async fn remove(self, path: Path) -> Result<Path> {
        let fault = self.fault();
        if fault != Some(Fault::Refused) {
            let before = self.content(&path).await;
            self.state.lock().unsynced.push((path.clone(), before));
            self.files.delete(&path).await?;
        }
        match fault {
            Some(Fault::Refused | Fault::ReplyLost) => Err(injected()),
            _ => Ok(path),
        }
    }
}

fn injected() -> Error {
    Error::Generic { store: "faulty", source: "injected".into() }
}

fn folder(path: &Path) -> Option<&str> {
    Some(path.as_ref().rsplit_once('/')?.0)
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, to: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let pause = self.state.lock().pause.take_if(|(path, _)| path == to);
        if let Some((_, barrier)) = pause {
            barrier.wait().await;
            barrier.wait().await;
        }
        let put = || self.files.put_opts(to, data.clone(), opts.clone());
        let synced = async || {
            let result = put().await?;
            self.state.lock().unsynced.retain(|(path, _)| folder(path) != folder(to));
            Ok(result)
        };
        match self.fault() {
            None => synced().await,
            Some(Fault::Refused) => Err(injected()),
            Some(Fault::ReplyLost) => synced().await.and(Err(injected())),
            Some(Fault::Retried) => synced().await.and(put().await),
            Some(Fault::NotExclusive) => self.files.put(to, data.clone()).await,
            Some(Fault::DiskFull) => {
                Err(WriteFailure::NotWritten(to.clone(), ErrorKind::StorageFull.into()).into())
            }
            Some(Fault::NotSynced) => {
                let left = match to.extension() {
                    Some("parquet") => Some(Bytes::from_static(b"PAR")),
                    _ => self.content(to).await,
                };
                put().await?;
                self.state.lock().unsynced.push((to.clone(), left));
                Err(WriteFailure::NotSynced(to.clone(), io::Error::other("injected")).into())
            }
        }
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(injected())
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.admit()?;
        self.state.lock().reads.push(path.clone());
        self.files.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        paths.and_then(move |path| store.clone().remove(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.state.lock().reads.extend(prefix.cloned());
        match self.admit() {
            Ok(()) => self.files.list(prefix),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(injected())
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(injected())
    }
}
