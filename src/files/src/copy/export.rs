//! Writes rows to a file, or to a folder of files. Each file has its rows in the query's order.
//!
//! Rows are buffered up to a bound and are then encoded on every core.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{BatchCoalescer, interleave_record_batch};
use datafusion::arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;
use rayon::prelude::*;
use skein_base::codec::Zone;
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_base::remote::RemoteUrl;
use skein_base::types::Column;
use tokio::task::spawn_blocking;

use super::decimals::with_decimals;
use super::output_file::{OutputFile, OutputFormat};
use super::partition::{Partitioner, RowIndex};
use super::staging::Staging;
use super::upload::Upload;
use super::{ExportEncoding, ExportOptions};
use crate::FileAccess;

const BATCH_ROWS: usize = 8192;
const MAX_BUFFERED_BYTES: usize = 64 << 20;
/// Buffered rows are in memory three times: as they came, partitioned by file, and encoded.
const COPIES: usize = 3;

/// Writes `rows` to `path`, and returns their number. If the query fails, `path` is as it was.
pub async fn export(
    mut rows: SendableRecordBatchStream,
    columns: Vec<Column>,
    path: &str,
    access: &FileAccess,
    writing: ExportOptions,
    zone: Zone,
    memory: &Arc<Budget>,
) -> Result<u64> {
    let url = RemoteUrl::parse(path)?;
    let with_path = |error: Error| error.at(path);
    if let ExportEncoding::Parquet(_) = writing.encoding {
        rows = with_decimals(rows, &columns, memory).await?;
    }
    let destination = Destination::new(path, url, access, &writing).map_err(with_path)?;
    let exporter = Exporter::new(columns, &rows.schema(), destination, writing, zone);
    let mut exporter = exporter.map_err(with_path)?;
    let bound = MAX_BUFFERED_BYTES.min(memory.limit() / 64);
    let reservation = memory.reserve("COPY");
    reservation.try_grow(bound * COPIES)?;

    // Coalescing also copies filtered rows out of the large buffers that they share.
    let mut coalescer = BatchCoalescer::new(rows.schema(), BATCH_ROWS);
    let (mut buffered, mut bytes, mut count) = (Vec::new(), 0, 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        coalescer.push_batch(batch)?;
        while let Some(batch) = coalescer.next_completed_batch() {
            bytes += batch.get_array_memory_size();
            buffered.push(batch);
        }
        if bytes >= bound {
            let batches = std::mem::take(&mut buffered);
            let append = move || exporter.append(&batches).map(|()| exporter);
            (exporter, bytes) = (spawn_blocking(append).await?.map_err(with_path)?, 0);
        }
    }
    coalescer.finish_buffered_batch()?;
    buffered.extend(coalescer.next_completed_batch());
    let close = move || exporter.append(&buffered).and_then(|()| exporter.close());
    let destination = spawn_blocking(close).await?.map_err(with_path)?;
    // Nothing is awaited from here on, so a statement that is cancelled has published nothing.
    destination.publish().map_err(with_path)?;
    Ok(count)
}

enum Destination {
    Local(Staging),
    Remote(Upload),
}

impl Destination {
    fn new(
        path: &str,
        url: Option<RemoteUrl>,
        access: &FileAccess,
        writing: &ExportOptions,
    ) -> Result<Self> {
        match url {
            None => Staging::new(path, access, writing).map(Self::Local),
            Some(url) => Upload::new(access.reach(url)?, writing).map(Self::Remote),
        }
    }

    /// The local path to write to until [`Self::publish`].
    fn path(&self) -> PathBuf {
        match self {
            Self::Local(staging) => staging.path(),
            Self::Remote(upload) => upload.path(),
        }
    }

    fn publish(self) -> Result<()> {
        match self {
            Self::Local(staging) => staging.publish(),
            Self::Remote(upload) => upload.publish(),
        }
    }
}

struct Exporter {
    output_format: OutputFormat,
    destination: Destination,
    outputs: Outputs,
}

enum Outputs {
    Single(OutputFile),
    Partitioned {
        partitioner: Partitioner,
        file_name: String,
        /// Every file so far, by folder.
        files: HashMap<String, OutputFile>,
        /// The rows that each file is yet to get, by folder.
        rows: HashMap<String, Vec<RowIndex>>,
    },
}

impl Exporter {
    fn new(
        columns: Vec<Column>,
        input: &Schema,
        destination: Destination,
        writing: ExportOptions,
        zone: Zone,
    ) -> Result<Self> {
        let ExportOptions { encoding, partition_by, file_name, .. } = writing;
        let partitioner = Partitioner::new(&partition_by, &columns, zone)?;
        let output_format = OutputFormat::new(encoding, columns, input, zone)?;
        let outputs = if partition_by.is_empty() {
            Outputs::Single(OutputFile::create(destination.path(), &output_format)?)
        } else {
            Outputs::Partitioned {
                partitioner,
                file_name,
                files: HashMap::new(),
                rows: HashMap::new(),
            }
        };
        Ok(Self { output_format, destination, outputs })
    }

    fn append(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let Self { output_format, destination, outputs } = self;
        match outputs {
            Outputs::Single(file) => file.append(batches, output_format),
            Outputs::Partitioned { partitioner, file_name, files, rows } => {
                partitioner.partition(batches, rows)?;
                for folder in rows.keys() {
                    if !files.contains_key(folder) {
                        let path = destination.path().join(folder).join(&file_name);
                        files.insert(folder.clone(), OutputFile::create(path, output_format)?);
                    }
                }
                let batches = batches.iter().collect_vec();
                let work = files.iter_mut().filter_map(|(folder, file)| {
                    Some((file, std::mem::take(rows.get_mut(folder)?)))
                });
                let work = work.filter(|(_, rows)| !rows.is_empty()).collect_vec();
                work.into_par_iter().try_for_each(|(file, rows)| {
                    let take = |rows| interleave_record_batch(&batches, rows);
                    let taken: Vec<_> = rows.chunks(BATCH_ROWS).map(take).try_collect()?;
                    file.append(&taken, output_format)
                })
            }
        }
    }

    fn close(self) -> Result<Destination> {
        let Self { output_format, destination, outputs } = self;
        match outputs {
            Outputs::Single(file) => file.close(&output_format)?,
            Outputs::Partitioned { files, .. } => {
                files.into_par_iter().try_for_each(|(_, file)| file.close(&output_format))?;
            }
        }
        if let Destination::Local(staging) = &destination {
            staging.sync()?;
        }
        Ok(destination)
    }
}
