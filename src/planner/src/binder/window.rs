//! Window functions and their OVER clauses.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_window as df;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::WindowUDFFieldArgs;
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, WindowUDF, cast, lit,
};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::{self, *};
use skein_functions as functions;

use super::call::{no_function, typed_as};
use super::exclusion::Exclusion;
use super::grouping::{Clause, ComputedColumns, alias_as};
use super::keys::{needs_ordering_key, normalize_zero};
use super::shift::Shift;
use super::{Binder, Coercion, Typed, nodes};
use crate::parser::identifier;

#[derive(Clone)]
pub(super) struct OverClause {
    partition: Vec<Expr>,
    pub(super) order: Vec<SortExpr>,
    pub(super) frame: WindowFrame,
    pub(super) exclusion: Option<Exclusion>,
    ignores_nulls: bool,
}

impl OverClause {
    fn new(partition: Vec<Expr>, order: Vec<SortExpr>) -> Self {
        let frame = WindowFrame::new((!order.is_empty()).then_some(false));
        Self { partition, frame, order, exclusion: None, ignores_nulls: false }
    }

    pub(super) fn call(
        &self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        filter: Option<Box<Expr>>,
    ) -> Expr {
        let Self { partition: partition_by, order: order_by, frame: window_frame, .. } =
            self.clone();
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment: self.ignores_nulls.then_some(NullTreatment::IgnoreNulls),
            distinct: false,
        };
        Expr::WindowFunction(Box::new(WindowFunction { fun, params }))
    }
}

pub(super) fn window_function(name: &str) -> Option<Arc<WindowUDF>> {
    Some(match name {
        "row_number" => df::row_number::row_number_udwf(),
        "rank" => df::rank::rank_udwf(),
        "dense_rank" => df::rank::dense_rank_udwf(),
        "percent_rank" => df::rank::percent_rank_udwf(),
        "cume_dist" => df::cume_dist::cume_dist_udwf(),
        "ntile" => df::ntile::ntile_udwf(),
        "lag" => df::lead_lag::lag_udwf(),
        "lead" => df::lead_lag::lead_udwf(),
        "first_value" => df::nth_value::first_value_udwf(),
        "last_value" => df::nth_value::last_value_udwf(),
        "nth_value" => df::nth_value::nth_value_udwf(),
        _ => return None,
    })
}

