//! An expression as a plan node, logical and physical, above the plans that feed it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, Float64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result as PlanResult};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Error, Result};
use skein_base::exec::ProjectSetPlanner;
use skein_base::types::PgType;
use skein_functions::series::point::Point;

use super::expression::Expression;
use super::points::Series;

const BATCH_ROWS: usize = 8192;

/// The plan whose rows are the points of `expression`, by time and then by series.
pub(super) fn plan(expression: Expression, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let schema = Schema::new(vec![
        PgType::Timestamptz.field("time"),
        PgType::Text.field("metric"),
        PgType::Text.field("tags"),
        PgType::Float8.field("value"),
    ]);
    let schema = Arc::new(DFSchema::try_from(schema)?);
    let node = Arc::new(SeriesNode { expression: expression.into(), inputs, schema });
    Ok(LogicalPlan::Extension(Extension { node }))
}

#[derive(Clone, Debug)]
struct SeriesNode {
    expression: Arc<Expression>,
    inputs: Vec<LogicalPlan>,
    schema: DFSchemaRef,
}

/// Two nodes are the same only if one was made from the other.
impl PartialEq for SeriesNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.expression, &other.expression) && self.inputs == other.inputs
    }
}

impl Eq for SeriesNode {}

impl PartialOrd for SeriesNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for SeriesNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for SeriesNode {
    fn name(&self) -> &str {
        "Series"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Series")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> PlanResult<Self> {
        Ok(Self { expression: self.expression.clone(), inputs, schema: self.schema.clone() })
    }

    /// Every input column is needed. If this returned `None`, DataFusion would prune no column
    /// anywhere below.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.schema().fields().len()).collect()).collect())
    }
}

/// DataFusion's physical planner, extended to plan series nodes and sets.
#[derive(Debug)]
pub(crate) struct SeriesPlanner;

#[async_trait]
impl QueryPlanner for SeriesPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(Self),
            Arc::new(ProjectSetPlanner),
        ]);
        let is_series = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::Extension(own) if own.node.as_any().is::<SeriesNode>()))
        };
        match session.as_any().downcast_ref::<SessionState>() {
            // Round-robin repartitioning would lose the order that series promise.
            Some(state) if plan.exists(is_series)? => {
                let mut state = state.clone();
                state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
                planner.create_physical_plan(plan, &state).await
            }
            _ => planner.create_physical_plan(plan, session).await,
        }
    }
}

#[async_trait]
impl ExtensionPlanner for SeriesPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> PlanResult<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<SeriesNode>() else { return Ok(None) };
        let by_time = PhysicalSortExpr::new_default(Arc::new(Column::new("time", 0))).nulls_last();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new_with_orderings(node.schema.inner().clone(), [[by_time]]),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let (expression, inputs) = (node.expression.clone(), inputs.to_vec());
        Ok(Some(Arc::new(SeriesExec { expression, inputs, properties })))
    }
}

#[derive(Debug)]
struct SeriesExec {
    expression: Arc<Expression>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for SeriesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match &*self.expression {
            Expression::PromQl(query) => write!(f, "{}: {query:?}", self.name()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for SeriesExec {
    fn name(&self) -> &str {
        "SeriesExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (expression, properties) = (self.expression.clone(), self.properties.clone());
        Ok(Arc::new(Self { expression, inputs, properties }))
    }

    fn execute(&self, _: usize, tasks: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let inputs = self.inputs.iter().map(|input| execute_stream(input.clone(), tasks.clone()));
        let inputs = inputs.collect::<PlanResult<_>>()?;
        let (expression, schema) = (self.expression.clone(), self.schema());
        let rows = async move {
            let memory = MemoryConsumer::new("series").register(tasks.memory_pool());
            let all = expression.evaluate(inputs, &memory).await?;
            Ok::<_, Error>(stream::iter(batches(all, schema)))
        };
        let rows = stream::once(rows).try_flatten().err_into();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

fn batches(all: Vec<Series>, schema: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
    let metrics = StringViewArray::from_iter_values(all.iter().map(|series| &series.metric));
    let tags = StringViewArray::from_iter_values(all.iter().map(|series| series.tags.to_string()));

    let numbered =
        |(series, index): (Series, u32)| series.points.into_iter().map(move |p| (p, index));
    let mut rows = (all.into_iter().zip(0..).map(numbered))
        .kmerge_by(|(a, first), (b, second)| (a.time, first) < (b.time, second));
    std::iter::from_fn(move || {
        let (points, series): (Vec<Point>, Vec<u32>) = rows.by_ref().take(BATCH_ROWS).unzip();
        let batch = || {
            let series = UInt32Array::from(series);
            let times = TimestampMicrosecondArray::from_iter_values(points.iter().map(|p| p.time));
            let values = points.iter().map(|point| Some(point.value).filter(|v| !v.is_nan()));
            let columns: Vec<ArrayRef> = vec![
                Arc::new(times.with_timezone("UTC")),
                take(&metrics, &series, None)?,
                take(&tags, &series, None)?,
                Arc::new(values.collect::<Float64Array>()),
            ];
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        };
        (!points.is_empty()).then(batch)
    })
}
