//! Reads files in one of PostgreSQL's `COPY` formats.

use std::io::Read;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use indicatif::ProgressBar;
use skein_base::codec::Zone;
use skein_base::copy::{CopyOptions, Decoder};
use skein_base::error::{Result, bail, error};

use crate::FileAccess;
use crate::input::InputFile;
use crate::listing::{self, Skipped};

const READ_BYTES: usize = 256 << 10;

/// Streams the rows of the files that `path` names, which may be a folder or a glob.
pub fn import(
    path: &str,
    access: &FileAccess,
    schema: SchemaRef,
    options: CopyOptions,
    zone: Zone,
) -> Result<SendableRecordBatchStream> {
    let (mut files, mut skipped) = (Vec::new(), Skipped::default());
    for input in listing::without_managed(InputFile::matching(path, access)?, &mut skipped)? {
        if input.is_folder()? {
            files.extend(listing::list(&input, usize::MAX, &mut skipped)?);
        } else if input.is_special() {
            bail!(WrongObjectType, "{}: is not a file or folder", input.name);
        } else {
            files.push(input);
        }
    }
    let mut stream = RecordBatchReceiverStreamBuilder::new(schema.clone(), 1);
    let batches = stream.tx();
    stream.spawn_blocking(move || {
        let send = |batch| {
            let sent = batches.blocking_send(Ok(batch));
            sent.map_err(|_| error!(QueryCanceled, "COPY has stopped"))
        };
        let read = |file| read(file, Decoder::new(schema.clone(), &options, zone)?, send);
        Ok(files.iter().try_for_each(read)?)
    });
    Ok(stream.build())
}

fn read(
    file: &InputFile,
    mut decoder: Decoder,
    send: impl Fn(RecordBatch) -> Result<()>,
) -> Result<()> {
    let (mut content, mut buffer) = (file.content(&ProgressBar::hidden())?, vec![0; READ_BYTES]);
    loop {
        let length = content.read(&mut buffer).map_err(|error| file.damaged(error))?;
        let decoded = if length == 0 { decoder.finish() } else { decoder.push(&buffer[..length]) };
        decoded.map_err(|error| file.add_context(error))?;
        decoder.take_batches().into_iter().try_for_each(&send)?;
        if length == 0 {
            return Ok(());
        }
    }
}
