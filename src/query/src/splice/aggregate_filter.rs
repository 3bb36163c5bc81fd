//! Keeps an aggregate's arguments from being evaluated for the rows that its `FILTER` excludes.
//!
//! DataFusion evaluates them for all rows, so `sum(10 / x) FILTER (WHERE x <> 0)` would fail. Each
//! argument and sort key that can fail is put in a `CASE`. A fragment filters first, and takes the
//! `CASE` off the arguments again.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Case, Expr, LogicalPlan};

use super::barrier::is_leakproof_call;

pub(super) fn guard(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(node));
    }
    let names = NamePreserver::new(&node);
    node.map_expressions(|call| {
        let name = names.save(&call);
        Ok(guarded(call).update_data(|call| name.restore(call)))
    })
}

fn guarded(call: Expr) -> Transformed<Expr> {
    let Expr::AggregateFunction(mut function) = call.clone().unalias() else {
        return Transformed::no(call);
    };
    let params = &mut function.params;
    let Some(filter) = params.filter.as_ref().filter(|filter| !filter.is_volatile()) else {
        return Transformed::no(call);
    };
    let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
    for value in params.args.iter_mut().chain(keys) {
        if value.any_column_refs() && !is_leakproof_call(value) {
            let branch = (filter.clone(), Box::new(value.clone()));
            *value = Expr::Case(Case::new(None, vec![branch], None));
        }
    }
    Transformed::yes(Expr::AggregateFunction(function))
}

pub(super) fn unguard_arguments(call: &mut Expr) {
    let Expr::AggregateFunction(call) = call else { return };
    for value in &mut call.params.args {
        if let Expr::Case(Case { expr: None, when_then_expr, .. }) = value
            && let [(condition, own)] = &when_then_expr[..]
            && call.params.filter.as_ref() == Some(condition)
        {
            *value = Expr::clone(own);
        }
    }
}
