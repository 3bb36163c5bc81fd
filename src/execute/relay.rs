//! A plan node that hands on its input's rows as they are, and does something on the way.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::{Plan, Rows};

/// Wraps the rows of one partition.
type Wrap = fn(Rows, &TaskContext) -> Rows;

#[derive(Debug)]
struct RelayExec {
    name: &'static str,
    input: Plan,
    wrap: Wrap,
}

pub(super) fn relay(name: &'static str, input: Plan, wrap: Wrap) -> Plan {
    Arc::new(RelayExec { name, input, wrap })
}

pub(crate) fn is_relay(node: &dyn ExecutionPlan) -> bool {
    node.is::<RelayExec>()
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
        Ok(relay(self.name, children.swap_remove(0), self.wrap))
    }

    fn execute(&self, partition: usize, tasks: Arc<TaskContext>) -> Result<Rows> {
        Ok((self.wrap)(self.input.execute(partition, tasks.clone())?, &tasks))
    }
}
