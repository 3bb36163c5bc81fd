//! The files of one table in one store: putting them there, and reading them back for rewriting.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use object_store::{ObjectStore, ObjectStoreExt};
use skein_base::error::Result;
use skein_base::types;
use skein_catalog::{ColumnDef, Segment, SegmentId, TableDef};
use tokio::task::spawn_blocking;

use super::buffer::Buffer;
use super::days::Day;
use super::file::{self, File};
use super::sort::Rows;
use crate::scan::checksums;

pub(super) const BATCH_ROWS: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Target {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) def: Arc<TableDef>,
}

impl Target {
    /// Sorts a buffer and stores it as one segment or several.
    pub(super) async fn put(
        self,
        buffer: Buffer,
        day: Day,
        origin: Option<String>,
    ) -> Result<Vec<Arc<Segment>>> {
        let def = self.def.clone();
        let mut segments = Vec::new();
        for file in spawn_blocking(move || encode(&def, buffer)).await?? {
            segments.push(self.store(file, day, origin.clone()).await?);
        }
        Ok(segments)
    }

    pub(super) async fn store(
        &self,
        File { bytes, rows, text_bytes, bounds }: File,
        day: Day,
        origin: Option<String>,
    ) -> Result<Arc<Segment>> {
        let id = SegmentId::fresh();
        let segment = Segment {
            id,
            path: id.path(self.def.id, day),
            day,
            rows: rows as u64,
            bytes: bytes.len() as u64,
            text_bytes,
            checksum: crc32fast::hash(&bytes),
            footer_checksum: Some(checksums::of_footer(&bytes)?),
            origin,
            bounds,
        };
        segment.put(&*self.store, bytes).await?;
        Ok(segment.into())
    }

    /// Removes files that no commit lists or will list. One that stays behind does no harm.
    pub(super) async fn discard(&self, segments: &[Arc<Segment>]) {
        for segment in segments {
            self.store.delete(&segment.path).await.ok();
        }
    }

    /// The whole file, verified: rewriting damaged rows would give them a good checksum.
    pub(super) async fn fetch(&self, segment: &Segment) -> Result<Bytes> {
        Ok(segment.fetch(&*self.store).await?)
    }

    /// Some columns of a segment, batch by batch. Decoding happens as the iterator is driven.
    pub(super) async fn read(
        &self,
        segment: &Segment,
        columns: Vec<ColumnDef>,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>> {
        let bytes = self.fetch(segment).await?;
        let plain = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?;
        let views = Arc::new(transform_schema_to_view(plain.schema()));
        let views = ArrowReaderOptions::new().with_schema(views);
        let metadata = ArrowReaderMetadata::try_new(plain.metadata().clone(), views)?;

        let schema = plain.parquet_schema();
        let ids = schema.root_schema().get_fields().iter().map(|field| field.get_basic_info().id());
        let wanted = |id: i32| columns.iter().any(|column| column.id.0 as i32 == id);
        let (roots, ids): (Vec<_>, Vec<_>) = ids.enumerate().filter(|(_, id)| wanted(*id)).unzip();
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
            .with_projection(ProjectionMask::roots(schema, roots))
            .with_batch_size(BATCH_ROWS)
            .build()?;
        Ok(batches.map(move |batch| conform(&batch?, &ids, &columns)))
    }
}

fn encode(def: &TableDef, buffer: Buffer) -> Result<Vec<File>> {
    let count = buffer.rows();
    let columns = buffer.finish()?;
    let rows = Rows { def, columns: &columns, count };
    let order = rows.order()?;
    let cuts = rows.cuts(order.values())?.into_iter();
    cuts.map(|cut| file::encode(def, &columns, &order.slice(cut.start, cut.len()))).collect()
}

/// The table's `columns` from a batch whose own have the field `ids`.
fn conform(batch: &RecordBatch, ids: &[i32], columns: &[ColumnDef]) -> Result<Vec<ArrayRef>> {
    let values = |column: &ColumnDef| {
        let data_type = types::data_type(&column.column_type);
        match ids.iter().position(|id| *id == column.id.0 as i32) {
            Some(position) => Ok(cast(batch.column(position), &data_type)?),
            None => Ok(new_null_array(&data_type, batch.num_rows())),
        }
    };
    columns.iter().map(values).collect()
}
