//! Results on their way out. Rows are computed only as fast as the client takes them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use skein_base::codec::{ColumnWriter, Format, Zone};
use skein_base::error::{Result, bail};
use skein_base::types::Column;
use tokio::sync::{Mutex, MutexGuard};

use super::client::ClientSocket;
use super::output::OutputBuffer;
use super::request::Formats;

/// The protocol counts columns in a signed 16-bit number.
const MAX_COLUMNS: usize = i16::MAX as usize;

/// Reads the rest of a result, or the part of a cursor's result that one `FETCH` asked for.
pub(super) struct ResultReader {
    pub(super) columns: Vec<Column>,
    shared: Arc<Mutex<ResultStream>>,
    remaining: u64,
    verb: &'static str,
}

/// A query's stream, shared by a cursor and the readers that `FETCH` makes from it.
struct ResultStream {
    /// Dropped when exhausted, which frees the query's resources.
    stream: Option<SendableRecordBatchStream>,
    /// The unread rows of the current batch.
    rest: Option<RecordBatch>,
    /// A read that failed half way has lost rows, so no further read is allowed.
    has_failed: bool,
}

impl ResultStream {
    async fn next(&mut self, max_rows: u64) -> Result<Option<RecordBatch>> {
        if let (None, Some(stream)) = (&self.rest, &mut self.stream) {
            self.rest = stream.try_next().await?;
        }
        let Some(batch) = self.rest.take() else {
            self.stream = None;
            return Ok(None);
        };
        if batch.num_rows() as u64 <= max_rows {
            return Ok(Some(batch));
        }
        self.rest = Some(batch.slice(max_rows as usize, batch.num_rows() - max_rows as usize));
        Ok(Some(batch.slice(0, max_rows as usize)))
    }
}

/// One read of a result. It has moved the stream out, so that a read which is not finished ends the
/// query although its cursor stays open.
struct Reading<'a> {
    shared: MutexGuard<'a, ResultStream>,
    rows: ResultStream,
    remaining: &'a mut u64,
    wanted: u64,
    count: u64,
}

impl Reading<'_> {
    async fn next(&mut self, client: &mut ClientSocket) -> Result<Option<RecordBatch>> {
        if self.count == self.wanted {
            return Ok(None);
        }
        let batch = client.interruptible(self.rows.next(self.wanted - self.count)).await?;
        self.count += batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
        Ok(batch)
    }

    /// Puts the stream back, and returns the number of rows that were read.
    fn finish(mut self) -> u64 {
        *self.remaining -= self.count;
        *self.shared = self.rows;
        self.count
    }
}

impl ResultReader {
    pub(super) fn new(
        columns: Vec<Column>,
        stream: SendableRecordBatchStream,
        verb: &'static str,
    ) -> Result<Self> {
        if columns.len() > MAX_COLUMNS {
            bail!(ProgramLimitExceeded, "a result can have at most {MAX_COLUMNS} columns");
        }
        let shared = ResultStream { stream: Some(stream), rest: None, has_failed: false };
        Ok(Self { columns, shared: Arc::new(shared.into()), remaining: u64::MAX, verb })
    }

    /// A reader of the next `count` rows of the same stream.
    pub(super) fn fetch(&self, count: u64) -> Self {
        let (columns, shared) = (self.columns.clone(), self.shared.clone());
        Self { columns, shared, remaining: count, verb: "FETCH" }
    }

    /// The command tag for a result of `count` rows.
    pub(super) fn tag(&self, count: u64) -> String {
        match self.verb {
            "SHOW" | "EXPLAIN" => self.verb.to_owned(),
            verb => format!("{verb} {count}"),
        }
    }

    /// Begins to read up to `limit` rows.
    async fn read(&mut self, limit: u64) -> Result<Reading<'_>> {
        let mut shared = self.shared.lock().await;
        if std::mem::replace(&mut shared.has_failed, true) {
            bail!(ObjectNotInPrerequisiteState, "the cursor has failed and cannot be read");
        }
        let (stream, rest) = (shared.stream.take(), shared.rest.take());
        let rows = ResultStream { stream, rest, has_failed: false };
        let (wanted, remaining) = (limit.min(self.remaining), &mut self.remaining);
        Ok(Reading { shared, rows, remaining, wanted, count: 0 })
    }

    pub(super) async fn skip(&mut self, client: &mut ClientSocket) -> Result<u64> {
        let mut reading = self.read(u64::MAX).await?;
        while reading.next(client).await?.is_some() {}
        Ok(reading.finish())
    }

    pub(super) async fn first(&mut self, client: &mut ClientSocket) -> Result<Option<RecordBatch>> {
        let mut reading = self.read(1).await?;
        let mut first = None;
        while let Some(batch) = reading.next(client).await? {
            first = Some(batch);
        }
        reading.finish();
        Ok(first)
    }

    /// Sends up to `limit` rows, each as `put` frames it, and counts them.
    pub(super) async fn send(
        &mut self,
        client: &mut ClientSocket,
        limit: u64,
        zone: Zone,
        format: impl Fn(usize) -> Format,
        mut put: impl FnMut(&mut OutputBuffer, &[ColumnWriter], usize),
    ) -> Result<u64> {
        let types: Vec<_> = self.columns.iter().map(|column| column.ty).collect();
        let mut reading = self.read(limit).await?;
        while let Some(batch) = reading.next(client).await? {
            let writers = (batch.columns().iter().zip(&types).enumerate())
                .map(|(index, (values, ty))| ColumnWriter::new(values, *ty, format(index), zone))
                .collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                put(&mut client.output, &writers, row);
                if client.output.is_full() {
                    client.flush().await?;
                }
            }
        }
        Ok(reading.finish())
    }

    /// Sends up to `limit` rows as a query's answer.
    pub(super) async fn send_data(
        &mut self,
        client: &mut ClientSocket,
        limit: u64,
        zone: Zone,
        formats: &Formats,
    ) -> Result<u64> {
        self.send(client, limit, zone, |index| formats.of(index), OutputBuffer::row).await
    }
}
