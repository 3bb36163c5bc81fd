//! `series(...)` and the functions that nest around it or around subqueries, as table functions.
//!
//! A whole nest of calls becomes one [`Expression`], the same as its text would have made. Plans
//! are made afresh for each execution, so parameters and `now()` are constants by the time they get
//! here.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Volatility, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr};
use skein_base::codec::parse_interval;
use skein_base::error::{Error, Result, SqlState, bail, error};
use skein_base::types::PgType;
use skein_functions::series::time::{self, DAY, HORIZON, Range};
use skein_planner::binder::{Binder, Coercion, Relation};
use skein_planner::parser;

use super::exec;
use super::expression::{Expression, Subquery};
use super::function::Function;
use super::gaps::{Fill, FillGaps};
use super::instant::instant;
use super::parser::Parser;
use super::points::Window;
use super::promql::{Evaluation, PromQl};
use super::query::MetricQuery;
use super::source::Sources;

/// Each function, and how it is called.
const USAGES: [(&str, &str); 14] = [
    ("series", "expression [, since [, until]]"),
    ("promql", "expression, since, until, step"),
    ("absolute", "series, ..."),
    ("alias", "series, ..., text, ..."),
    ("difference", "series, series"),
    ("divide", "series, series"),
    ("fill_gaps", "series, step, since, until [, fill]"),
    ("highest_current", "series, ..., count"),
    ("highest_max", "series, ..., count"),
    ("moving_average", "series, ..., count or span"),
    ("multiply", "series, ..."),
    ("scale", "series, ..., factor"),
    ("sum_series", "series, ..."),
    ("time_shift", "series, ..., span"),
];

/// Binds a call of a series function in `FROM`. Returns `None` if `name` is not a series function.
pub(crate) fn table_function(
    name: &[String],
    args: &[FunctionArg],
    sources: Sources,
) -> Result<Option<Relation>> {
    let binder = sources.binder;
    let Some(name) = known_function(name) else { return Ok(None) };
    let expression = SeriesBinder { binder, sources }.call(name, args)?;
    // Like PostgreSQL's strict functions, a call with a NULL argument yields no rows.
    let expression = expression.unwrap_or(Expression::Call(Function::Id, Vec::new()));
    let inputs = expression.inputs(sources)?;
    binder.adopt(exec::plan(expression, inputs)?).map(Some)
}

fn known_function(name: &[String]) -> Option<&'static str> {
    USAGES.iter().map(|(known, _)| *known).find(|known| name == [*known])
}

fn usage(name: &str) -> Error {
    let (_, arguments) = USAGES.iter().find(|(known, _)| *known == name).unwrap_or(&USAGES[0]);
    error!(UndefinedFunction, "in FROM, {name} is called as {name}({arguments})")
}

/// The arguments of a call, by position or by their `names`, in the order of those.
fn by_name<'a, const N: usize>(
    function: &str,
    names: [&str; N],
    args: &'a [FunctionArg],
) -> Result<[Option<&'a ast::Expr>; N]> {
    let mut given = [None; N];
    for (position, arg) in args.iter().enumerate() {
        let (index, arg) = match arg {
            FunctionArg::Unnamed(arg) => (Some(position), arg),
            FunctionArg::Named { name, arg, .. } => {
                (names.iter().position(|known| *known == parser::identifier(name)), arg)
            }
            FunctionArg::ExprNamed { arg, .. } => (None, arg),
        };
        match (index.and_then(|index| given.get_mut(index)), arg) {
            (Some(slot @ None), FunctionArgExpr::Expr(expr)) => *slot = Some(expr),
            _ => return Err(usage(function)),
        }
    }
    Ok(given)
}

/// Binds the arguments of series functions. Methods return `None` for a NULL argument, and a
/// parameter is NULL until it has a value.
struct SeriesBinder<'a> {
    binder: &'a Binder<'a>,
    sources: Sources<'a>,
}

