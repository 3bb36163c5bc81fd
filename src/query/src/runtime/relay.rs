//! A plan node that hands on its input's rows in their order, and does something on the way.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::{Plan, Rows};

/// Wraps the rows of one partition.
type Wrap = dyn Fn(Rows, &TaskContext) -> Rows + Send + Sync;

#[derive(Clone)]
struct RelayExec {
    name: &'static str,
    input: Plan,
    wrap: Arc<Wrap>,
}

pub(super) fn relay(
    name: &'static str,
    input: Plan,
    wrap: impl Fn(Rows, &TaskContext) -> Rows + Send + Sync + 'static,
) -> Plan {
    Arc::new(RelayExec { name, input, wrap: Arc::new(wrap) })
}

pub fn is_passthrough(node: &dyn ExecutionPlan) -> bool {
    node.is::<RelayExec>()
}

impl fmt::Debug for RelayExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name).field(&self.input).finish()
    }
}

impl DisplayAs for RelayExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl ExecutionPlan for RelayExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, tasks: Arc<TaskContext>) -> Result<Rows> {
        Ok((self.wrap)(self.input.execute(partition, tasks.clone())?, &tasks))
    }
}
