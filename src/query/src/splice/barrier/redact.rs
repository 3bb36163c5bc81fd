//! Withholds the message of an error that may quote what a view hides.
//!
//! A view's own expressions do see hidden values: `sum(mail::int)` would quote one. They run fused
//! with the caller's, and partly while planning, so the choice is made for the whole statement.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use skein_base::error::Error;
use skein_base::exec::SecurityBarrier;

use super::barriers;
use super::leakproof::{all_parts, is_leakproof};
use crate::splice::materialized_body;

/// The classes of error that hold no value: cardinality, resources, limits and cancellation.
const SHOWN_CLASSES: [&str; 4] = ["21", "53", "54", "57"];

/// The classes that any plan can raise, and that may name a segment's day or print a plan: what is
/// not supported, system errors and internal errors.
const WITHHELD_CLASSES: [&str; 3] = ["0A", "58", "XX"];

#[derive(Clone)]
pub(in crate::splice) struct Redaction {
    view: String,
    /// Whether an expression of the view can fail. If none can, a data error is the caller's own.
    can_fail: bool,
}

impl Redaction {
    /// `None` if the plan hides nothing from the role that runs it.
    pub(in crate::splice) fn of(plan: &LogicalPlan) -> Option<Self> {
        let hiding = barriers(plan).into_iter().filter(|barrier| barrier.hides_from_caller);
        let each =
            hiding.map(|barrier| Self { can_fail: can_fail(&barrier.input), view: barrier.view });
        each.min_by_key(|redaction| !redaction.can_fail)
    }

    pub(in crate::splice) fn apply(&self, cause: Error) -> Error {
        let class = &cause.state.code()[..2];
        if SHOWN_CLASSES.contains(&class) || !(self.can_fail || WITHHELD_CLASSES.contains(&class)) {
            return cause;
        }
        let message = format!(
            "the message of this error is withheld, since it could show what {} hides; a role \
             that may read its tables gets it",
            self.view
        );
        Error::new(cause.state, message)
    }
}

fn can_fail(view: &LogicalPlan) -> bool {
    let search = view.apply_with_subqueries(|node| {
        let fails = match node {
            LogicalPlan::TableScan(scan) => materialized_body(scan).is_some_and(can_fail),
            LogicalPlan::Extension(_) => SecurityBarrier::of(node).is_none(),
            _ => !node.expressions().iter().all(|expr| all_parts(expr, quotes_nothing)),
        };
        Ok(if fails { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

/// Whether this operation, apart from its operands, cannot fail on a stored value.
fn quotes_nothing(operation: &Expr) -> bool {
    let is_stored = |part: &Expr| Ok(matches!(part, Expr::Column(_) | Expr::ScalarSubquery(_)));
    match operation {
        Expr::ScalarSubquery(_) | Expr::InSubquery(_) => true,
        Expr::AggregateFunction(call) => matches!(call.func.name(), "count" | "min" | "max"),
        _ => is_leakproof(operation) || matches!(operation.exists(is_stored), Ok(false)),
    }
}
