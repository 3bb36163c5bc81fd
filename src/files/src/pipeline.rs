//! Reads sources on one thread, parses their blocks on every core, and yields results in order.
//!
//! Only a few jobs are under way at once, so memory does not grow with the input.

use std::sync::{Arc, OnceLock, mpsc};

use indicatif::ProgressBar;
use skein_base::error::{Result, error};
use skein_catalog::TableDef;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::{JoinHandle, spawn_blocking};

use super::Extent;
use super::adobe::Lookups;
use super::find::FileSource;
use super::options::ReadOptions;
use super::read::{FileReader, FileRows, Job, Purpose};
use super::values::{Constant, Spelling};

/// A started job: the index of its source in [`Inputs::pending`], and its results.
type StartedJob<T> = (usize, JoinHandle<Result<Vec<T>>>);
/// Turns parsed rows into a result. The cell holds the file's spelling, which its first job sets.
type Transform<T> = dyn Fn(FileRows, &OnceLock<Spelling>) -> Result<T> + Send + Sync;

/// A source that is to be read.
pub struct PendingSource {
    pub source: FileSource,
    pub constants: Vec<Constant>,
    pub extent: Extent,
}

/// The sources of a load or a query, and how to read them.
#[derive(Clone)]
pub struct ReadPlan {
    pub pending: Arc<[PendingSource]>,
    pub options: Arc<ReadOptions>,
    pub table: Option<Arc<TableDef>>,
    pub purpose: Purpose,
    pub progress: ProgressBar,
}

/// What reading finds besides rows: notes for the user, and the deliveries' lookups.
#[derive(Default)]
pub struct ReadSummary {
    pub notes: Vec<String>,
    pub lookups: Lookups,
}

pub struct Pipeline<T> {
    jobs: Receiver<StartedJob<T>>,
    reading: JoinHandle<Result<ReadSummary>>,
}

impl<T: Send + 'static> Pipeline<T> {
    pub fn start(
        inputs: ReadPlan,
        transform: impl Fn(FileRows, &OnceLock<Spelling>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let (sender, jobs) = channel(std::thread::available_parallelism().map_or(1, usize::from));
        inputs.progress.reset();
        inputs.progress.set_length(inputs.size());
        Self { jobs, reading: spawn_blocking(move || inputs.read(Arc::new(transform), &sender)) }
    }

    /// The next job's results, with the index of its source. After `None`, call [`Self::finish`].
    pub async fn next(&mut self) -> Result<Option<(usize, Vec<T>)>> {
        let Some((source, handle)) = self.jobs.recv().await else { return Ok(None) };
        Ok(Some((source, handle.await??)))
    }

    /// Waits for the reading thread, and fails if it stopped before the end of the input.
    pub async fn finish(self) -> Result<ReadSummary> {
        self.reading.await?
    }
}

impl ReadPlan {
    /// The total size of the files as they are stored.
    pub(super) fn size(&self) -> u64 {
        self.pending.iter().map(|pending| pending.source.size()).sum()
    }

    pub(super) fn reader<'a>(
        &'a self,
        submit: &'a mut dyn FnMut(Job) -> Result<()>,
        notes: &'a mut Vec<String>,
    ) -> FileReader<'a> {
        let Self { options, table, purpose, progress, .. } = self;
        FileReader { options, table: table.as_deref(), purpose, progress, submit, notes }
    }

    fn read<T: Send + 'static>(
        &self,
        transform: Arc<Transform<T>>,
        jobs: &Sender<StartedJob<T>>,
    ) -> Result<ReadSummary> {
        let mut findings = ReadSummary::default();
        for (index, pending) in self.pending.iter().enumerate() {
            let spelling = Arc::new(OnceLock::new());
            let (running, first_ended) = mpsc::channel::<()>();
            let mut first_running = Some(running);
            let mut submit = |job: Job| {
                let running = first_running.take();
                if running.is_none()
                    && matches!(pending.source, FileSource::File(_, format) if format.is_text())
                {
                    // A text file's first job detects its spelling, so the others wait for it.
                    first_ended.recv().ok();
                }
                let (transform, spelling, constants) =
                    (Arc::clone(&transform), Arc::clone(&spelling), pending.constants.clone());
                let handle = spawn_blocking(move || {
                    let _running = running;
                    let apply = |mut rows: FileRows| {
                        constants.iter().try_for_each(|constant| constant.add_to(&mut rows))?;
                        transform(rows, &spelling)
                    };
                    job()?.into_iter().map(apply).collect()
                });
                jobs.blocking_send((index, handle))
                    .map_err(|_| error!(QueryCanceled, "the load has stopped"))
            };
            let mut reader = self.reader(&mut submit, &mut findings.notes);
            match &pending.source {
                FileSource::File(input, format) => reader.file(input, *format, &pending.extent)?,
                FileSource::Delivery(delivery) => {
                    delivery.read(&mut reader, &mut findings.lookups)?
                }
            }
        }
        Ok(findings)
    }
}
