//! Drops rows that cannot lead their group before they are sorted and numbered.
//!
//! A row that is not among the first few of its group in its own batch cannot be so overall. Those
//! that pass are still numbered and filtered, so the sieve may let any row through.
//!
//! ```text
//! FilterExec: row_number() <= 3          FilterExec: row_number() <= 3
//!   BoundedWindowAggExec            =>     BoundedWindowAggExec
//!     SortExec                               SortExec > SieveExec
//! ```
//!
//! DataFusion's own `enable_window_topn` cannot spill, and holds a heap for every group.

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{LexicographicalComparator, take_record_batch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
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

use super::relay::relay;
use super::{Plan, Rows};

/// To let so many rows of a batch through says nothing yet about the size of groups.
const FEW_ROWS: usize = 1024;

pub(super) fn mend(node: &Plan) -> Result<Option<Plan>> {
    let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(None) };
    for (column, most) in split_conjunction(filter.predicate()).into_iter().filter_map(bound) {
        if let Some(input) = sieved(filter.input(), column, most)? {
            return replace_children_if_necessary(node.clone(), vec![input]).map(Some);
        }
    }
    Ok(None)
}

/// The position of a column, and a number that it must not pass. For `<` that is one to spare.
fn bound(condition: &PhysicalExprRef) -> Option<(usize, usize)> {
    let binary = condition.downcast_ref::<BinaryExpr>()?;
    let column = binary.left().downcast_ref::<Column>()?.index();
    match (binary.op(), binary.right().downcast_ref::<Literal>()?.value()) {
        (Operator::Lt | Operator::LtEq | Operator::Eq, ScalarValue::UInt64(Some(most))) => {
            Some((column, usize::try_from(*most).ok()?))
        }
        _ => None,
    }
}

/// `node` with a sieve beneath, if its `column` is a row number.
fn sieved(node: &Plan, column: usize, most: usize) -> Result<Option<Plan>> {
    let input = if let Some(projection) = node.downcast_ref::<ProjectionExec>()
        && let Some(column) = projection.expr()[column].expr.downcast_ref::<Column>()
    {
        sieved(projection.input(), column.index(), most)?
    } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>()
        // Any other function of the window would miss the rows.
        && let [function] = window.window_expr()
        && column == window.input().schema().fields().len()
        && is_row_number(&**function)
        && !function.partition_by().is_empty()
        && let Some(sort) = window.input().downcast_ref::<SortExec>()
        // A limit counts the rows of all groups.
        && sort.fetch().is_none()
        // Drawing `random()` twice would favour the rows of sparse batches.
        && !sort.expr().iter().any(|key| is_volatile(&key.expr))
    {
        let groups = function.partition_by().to_vec();
        let order = sort.expr().iter().filter(|key| !groups.contains(&key.expr)).cloned().collect();
        let sieve = Sieve { groups, order, most };
        let sieve = relay("SieveExec", sort.input().clone(), move |rows, _| sieve.clone().on(rows));
        Some(replace_children_if_necessary(window.input().clone(), vec![sieve])?)
    } else {
        None
    };
    input.map(|input| replace_children_if_necessary(node.clone(), vec![input])).transpose()
}

fn is_row_number(function: &dyn WindowExpr) -> bool {
    let standard = function.as_any().downcast_ref::<StandardWindowExpr>();
    let call = standard.and_then(|f| f.get_standard_func_expr().as_any().downcast_ref());
    call.is_some_and(|call: &WindowUDFExpr| call.fun().inner().is::<RowNumber>())
}

#[derive(Clone)]
struct Sieve {
    groups: Vec<PhysicalExprRef>,
    order: Vec<PhysicalSortExpr>,
    most: usize,
}

impl Sieve {
    /// It stands aside for good once a batch's groups prove too small to repay it.
    fn on(self, rows: Rows) -> Rows {
        let (schema, mut repays) = (rows.schema(), true);
        let passed = rows.map(move |batch| {
            let batch = batch?;
            if !repays || batch.num_rows() <= self.most {
                return Ok(batch);
            }
            let leaders = self.leaders(&batch)?;
            repays = leaders.len() <= FEW_ROWS.max(batch.num_rows() / 2);
            Ok(take_record_batch(&batch, &leaders)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, passed))
    }

    fn leaders(&self, batch: &RecordBatch) -> Result<UInt32Array> {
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
        let mut leaders = Vec::new();
        for mut rows in groups.into_values() {
            if rows.len() > self.most {
                rows.select_nth_unstable_by(self.most, |&a, &b| {
                    order.compare(a as usize, b as usize).then(a.cmp(&b))
                });
            }
            leaders.extend(rows.into_iter().take(self.most));
        }
        leaders.sort_unstable();
        Ok(leaders.into())
    }
}