impl Binder<'_> {
    /// Binds a call of a window-only function, or returns `None` for any other function.
    pub(super) fn window_call(
        &self,
        name: &str,
        call: &ast::Function,
        args: &[Typed],
    ) -> Result<Option<Typed>> {
        let ours = || functions::window(name).filter(|_| call.over.is_some());
        let Some(function) = window_function(name).or_else(ours) else { return Ok(None) };
        if !call.within_group.is_empty() {
            bail!(FeatureNotSupported, "{name} is not supported WITHIN GROUP");
        }
        let Some(over) = &call.over else {
            bail!(WrongObjectType, "window function {name} requires an OVER clause");
        };
        args.iter().try_for_each(|arg| Clause::Group("a window function").check(&arg.expr))?;
        let over = OverClause { ignores_nulls: ignores_nulls(name, call)?, ..self.over(over)? };
        if over.exclusion.is_some() && name.ends_with("_value") {
            bail!(FeatureNotSupported, "EXCLUDE is not supported for {name}");
        }
        let apply = |args| over.call(Arc::clone(&function).into(), args, None);
        let counted = |expr, ty: PgType| Typed { expr: cast(expr, ty.data_type()), ty };
        Ok(Some(match (name, args) {
            ("row_number" | "rank" | "dense_rank", []) => counted(apply(vec![]), Int8),
            ("percent_rank" | "cume_dist", []) => Typed { expr: apply(vec![]), ty: Float8 },
            ("ntile", [count]) => counted(apply(vec![self.count_argument(name, count, 1)?]), Int4),
            ("lag" | "lead", [value, offset, default @ ..])
                if !nodes::is_constant(&offset.expr)
                    && default.len() < 2
                    && !over.ignores_nulls =>
            {
                let default = default.first().cloned().unwrap_or(Typed::null(Unknown));
                let (mut args, ty) = self.unify(vec![value.clone(), default], name)?;
                let offset = self.cast(offset.clone(), Int4, Coercion::Implicit)?;
                args.push(offset.expr);
                Typed { expr: over.call(Shift::function(name == "lag").into(), args, None), ty }
            }
            ("first_value" | "last_value", [value]) | ("lag" | "lead", [value]) => {
                let value = self.resolve_unknown(value.clone())?;
                Typed { expr: apply(vec![value.expr]), ..value }
            }
            ("nth_value" | "lag" | "lead", [value, position]) => {
                let value = self.resolve_unknown(value.clone())?;
                let min = if name == "nth_value" { 1 } else { i64::MIN };
                Typed {
                    expr: apply(vec![value.expr, self.count_argument(name, position, min)?]),
                    ..value
                }
            }
            ("lag" | "lead", [value, offset, default]) => {
                let offset = self.count_argument(name, offset, i64::MIN)?;
                let (mut values, ty) = self.unify(vec![value.clone(), default.clone()], name)?;
                let (default, value) = (values.remove(1), values.remove(0));
                // DataFusion takes only a constant default.
                let marker =
                    if over.ignores_nulls { value.clone() } else { value.clone().is_null() };
                let is_outside = apply(vec![marker, offset.clone()]).is_null();
                Typed {
                    expr: nodes::case(
                        vec![(is_outside, default)],
                        Some(apply(vec![value, offset])),
                    ),
                    ty,
                }
            }
            _ if window_function(name).is_some() => return Err(no_function(name, args)),
            _ => {
                let (exprs, fields) = self.udf_arguments(&*function, args.to_vec())?;
                typed_as(apply(exprs), &*function.field(WindowUDFFieldArgs::new(&fields, name))?)
            }
        }))
    }

    fn count_argument(&self, name: &str, count: &Typed, min: i64) -> Result<Expr> {
        let count = self.cast(
            self.cast(count.clone(), Int4, Coercion::Implicit)?,
            Int8,
            Coercion::Implicit,
        )?;
        match self.constant(&count)? {
            ScalarValue::Int64(Some(count)) if count >= min => Ok(lit(count)),
            ScalarValue::Int64(None) if self.context.is_describing() => Ok(lit(1_i64)),
            count => bail!(InvalidParameterValue, "{name} cannot take {count} as its count"),
        }
    }

    pub(super) fn over(&self, over: &ast::WindowType) -> Result<OverClause> {
        let specs = match over {
            ast::WindowType::WindowSpec(spec) => self.window_specs(spec)?,
            ast::WindowType::NamedWindow(name) => self.window_specs(self.named_window(name)?)?,
        };
        let partition = self.expressions(specs.iter().flat_map(|spec| &spec.partition_by))?;
        let partition = partition
            .into_iter()
            .map(|key| self.equality_key(normalize_zero(self.resolve_unknown(key)?)));
        let (orders, exclusions): (Vec<_>, Vec<_>) =
            specs.iter().map(|spec| Exclusion::split(&spec.order_by)).unzip();
        let order = orders.into_iter().find(|keys| !keys.is_empty());
        let order = order.unwrap_or_default();
        let mut over = OverClause::new(partition.collect::<Result<_>>()?, self.order_by(order)?);
        over.exclusion = exclusions.into_iter().flatten().next();
        for key in over.partition.iter().chain(over.order.iter().map(|key| &key.expr)) {
            Clause::Group("window definitions").check(key)?;
        }
        if let Some(frame) = specs.iter().find_map(|spec| spec.window_frame.as_ref()) {
            over.frame = self.frame(frame, order, &mut over.order)?;
        }
        // DataFusion has RANGE for few types. Without an offset, GROUPS means the same.
        if let (WindowFrameUnits::Range, [first, ..]) = (over.frame.units, order)
            && let ty = self.expression(&first.expr)?.ty
            && (matches!(ty, Bytea | Time) || needs_ordering_key(ty))
            && [&over.frame.start_bound, &over.frame.end_bound]
                .iter()
                .all(|bound| bound.is_unbounded() || **bound == WindowFrameBound::CurrentRow)
        {
            over.frame.units = WindowFrameUnits::Groups;
        }
        Ok(over)
    }

    fn named_window(&self, name: &ast::Ident) -> Result<&ast::WindowSpec> {
        let name = identifier(name);
        let windows = self.scope.iter().flat_map(|scope| scope.windows);
        match windows.filter(|window| identifier(&window.0) == name).at_most_one() {
            Ok(Some(ast::NamedWindowDefinition(_, ast::NamedWindowExpr::WindowSpec(spec)))) => {
                Ok(spec)
            }
            Ok(_) => bail!(UndefinedObject, "window \"{name}\" does not exist"),
            Err(_) => bail!(WindowingError, "window \"{name}\" is already defined"),
        }
    }

    /// A window specification, followed by the named windows that it builds on.
    fn window_specs<'s>(&'s self, spec: &'s ast::WindowSpec) -> Result<Vec<&'s ast::WindowSpec>> {
        let mut specs = match &spec.window_name {
            Some(name) => {
                self.context.descend(8, || self.window_specs(self.named_window(name)?))?
            }
            None => vec![],
        };
        specs.insert(0, spec);
        Ok(specs)
    }

    /// Computes the window calls in `exprs`, and replaces each call by its column.
    pub(super) fn add_windows(
        &self,
        mut plan: LogicalPlan,
        exprs: &mut [Expr],
    ) -> Result<LogicalPlan> {
        let mut computed = ComputedColumns::default();
        computed.gather(exprs, |expr| matches!(expr, Expr::WindowFunction(_)), self);
        if computed.entries.is_empty() {
            return Ok(plan);
        }
        let input_order;
        (plan, input_order) = nodes::expose_order(plan)?;
        // Calls that want the same order share a node.
        let mut groups: Vec<(_, Vec<Expr>)> = Vec::new();
        for (call, column) in &computed.entries {
            let Expr::WindowFunction(mut window) = call.clone() else { continue };
            keep_input_order(&mut window, &input_order);
            let order = (window.params.partition_by.clone(), window.params.order_by.clone());
            let call = alias_as(Expr::WindowFunction(window), column);
            match groups.iter_mut().find(|(other, _)| *other == order) {
                Some((_, calls)) => calls.push(call),
                None => groups.push((order, vec![call])),
            }
        }
        self.context.descend(2 * groups.len(), || Ok(()))?;
        for (_, calls) in groups {
            plan = LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?);
        }
        for expr in exprs {
            nodes::replace(expr, &mut |part| Ok(computed.column_for(part)))?;
        }
        Ok(plan)
    }

    /// Adds a column that numbers or ranks the rows of each partition from 1. Returns the plan and
    /// that column.
    pub(super) fn number_rows(
        &self,
        plan: LogicalPlan,
        function: Arc<WindowUDF>,
        partition: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let name = self.context.fresh_name(function.name());
        // Ranking functions ignore the frame, and a ROWS frame suits a key of any type.
        let over =
            OverClause { frame: WindowFrame::new(Some(true)), ..OverClause::new(partition, order) };
        let call = over.call(function.into(), vec![], None).alias(&name);
        Ok((LogicalPlan::Window(Window::try_new(vec![call], Arc::new(plan))?), nodes::named(&name)))
    }
}

