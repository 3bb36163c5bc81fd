//! Runs a [`ProjectSet`]. It makes a batch only when one is asked for, and yields between batches,
//! so a series of any length takes little memory and stops with its query.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};

use super::ProjectSet;
use super::expansion::Expansion;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct ProjectSetPlanner;

#[async_trait]
impl ExtensionPlanner for ProjectSetPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let node = node.as_any().downcast_ref::<ProjectSet>();
        Ok(node.map(|node| ProjectSetExec::plan(Arc::new(node.clone()), inputs[0].clone())))
    }
}

#[derive(Debug)]
pub struct ProjectSetExec {
    node: Arc<ProjectSet>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ProjectSetExec {
    fn plan(node: Arc<ProjectSet>, input: Plan) -> Plan {
        let mut equivalences = EquivalenceProperties::new(node.schema.inner().clone());
        if let Some(name) = node.ordinality.as_ref().filter(|_| node.has_one_input_row()) {
            let column = Arc::new(Column::new(name, node.schema.fields().len() - 1));
            equivalences.add_ordering([PhysicalSortExpr::new_default(column).nulls_last()]);
        }
        let properties = Arc::new(PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        ));
        Arc::new(Self { node, input, properties })
    }
}

impl DisplayAs for ProjectSetExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.node)
    }
}

impl ExecutionPlan for ProjectSetExec {
    fn name(&self) -> &str {
        "ProjectSetExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.node.clone(), children.swap_remove(0)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let node = self.node.clone();
        let batch_size = context.session_config().batch_size();
        let batches = self.input.execute(partition, context)?.map(move |batch| -> Result<_> {
            Ok(stream::iter(Expansion::new(node.clone(), batch?, batch_size)?).err_into())
        });
        let rows = RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten());
        Ok(Box::pin(cooperative(rows)))
    }
}
