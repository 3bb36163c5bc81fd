//! Results on their way out. Rows are computed only as fast as the client takes them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use skein_base::codec::{ColumnWriter, Format, Zone};
use skein_base::error::{Result, bail};
use skein_base::types::Column;
use tokio::sync::Mutex;

use super::link::Link;
use super::output::Output;
use super::request::Formats;

/// The protocol counts columns in a signed 16-bit number.
const MAX_COLUMNS: usize = i16::MAX as usize;

/// The rest of a result, or the part of a cursor's that one `FETCH` asked for.
pub(super) struct Rows {
    pub(super) columns: Vec<Column>,
    source: Arc<Mutex<Source>>,
    left: u64,
    verb: &'static str,
}

struct Source {
    /// Dropped at its end, with all that the query held.
    stream: Option<SendableRecordBatchStream>,
    /// What the last reader left of a batch.
    rest: Option<RecordBatch>,
    /// A read that failed half way has lost rows, so there may be no other.
    is_spoiled: bool,
}

impl Source {
    async fn next(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        if let (None, Some(stream)) = (&self.rest, &mut self.stream) {
            self.rest = stream.try_next().await?;
        }
        let Some(batch) = self.rest.take() else {
            self.stream = None;
            return Ok(None);
        };
        if batch.num_rows() as u64 <= most {
            return Ok(Some(batch));
        }
        self.rest = Some(batch.slice(most as usize, batch.num_rows() - most as usize));
        Ok(Some(batch.slice(0, most as usize)))
    }
}

impl Rows {
    pub(super) fn new(
        columns: Vec<Column>,
        stream: SendableRecordBatchStream,
        verb: &'static str,
    ) -> Result<Self> {
        if columns.len() > MAX_COLUMNS {
            bail!(ProgramLimitExceeded, "a result can have at most {MAX_COLUMNS} columns");
        }
        let source = Source { stream: Some(stream), rest: None, is_spoiled: false };
        Ok(Self { columns, source: Arc::new(source.into()), left: u64::MAX, verb })
    }

    /// The next `count` of these rows.
    pub(super) fn fetch(&self, count: u64) -> Self {
        let (columns, source) = (self.columns.clone(), self.source.clone());
        Self { columns, source, left: count, verb: "FETCH" }
    }

    pub(super) fn tag(&self, count: u64) -> String {
        match self.verb {
            "SHOW" | "EXPLAIN" => self.verb.to_owned(),
            verb => format!("{verb} {count}"),
        }
    }

    /// Hands up to `limit` rows to `take`, a batch at a time, and counts them.
    async fn read(
        &mut self,
        link: &mut Link,
        limit: u64,
        mut take: impl AsyncFnMut(&mut Link, RecordBatch) -> Result<()>,
    ) -> Result<u64> {
        let mut source = self.source.lock().await;
        if std::mem::replace(&mut source.is_spoiled, true) {
            bail!(ObjectNotInPrerequisiteState, "the cursor has failed and cannot be read");
        }
        // Should this read fail, the query ends with it although its cursor stays.
        let mut reading =
            Source { stream: source.stream.take(), rest: source.rest.take(), ..*source };
        let (wanted, mut count) = (limit.min(self.left), 0);
        while count < wanted
            && let Some(batch) = link.guard(reading.next(wanted - count)).await?
        {
            count += batch.num_rows() as u64;
            take(link, batch).await?;
        }
        self.left -= count;
        *source = Source { is_spoiled: false, ..reading };
        Ok(count)
    }

    pub(super) async fn skip(&mut self, link: &mut Link) -> Result<u64> {
        self.read(link, u64::MAX, async |_, _| Ok(())).await
    }

    pub(super) async fn first(&mut self, link: &mut Link) -> Result<Option<RecordBatch>> {
        let mut first = None;
        let keep = async |_: &mut Link, batch| {
            first = Some(batch);
            Ok(())
        };
        self.read(link, 1, keep).await?;
        Ok(first)
    }

    /// Sends up to `limit` rows, each as `put` frames it, and counts them.
    pub(super) async fn send(
        &mut self,
        link: &mut Link,
        limit: u64,
        zone: Zone,
        format: impl Fn(usize) -> Format,
        mut put: impl FnMut(&mut Output, &[ColumnWriter], usize),
    ) -> Result<u64> {
        let types: Vec<_> = self.columns.iter().map(|column| column.ty).collect();
        let send = async |link: &mut Link, batch: RecordBatch| {
            let writers = (batch.columns().iter().zip(&types).enumerate())
                .map(|(index, (values, ty))| ColumnWriter::new(values, *ty, format(index), zone))
                .collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                put(&mut link.output, &writers, row);
                if link.output.is_full() {
                    link.flush().await?;
                }
            }
            Ok(())
        };
        self.read(link, limit, send).await
    }

    /// Sends up to `limit` rows as a query's answer.
    pub(super) async fn send_data(
        &mut self,
        link: &mut Link,
        limit: u64,
        zone: Zone,
        formats: &Formats,
    ) -> Result<u64> {
        self.send(link, limit, zone, |index| formats.of(index), Output::row).await
    }
}
