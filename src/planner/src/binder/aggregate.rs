//! PostgreSQL's aggregates, as expressions over DataFusion's.
//!
//! An aggregate is rewritten with `count`, `sum`, `min`, `max` or `array_agg` where DataFusion's
//! own would round, wrap or differ in type. The first four are mergeable, so the splice cache
//! serves what is built on them: the average of integers is an exact sum over a count. Statistics
//! of floats are skein's own, and mergeable too.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::{self as df, array_agg::array_agg_udaf, count::count_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, SortExpr, cast};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::{self, *};
use skein_functions::web::FunnelDepth;
use skein_functions::{self as functions, ValueCounts, convert};

use super::call::{no_function, typed_as};
use super::coercion::array_of;
use super::grouping::Clause;
use super::keys::{needs_equality_key, normalize_zero};
use super::window::OverClause;
use super::window_array_agg::WindowArrayAgg;
use super::{Binder, Coercion, Typed, nodes};

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "any_value", "approx_count_distinct", "approx_percentile", "arg_max", "arg_min", "array_agg",
    "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "median",
    "corr", "count", "covar_pop", "covar_samp", "every", "funnel_depth", "grouping",
    "json_agg", "json_object_agg", "jsonb_agg", "jsonb_object_agg", "max", "min", "mode",
    "percentile_cont", "percentile_disc", "regr_avgx", "regr_avgy", "regr_count", "regr_intercept",
    "regr_r2", "regr_slope", "regr_sxx", "regr_sxy", "regr_syy", "stddev", "stddev_pop",
    "stddev_samp", "string_agg", "sum", "var_pop", "var_samp", "variance",
];

pub(super) fn is_aggregate(name: &str) -> bool {
    NAMES.contains(&name) || functions::aggregate(name).is_some()
}

fn datafusion_aggregate(name: &str) -> Result<Arc<AggregateUDF>> {
    functions::datafusion_aggregate(name).ok_or_else(|| no_function(name, &[]))
}

/// The clauses of one call, which every DataFusion aggregate that stands in for it shares.
#[derive(Clone)]
struct AggregateCall<'a> {
    binder: &'a Binder<'a>,
    arguments: &'a [Typed],
    distinct: bool,
    filter: Option<Expr>,
    order: Vec<SortExpr>,
    over: Option<OverClause>,
}

impl Binder<'_> {
    pub(super) fn aggregate_call(
        &self,
        name: &str,
        call: &ast::Function,
        args: Vec<Typed>,
    ) -> Result<Typed> {
        let mut aggregate = AggregateCall {
            binder: self,
            arguments: &args.clone(),
            distinct: false,
            filter: call.filter.as_ref().map(|f| self.row_condition(f, "FILTER")).transpose()?,
            order: vec![],
            over: call.over.as_ref().map(|over| self.over(over)).transpose()?,
        };
        if let ast::FunctionArguments::List(list) = &call.args {
            if name == "count" && list.args.is_empty() {
                bail!(WrongObjectType, "count(*) must be used to count rows");
            }
            aggregate.distinct =
                list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    ast::FunctionArgumentClause::OrderBy(keys) => {
                        aggregate.order = self.order_by(keys)?
                    }
                    other => bail!(SyntaxError, "syntax error at or near \"{other}\""),
                }
            }
        }
        aggregate.check(&args)?;
        let is_ordered_set = matches!(name, "mode" | "percentile_cont" | "percentile_disc");
        match &call.within_group[..] {
            _ if call.null_treatment.is_some() => {
                bail!(FeatureNotSupported, "{name} takes no IGNORE NULLS or RESPECT NULLS")
            }
            [] if let Some(over) = &aggregate.over
                && let Some(exclusion) = over.exclusion =>
            {
                let parts = exclusion.parts(over)?;
                self.across_frames(name, &|name| {
                    let of = |over| AggregateCall { over: Some(over), ..aggregate.clone() };
                    parts.iter().map(|part| of(part.clone()).regular(name, args.clone())).collect()
                })
            }
            [] if !is_ordered_set => aggregate.regular(name, args),
            [key] if is_ordered_set => {
                let value = self.resolve_unknown(self.expression(&key.expr)?)?;
                aggregate.ordered_set(name, args, value, key.options.asc == Some(false))
            }
            _ => bail!(
                WrongObjectType,
                "WITHIN GROUP goes with mode and the percentiles, and only them"
            ),
        }
    }

    pub(super) fn order_by(&self, keys: &[ast::OrderByExpr]) -> Result<Vec<SortExpr>> {
        keys.iter().map(|key| self.sort_key(self.expression(&key.expr)?, &key.options)).collect()
    }
}

