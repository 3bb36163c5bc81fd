//! A plan node that wraps its input's streams, and keeps the input's schema, order and
//! partitioning.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};

use super::{BatchStream, Plan};

/// Wraps the stream of one partition.
type WrapStream = dyn Fn(BatchStream, &TaskContext) -> BatchStream + Send + Sync;

#[derive(Clone)]
struct PassthroughExec {
    name: &'static str,
    input: Plan,
    wrap: Arc<WrapStream>,
    /// What the optimiser is told in place of the input's properties.
    properties: Option<Arc<PlanProperties>>,
}

/// A node that `EXPLAIN VERBOSE` shows as `name`, and that applies `wrap` to each partition of
/// `input`.
pub(crate) fn passthrough(
    name: &'static str,
    input: Plan,
    wrap: impl Fn(BatchStream, &TaskContext) -> BatchStream + Send + Sync + 'static,
) -> Plan {
    Arc::new(PassthroughExec { name, input, wrap: Arc::new(wrap), properties: None })
}

/// A node that passes rows on and tells the optimiser nothing of their order, values or partitioning.
pub(crate) fn without_properties(input: Plan) -> Plan {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(input.schema()),
        Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
        input.pipeline_behavior(),
        input.boundedness(),
    );
    let (name, properties) = ("ResetPropertiesExec", Some(Arc::new(properties)));
    Arc::new(PassthroughExec { name, input, wrap: Arc::new(|rows, _| rows), properties })
}

/// Whether `node` was made by [`without_properties`].
pub(crate) fn resets_properties(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<PassthroughExec>().is_some_and(|node| node.properties.is_some())
}

/// Whether `node` is one of the wrappers that the runtime adds, which plain `EXPLAIN` hides.
pub fn is_passthrough(node: &dyn ExecutionPlan) -> bool {
    node.is::<PassthroughExec>()
}

impl fmt::Debug for PassthroughExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name).field(&self.input).finish()
    }
}

impl DisplayAs for PassthroughExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl ExecutionPlan for PassthroughExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.properties.as_ref().unwrap_or(self.input.properties())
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
        let input = children.swap_remove(0);
        Ok(match self.properties {
            Some(_) => without_properties(input),
            None => Arc::new(Self { input, ..Self::clone(&self) }),
        })
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        Ok((self.wrap)(self.input.execute(partition, context.clone())?, &context))
    }
}
