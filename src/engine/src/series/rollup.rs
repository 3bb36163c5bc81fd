//! Tells from a materialized view's query whether it is a rollup of `metrics`.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use itertools::Itertools;
use skein_base::codec::parse_interval;
use skein_functions::series::aggregator::Reduction;
use skein_functions::series::time::{DAY, MONTH};

/// What the columns of a rollup hold, by their positions in its archive's query.
pub(super) struct RollupColumns {
    pub(super) time: usize,
    pub(super) metric: usize,
    pub(super) tags: usize,
    /// About how long a bucket is.
    pub(super) width: i64,
    /// The aggregates of `value`, the best of each kind first.
    values: Vec<(Reduction, usize)>,
    /// The times of the points that `first` and `last` pick.
    times: Vec<(Reduction, usize)>,
}

impl RollupColumns {
    pub(super) fn of(query: &LogicalPlan) -> Option<Self> {
        let [LogicalPlan::Aggregate(groups)] = query.inputs()[..] else { return None };
        let inlined = |expr: &Expr| over_table(expr.clone(), &groups.input);
        let keys: Vec<_> = groups.group_expr.iter().map(inlined).collect::<Option<_>>()?;
        let (time, width) =
            keys.iter().enumerate().find_map(|(at, key)| Some((at, bucket_width(key)?)))?;
        let position = |name| keys.iter().position(|key| column_name(key) == Some(name));
        let calls = groups.aggr_expr.iter().zip(keys.len()..);
        let calls =
            calls.filter_map(|(call, at)| Some((reduction(&inlined(call)?)?, at))).collect_vec();
        let of = |argument| {
            let calls = calls.iter().filter(move |((_, own), _)| *own == argument);
            calls.map(|((reduction, _), at)| (*reduction, *at))
        };
        let (values, times) =
            (of(Argument::Value).chain(of(Argument::Row)).collect(), of(Argument::Time).collect());
        let (metric, tags) = (position("metric")?, position("tags")?);
        (keys.len() == 3).then_some(Self { time, metric, tags, width, values, times })
    }

    pub(super) fn value(&self, reduction: Reduction) -> Option<usize> {
        self.values.iter().find(|(own, _)| *own == reduction).map(|(_, at)| *at)
    }

    /// When a value is taken to be: at the point that it is of, or else at the start of its bucket.
    pub(super) fn time_of(&self, reduction: Reduction) -> usize {
        self.times.iter().find(|(own, _)| *own == reduction).map_or(self.time, |(_, at)| *at)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Value,
    Time,
    /// That of `count(*)`.
    Row,
}

/// An expression over `plan` as one over the table, if the plan has all of that table's numbers.
fn over_table(expr: Expr, plan: &LogicalPlan) -> Option<Expr> {
    let outputs = match plan {
        LogicalPlan::TableScan(_) => return Some(expr.unalias_nested().data),
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::SubqueryAlias(alias) => {
            alias.input.schema().columns().into_iter().map(Expr::Column).collect()
        }
        LogicalPlan::Filter(filter)
            if keeps_numbers(&over_table(filter.predicate.clone(), &filter.input)?) =>
        {
            return over_table(expr, &filter.input);
        }
        _ => return None,
    };
    let replaced = expr.transform_up(|part| match part.try_as_col() {
        Some(column) => {
            Ok(Transformed::yes(outputs[plan.schema().index_of_column(column)?].clone()))
        }
        None => Ok(Transformed::no(part)),
    });
    over_table(replaced.ok()?.data, plan.inputs()[0])
}

/// Whether a condition drops nothing but staleness markers and NaN.
fn keeps_numbers(condition: &Expr) -> bool {
    split_conjunction(condition).into_iter().all(|part| match part {
        Expr::IsNotNull(value) => column_name(value) == Some("value"),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::NotEq, right }) => {
            column_name(left) == Some("value")
                && matches!(right.as_literal(), Some(ScalarValue::Float64(Some(own))) if own.is_nan())
        }
        _ => false,
    })
}

/// The name of a column, also if it is in the form in which it is grouped or compared.
fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::ScalarFunction(call) if matches!(call.name(), "normal form" | "ranked float") => {
            column_name(&call.args[0])
        }
        _ => Some(&expr.try_as_col()?.name),
    }
}

fn bucket_width(key: &Expr) -> Option<i64> {
    let Expr::ScalarFunction(call) = key else { return None };
    let [width, time, others @ ..] = &call.args[..] else { return None };
    if column_name(time) != Some("ts") || others.iter().any(|arg| arg.as_literal().is_none()) {
        return None;
    }
    let width = match (call.name(), width.as_literal()?) {
        ("time_bucket" | "date_bin", ScalarValue::IntervalMonthDayNano(width)) => (*width)?,
        ("date_trunc", unit) => match unit.try_as_str()?? {
            unit if unit.eq_ignore_ascii_case("quarter") => parse_interval("3 months").ok()?,
            unit => parse_interval(&format!("1 {unit}")).ok()?,
        },
        _ => return None,
    };
    let days = i64::from(width.months) * (MONTH / DAY) + i64::from(width.days);
    Some(days.saturating_mul(DAY).saturating_add(width.nanoseconds / 1000))
}

fn reduction(call: &Expr) -> Option<(Reduction, Argument)> {
    let Expr::AggregateFunction(call) = call else { return None };
    if call.params.filter.as_deref().is_some_and(|filter| !keeps_numbers(filter)) {
        return None;
    }
    let columns = call.params.args.iter().map(column_name).collect_vec();
    let reduction = match (call.func.name(), &columns[..]) {
        ("count", [Some("value")]) => Reduction::Count,
        ("count", _) if call.params.args[0].as_literal().is_some_and(|own| !own.is_null()) => {
            return Some((Reduction::Count, Argument::Row));
        }
        ("sum", [Some("value")]) => Reduction::Sum,
        ("min", [Some("value")]) => Reduction::Min,
        ("max", [Some("value")]) => Reduction::Max,
        ("first", [Some("value"), Some("ts")]) => Reduction::First,
        ("last", [Some("value"), Some("ts")]) => Reduction::Last,
        ("first", [Some("ts"), Some("ts")]) => return Some((Reduction::First, Argument::Time)),
        ("last", [Some("ts"), Some("ts")]) => return Some((Reduction::Last, Argument::Time)),
        _ => return None,
    };
    Some((reduction, Argument::Value))
}
