//! Comparisons of the time with a constant, inside an aggregate's `FILTER`, `CASE` or key.
//!
//! A panel that sets today against yesterday moves that constant with its range, so no result that
//! had it in its key would be asked for again. The comparison becomes a column instead, and the
//! constant a *threshold* beside the fragment. Slices are cut there, and the key of one says only on
//! which side it lies.

use std::cell::RefCell;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ident};
use skein_base::error::Result;
use skein_catalog::TableDef;
use skein_storage::scan::TimeRange;

use super::ops::{FragmentOps, internal_name, map_row_exprs};

/// Each threshold adds slices. Further constants stay in their expressions.
const MAX_THRESHOLDS: usize = 16;

const PREFIX: &str = "since";

/// Replaces the comparisons in `ops`, and returns the time from which each new column is true.
pub(super) fn extract(ops: &mut FragmentOps, table: &TableDef) -> Result<Vec<i64>> {
    let Some(time) = TimeRange::column(table).map(|time| ident(&time.name)) else {
        return Ok(Vec::new());
    };
    let thresholds = RefCell::new(Vec::new());
    let replace = |expr: Expr| {
        let mut known = thresholds.borrow_mut();
        let Some((since, is_true_since)) = comparison(&expr, &time) else {
            return Ok(Transformed::no(expr));
        };
        let at = known.iter().position(|&other| other == since).unwrap_or(known.len());
        if at == MAX_THRESHOLDS {
            return Ok(Transformed::no(expr));
        } else if at == known.len() {
            known.push(since);
        }
        let column = ident(internal_name(format_args!("{PREFIX}{at}")));
        Ok(Transformed::yes(if is_true_since { column } else { !column }))
    };
    let outputs = [&mut ops.grouping.keys, &mut ops.grouping.measures];
    map_row_exprs(&mut ops.steps, outputs, &|expr| Ok(expr.clone().transform_up(replace)?.data))?;
    Ok(thresholds.into_inner())
}

/// The time at which a comparison of `time` changes, and whether it is true from then on.
fn comparison(expr: &Expr, time: &Expr) -> Option<(i64, bool)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (op, constant) = match (**left == *time, **right == *time) {
        (true, _) => (*op, right),
        (_, true) => (op.swap()?, left),
        _ => return None,
    };
    let &ScalarValue::TimestampMicrosecond(Some(at), _) = constant.as_literal()? else {
        return None;
    };
    match op {
        Operator::GtEq | Operator::Lt => Some((at, op == Operator::GtEq)),
        Operator::Gt | Operator::LtEq => Some((at.checked_add(1)?, op == Operator::Gt)),
        _ => None,
    }
}

/// The position of the threshold whose column has this name.
pub(super) fn position_of(name: &str) -> Option<usize> {
    name.strip_prefix(&internal_name(PREFIX))?.parse().ok()
}

/// The threshold as rows in `extent` see it: the least time if all have reached it, and the greatest
/// if none has.
pub(super) fn within(threshold: i64, extent: TimeRange) -> i64 {
    match threshold {
        _ if threshold <= extent.start => i64::MIN,
        _ if threshold >= extent.end => i64::MAX,
        _ => threshold,
    }
}
