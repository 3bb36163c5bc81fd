//! Finishes an aggregate of many groups by probing its cached run.
//!
//! DataFusion's final aggregate would hash every group of the run on each refresh. So a large run is
//! cached a second time, sharing its arrays, with a hash table. A plan that finds that entry looks up
//! only the groups of the other slices, and yields the aggregate's final rows itself.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use futures::future::ready;
use futures::stream::{self, BoxStream, StreamExt};
use skein_base::error::Result;
use skein_base::exec::Leaf;
use skein_storage::columnar::IndexedStates;

use super::compiled::CompiledFragment;
use super::exec::{MIN_PROBED_GROUPS, Splice};
use super::key::IndexedRunKey;
use super::slice::{Slice, SliceBoundary};
use super::states::{States, batch_stream};

/// Nothing spills here, so the other slices may have a row for so many bytes of the memory limit.
const MEMORY_PER_OTHER_ROW: usize = 400;

/// The leaf behind `SpliceProbeExec`.
pub(super) struct SpliceProbe {
    splice: Arc<Splice>,
    run: Arc<IndexedStates>,
    others: Vec<Slice>,
}

impl SpliceProbe {
    /// `None` unless the fragment's run is cached with a hash table.
    pub(super) async fn of(compiled: &Arc<CompiledFragment>) -> Result<Option<Self>> {
        let (fragment, main) = (&compiled.fragment, compiled.fragment.main());
        // Other ways to slice read the segments, which is not for planning to do.
        let is_sliced = main.key.is_none() && matches!(fragment.boundary, SliceBoundary::Anywhere);
        let key = compiled.key.as_ref().filter(|_| is_sliced && main.rows() >= MIN_PROBED_GROUPS);
        let Some(key) = key else { return Ok(None) };
        let splice = Arc::new(Splice::new(compiled.clone(), None, 1));
        let (run, others) = splice.run_and_others(splice.slices(None).await?, key);
        let (reader, key) = (&main.source.reader, IndexedRunKey(splice.run_key(&run, key)));
        let other_rows: usize = others.iter().map(|slice| slice.rows(main.def())).sum();
        if other_rows > reader.memory().limit() / MEMORY_PER_OTHER_ROW
            || !reader.cache.has(key.clone())
        {
            return Ok(None);
        }
        splice.cached.add(run.len());
        Ok(reader.cache.get(key, |_| true).await.map(|run| Self { splice, run, others }))
    }
}

impl Leaf for SpliceProbe {
    const NAME: &str = "SpliceProbeExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.splice.compiled.output.clone()))
    }

    fn rows(&self) -> usize {
        self.splice.rows()
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        self.splice.counters()
    }

    fn read(self: Arc<Self>, _: usize, _: &TaskContext) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = self.schema();
        let finish = async move {
            let CompiledFragment { aggregation, states, .. } = &*self.splice.compiled;
            let others = self.splice.clone().each_slice_states(self.others.clone());
            let others = batch_stream(ready(Ok(others)), states.clone());
            let rows = self.run.finish(aggregation, states, others).await?;
            Ok(stream::iter([Ok(Arc::new(States(rows.into())))]).boxed())
        };
        batch_stream(finish, schema)
    }
}

impl fmt::Display for SpliceProbe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, cached_groups={}", self.splice, self.run.groups())
    }
}
