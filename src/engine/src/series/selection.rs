//! Series as Prometheus sees them: raw points with their staleness markers, and no empty tags.

use std::slice;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use skein_base::error::Result;
use skein_functions::series::filter::Selector;
use skein_functions::series::point::STALE;
use skein_functions::series::time::Range;
use skein_functions::series::{PointSet, PointSetBuilder};
use skein_promql::label_tags;

use super::read::{FOR_COUNTERS, gather};
use super::source::{Sources, union};

#[derive(Clone, Debug)]
pub struct Selection {
    pub selector: Selector,
    pub range: Range,
}

impl Selection {
    pub(crate) fn plan(&self, sources: Sources) -> Result<LogicalPlan> {
        let times = self.range.start..self.range.end + 1;
        let sources =
            sources.of(slice::from_ref(&self.selector), [times.clone(), times], FOR_COUNTERS)?;
        union(sources, |source| source.points(self.selector.only_metric().is_none()))
    }

    /// `input` has the rows of [`Self::plan`].
    pub(crate) async fn read(
        &self,
        input: SendableRecordBatchStream,
        memory: &MemoryReservation,
    ) -> Result<PointSet> {
        let builder = PointSetBuilder::new(self.selector.only_metric(), STALE, None);
        gather(input, builder, memory).await?.finish(label_tags)
    }
}
