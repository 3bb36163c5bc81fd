//! A segment's bytes, verified, as the Parquet reader asks for them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::future::{BoxFuture, FutureExt, ready};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use skein_catalog::{Segment, SegmentId};

use super::checksums;
use super::disk::DiskCache;
use super::reader::Reader;

/// Most footers fit in this much of a file's end, and so take one request.
const FOOTER_GUESS: usize = 16 << 10;

pub(super) async fn read_footer(reader: &Reader, segment: &Segment) -> Result<ParquetMetaData> {
    let part = Part::new(reader, segment, segment.footer_checksum);
    let last =
        |length: usize| part.read(segment.bytes.saturating_sub(length as u64)..segment.bytes);
    let fetch = async {
        let mut end = last(FOOTER_GUESS).await?;
        let length = checksums::footer_length(&end)?;
        if length > end.len() {
            end = last(length).await?;
        }
        Ok(end.slice_ref(checksums::footer(&end)?))
    };
    // Where it starts is not known yet, and no column starts at the end.
    ParquetMetaDataReader::decode_metadata(&part.verified(segment.bytes, fetch).await?)
}

/// The footer or one column of a segment. With no page index, the reader asks for a column whole.
pub(super) struct Part {
    store: Arc<dyn ObjectStore>,
    disk: Option<Arc<DiskCache>>,
    segment: SegmentId,
    path: Path,
    checksum: Option<u32>,
}

impl Part {
    pub(super) fn new(reader: &Reader, segment: &Segment, checksum: Option<u32>) -> Self {
        let (store, disk) = (reader.store.clone(), reader.disk.clone());
        Self { store, disk, segment: segment.id, path: segment.path.clone(), checksum }
    }

    async fn verified(
        &self,
        start: u64,
        fetch: impl Future<Output = Result<Bytes>>,
    ) -> Result<Bytes> {
        let disk = self.disk.as_ref().zip(self.checksum);
        if let Some((disk, checksum)) = disk
            && let Some(bytes) = disk.get(self.segment, start, checksum).await
        {
            return Ok(bytes);
        }
        let bytes = fetch.await?;
        checksums::verify(&bytes, self.checksum)?;
        if let Some((disk, _)) = disk {
            disk.clone().put(self.segment, start, bytes.clone()).await;
        }
        Ok(bytes)
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let read = self.store.get_range(&self.path, range).await;
        read.map_err(|error| ParquetError::External(error.into()))
    }
}

impl AsyncFileReader for Part {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.verified(range.start, self.read(range)).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        ready(Err(ParquetError::General("a column is read with its footer at hand".into()))).boxed()
    }
}
