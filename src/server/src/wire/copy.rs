//! `COPY FROM STDIN` and `COPY TO STDOUT`, in text, CSV and binary. Both stream.

use std::pin::pin;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::sqlparser::ast;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use skein_base::codec::{ColumnWriter, Format};
use skein_base::copy::{CopyOptions, Decoder, Encoder, value_format};
use skein_base::error::{Result, bail, error};

use super::connection::Connection;
use super::link::Link;
use super::output::{Bare, Output};
use super::request::Request;
use super::rows::Rows;

impl Connection {
    /// Nothing is stored unless every row is good. Gives the number of rows.
    pub(super) async fn copy_in(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
        options: &CopyOptions,
    ) -> Result<u64> {
        let schema = self.link.guard(self.session.insert_columns(table, columns)).await?;
        let decoder = Decoder::new(schema.clone(), options, self.session.zone())?;
        self.link.output.begin_copy_in(value_format(options), schema.fields().len());
        self.link.flush().await?;

        let (batches, receiver) = mpsc::channel(1);
        let stream = Box::pin(RecordBatchStreamAdapter::new(schema, receiver.map(Ok)));
        let mut inserting = pin!(self.session.insert_stream(table, columns, stream));
        tokio::select! {
            biased;
            // A failure here also closes the channel, which must not pass for the end of the rows.
            received = receive(&mut self.link, decoder, batches) => match received {
                Ok(()) => self.link.guard(inserting).await,
                Err(error) => Err(error),
            },
            failed = &mut inserting => failed,
        }
    }

    pub(super) async fn copy_out(&mut self, mut rows: Rows, options: &CopyOptions) -> Result<u64> {
        let (link, zone, format) = (&mut self.link, self.session.zone(), value_format(options));
        let columns = rows.columns.to_vec();
        let encoder = Encoder::new(options, &columns)?;
        link.output.begin_copy_out(format, columns.len());
        // As in PostgreSQL, a header is a message, and the signature shares one with what follows it.
        let mut opening = encoder.opening();
        if options.has_header() {
            link.output.copy_data(|out| out.append(&mut opening));
        }
        let put = |output: &mut Output, columns: &[ColumnWriter], row| {
            output.copy_data(|out| {
                out.append(&mut opening);
                encoder.put_row(out, columns, row);
            });
        };
        let count = rows.send(link, u64::MAX, zone, |_| format, put).await?;
        if format == Format::Binary {
            link.output.copy_data(|out| out.extend([&opening, encoder.closing()].concat()));
        }
        link.output.bare(Bare::CopyDone);
        Ok(count)
    }
}

/// Reads the client's data to its end, no faster than the batches are taken.
async fn receive(
    link: &mut Link,
    mut decoder: Decoder<'_>,
    mut batches: mpsc::Sender<RecordBatch>,
) -> Result<()> {
    loop {
        link.fill().await?;
        let Some((tag, body)) = link.take()? else { continue };
        let is_last = match Request::decode(tag, &body)? {
            Request::CopyData(data) => decoder.push(data).map(|()| false)?,
            Request::CopyDone => decoder.finish().map(|()| true)?,
            Request::CopyFail(reason) => bail!(QueryCanceled, "COPY from stdin failed: {reason}"),
            // A client of the extended protocol sends these before it knows that it ran a COPY.
            Request::Flush | Request::Sync => false,
            _ => bail!(ProtocolViolation, "unexpected message type {tag} during COPY from stdin"),
        };
        for batch in decoder.take_batches() {
            let stopped = |_| error!(InternalError, "COPY stopped taking rows");
            link.guard(async { batches.send(batch).await.map_err(stopped) }).await?;
        }
        if is_last {
            return Ok(());
        }
    }
}