/// Whether a call has `IGNORE NULLS`, after its arguments or among them.
fn ignores_nulls(name: &str, call: &ast::Function) -> Result<bool> {
    let clauses =
        if let ast::FunctionArguments::List(l) = &call.args { &l.clauses[..] } else { &[] };
    let treatment = match clauses {
        [] if call.filter.is_none() => call.null_treatment,
        [ast::FunctionArgumentClause::IgnoreOrRespectNulls(own)] if call.filter.is_none() => {
            Some(*own)
        }
        _ => bail!(FeatureNotSupported, "{name} takes no FILTER or ORDER BY"),
    };
    if treatment.is_some() && !name.ends_with("_value") && !matches!(name, "lag" | "lead") {
        bail!(FeatureNotSupported, "{name} takes no IGNORE NULLS or RESPECT NULLS");
    }
    Ok(treatment == Some(ast::NullTreatment::IgnoreNulls))
}

/// Orders the rows that a window's own ORDER BY leaves tied as its input is sorted, as in
/// `SELECT row_number() OVER () FROM (SELECT .. ORDER BY n) sorted`. That is not done where it would
/// change which rows are peers, and so a rank or a frame.
fn keep_input_order(window: &mut WindowFunction, input_order: &[SortExpr]) {
    let WindowFunctionParams { order_by, window_frame, .. } = &mut window.params;
    match window.fun.name() {
        _ if input_order.is_empty() => return,
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => return,
        "row_number" | "ntile" | "lag" | "lead" | "lag by" | "lead by" => {
            *window_frame = WindowFrame::new(Some(true))
        }
        _ if window_frame.units != WindowFrameUnits::Rows => return,
        _ => {}
    }
    let untied = input_order.iter().filter(|key| order_by.iter().all(|own| own.expr != key.expr));
    order_by.extend(untied.cloned().collect_vec());
}
