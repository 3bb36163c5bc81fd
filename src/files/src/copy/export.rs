//! Writes rows to a file, or to a folder of files. Each file has its rows in the query's order.
//!
//! Rows gather up to a bound and are then encoded on every core.

use std::collections::HashMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{BatchCoalescer, interleave_record_batch};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use itertools::Itertools;
use rayon::prelude::*;
use skein_base::codec::Zone;
use skein_base::error::{Error, Result};
use skein_base::memory::Budget;
use skein_base::types::Column;
use tokio::task::spawn_blocking;

use super::Writing;
use super::part::{Part, Shape};
use super::split::{Row, Splitter};
use super::staging::Staging;
use crate::FileAccess;

const BATCH_ROWS: usize = 8192;
const MAX_GATHERED_BYTES: usize = 64 << 20;
/// Gathered rows are held as they came, parted by file, and encoded.
const COPIES: usize = 3;

/// Gives the number of rows. After a failure, `path` is as it was.
pub async fn export(
    mut rows: SendableRecordBatchStream,
    columns: Vec<Column>,
    path: &str,
    access: &FileAccess,
    writing: Writing,
    zone: Zone,
    memory: &Budget,
) -> Result<u64> {
    let blame = |error: Error| error.at(path);
    let mut files = Files::new(columns, path, access, writing, zone).map_err(blame)?;
    let bound = MAX_GATHERED_BYTES.min(memory.limit() / 64);
    let reservation = memory.reserve("COPY");
    reservation.try_grow(bound * COPIES)?;

    // It also copies the rows that a filter has left out of the large buffers that they share.
    let mut coalescer = BatchCoalescer::new(rows.schema(), BATCH_ROWS);
    let (mut gathered, mut bytes, mut count) = (Vec::new(), 0, 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        coalescer.push_batch(batch)?;
        while let Some(batch) = coalescer.next_completed_batch() {
            bytes += batch.get_array_memory_size();
            gathered.push(batch);
        }
        if bytes >= bound {
            let batches = std::mem::take(&mut gathered);
            let append = move || files.append(&batches).map(|()| files);
            (files, bytes) = (spawn_blocking(append).await?.map_err(blame)?, 0);
        }
    }
    coalescer.finish_buffered_batch()?;
    gathered.extend(coalescer.next_completed_batch());
    let close = move || files.append(&gathered).and_then(|()| files.close());
    let staging = spawn_blocking(close).await?.map_err(blame)?;
    // With no wait between this and the end, a statement that is cancelled has published nothing.
    staging.publish().map_err(blame)?;
    Ok(count)
}

struct Files {
    shape: Shape,
    staging: Staging,
    outputs: Outputs,
}

enum Outputs {
    One(Part),
    Split {
        splitter: Splitter,
        file_name: String,
        /// By folder: every file so far, and the rows that it is yet to get.
        parts: HashMap<String, Part>,
        rows: HashMap<String, Vec<Row>>,
    },
}

impl Files {
    fn new(
        columns: Vec<Column>,
        path: &str,
        access: &FileAccess,
        writing: Writing,
        zone: Zone,
    ) -> Result<Self> {
        let staging = Staging::new(path, access, &writing)?;
        let Writing { encoding, partition_by, file_name, .. } = writing;
        let splitter = Splitter::new(&partition_by, &columns, zone)?;
        let shape = Shape::new(encoding, columns, zone)?;
        let outputs = if partition_by.is_empty() {
            Outputs::One(Part::create(staging.path(), &shape)?)
        } else {
            Outputs::Split { splitter, file_name, parts: HashMap::new(), rows: HashMap::new() }
        };
        Ok(Self { shape, staging, outputs })
    }

    fn append(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let Self { shape, staging, outputs } = self;
        match outputs {
            Outputs::One(part) => part.append(batches, shape),
            Outputs::Split { splitter, file_name, parts, rows } => {
                splitter.split(batches, rows)?;
                for folder in rows.keys() {
                    if !parts.contains_key(folder) {
                        let path = staging.path().join(folder).join(&file_name);
                        parts.insert(folder.clone(), Part::create(path, shape)?);
                    }
                }
                let batches = batches.iter().collect_vec();
                let work = parts.iter_mut().filter_map(|(folder, part)| {
                    Some((part, std::mem::take(rows.get_mut(folder)?)))
                });
                let work = work.filter(|(_, rows)| !rows.is_empty()).collect_vec();
                work.into_par_iter().try_for_each(|(part, rows)| {
                    let pick = |rows| interleave_record_batch(&batches, rows);
                    let picked: Vec<_> = rows.chunks(BATCH_ROWS).map(pick).try_collect()?;
                    part.append(&picked, shape)
                })
            }
        }
    }

    fn close(self) -> Result<Staging> {
        let Self { shape, staging, outputs } = self;
        match outputs {
            Outputs::One(part) => part.close(&shape)?,
            Outputs::Split { parts, .. } => {
                parts.into_par_iter().try_for_each(|(_, part)| part.close(&shape))?;
            }
        }
        staging.sync().map(|()| staging)
    }
}
