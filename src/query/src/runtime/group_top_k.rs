//! Drops rows that cannot be among the first k of their group, before they are sorted and numbered.
//!
//! ```text
//! FilterExec: row_number() <= 3          FilterExec: row_number() <= 3
//!   BoundedWindowAggExec                   BoundedWindowAggExec
//!     SortExec                      =>       SortExec
//!       input                                  GroupTopKFilterExec
//!                                                input
//! ```
//!
//! A row that is not among the first k of its group within its own batch cannot be so overall. The
//! rows that pass are still numbered and filtered, so letting any row through is safe.
//!
//! DataFusion's own `enable_window_topn` cannot spill, and holds a heap for every group.

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{LexicographicalComparator, take_record_batch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use futures::StreamExt;
use hashbrown::HashMap;

use super::passthrough::passthrough;
use super::{BatchStream, Plan};

/// A batch may pass this many rows without showing that its groups are too small to filter.
const MIN_UNSELECTIVE_ROWS: usize = 1024;

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(None) };
    for (column, k) in split_conjunction(filter.predicate()).into_iter().filter_map(upper_bound) {
        if let Some(input) = with_top_k_filter(filter.input(), column, k)? {
            return replace_children_if_necessary(node.clone(), vec![input]).map(Some);
        }
    }
    Ok(None)
}

/// The column index and inclusive upper bound of a condition such as `column <= 3`. For `<` the
/// bound is one too high, which is safe.
fn upper_bound(condition: &PhysicalExprRef) -> Option<(usize, usize)> {
    let binary = condition.downcast_ref::<BinaryExpr>()?;
    let column = binary.left().downcast_ref::<Column>()?.index();
    match (binary.op(), binary.right().downcast_ref::<Literal>()?.value()) {
        (Operator::Lt | Operator::LtEq | Operator::Eq, ScalarValue::UInt64(Some(k))) => {
            Some((column, usize::try_from(*k).ok()?))
        }
        _ => None,
    }
}

/// Returns `node` with a top-k filter below its sort, if `column` is a row number or a rank.
fn with_top_k_filter(node: &Plan, column: usize, k: usize) -> Result<Option<Plan>> {
    let input = if let Some(projection) = node.downcast_ref::<ProjectionExec>()
        && let Some(column) = projection.expr()[column].expr.downcast_ref::<Column>()
    {
        with_top_k_filter(projection.input(), column.index(), k)?
    } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>()
        // A second window function would need the dropped rows.
        && let [function] = window.window_expr()
        && column == window.input().schema().fields().len()
        && let Some(keeps_ties) = keeps_ties(&**function)
        && !function.partition_by().is_empty()
        && let Some(sort) = window.input().downcast_ref::<SortExec>()
        // A limit counts the rows of all groups.
        && sort.fetch().is_none()
        // Evaluating `random()` twice would favour the rows of sparse batches.
        && !sort.expr().iter().any(|key| is_volatile(&key.expr))
    {
        let groups = function.partition_by().to_vec();
        // The sort may have further keys, which do not part rows that rank alike.
        let order = if keeps_ties { function.order_by() } else { &sort.expr()[..] };
        let order = order.iter().filter(|key| !groups.contains(&key.expr)).cloned().collect();
        let top_k = GroupTopKFilter { groups, order, k, keeps_ties };
        let top_k = passthrough("GroupTopKFilterExec", sort.input().clone(), move |rows, _| {
            top_k.clone().apply(rows)
        });
        Some(replace_children_if_necessary(window.input().clone(), vec![top_k])?)
    } else {
        None
    };
    input.map(|input| replace_children_if_necessary(node.clone(), vec![input])).transpose()
}

/// Whether rows that tie get one number, if the function is `row_number` or `rank`.
fn keeps_ties(function: &dyn WindowExpr) -> Option<bool> {
    let standard = function.as_any().downcast_ref::<StandardWindowExpr>();
    let call: &WindowUDFExpr = standard?.get_standard_func_expr().as_any().downcast_ref()?;
    let is_rank = *call.fun() == rank_udwf();
    (is_rank || call.fun().inner().is::<RowNumber>()).then_some(is_rank)
}

#[derive(Clone)]
struct GroupTopKFilter {
    groups: Vec<PhysicalExprRef>,
    order: Vec<PhysicalSortExpr>,
    k: usize,
    keeps_ties: bool,
}

impl GroupTopKFilter {
    /// Filters each batch of `rows`, and stops filtering for good once a batch's groups prove too
    /// small to repay the work.
    fn apply(self, rows: BatchStream) -> BatchStream {
        let (schema, mut is_selective) = (rows.schema(), true);
        let passed = rows.map(move |batch| {
            let batch = batch?;
            if !is_selective || batch.num_rows() <= self.k {
                return Ok(batch);
            }
            let top_rows = self.top_rows(&batch)?;
            is_selective = top_rows.len() <= MIN_UNSELECTIVE_ROWS.max(batch.num_rows() / 2);
            Ok(take_record_batch(&batch, &top_rows)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, passed))
    }

    /// The indexes, in ascending order, of the first `k` rows of each group in `batch`.
    fn top_rows(&self, batch: &RecordBatch) -> Result<UInt32Array> {
        let keys = self.groups.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
        let keys = keys.collect::<Result<Vec<ArrayRef>>>()?;
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
        let keys = RowConverter::new(fields)?.convert_columns(&keys)?;
        let mut groups: HashMap<_, Vec<u32>, foldhash::fast::RandomState> = HashMap::default();
        for (key, row) in keys.iter().zip(0..) {
            groups.entry(key).or_default().push(row);
        }

        let order = self.order.iter().map(|key| key.evaluate_to_sort_column(batch));
        let order = LexicographicalComparator::try_new(&order.collect::<Result<Vec<_>>>()?)?;
        let mut top_rows = Vec::new();
        for mut rows in groups.into_values() {
            if rows.len() > self.k {
                rows.select_nth_unstable_by(self.k, |&a, &b| {
                    order.compare(a as usize, b as usize).then(a.cmp(&b))
                });
                // A later row ranks among the first k only if it ties with one of them, and so with
                // the one that follows them.
                let next = rows[self.k] as usize;
                let ties = |&&row: &&u32| order.compare(row as usize, next).is_eq();
                if self.keeps_ties {
                    top_rows.extend(rows[self.k..].iter().filter(ties));
                }
            }
            top_rows.extend(rows.into_iter().take(self.k));
        }
        top_rows.sort_unstable();
        Ok(top_rows.into())
    }
}
