//! What a scan's conditions say of a segment before it is opened.
//!
//! Each conjunct is judged alone. One that no row can satisfy prunes the segment. One that every
//! row satisfies is neither evaluated nor part of the segment's cache key. The conjuncts on
//! the partition column also decide which days are looked up in the catalog at all.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use skein_base::error::Result;
use skein_base::types::data_type;
use skein_catalog::{ALL_DAYS, Bound, Bounds, ColumnId, Days, Segment, Table, TableDef};

use super::time_range::TimeRange;

#[derive(Clone, Debug)]
pub struct ScanFilter {
    /// The time range that the conjuncts of the form `time <op> literal` allow.
    pub range: TimeRange,
    /// The other conjuncts, in the order given.
    pub conditions: Vec<Expr>,
    /// One check for each of `conditions`.
    checks: Vec<BoundsCheck>,
}

impl ScanFilter {
    pub fn new(table: &TableDef, conjuncts: impl IntoIterator<Item = Expr>) -> Self {
        let time = TimeRange::column(table).map(|column| column.id);
        let mut filter = Self { range: TimeRange::ALL, conditions: Vec::new(), checks: Vec::new() };
        for conjunct in conjuncts.into_iter().flat_map(split_conjunction_owned) {
            let check = BoundsCheck::new(&conjunct, table).unwrap_or(BoundsCheck::Unknown);
            match time.and_then(|time| check.range_of(time)) {
                Some(range) => filter.range = filter.range.intersection(range),
                None => {
                    filter.conditions.push(conjunct);
                    filter.checks.push(check);
                }
            }
        }
        filter
    }

    /// The segments that may hold a row that passes, in the table's order. This is ready at once if
    /// the manifests of their days are cached.
    pub async fn segments(&self, table: &Table) -> Result<Vec<Arc<Segment>>> {
        let may_pass = |segment: &Segment| self.may_pass(segment, &table.def);
        Ok(table.segments_where(self.days(&table.def), may_pass).await?)
    }

    /// The days outside which no row passes.
    pub fn days(&self, table: &TableDef) -> Days {
        let Some(column) = table.partition_by else { return ALL_DAYS };
        let hulls = self.checks.iter().map(|check| check.hull_of(column));
        let TimeRange { start, end } = hulls.fold(self.range, TimeRange::intersection);
        let per_day = if TimeRange::column(table).is_some() { MICROSECONDS_IN_DAY } else { 1 };
        let day = |value: i64| {
            let day = i32::try_from(value.div_euclid(per_day)).ok();
            day.and_then(NaiveDate::from_epoch_days).or((value > 0).then_some(NaiveDate::MAX))
        };
        day(start)..=day(end.saturating_sub(1))
    }

    /// False only if no row of the segment passes.
    pub fn may_pass(&self, segment: &Segment, table: &TableDef) -> bool {
        self.range.overlaps(TimeRange::of(segment, table))
            && self.checks.iter().all(|check| check.verdict(segment) != Verdict::Never)
    }

    /// The filter's approximate size in memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.conditions.iter().map(expression_bytes).sum::<usize>()
    }

    /// Of `compiled`, which has one for each condition, those that some row of the segment may fail.
    pub fn undecided<'a>(
        &self,
        compiled: &'a [Condition],
        segment: &Segment,
    ) -> Vec<&'a Condition> {
        let all = compiled.iter().enumerate();
        all.filter(|(at, _)| !self.holds(*at, segment)).map(|(_, condition)| condition).collect()
    }

    /// Whether the condition at `index` holds for every row of the segment.
    pub fn holds(&self, index: usize, segment: &Segment) -> bool {
        self.checks[index].verdict(segment) == Verdict::Always
    }
}

/// One of a filter's conditions, made physical.
#[derive(Clone)]
pub struct Condition {
    pub expr: PhysicalExprRef,
    /// The positions of the columns that it reads.
    pub columns: Vec<usize>,
    /// Behind a security barrier, only a leakproof expression may be evaluated for the values of
    /// other rows: the running time of another could tell of them.
    pub is_isolated: bool,
}

impl Condition {
    pub fn new(expr: PhysicalExprRef, is_isolated: bool) -> Self {
        let columns = collect_columns(&expr).iter().map(|column| column.index()).collect();
        Self { expr, columns, is_isolated }
    }
}

/// An expression's approximate size in memory: its nodes and its literals.
pub fn expression_bytes(expr: &Expr) -> usize {
    let mut bytes = 0;
    // The visit cannot fail, since this closure does not.
    let _ = expr.apply(|node| {
        bytes += size_of::<Expr>() + node.as_literal().map_or(0, ScalarValue::size);
        Ok(TreeNodeRecursion::Continue)
    });
    bytes
}

/// For how many rows a condition is true. In this order, AND is the least and OR the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Never,
    Maybe,
    Always,
}

/// As much of a condition as bounds can decide.
#[derive(Clone, Debug)]
enum BoundsCheck {
    Compare(ColumnId, Operator, Bound),
    IsNull(ColumnId, bool),
    All(Vec<BoundsCheck>),
    Any(Vec<BoundsCheck>),
    Unknown,
}