impl AggregateCall<'_> {
    fn check(&self, args: &[Typed]) -> Result<()> {
        let inputs =
            || args.iter().map(|arg| &arg.expr).chain(self.order.iter().map(|key| &key.expr));
        if self.over.is_some() {
            if self.distinct || !self.order.is_empty() {
                bail!(
                    FeatureNotSupported,
                    "DISTINCT and ORDER BY are not implemented for window functions"
                );
            }
            return inputs().try_for_each(|input| Clause::Group("a window function").check(input));
        }
        inputs().try_for_each(|input| Clause::Row("an aggregate's arguments").check(input))
    }

    fn apply(&self, function: Arc<AggregateUDF>, args: Vec<Expr>, ty: PgType) -> Typed {
        let filter = self.filter.clone().map(Box::new);
        let expr = match &self.over {
            Some(over) => over.call(function.into(), args, filter),
            None => {
                let is_ordered = matches!(function.name(), "array_agg" | "first_value");
                let order = if is_ordered { self.order.clone() } else { vec![] };
                let call =
                    AggregateFunction::new_udf(function, args, self.distinct, filter, order, None);
                Expr::AggregateFunction(call)
            }
        };
        Typed { expr, ty }
    }

    fn count(&self, value: &Typed) -> Typed {
        self.apply(count_udaf(), vec![value.expr.clone()], Int8)
    }

    fn cast(&self, value: Typed, ty: PgType) -> Result<Typed> {
        self.binder.cast(value, ty, Coercion::Assignment)
    }

    fn regular(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let binder = self.binder;
        let args =
            args.into_iter().map(|arg| binder.resolve_unknown(arg)).collect::<Result<Vec<_>>>()?;
        let exprs = || args.iter().map(|arg| arg.expr.clone()).collect();
        let is_summable = |ty: PgType| ty.is_number() || ty == Interval;
        Ok(match (name, &args[..]) {
            ("count", []) => self.count(&Typed::from(1_i64)),
            ("count", [value]) => self.count(&self.input(value)?),
            ("approx_count_distinct", [value]) => {
                let key = vec![self.distinct_key(value)?.expr];
                let count = self.apply(df::approx_distinct::approx_distinct_udaf(), key, Int8);
                Typed { expr: cast(count.expr, DataType::Int64), ty: Int8 }
            }
            ("sum", [value]) if is_summable(value.ty) => self.sum(self.input(value)?)?,
            ("avg", [value]) if is_summable(value.ty) => self.average(self.input(value)?)?,
            ("min" | "max", [value]) if !matches!(value.ty, Bool | Json | Jsonb | Record) => {
                self.min_or_max(name == "max", value.clone())?
            }
            // DataFusion's `bool_and` and `bool_or` do not support sliding frames.
            ("bool_and" | "every" | "bool_or", [value])
                if value.ty == Bool && self.over.is_some() =>
            {
                self.min_or_max(name == "bool_or", value.clone())?
            }
            ("bool_and" | "every", [Typed { ty: Bool, .. }]) => {
                self.apply(df::bool_and_or::bool_and_udaf(), exprs(), Bool)
            }
            ("bool_or", [Typed { ty: Bool, .. }]) => {
                self.apply(df::bool_and_or::bool_or_udaf(), exprs(), Bool)
            }
            ("bit_and" | "bit_or" | "bit_xor", [value]) if value.ty.is_integer() => {
                self.apply(datafusion_aggregate(name)?, exprs(), value.ty)
            }
            ("funnel_depth", [_, _, _]) => {
                let typed = args.iter().zip([Timestamptz, Int8, Interval]);
                let exprs = typed.map(|(arg, ty)| Ok(self.cast(arg.clone(), ty)?.expr));
                self.apply(Arc::new(FunnelDepth.into()), exprs.collect::<Result<_>>()?, Int8)
            }
            ("grouping", [_, ..]) => self.apply(df::grouping::grouping_udaf(), exprs(), Int4),
            ("any_value", [value]) => self.any_value(value.clone()),
            ("arg_min" | "arg_max", [value, key]) if self.over.is_none() => {
                let order = ast::OrderByOptions { asc: Some(name == "arg_min"), nulls_first: None };
                let order = vec![binder.sort_key(key.clone(), &order)?];
                Self { order, ..self.where_not_null(key) }.any_value(value.clone())
            }
            ("median", [value]) | ("approx_percentile", [value, _]) => {
                self.refuse_distinct(name)?;
                let fraction = args.get(1).cloned().unwrap_or(Typed::from(0.5));
                let kind =
                    if is_summable(value.ty) { "percentile_cont" } else { "percentile_disc" };
                self.ordered_set(kind, vec![fraction], value.clone(), false)?
            }
            ("arg_min" | "arg_max", [_, _]) => {
                bail!(FeatureNotSupported, "OVER is not supported for {name}: use first_value")
            }
            ("array_agg", [value]) => self.array_agg(value.clone())?,
            ("string_agg", [value, delimiter]) if value.ty.is_string() => {
                self.string_agg(value.clone(), delimiter.clone())?
            }
            ("json_agg" | "jsonb_agg", [_]) | ("json_object_agg" | "jsonb_object_agg", [_, _]) => {
                self.json_agg(name, args)?
            }
            (_, [value])
                if value.ty.is_number()
                    && (name.starts_with("var") || name.starts_with("stddev")) =>
            {
                self.variance_or_stddev(name, value.clone())?
            }
            (_, [y, x])
                if y.ty.is_number()
                    && x.ty.is_number()
                    && matches!(&name[..3], "cor" | "cov" | "reg") =>
            {
                self.regression(name, y.clone(), x.clone())?
            }
            _ => {
                let function =
                    functions::aggregate(name).ok_or_else(|| no_function(name, &args))?;
                let (exprs, fields) = binder.udf_arguments(&*function, args)?;
                let field = function.return_field(&fields)?;
                typed_as(self.apply(function, exprs, Unknown).expr, &field)
            }
        })
    }

    /// What is counted or added: the value itself, or with DISTINCT its key.
    fn input(&self, value: &Typed) -> Result<Typed> {
        if self.distinct { self.distinct_key(value) } else { Ok(value.clone()) }
    }

    /// The key that DISTINCT compares instead of the value itself.
    fn distinct_key(&self, value: &Typed) -> Result<Typed> {
        Ok(Typed { expr: self.binder.equality_key(normalize_zero(value.clone()))?, ty: value.ty })
    }

    /// DataFusion's sum wraps on overflow, so it is given a type too wide to overflow.
    fn sum(&self, value: Typed) -> Result<Typed> {
        let sum = |expr, ty| self.apply(df::sum::sum_udaf(), vec![expr], ty);
        let zone = self.binder.context.zone;
        Ok(match value.ty {
            Int2 | Int4 => sum(self.cast(value, Int8)?.expr, Int8),
            Int8 => sum(cast(value.expr, DataType::Decimal128(28, 0)), Numeric(Some((38, 0)))),
            Numeric(Some((precision @ ..=28, scale))) => {
                sum(value.expr, Numeric(Some((precision + 10, scale))))
            }
            Numeric(digits) => {
                let total = self.apply(functions::numeric_sum(), vec![value.expr], Numeric(None));
                convert(total, Numeric(digits.map(|(_, scale)| (38, scale))), zone)
            }
            Interval => self.divided_interval_sum(value, Typed::from(1_i64))?,
            ty => convert(self.float_statistic("sum", vec![value])?, ty, zone),
        })
    }

    fn average(&self, value: Typed) -> Result<Typed> {
        let count = self.count(&value);
        match value.ty {
            Float4 | Float8 => self.float_statistic("avg", vec![value]),
            Interval => self.divided_interval_sum(value, count),
            _ => {
                let sum = self.cast(self.sum(value)?, Numeric(None))?;
                self.binder.builtin("/", vec![sum, count])
            }
        }
    }

    /// The sum of intervals over `divisor`. Months, days and microseconds are summed separately,
    /// because the total of many short intervals can exceed Arrow's range.
    fn divided_interval_sum(&self, value: Typed, divisor: Typed) -> Result<Typed> {
        self.refuse_distinct("a sum of intervals")?;
        let sum = |part| {
            self.sum(self.binder.builtin("interval part", vec![value.clone(), Typed::from(part)])?)
        };
        self.binder.builtin("interval quotient", vec![sum(0)?, sum(1)?, sum(2)?, divisor])
    }

    fn min_or_max(&self, greatest: bool, value: Typed) -> Result<Typed> {
        let function = if greatest { df::min_max::max_udaf() } else { df::min_max::min_udaf() };
        match value.ty {
            Interval => {
                let ranked = self.binder.builtin("ranked interval", vec![value])?;
                self.binder.builtin(
                    "unranked interval",
                    vec![self.apply(function, vec![ranked.expr], Bytea)],
                )
            }
            // DataFusion's grouped `min` and `max` of floats go wrong on NaN and the infinities.
            ty @ (Float4 | Float8) => {
                let ranked = self.binder.builtin("ranked float", vec![value])?;
                let extreme = self.apply(function, vec![ranked.expr], Int8);
                self.cast(self.binder.builtin("unranked float", vec![extreme])?, ty)
            }
            ty @ (Array(_) | Inet | Cidr) if needs_equality_key(ty) || ty.is_network() => {
                if self.over.is_some() {
                    bail!(FeatureNotSupported, "min and max of {ty} cannot be window functions");
                }
                let order =
                    vec![SortExpr::new(self.binder.ordering_key(value.clone())?, !greatest, false)];
                Ok(Self { order, ..self.where_not_null(&value) }.any_value(value))
            }
            Varchar(_) | Name => Ok(self.apply(function, vec![value.expr], Text)),
            ty => Ok(self.apply(function, vec![value.expr], ty)),
        }
    }

    /// Variance and standard deviation, which are exact for exact input.
    fn variance_or_stddev(&self, name: &str, value: Typed) -> Result<Typed> {
        if matches!(value.ty, Float4 | Float8) {
            return self.float_statistic(name, vec![self.input(&value)?]);
        }
        self.refuse_distinct(name)?;
        let value = self.cast(value, Numeric(None))?;
        let factor = match value.ty {
            Numeric(Some((..=19, _))) => value.clone(),
            // A square of more than 38 digits needs the unconstrained type.
            _ => self.binder.cast_exact(value.clone(), Numeric(None))?,
        };
        let square = self.binder.builtin("*", vec![factor, value.clone()])?;
        let squares = match square.ty {
            Numeric(Some((..=28, _))) => self.sum(square)?,
            _ => self.apply(functions::numeric_sum(), vec![square.expr], Numeric(None)),
        };
        let args = vec![
            self.count(&value),
            self.sum(value)?,
            squares,
            Typed::from(!name.ends_with("_pop")),
            Typed::from(name.starts_with("stddev")),
        ];
        self.binder.builtin("numeric spread", args)
    }

    fn regression(&self, name: &str, y: Typed, x: Typed) -> Result<Typed> {
        self.refuse_distinct(name)?;
        match name {
            "regr_count" => Ok(self.where_not_null(&y).count(&x)),
            _ => self.float_statistic(name, vec![y, x]),
        }
    }

    fn float_statistic(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let function = functions::float_statistic(name, args.len());
        let function = function.ok_or_else(|| no_function(name, &args))?;
        let floats = args.into_iter().map(|arg| Ok(self.cast(arg, Float8)?.expr));
        Ok(self.apply(function, floats.collect::<Result<_>>()?, Float8))
    }

    fn refuse_distinct(&self, name: &str) -> Result<()> {
        if self.distinct {
            bail!(FeatureNotSupported, "DISTINCT is not supported in {name}");
        }
        Ok(())
    }

    /// The same call without DISTINCT, over only the rows in which `value` is not NULL.
    fn where_not_null(&self, value: &Typed) -> Self {
        let filter = self.filter.iter().cloned().fold(value.expr.clone().is_not_null(), Expr::and);
        let (order, over) = (self.order.clone(), self.over.clone());
        Self { filter: Some(filter), distinct: false, order, over, ..*self }
    }

    /// The first value that is not NULL, in the call's order if it has one.
    fn any_value(&self, value: Typed) -> Typed {
        let non_null = self.where_not_null(&value);
        non_null.apply(df::first_last::first_value_udaf(), vec![value.expr], value.ty)
    }

    fn array_agg(&self, value: Typed) -> Result<Typed> {
        let ty = if value.ty == Record { Array(&Record) } else { array_of(value.ty)? };
        let value = self.binder.cast_exact(value, ty.element().unwrap_or(ty))?;
        if self.over.is_some() {
            return Ok(self.apply(
                Arc::new(WindowArrayAgg::default().into()),
                vec![value.expr],
                ty,
            ));
        } else if !self.distinct {
            return Ok(self.apply(array_agg_udaf(), vec![value.expr], ty));
        }
        let order = self.distinct_order()?;
        let keys: Vec<_> = order.iter().map(|key| key.expr.clone()).collect();
        let distinct = keys == [value.expr.clone()];
        let sorted = Self { distinct, order, filter: self.filter.clone(), over: None, ..*self };
        let values = sorted.apply(array_agg_udaf(), vec![value.expr], ty);
        if distinct {
            return Ok(values);
        }
        let keys = sorted.apply(array_agg_udaf(), vec![functions::row_key(keys)], Array(&Bytea));
        self.binder.builtin("without repeats", vec![values, keys])
    }

    /// The order of a DISTINCT call: its own, and then that of its other arguments. PostgreSQL finds
    /// distinct values by sorting, and queries rely on that.
    fn distinct_order(&self) -> Result<Vec<SortExpr>> {
        let ascending = ast::OrderByOptions::default();
        let keys = self.arguments.iter().map(|arg| self.binder.sort_key(arg.clone(), &ascending));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        if !self.order.iter().all(|own| keys.iter().any(|key| key.expr == own.expr)) {
            bail!(InvalidColumnReference, "with DISTINCT, ORDER BY must name the arguments");
        }
        let varying = keys.iter().skip(1).filter(|key| key.expr.as_literal().is_none());
        let order = self.order.iter().chain(keys.first()).chain(varying);
        Ok(order.unique_by(|key| &key.expr).cloned().collect())
    }

    fn string_agg(&self, value: Typed, delimiter: Typed) -> Result<Typed> {
        if !nodes::is_constant(&delimiter.expr) {
            bail!(FeatureNotSupported, "the delimiter of string_agg must be a constant");
        }
        self.binder.builtin("join texts", vec![self.array_agg(self.cast(value, Text)?)?, delimiter])
    }

    fn json_agg(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let is_object = args.len() == 2;
        let is_nested = !is_object && (args[0].ty == Record || args[0].ty.element().is_some());
        let part =
            self.binder.builtin(if is_object { "json member" } else { "json element" }, args)?;
        let joined = self.string_agg(part, Typed::from(if is_nested { ", \n " } else { ", " }))?;
        let [open, close] = if is_object { ["{ ", " }"] } else { ["[", "]"] }.map(Typed::from);
        let text = self
            .binder
            .builtin("||", vec![self.binder.builtin("||", vec![open, joined])?, close])?;
        self.binder.cast(
            text,
            if name.starts_with("jsonb") { Jsonb } else { Json },
            Coercion::Explicit,
        )
    }

    /// `mode` and the percentiles, which pick from the sorted values of a group.
    fn ordered_set(
        &self,
        name: &str,
        mut args: Vec<Typed>,
        value: Typed,
        is_descending: bool,
    ) -> Result<Typed> {
        self.check(std::slice::from_ref(&value))?;
        if self.over.is_some() {
            bail!(FeatureNotSupported, "OVER is not supported for ordered-set aggregate {name}");
        }
        let (binder, ty) = (self.binder, value.ty);
        let is_descending = Typed::from(is_descending);
        let is_counted = match name {
            "percentile_cont" => ty.is_number(),
            "percentile_disc" if args.iter().all(|arg| arg.ty.element().is_none()) => {
                ty.is_integer() || matches!(ty, Float4 | Float8)
            }
            _ => false,
        };
        if !is_counted {
            args.extend([self.array_agg(value)?, is_descending]);
            return binder.builtin(&format!("{name} of"), args);
        }

        let is_float = name == "percentile_cont" || !ty.is_integer();
        let rank = match is_float {
            true => binder.builtin("ranked float", vec![self.cast(value, Float8)?])?,
            false => self.cast(value, Int8)?,
        };
        args.extend([
            self.apply(Arc::new(ValueCounts.into()), vec![rank.expr], Record),
            is_descending,
        ]);
        let picked = binder.builtin(&format!("{name} of counts"), args)?;
        match name {
            "percentile_cont" => Ok(picked),
            _ if is_float => self.cast(binder.builtin("unranked float", vec![picked])?, ty),
            _ => self.cast(picked, ty),
        }
    }
}

