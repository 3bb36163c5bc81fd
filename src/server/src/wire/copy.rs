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

use super::client::ClientSocket;
use super::connection::Connection;
use super::output::{BodilessMessage, OutputBuffer};
use super::request::Request;
use super::result::ResultReader;

impl Connection {
    /// Runs `COPY FROM STDIN` and returns the number of rows. Nothing is stored unless all are
    /// good.
    pub(super) async fn copy_in(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
        options: &CopyOptions,
    ) -> Result<u64> {
        let schema = self.client.interruptible(self.session.insert_columns(table, columns)).await?;
        let decoder = Decoder::new(schema.clone(), options, self.session.zone())?;
        self.client.output.begin_copy_in(value_format(options), schema.fields().len());
        self.client.flush().await?;

        let (batches, receiver) = mpsc::channel(1);
        let stream = Box::pin(RecordBatchStreamAdapter::new(schema, receiver.map(Ok)));
        let mut inserting = pin!(self.session.insert_stream(table, stream));
        tokio::select! {
            biased;
            // A failure here also closes the channel, which must not pass for the end of the rows.
            received = receive(&mut self.client, decoder, batches) => match received {
                Ok(()) => self.client.interruptible(inserting).await,
                Err(error) => Err(error),
            },
            failed = &mut inserting => failed,
        }
    }

    pub(super) async fn copy_out(
        &mut self,
        mut rows: ResultReader,
        options: &CopyOptions,
    ) -> Result<u64> {
        let (client, zone, format) = (&mut self.client, self.session.zone(), value_format(options));
        let columns = rows.columns.to_vec();
        let encoder = Encoder::new(options, &columns)?;
        client.output.begin_copy_out(format, columns.len());
        // As in PostgreSQL, a header is a message, and the binary signature shares a message with
        // what follows it.
        let mut opening = encoder.header();
        if options.has_header() {
            client.output.copy_data(|out| out.append(&mut opening));
        }
        let put = |output: &mut OutputBuffer, columns: &[ColumnWriter], row| {
            output.copy_data(|out| {
                out.append(&mut opening);
                encoder.put_row(out, columns, row);
            });
        };
        let count = rows.send(client, u64::MAX, zone, |_| format, put).await?;
        if format == Format::Binary {
            client.output.copy_data(|out| out.extend([&opening, encoder.trailer()].concat()));
        }
        client.output.bodiless(BodilessMessage::CopyDone);
        Ok(count)
    }
}

/// Reads the client's data to its end, no faster than the batches are taken.
async fn receive(
    client: &mut ClientSocket,
    mut decoder: Decoder<'_>,
    mut batches: mpsc::Sender<RecordBatch>,
) -> Result<()> {
    loop {
        client.fill().await?;
        let Some((tag, body)) = client.take()? else { continue };
        let is_last = match Request::decode(tag, &body)? {
            Request::CopyData(data) => decoder.push(data).map(|()| false)?,
            Request::CopyDone => decoder.finish().map(|()| true)?,
            Request::CopyFail(reason) => bail!(QueryCanceled, "COPY from stdin failed: {reason}"),
            // A client of the extended protocol sends Flush and Sync before it knows that it ran a
            // COPY.
            Request::Flush | Request::Sync => false,
            _ => bail!(ProtocolViolation, "unexpected message type {tag} during COPY from stdin"),
        };
        for batch in decoder.take_batches() {
            let stopped = |_| error!(InternalError, "COPY stopped taking rows");
            client.interruptible(async { batches.send(batch).await.map_err(stopped) }).await?;
        }
        if is_last {
            return Ok(());
        }
    }
}
