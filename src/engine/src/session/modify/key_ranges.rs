//! The ranges of the keys that an `INSERT ... ON CONFLICT` proposes.
//!
//! No stored row outside them can conflict. As a filter on the table, they let the scan prune all
//! other days.

use std::collections::BTreeMap;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, lit};
use skein_base::error::Result;
use skein_base::types::data_type;
use skein_catalog::{Index, TableDef};
use skein_storage::scan::SegmentTable;

/// More days than this make one range, since each is tested for every row.
const MAX_RANGES: usize = 16;

/// One for each column of the key that holds integers or times.
pub(super) struct KeyRanges(Vec<ColumnRanges>);

struct ColumnRanges {
    position: usize,
    data_type: DataType,
    /// Values are gathered by their quotient by this: by day in the partition column, else all together.
    bucket: Option<i64>,
    ranges: BTreeMap<i64, (i64, i64)>,
}

impl KeyRanges {
    /// The ranges are of the first arbiter, which alone finds the rows that may be changed.
    pub(super) fn new(table: &TableDef, arbiters: &[Index]) -> Self {
        let key = arbiters.first().filter(|key| !key.nulls_are_equal);
        let ranges = key.into_iter().flat_map(Index::columns).filter_map(|id| {
            let position = table.position(id)?;
            let data_type = data_type(&table.columns[position].column_type);
            let day = match data_type {
                DataType::Timestamp(..) => MICROSECONDS_IN_DAY,
                DataType::Date32 | DataType::Int16 | DataType::Int32 | DataType::Int64 => 1,
                _ => return None,
            };
            let bucket = (table.partition_by == Some(id)).then_some(day);
            Some(ColumnRanges { position, data_type, bucket, ranges: BTreeMap::new() })
        });
        Self(ranges.collect())
    }

    /// Takes in whole rows of the table.
    pub(super) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        for ColumnRanges { position, bucket, ranges, .. } in &mut self.0 {
            let values = cast(rows.column(*position), &DataType::Int64)?;
            for value in values.as_primitive::<Int64Type>().iter().flatten() {
                let key = bucket.map_or(0, |bucket| value.div_euclid(bucket));
                let (least, greatest) = ranges.entry(key).or_insert((value, value));
                (*least, *greatest) = (value.min(*least), value.max(*greatest));
            }
        }
        Ok(())
    }

    /// `plan` with the ranges as a filter on the rows that it may change.
    pub(super) fn restrict(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let restricted = plan.transform_down_with_subqueries(|node| {
            let is_target = matches!(&node, LogicalPlan::TableScan(scan)
                if SegmentTable::of(scan).is_some_and(SegmentTable::has_row_ids));
            if !is_target {
                return Ok(Transformed::no(node));
            }
            let (columns, mut condition) = (node.schema().columns(), lit(true));
            for own in &self.0 {
                condition =
                    condition.and(own.condition(Expr::Column(columns[own.position].clone()))?);
            }
            let filter = LogicalPlan::Filter(Filter::try_new(condition, node.into())?);
            Ok(Transformed::new(filter, true, TreeNodeRecursion::Jump))
        });
        Ok(restricted?.data)
    }
}

impl ColumnRanges {
    fn condition(&self, column: Expr) -> Result<Expr> {
        let mut ranges: Vec<_> = self.ranges.values().copied().collect();
        if let [(least, _), .., (_, greatest)] = ranges[..]
            && ranges.len() > MAX_RANGES
        {
            ranges = vec![(least, greatest)];
        }
        let literal = |value| ScalarValue::Int64(Some(value)).cast_to(&self.data_type).map(lit);
        ranges.into_iter().try_fold(lit(false), |others, (least, greatest)| {
            let (from, to) = (literal(least)?, literal(greatest)?);
            Ok(others.or(column.clone().gt_eq(from).and(column.clone().lt_eq(to))))
        })
    }
}