/// `(array_agg(x ORDER BY t))[1]` as a call that keeps one value for each group, not all.
pub(super) fn first_element(array: &Typed, index: &Typed) -> Option<Typed> {
    let Expr::AggregateFunction(call) = &array.expr else { return None };
    let is_first = index.as_literal() == Some(&1.into()) && call.func.name() == "array_agg";
    let call =
        (is_first && !call.params.distinct && !call.params.order_by.is_empty()).then(|| {
            AggregateFunction {
                func: df::first_last::first_value_udaf(),
                params: call.params.clone(),
            }
        })?;
    Some(Typed { expr: Expr::AggregateFunction(call), ty: array.ty.element()? })
}

/// Passes the order of sorted input to the `array_agg` calls that have none, as in
/// `SELECT string_agg(x, ',') FROM (SELECT x FROM t ORDER BY x) sorted`.
pub(super) fn keep_input_order(plan: LogicalPlan, calls: &mut [Expr]) -> Result<LogicalPlan> {
    let mut unordered = calls.iter_mut().filter_map(|call| match call {
        Expr::AggregateFunction(call) if call.func.name() == "array_agg" => {
            Some(&mut call.params.order_by).filter(|order| order.is_empty())
        }
        _ => None,
    });
    let Some(first) = unordered.next() else { return Ok(plan) };
    let (plan, order) = nodes::expose_order(plan)?;
    std::iter::once(first).chain(unordered).for_each(|slot| slot.clone_from(&order));
    Ok(plan)
}
