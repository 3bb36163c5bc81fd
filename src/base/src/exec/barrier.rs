//! The logical node that stands above a view whose reader may not read its tables.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result as PlanResult};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// Yields the rows of a view. Nothing above it that can fail may see any other row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct SecurityBarrier {
    pub view: String,
    pub input: Arc<LogicalPlan>,
    /// Whether the role that runs the statement may not read the view's tables. Otherwise only the
    /// owner of an enclosing view may not, and errors and `EXPLAIN` have nothing to hide.
    pub hides_from_caller: bool,
}

impl SecurityBarrier {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn with_input(&self, input: LogicalPlan) -> Self {
        Self { input: Arc::new(input), ..self.clone() }
    }
}

impl From<SecurityBarrier> for LogicalPlan {
    fn from(barrier: SecurityBarrier) -> Self {
        Self::Extension(Extension { node: Arc::new(barrier) })
    }
}

impl UserDefinedLogicalNodeCore for SecurityBarrier {
    fn name(&self) -> &str {
        "SecurityBarrier"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SecurityBarrier: view={}", self.view)
    }

    fn with_exprs_and_inputs(
        &self,
        _: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> PlanResult<Self> {
        Ok(self.with_input(inputs.swap_remove(0)))
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![outputs.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}
