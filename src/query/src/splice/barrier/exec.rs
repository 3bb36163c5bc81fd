//! A barrier in a physical plan: a leaf that runs the view's plan, which is optimised alone.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use skein_base::exec::SecurityBarrier;

use super::barriers;
use crate::splice::session_state;

type Plan = Arc<dyn ExecutionPlan>;

/// Replaces each barrier of an optimised plan with a scan whose physical plan is a `BarrierExec`.
pub(in crate::splice) fn seal(plan: LogicalPlan) -> PlanResult<LogicalPlan> {
    if barriers(&plan).is_empty() {
        return Ok(plan);
    }
    let sealed = plan.transform_up_with_subqueries(|node| {
        let Some(barrier) = SecurityBarrier::of(&node) else { return Ok(Transformed::no(node)) };
        let source = provider_as_source(Arc::new(BarrierTable(barrier.clone())));
        let scan = TableScanBuilder::new("barrier", source).build()?;
        let projected_schema = node.schema().clone();
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { projected_schema, ..scan })))
    });
    sealed.data()
}

/// The plan that `node` runs, if it is a barrier.
pub fn barrier_input(node: &dyn ExecutionPlan) -> Option<&Plan> {
    node.downcast_ref::<BarrierExec>().map(|barrier| &barrier.input)
}

#[derive(Debug)]
struct BarrierTable(SecurityBarrier);

#[async_trait]
impl TableProvider for BarrierTable {
    fn schema(&self) -> SchemaRef {
        self.0.input.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Plan> {
        let planner = session_state(state)?.query_planner();
        let input = planner.create_physical_plan(&self.0.input, state).await?;
        Ok(Arc::new(BarrierExec { view: self.0.view.clone(), input }))
    }
}

#[derive(Debug)]
struct BarrierExec {
    view: String,
    input: Plan,
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: view={}", self.name(), self.view)
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "SecurityBarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> PlanResult<Plan> {
        Ok(self)
    }

    /// A recursive query runs its plan once for each round.
    fn reset_state(self: Arc<Self>) -> PlanResult<Plan> {
        let input = reset_plan_states(self.input.clone())?;
        Ok(Arc::new(Self { view: self.view.clone(), input }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        StatisticsContext::new().compute(&*self.input, args)
    }
}