impl BoundsCheck {
    fn new(expr: &Expr, table: &TableDef) -> Option<Self> {
        let column = |expr: &Expr| table.column(&expr.try_as_col()?.name);
        let compare = |left: &Expr, op, right: &ScalarValue| {
            let column = column(left)
                .filter(|column| data_type(&column.column_type) == right.data_type())?;
            Some(Self::Compare(column.id, op, bound(right)?))
        };
        let part = |expr: &Expr| Self::new(expr, table).unwrap_or(Self::Unknown);
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, right.as_literal()) {
                (Operator::And, _) => Some(Self::All(vec![part(left), part(right)])),
                (Operator::Or, _) => Some(Self::Any(vec![part(left), part(right)])),
                (_, Some(value)) => compare(left, *op, value),
                (_, None) => compare(right, op.swap()?, left.as_literal()?),
            },
            Expr::InList(InList { expr, list, negated: false }) => {
                let choices =
                    list.iter().map(|item| compare(expr, Operator::Eq, item.as_literal()?));
                choices.collect::<Option<_>>().map(Self::Any)
            }
            Expr::IsNull(expr) => Some(Self::IsNull(column(expr)?.id, true)),
            Expr::IsNotNull(expr) => Some(Self::IsNull(column(expr)?.id, false)),
            Expr::Not(expr) => compare(expr, Operator::Eq, &false.into()),
            _ => compare(expr, Operator::Eq, &true.into()),
        }
    }

    /// The range that this check selects, if it is exactly a range of `time`.
    fn range_of(&self, time: ColumnId) -> Option<TimeRange> {
        let &Self::Compare(column, op, Bound::Integer(at)) = self else { return None };
        let (all, after) = (TimeRange::ALL, at.saturating_add(1));
        match op {
            _ if column != time => None,
            Operator::Eq => Some(TimeRange { start: at, end: after }),
            Operator::GtEq => Some(TimeRange { start: at, ..all }),
            Operator::Gt => Some(TimeRange { start: after, ..all }),
            Operator::Lt => Some(TimeRange { end: at, ..all }),
            Operator::LtEq => Some(TimeRange { end: after, ..all }),
            _ => None,
        }
    }

    /// A range outside which no value of `column` passes this check.
    fn hull_of(&self, column: ColumnId) -> TimeRange {
        let hull = |part: &Self| part.hull_of(column);
        let found = match self {
            Self::All(parts) => parts.iter().map(hull).reduce(TimeRange::intersection),
            Self::Any(parts) => parts.iter().map(hull).reduce(TimeRange::hull),
            _ => self.range_of(column),
        };
        found.unwrap_or(TimeRange::ALL)
    }

    fn verdict(&self, segment: &Segment) -> Verdict {
        let decided = match self {
            Self::All(parts) => {
                return parts.iter().fold(Verdict::Always, |v, p| v.min(p.verdict(segment)));
            }
            Self::Any(parts) => {
                return parts.iter().fold(Verdict::Never, |v, p| v.max(p.verdict(segment)));
            }
            Self::Compare(column, op, value) => {
                segment.bounds.get(column).and_then(|bounds| compare_bounds(bounds, *op, value))
            }
            Self::IsNull(column, null) => segment.bounds.get(column).map(|bounds| {
                let (all, none) = (bounds.nulls == segment.rows, bounds.nulls == 0);
                if *null { (all, none) } else { (none, all) }
            }),
            Self::Unknown => None,
        };
        match decided {
            Some((_, true)) => Verdict::Never,
            Some((true, _)) => Verdict::Always,
            _ => Verdict::Maybe,
        }
    }
}

/// Whether `column <op> value` is sure to be true for all rows, and for none.
fn compare_bounds(bounds: &Bounds, op: Operator, value: &Bound) -> Option<(bool, bool)> {
    // A column of NULLs alone has no range, and any will do: no comparison is true of it.
    let (least, greatest) = bounds.range.as_ref().map_or((value, value), |(a, b)| (a, b));
    let (only, outside) = (least == value && greatest == value, value < least || value > greatest);
    let (all, none) = match op {
        Operator::Eq => (only, outside),
        Operator::NotEq => (outside, only),
        Operator::Lt => (greatest < value, least >= value),
        Operator::LtEq => (greatest <= value, least > value),
        Operator::Gt => (least > value, greatest <= value),
        Operator::GtEq => (least >= value, greatest < value),
        _ => return None,
    };
    Some((all && bounds.nulls == 0, none || bounds.range.is_none()))
}

pub(super) fn bound(value: &ScalarValue) -> Option<Bound> {
    Some(match *value {
        ScalarValue::Boolean(value) => Bound::Integer(value?.into()),
        ScalarValue::Int16(value) => Bound::Integer(value?.into()),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => Bound::Integer(value?.into()),
        ScalarValue::Int64(value) | ScalarValue::TimestampMicrosecond(value, _) => {
            Bound::Integer(value?)
        }
        ScalarValue::Utf8View(ref text) => Bound::Text(text.clone()?),
        _ => return None,
    })
}