impl SeriesBinder<'_> {
    fn call(&self, name: &str, args: &[FunctionArg]) -> Result<Option<Expression>> {
        match name {
            "series" => return self.series(args),
            "promql" => return self.promql(args),
            _ => {}
        }
        let args = args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            _ => Err(usage(name)),
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        let series = match name {
            "absolute" | "difference" | "divide" | "multiply" | "sum_series" => args.len(),
            "alias" => args.iter().take_while(|arg| SeriesArgument::of(arg).is_some()).count(),
            "fill_gaps" => args.len().min(1),
            _ => args.len().saturating_sub(1),
        };
        if series == 0 {
            return Err(usage(name));
        }
        let arguments = args[..series].iter().map(|arg| self.argument(name, arg));
        let arguments: Option<Vec<_>> =
            arguments.collect::<Result<Vec<_>>>()?.into_iter().collect();
        let function = self.function(name, &args[series..])?;
        Ok(function
            .zip(arguments)
            .map(|(function, arguments)| Expression::call(function, arguments)))
    }

    fn function(&self, name: &str, parameters: &[&ast::Expr]) -> Result<Option<Function>> {
        Ok(match (name, parameters) {
            ("absolute", []) => Some(Function::Absolute),
            ("difference", []) => Some(Function::Difference),
            ("divide", []) => Some(Function::Divide),
            ("multiply", []) => Some(Function::Multiply),
            ("sum_series", []) => Some(Function::Sum),
            ("scale", [factor]) => self.number(factor)?.map(Function::Scale),
            ("highest_max", [count]) => self.count(count)?.map(Function::HighestMax),
            ("highest_current", [count]) => self.count(count)?.map(Function::HighestCurrent),
            ("time_shift", [span]) => self.span(span)?.map(Function::TimeShift),
            ("moving_average", [window]) => self.window(window)?.map(Function::MovingAverage),
            ("alias", [_, ..]) => {
                let texts = parameters.iter().map(|text| self.text(text));
                let texts: Option<Vec<_>> =
                    texts.collect::<Result<Vec<_>>>()?.into_iter().collect();
                texts.map(|texts| Function::Alias(texts.join(",")))
            }
            ("fill_gaps", [step, since, until, fill @ ..]) if fill.len() <= 1 => {
                self.fill_gaps(step, [since, until], fill.first().copied())?.map(Function::FillGaps)
            }
            _ => return Err(usage(name)),
        })
    }

    fn promql(&self, args: &[FunctionArg]) -> Result<Option<Expression>> {
        let given = by_name("promql", ["expression", "since", "until", "step"], args)?;
        let [Some(text), Some(since), Some(until), Some(step)] = given else {
            return Err(usage("promql"));
        };
        // A function depends on the table even if no step is left to read.
        self.sources.table()?;
        let step = match self.binder.expression(step)?.ty {
            ty if ty.is_integer() => self.number(step)?.map(|seconds| (seconds * 1e6) as i64),
            _ => self.span(step)?,
        };
        let (Some(text), Some(start), Some(end), Some(step)) =
            (self.text(text)?, self.time(since)?, self.time(until)?, step)
        else {
            return Ok(None);
        };
        Ok(Some(Expression::PromQl(
            PromQl::new(&text, Evaluation::Range { start, end, step }, self.sources)?.into(),
        )))
    }

    fn series(&self, args: &[FunctionArg]) -> Result<Option<Expression>> {
        let given = by_name("series", ["expression", "since", "until"], args)?;
        let [Some(text), since, until] = given else { return Err(usage("series")) };
        let text = self.text(text)?;
        let time = |given: Option<_>| given.map_or(Ok(None), |expr| self.time(expr));
        let context = self.binder.context();
        let since = time(since)?;
        let range = match (since, time(until)?) {
            (Some(since), Some(until)) => Range::new(since, until)?,
            _ if context.is_describing() => Range::ALL,
            (None, Some(until)) => Range::new(-HORIZON, until)?,
            (since, None) => {
                context.note_volatility(Volatility::Stable);
                Range::new(since.unwrap_or(-HORIZON), context.now)?
            }
        };
        if context.is_describing() {
            // A function depends on the table even if a NULL argument leaves nothing to read yet.
            self.sources.table()?;
        }
        let Some(text) = text else { return Ok(None) };
        let expression = Parser::new(&text, range, context.zone).whole_expression()?;
        if since.is_none()
            && !context.is_describing()
            && expression.has_query(MetricQuery::needs_start)
        {
            bail!(InvalidParameterValue, "a query with a fill or with 0all needs a since");
        }
        Ok(Some(expression))
    }

    fn fill_gaps(
        &self,
        step: &ast::Expr,
        [since, until]: [&ast::Expr; 2],
        fill: Option<&ast::Expr>,
    ) -> Result<Option<FillGaps>> {
        let (step, since, until) = (self.interval(step)?, self.time(since)?, self.time(until)?);
        let fill = match fill.map(|fill| self.text(fill)).transpose()?.flatten().as_deref() {
            None | Some("null") => Fill::Null,
            Some("zero") => Fill::Zero,
            Some("previous") => Fill::Previous,
            Some("linear") => Fill::Linear,
            Some(other) => bail!(
                InvalidParameterValue,
                "a fill is 'null', 'zero', 'previous' or 'linear', not '{other}'"
            ),
        };
        let (Some(step), Some(since), Some(until)) = (step, since, until) else { return Ok(None) };
        let zone = self.binder.context().zone;
        Ok(Some(FillGaps { step, range: Range::new(since, until)?, fill, zone }))
    }

    fn argument(&self, function: &str, expr: &ast::Expr) -> Result<Option<Expression>> {
        match SeriesArgument::of(expr) {
            Some(SeriesArgument::Call(name, args)) => self.call(name, args),
            Some(SeriesArgument::Subquery(query)) => self.subquery(query).map(Some),
            None => bail!(
                DatatypeMismatch,
                "a series in {function} must be a call of a series function or a subquery in \
                 parentheses, such as (SELECT day, revenue FROM revenue)"
            ),
        }
    }

    fn subquery(&self, query: &ast::Query) -> Result<Expression> {
        let relation = self.binder.query(query)?;
        if relation.plan.contains_outer_reference() {
            bail!(FeatureNotSupported, "a series cannot read the columns of an outer query");
        }
        let column = |index: usize, ty, coercion| -> Result<Expr> {
            Ok(self.binder.cast(relation.values().swap_remove(index), ty, coercion)?.expr)
        };
        let width = relation.columns.len();
        let is_time = |ty| matches!(ty, PgType::Date | PgType::Timestamp | PgType::Timestamptz);
        if !(2..=4).contains(&width) || !is_time(relation.columns[0].ty.base()) {
            bail!(
                DatatypeMismatch,
                "a series subquery must give (time, value), (time, name, value) or \
                 (time, metric, tags, value)"
            );
        }
        let text = |index| column(index, PgType::Text, Coercion::Explicit);
        let no_text = || lit(ScalarValue::Utf8View(None));
        let columns = [
            column(0, PgType::Timestamptz, Coercion::Assignment)?.alias("time"),
            column(width - 1, PgType::Float8, Coercion::Assignment)?.alias("value"),
            if width == 4 { text(2)? } else { no_text() }.alias("tags"),
            if width >= 3 { text(1)? } else { no_text() }.alias("name"),
        ];
        let name = (width == 2).then(|| relation.columns[1].name.clone());
        let plan = LogicalPlanBuilder::from(relation.plan).project(columns)?.build()?;
        Ok(Expression::Subquery(Subquery { plan, name }.into()))
    }

    fn constant(&self, expr: &ast::Expr, ty: PgType) -> Result<ScalarValue> {
        let value = self.binder.expression(expr)?;
        let coercion = if value.ty.is_string() { Coercion::Explicit } else { Coercion::Implicit };
        let value = self.binder.cast(value, ty, coercion)?;
        self.binder.constant(&value).map_err(|error| match error.state {
            SqlState::FeatureNotSupported => error!(
                FeatureNotSupported,
                "a series function's parameters may use $1 and now(), but no column or subquery"
            ),
            _ => error,
        })
    }

    fn text(&self, expr: &ast::Expr) -> Result<Option<String>> {
        Ok(self.constant(expr, PgType::Text)?.try_as_str().flatten().map(String::from))
    }

    /// Binds a time: a timestamp or date, Unix time, or text as OpenTSDB or else PostgreSQL would
    /// spell one.
    fn time(&self, expr: &ast::Expr) -> Result<Option<i64>> {
        let context = self.binder.context();
        if self.binder.expression(expr)?.ty.is_integer() {
            let ScalarValue::Int64(Some(number)) = self.constant(expr, PgType::Int8)? else {
                return Ok(None);
            };
            let time = instant(&number.to_string(), context.now, context.zone);
            return time
                .map(Some)
                .ok_or_else(|| error!(DatetimeFieldOverflow, "{number} is no Unix time"));
        }
        // Eight digits are a date to PostgreSQL.
        let is_opentsdb = |text: &String| text.len() != 8 || text.parse::<u32>().is_err();
        if self.is_text(expr)?
            && let Some(text) = self.text(expr)?.filter(is_opentsdb)
            && let Some(time) = instant(&text, context.now, context.zone)
        {
            if text == "now" || text.ends_with("-ago") {
                context.note_volatility(Volatility::Stable);
            }
            return Ok(Some(time));
        }
        Ok(match self.constant(expr, PgType::Timestamptz)? {
            ScalarValue::TimestampMicrosecond(time, _) => time,
            _ => None,
        })
    }

    fn interval(&self, expr: &ast::Expr) -> Result<Option<IntervalMonthDayNano>> {
        Ok(match self.constant(expr, PgType::Interval)? {
            ScalarValue::IntervalMonthDayNano(interval) => interval,
            _ => None,
        })
    }

    fn number(&self, expr: &ast::Expr) -> Result<Option<f64>> {
        match self.constant(expr, PgType::Float8)? {
            ScalarValue::Float64(Some(number)) if number.is_finite() => Ok(Some(number)),
            ScalarValue::Float64(Some(_)) => {
                bail!(InvalidParameterValue, "a factor must be finite")
            }
            _ => Ok(None),
        }
    }

    fn count(&self, expr: &ast::Expr) -> Result<Option<usize>> {
        match self.constant(expr, PgType::Int8)? {
            ScalarValue::Int64(Some(count @ 1..)) => Ok(Some(count as usize)),
            ScalarValue::Int64(Some(_)) => {
                bail!(InvalidParameterValue, "a count must be at least 1")
            }
            _ => Ok(None),
        }
    }

    /// Binds a span, in microseconds: an interval, or text as Splicer or PostgreSQL would spell
    /// one.
    fn span(&self, expr: &ast::Expr) -> Result<Option<i64>> {
        let interval = match self.is_text(expr)? {
            true => match self.text(expr)? {
                Some(text) if time::span(&text).is_some() => return Ok(time::span(&text)),
                text => text.map(|text| parse_interval(&text)).transpose()?,
            },
            false => self.interval(expr)?,
        };
        let Some(IntervalMonthDayNano { months, days, nanoseconds }) = interval else {
            return Ok(None);
        };
        match i64::from(days).saturating_mul(DAY).saturating_add(nanoseconds / 1000) {
            span @ 1..=HORIZON if months == 0 => Ok(Some(span)),
            _ => bail!(
                InvalidParameterValue,
                "a span must be positive, and in days or smaller units"
            ),
        }
    }

    fn window(&self, expr: &ast::Expr) -> Result<Option<Window>> {
        let is_span = match self.is_text(expr)? {
            true => self.text(expr)?.is_some_and(|text| text.trim().parse::<f64>().is_err()),
            false => self.binder.expression(expr)?.ty == PgType::Interval,
        };
        Ok(if is_span {
            self.span(expr)?.map(Window::Span)
        } else {
            self.count(expr)?.map(Window::Points)
        })
    }

    /// A quoted literal is text, but a parameter with no type takes the type that is asked of it.
    fn is_text(&self, expr: &ast::Expr) -> Result<bool> {
        let is_parameter =
            matches!(expr, ast::Expr::Value(v) if matches!(v.value, ast::Value::Placeholder(_)));
        let ty = self.binder.expression(expr)?.ty;
        Ok(ty.is_string() || ty == PgType::Unknown && !is_parameter)
    }
}

/// An argument that yields series.
enum SeriesArgument<'a> {
    Call(&'static str, &'a [FunctionArg]),
    Subquery(&'a ast::Query),
}

impl<'a> SeriesArgument<'a> {
    fn of(expr: &'a ast::Expr) -> Option<Self> {
        match expr {
            ast::Expr::Nested(inner) => Self::of(inner),
            ast::Expr::Subquery(query) => Some(Self::Subquery(query)),
            ast::Expr::Function(ast::Function {
                name,
                args: ast::FunctionArguments::List(list),
                over: None,
                filter: None,
                ..
            }) if list.clauses.is_empty() && list.duplicate_treatment.is_none() => {
                Some(Self::Call(known_function(&parser::qualified_name(name).ok()?)?, &list.args))
            }
            _ => None,
        }
    }
}
