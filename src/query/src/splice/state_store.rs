//! Slice states in the object store, where they survive restarts and cache eviction.
//!
//! A file's name is derived from all that decides its content, as a cache key is, so the commit log
//! need not list it and it is never stale. A file that is missing or damaged is computed again.

use std::sync::Arc;

use datafusion::DATAFUSION_VERSION;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt};
use ring::digest::{SHA256, digest};
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_catalog::Segment;
use skein_storage::columnar::compact;

use super::compiled::CompiledFragment;

const ROOT: &str = "states";

/// The version of a state file's content. Raise it when the layout of an aggregate's state changes,
/// or when a function's results change: files of other versions are computed again.
const STATE_FORMAT: u32 = 3;

/// All the versions that decide what a slice's states hold.
pub(crate) fn state_version() -> String {
    format!("states{STATE_FORMAT}.datafusion{DATAFUSION_VERSION}.tz{}", Zone::RULES_VERSION)
}

/// The states of one aggregate of one materialized view, a file for each segment. An inline
/// segment has none, being quicker to compute than to store.
pub(super) struct StateStore {
    store: Arc<dyn ObjectStore>,
    folder: Path,
}

impl StateStore {
    /// `definition` holds the SQL that `compiled` was planned from.
    pub(super) fn new(definition: &str, compiled: &CompiledFragment) -> Self {
        let fragment = &compiled.fragment;
        let exprs = fragment.ops.all_exprs().into_iter().chain(&fragment.main().filter.conditions);
        let identity = (
            state_version(),
            definition,
            fragment.main().source.table.def.id,
            compiled.columns.iter().map(|column| (column.id, &column.column_type)).collect_vec(),
            exprs.map(ToString::to_string).collect_vec(),
            &fragment.thresholds,
        );
        let name = hex::encode(&digest(&SHA256, format!("{identity:?}").as_bytes()).as_ref()[..16]);
        Self {
            store: fragment.main().source.reader.store.clone(),
            folder: Path::from_iter([ROOT, &name]),
        }
    }

    pub(super) fn path(&self, segment: &Segment) -> Path {
        self.folder.clone().join(format!("{}.arrows.zst", segment.live_rows_id()))
    }

    /// A segment's states, or `None` if their file is missing or damaged. A damaged file is
    /// deleted.
    pub(super) async fn get(&self, segment: &Segment) -> Result<Option<Vec<RecordBatch>>> {
        if segment.is_inline() {
            return Ok(None);
        }
        let path = self.path(segment);
        let compressed = match async { self.store.get(&path).await?.bytes().await }.await {
            Err(StoreError::NotFound { .. }) => return Ok(None),
            read => read?,
        };
        match decode(&compressed) {
            Ok(states) => Ok(Some(states)),
            Err(error) => {
                tracing::warn!(%path, %error, "damaged states are computed again");
                Ok(remove(&*self.store, &path).await.ok().and(None))
            }
        }
    }

    pub(super) async fn put(
        &self,
        segment: &Segment,
        schema: &Schema,
        states: &[RecordBatch],
    ) -> Result<()> {
        self.store.put(&self.path(segment), encode(schema, states)?.into()).await?;
        Ok(())
    }
}

/// Lists the state files of all materialized views.
pub async fn files(store: &dyn ObjectStore) -> Result<Vec<Path>> {
    Ok(store.list(Some(&ROOT.into())).map_ok(|file| file.location).try_collect().await?)
}

/// Deletes a state file. This is safe at any time: a reader that misses the file computes its
/// slice.
pub async fn remove(store: &dyn ObjectStore, file: &Path) -> Result<()> {
    match store.delete(file).await {
        Err(StoreError::NotFound { .. }) => Ok(()),
        removed => Ok(removed?),
    }
}

fn encode(schema: &Schema, states: &[RecordBatch]) -> Result<Vec<u8>> {
    let mut compressor = zstd::Encoder::new(Vec::new(), 1)?;
    compressor.include_checksum(true)?;
    let mut writer = StreamWriter::try_new(compressor, schema)?;
    for batch in states {
        let columns = batch.columns().iter().cloned().map(compact).collect();
        writer.write(&RecordBatch::try_new(batch.schema(), columns)?)?;
    }
    Ok(writer.into_inner()?.finish()?)
}

fn decode(compressed: &[u8]) -> Result<Vec<RecordBatch>> {
    // Decompress the whole file first, since the checksum comes last.
    let plain = zstd::decode_all(compressed)?;
    Ok(StreamReader::try_new(plain.as_slice(), None)?.try_collect()?)
}
