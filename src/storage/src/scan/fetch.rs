//! Fetching a segment's footer or one of its columns, verified, through the disk cache.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::ChunkReader;
use object_store::ObjectStoreExt;
use skein_base::error;
use skein_catalog::{ColumnId, Segment, SegmentLocation};

use super::checksums;
use super::decoder::{FileRange, Footer};
use super::reader::{SegmentReader, unreadable};

/// Most footers fit in this much of a file's end, and so take one request.
const FOOTER_GUESS: usize = 16 << 10;

impl SegmentReader {
    /// The columns in a segment's file, whether or not its table still has them.
    pub(crate) async fn stored_columns(&self, segment: &Segment) -> error::Result<Vec<ColumnId>> {
        let footer =
            self.fetch_footer(segment).await.map_err(|cause| unreadable(segment, cause))?;
        Ok(footer.columns().collect())
    }

    /// Removes from the disk cache what it has of segments that the store has deleted.
    pub async fn prune_disk_cache(&self) -> error::Result<()> {
        match &self.disk {
            Some(disk) => disk.parts.prune().await,
            None => Ok(()),
        }
    }

    pub(super) async fn fetch_footer(&self, segment: &Segment) -> Result<Footer> {
        let last = |length: usize| {
            self.get_range(segment, segment.bytes.saturating_sub(length as u64)..segment.bytes)
        };
        let fetch = async {
            let mut end = last(FOOTER_GUESS).await?;
            let length = checksums::footer_length(&end)?;
            if length > end.len() {
                end = last(length).await?;
            }
            Ok(end.slice_ref(checksums::footer(&end)?))
        };
        // The disk cache keeps a footer under the file's length: its start is not known yet, and no
        // column starts there.
        Footer::decode(
            &self.verified(segment, segment.bytes, segment.footer_checksum, fetch).await?,
        )
    }

    pub(super) async fn fetch_column(
        &self,
        segment: &Segment,
        range: Range<u64>,
        checksum: Option<u32>,
    ) -> Result<FileRange> {
        let (start, fetch) = (range.start, self.get_range(segment, range));
        Ok(FileRange { start, bytes: self.verified(segment, start, checksum, fetch).await? })
    }

    async fn verified(
        &self,
        segment: &Segment,
        start: u64,
        checksum: Option<u32>,
        fetch: impl Future<Output = Result<Bytes>>,
    ) -> Result<Bytes> {
        let disk = self.disk.as_ref().zip(segment.path()).zip(checksum);
        if let Some(((disk, file), checksum)) = disk
            && let Some(bytes) = disk.get(file, start, checksum).await
        {
            return Ok(bytes);
        }
        let bytes = fetch.await?;
        checksums::verify(&bytes, checksum)?;
        if let Some(((disk, file), _)) = disk {
            disk.clone().put(file, start, bytes.clone()).await;
        }
        Ok(bytes)
    }

    async fn get_range(&self, segment: &Segment, range: Range<u64>) -> Result<Bytes> {
        match &segment.file {
            SegmentLocation::Path(path) => {
                let read = self.store.get_range(path, range).await;
                read.map_err(|error| ParquetError::External(error.into()))
            }
            SegmentLocation::Inline(file) => {
                file.get_bytes(range.start, (range.end - range.start) as usize)
            }
        }
    }
}
