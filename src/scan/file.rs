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
use skein_catalog::Segment;

use super::checksums;

/// Most footers fit in this much of a file's end, and so take one request.
const FOOTER_GUESS: usize = 16 << 10;

pub(super) async fn read_footer(
    store: &dyn ObjectStore,
    segment: &Segment,
) -> Result<ParquetMetaData> {
    let last = |length: usize| {
        read(store, &segment.path, segment.bytes.saturating_sub(length as u64)..segment.bytes)
    };
    let mut end = last(FOOTER_GUESS).await?;
    let length = checksums::footer_length(&end)?;
    if length > end.len() {
        end = last(length).await?;
    }
    let footer = checksums::footer(&end)?;
    checksums::verify(footer, segment.footer_checksum)?;
    ParquetMetaDataReader::decode_metadata(footer)
}

/// One column of a segment. With no page index, the reader asks for it whole.
pub(super) struct Chunk {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) checksum: Option<u32>,
}

impl AsyncFileReader for Chunk {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let bytes = read(&*self.store, &self.path, range).await?;
            checksums::verify(&bytes, self.checksum).map(|()| bytes)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        ready(Err(ParquetError::General("a column is read with its footer at hand".into()))).boxed()
    }
}

async fn read(store: &dyn ObjectStore, path: &Path, range: Range<u64>) -> Result<Bytes> {
    store.get_range(path, range).await.map_err(|error| ParquetError::External(error.into()))
}
