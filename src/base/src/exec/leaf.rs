//! A source of batches as a plan node.
//!
//! The node has no children and takes no filter, limit or sort from above. So no optimiser rule can
//! make it yield less than it was planned to, which matters when what it yields is cached.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue, MetricsSet,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};

use crate::admission::admit;
use crate::error::Result;
use crate::memory::checkpoint;

/// A source of batches that [`LeafExec`] turns into a plan node. `EXPLAIN` shows its `Display`.
pub trait Leaf: fmt::Display + Send + Sync + 'static {
    const NAME: &str;

    fn schema(&self) -> SchemaRef;

    fn partitions(&self) -> usize {
        1
    }

    /// The estimated row count, by which joins choose their sides and admission finds heavy
    /// queries.
    fn rows(&self) -> usize {
        0
    }

    /// The named counters that `EXPLAIN ANALYZE` shows.
    fn counters(&self) -> Vec<(&'static str, Count)> {
        Vec::new()
    }

    fn read(
        self: Arc<Self>,
        partition: usize,
        context: &TaskContext,
    ) -> BoxStream<'static, Result<RecordBatch>>;
}

pub struct LeafExec<L> {
    leaf: Arc<L>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl<L: Leaf> LeafExec<L> {
    pub fn plan(leaf: L) -> Arc<dyn ExecutionPlan> {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(leaf.schema()),
            Partitioning::UnknownPartitioning(leaf.partitions()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        let metrics = ExecutionPlanMetricsSet::new();
        for (name, count) in leaf.counters() {
            MetricBuilder::new(&metrics)
                .with_type(MetricType::Summary)
                .build(MetricValue::Count { name: name.into(), count });
        }
        Arc::new(Self { leaf: Arc::new(leaf), properties, metrics })
    }

    /// The leaf of `node`, if that is a `LeafExec<L>`.
    pub fn of(node: &dyn ExecutionPlan) -> Option<&Arc<L>> {
        node.downcast_ref::<Self>().map(|node| &node.leaf)
    }
}

impl<L: Leaf> ExecutionPlan for LeafExec<L> {
    fn name(&self) -> &str {
        L::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let leaf = self.leaf.clone();
        let admitted = admit(leaf.rows() / leaf.partitions().max(1));
        let batches = admitted.map(move |()| leaf.read(partition, &context)).flatten_stream();
        let batches = batches.inspect_ok(move |batch| rows.add(batch.num_rows()));
        let batches = batches.and_then(|batch| checkpoint().map(|()| Ok(batch)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(unknown.with_num_rows(Precision::Inexact(self.leaf.rows()))))
    }
}

impl<L: Leaf> DisplayAs for LeafExec<L> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl<L: Leaf> fmt::Debug for LeafExec<L> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", L::NAME, self.leaf)
    }
}
