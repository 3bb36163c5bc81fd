//! Security barriers: what a view hides stays hidden from a role that may not read its tables.
//!
//! ```text
//! Filter: mail::int = 1 AND ts >= '08-14'        Filter: mail::int = 1
//!   SecurityBarrier: view=own_hits          =>     SecurityBarrier: view=own_hits
//!     Filter: site = 'north'                         TableScan: site = 'north', ts >= '08-14'
//!       TableScan: hits
//! ```
//!
//! - Only a condition that cannot fail moves below a [`SecurityBarrier`] (`leakproof`). So does a bare
//!   column as the key of `ORDER BY ... LIMIT`.
//! - A fragment may span one. It applies conditions from the bottom up, each to the rows that the
//!   earlier ones left. An expression is evaluated for a whole dictionary, so before one that is
//!   not leakproof the dictionaries are cut down to the values of those rows.
//! - The physical optimiser sees a leaf (`exec`), so it moves no filter or sort key inside.
//! - An error that may quote a hidden value loses its message (`redact`).

mod exec;
mod leakproof;
mod redact;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use skein_base::error::Result;
use skein_base::exec::SecurityBarrier;

pub use exec::barrier_input;
pub(super) use exec::seal;
pub(super) use leakproof::{all_parts, is_leakproof, is_leakproof_call, is_leakproof_over};
pub(super) use redact::Redaction;

use leakproof::PushDownLeakproof;

/// Optimises a logical plan, which may have barriers.
pub(super) fn optimize(plan: &LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    if barriers(plan).is_empty() {
        return Ok(state.optimize(plan)?);
    }
    let rules = state.optimizers().iter().map(|rule| match rule.name() {
        "push_down_filter" => Arc::new(PushDownLeakproof(rule.clone())),
        _ => rule.clone(),
    });
    let analyzed =
        state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
    Ok(Optimizer::with_rules(rules.collect()).optimize(analyzed, state, |_, _| {})?)
}

/// The barriers in a plan and its subqueries, each before those that it encloses.
pub(super) fn barriers(plan: &LogicalPlan) -> Vec<SecurityBarrier> {
    let mut found = Vec::new();
    let _never_fails = plan.apply_with_subqueries(|node| {
        found.extend(SecurityBarrier::of(node).cloned());
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
