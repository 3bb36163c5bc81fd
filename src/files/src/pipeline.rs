//! Reads sources on one thread, works on their pieces on every core, and yields results in order.
//!
//! Only a few pieces are under way at once, so memory does not grow with the input.

use std::sync::{Arc, OnceLock, mpsc};

use indicatif::ProgressBar;
use skein_base::error::{Result, error};
use skein_catalog::TableDef;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::{JoinHandle, spawn_blocking};

use super::Extent;
use super::adobe::Lookups;
use super::find::Source;
use super::options::{FileFormat, ReadOptions};
use super::read::{FileReader, FileRows, Job, Purpose};
use super::values::{Constant, Spelling};

/// The results of one job, and the place of its source among the pending ones.
type Piece<T> = (usize, JoinHandle<Result<Vec<T>>>);
type Work<T> = dyn Fn(FileRows, &OnceLock<Spelling>) -> Result<T> + Send + Sync;

/// A source that is to be read.
pub struct Pending {
    pub source: Source,
    pub constants: Vec<Constant>,
    pub extent: Extent,
}

#[derive(Clone)]
pub struct Inputs {
    pub pending: Arc<[Pending]>,
    pub options: Arc<ReadOptions>,
    pub table: Option<Arc<TableDef>>,
    pub purpose: Purpose,
    pub progress: ProgressBar,
}

/// What reading finds besides rows.
#[derive(Default)]
pub struct Findings {
    pub notes: Vec<String>,
    pub lookups: Lookups,
}

pub struct Pipeline<T> {
    pieces: Receiver<Piece<T>>,
    reading: JoinHandle<Result<Findings>>,
}

impl<T: Send + 'static> Pipeline<T> {
    pub fn start(
        inputs: Inputs,
        work: impl Fn(FileRows, &OnceLock<Spelling>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let (sender, pieces) = channel(std::thread::available_parallelism().map_or(1, usize::from));
        inputs.progress.reset();
        inputs.progress.set_length(inputs.size());
        Self { pieces, reading: spawn_blocking(move || inputs.read(Arc::new(work), &sender)) }
    }

    pub async fn next(&mut self) -> Result<Option<(usize, Vec<T>)>> {
        let Some((source, piece)) = self.pieces.recv().await else { return Ok(None) };
        Ok(Some((source, piece.await??)))
    }

    /// Tells whether the pieces ended because all was read.
    pub async fn finish(self) -> Result<Findings> {
        self.reading.await?
    }
}

impl Inputs {
    /// The bytes of the files as they are stored.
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
        work: Arc<Work<T>>,
        pieces: &Sender<Piece<T>>,
    ) -> Result<Findings> {
        let mut findings = Findings::default();
        for (index, pending) in self.pending.iter().enumerate() {
            let spelling = Arc::new(OnceLock::new());
            let (running, first_ended) = mpsc::channel::<()>();
            let mut first_running = Some(running);
            let mut submit = |job: Job| {
                let running = first_running.take();
                if running.is_none()
                    && matches!(pending.source, Source::File(_, format) if format != FileFormat::Parquet)
                {
                    // A text file's first piece settles its spelling, so the others wait for it.
                    first_ended.recv().ok();
                }
                let (work, spelling, constants) =
                    (Arc::clone(&work), Arc::clone(&spelling), pending.constants.clone());
                let piece = spawn_blocking(move || {
                    let _running = running;
                    let shape = |mut rows: FileRows| {
                        constants.iter().try_for_each(|constant| constant.add_to(&mut rows))?;
                        work(rows, &spelling)
                    };
                    job()?.into_iter().map(shape).collect()
                });
                pieces
                    .blocking_send((index, piece))
                    .map_err(|_| error!(QueryCanceled, "the load has stopped"))
            };
            let mut reader = self.reader(&mut submit, &mut findings.notes);
            match &pending.source {
                Source::File(input, format) => reader.file(input, *format, &pending.extent)?,
                Source::Delivery(delivery) => delivery.read(&mut reader, &mut findings.lookups)?,
            }
        }
        Ok(findings)
    }
}
