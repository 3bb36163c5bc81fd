//! From the parser's tree to [`Node`]s. What skein lacks is refused here, before any point is read.

use std::time::{Duration, UNIX_EPOCH};

use itertools::Itertools;
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{
    AggregateExpr, AtModifier, BinaryExpr, Call, Expr, LabelModifier, Offset,
    VectorMatchCardinality, VectorSelector,
};
use regex::RegexBuilder;
use skein_base::error::{Error, Result, bail, error};
use skein_functions::series::time::{HORIZON, MINUTE};

use crate::aggregate::{Aggregation, AggregationKind};
use crate::binary::{Binary, Operands, Operation};
use crate::function::Function;
use crate::labels::{Grouping, Labels, NAME};
use crate::node::{Node, Operator, PointSource, RangeVector, Reach, Selected};
use crate::over_time::OverTime;
use crate::regexp::anchored;
use crate::selector;
use crate::statistics::Statistic;
use crate::syntax::operator_and_value;
use crate::windows::Windows;

/// How far back an instant selector looks for a point.
pub const LOOKBACK: i64 = 5 * MINUTE;
/// The step of a subquery that names none, which is Prometheus's default evaluation interval.
const DEFAULT_STEP: i64 = MINUTE;

const MAX_DEPTH: usize = 128;
const MAX_SELECTORS: usize = 256;

pub(crate) struct Compiler {
    /// The times of `@ start()` and `@ end()`.
    ends: [i64; 2],
    pub(crate) reads_ends: bool,
    pub(crate) selected: Vec<Selected>,
    /// That of the subqueries around the present node.
    reach: Reach,
    depth: usize,
}

impl Compiler {
    pub(crate) fn new(ends: [i64; 2]) -> Self {
        Self { ends, reads_ends: false, selected: Vec::new(), reach: Reach::default(), depth: 0 }
    }

    pub(crate) fn node(&mut self, expr: &Expr) -> Result<Node> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            bail!(StatementTooComplex, "a PromQL expression nests at most {MAX_DEPTH} deep");
        }
        let node = match expr {
            Expr::NumberLiteral(number) => call(Function::Number(number.val), Vec::new()),
            Expr::Paren(inner) => self.node(&inner.expr)?,
            Expr::Unary(negated) => {
                call(Function::Map(|value, _| Some(-value)), vec![self.node(&negated.expr)?])
            }
            Expr::VectorSelector(selector) => {
                over_time(OverTime::Latest, self.select(selector, LOOKBACK)?, None)
            }
            Expr::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Call(own) => self.call(own)?,
            _ => bail!(
                InvalidParameterValue,
                "expected a scalar or an instant vector, found a {}",
                expr.value_type()
            ),
        };
        self.depth -= 1;
        Ok(node)
    }

    pub(crate) fn range_vector(&mut self, expr: &Expr) -> Result<RangeVector> {
        match unwrapped(expr) {
            Expr::MatrixSelector(matrix) => self.select(&matrix.vs, microseconds(matrix.range)?),
            Expr::Subquery(subquery) => {
                let windows =
                    self.windows(microseconds(subquery.range)?, &subquery.offset, &subquery.at)?;
                let step = subquery.step.map(microseconds).transpose()?.filter(|step| *step > 0);
                let outer = self.reach;
                self.reach = outer.through(windows);
                let node = self.node(&subquery.expr)?.into();
                self.reach = outer;
                Ok(RangeVector {
                    points: PointSource::Subquery { node, step: step.unwrap_or(DEFAULT_STEP) },
                    windows,
                })
            }
            other => bail!(
                InvalidParameterValue,
                "expected a range vector, found a {}",
                other.value_type()
            ),
        }
    }

    fn select(&mut self, syntax: &VectorSelector, length: i64) -> Result<RangeVector> {
        if self.selected.len() == MAX_SELECTORS {
            bail!(
                ProgramLimitExceeded,
                "a PromQL expression may have at most {MAX_SELECTORS} selectors"
            );
        }
        let windows = self.windows(length, &syntax.offset, &syntax.at)?;
        self.selected.push(Selected {
            selector: selector::of_syntax(syntax)?,
            reach: self.reach.through(windows),
        });
        Ok(RangeVector { points: PointSource::Selector(self.selected.len() - 1), windows })
    }

    fn windows(
        &mut self,
        length: i64,
        offset: &Option<Offset>,
        at: &Option<AtModifier>,
    ) -> Result<Windows> {
        let offset = match offset {
            None => 0,
            Some(Offset::Pos(offset)) => microseconds(*offset)?,
            Some(Offset::Neg(offset)) => -microseconds(*offset)?,
        };
        self.reads_ends |= matches!(at, Some(AtModifier::Start | AtModifier::End));
        let at = match at {
            None => None,
            Some(AtModifier::Start) => Some(self.ends[0]),
            Some(AtModifier::End) => Some(self.ends[1]),
            Some(AtModifier::At(time)) => Some(match time.duration_since(UNIX_EPOCH) {
                Ok(since) => microseconds(since)?,
                Err(before) => -microseconds(before.duration())?,
            }),
        };
        let windows = Windows { length, offset, at };
        if self.reach.through(windows).is_within_horizon() { Ok(windows) } else { Err(too_far()) }
    }

    fn aggregate(
        &mut self,
        AggregateExpr { op, expr, param, modifier }: &AggregateExpr,
    ) -> Result<Node> {
        let (name, mut operands) = (op.to_string(), vec![self.node(expr)?]);
        let kind = match (&*name, param) {
            ("count_values", Some(label)) => AggregationKind::CountValues(label_name(label)?),
            ("topk", _) => AggregationKind::TopK,
            ("bottomk", _) => AggregationKind::BottomK,
            _ => AggregationKind::Statistic(
                Statistic::named(&name).ok_or_else(|| experimental(&name))?,
            ),
        };
        if let Some(param) = param.as_ref().filter(|own| own.value_type() == ValueType::Scalar) {
            operands.push(self.node(param)?);
        }
        let grouping = grouping(modifier.as_ref(), true);
        Ok(Node { operator: Operator::Aggregate(Aggregation { kind, grouping }), operands })
    }

    fn binary(&mut self, BinaryExpr { op, lhs, rhs, modifier }: &BinaryExpr) -> Result<Node> {
        let (operands, modifier) =
            (vec![self.node(lhs)?, self.node(rhs)?], modifier.clone().unwrap_or_default());
        if modifier.fill_values.lhs.or(modifier.fill_values.rhs).is_some() {
            return Err(experimental("fill"));
        }
        let comparison = if modifier.return_bool { Operation::Test } else { Operation::Filter };
        let operation = match &*op.to_string() {
            "+" => Operation::Arithmetic(|a, b| a + b),
            "-" => Operation::Arithmetic(|a, b| a - b),
            "*" => Operation::Arithmetic(|a, b| a * b),
            "/" => Operation::Arithmetic(|a, b| a / b),
            "%" => Operation::Arithmetic(|a, b| a % b),
            "^" => Operation::Arithmetic(f64::powf),
            "atan2" => Operation::Arithmetic(f64::atan2),
            "==" => comparison(f64::eq),
            "!=" => comparison(f64::ne),
            "<" => comparison(f64::lt),
            "<=" => comparison(f64::le),
            ">" => comparison(f64::gt),
            ">=" => comparison(f64::ge),
            "and" => Operation::And,
            "or" => Operation::Or,
            "unless" => Operation::Unless,
            other => return Err(experimental(other)),
        };
        let kinds = match modifier.card {
            _ if rhs.value_type() == ValueType::Scalar => Operands::ScalarOnRight,
            _ if lhs.value_type() == ValueType::Scalar => Operands::ScalarOnLeft,
            VectorMatchCardinality::ManyToOne(taken) => Operands::ManyToOne(taken.labels),
            VectorMatchCardinality::OneToMany(taken) => Operands::OneToMany(taken.labels),
            _ => Operands::OneToOne,
        };
        let matching = grouping(modifier.matching.as_ref(), false);
        Ok(Node {
            operator: Operator::Binary(Binary { operation, operands: kinds, matching }),
            operands,
        })
    }

    fn call(&mut self, Call { func, args }: &Call) -> Result<Node> {
        let (name, args) = (func.name, args.args.iter().map(|arg| unwrapped(arg)).collect_vec());
        if func.experimental {
            return Err(experimental(name));
        }
        let function = match (name, &args[..]) {
            ("timestamp", [Expr::VectorSelector(selector)]) => {
                return Ok(over_time(OverTime::LatestTime, self.select(selector, LOOKBACK)?, None));
            }
            ("absent_over_time", [range]) => {
                let present = over_time(OverTime::Last, self.range_vector(range)?, None);
                return Ok(call(Function::Absent(absent_labels(range)), vec![present]));
            }
            ("absent", [vector]) => Function::Absent(absent_labels(vector)),
            ("label_replace", [_, target, replacement, source, pattern]) => {
                let pattern =
                    RegexBuilder::new(&anchored(&text(pattern)?)).size_limit(1 << 20).build();
                let pattern = pattern.map_err(|cause| {
                    error!(
                        InvalidRegularExpression,
                        "invalid regular expression in label_replace(): {cause}"
                    )
                })?;
                Function::LabelReplace {
                    target: label_name(target)?,
                    replacement: text(replacement)?,
                    source: text(source)?,
                    pattern,
                }
            }
            ("label_join", [_, target, separator, sources @ ..]) => {
                let sources = sources.iter().map(|source| label_name(source)).try_collect()?;
                Function::LabelJoin {
                    target: label_name(target)?,
                    separator: text(separator)?,
                    sources,
                }
            }
            _ if let Some(function) = OverTime::named(name) => {
                let of_type = |ty| args.iter().find(|arg| arg.value_type() == ty);
                let range = self.range_vector(of_type(ValueType::Matrix).unwrap_or(&args[0]))?;
                return Ok(over_time(
                    function,
                    range,
                    of_type(ValueType::Scalar).map(|arg| self.node(arg)).transpose()?,
                ));
            }
            _ => Function::named(name).ok_or_else(|| experimental(name))?,
        };
        // The vector comes first.
        let args = args.iter().filter(|arg| arg.value_type() != ValueType::String);
        let args = args.sorted_by_key(|arg| arg.value_type() != ValueType::Vector);
        let mut operands: Vec<_> = args.map(|arg| self.node(arg)).try_collect()?;
        if matches!(function, Function::Calendar(_)) && operands.is_empty() {
            operands.push(call(Function::Time, Vec::new()));
        }
        Ok(call(function, operands))
    }
}

fn call(function: Function, operands: Vec<Node>) -> Node {
    Node { operator: Operator::Call(function), operands }
}

fn over_time(function: OverTime, range: RangeVector, parameter: Option<Node>) -> Node {
    Node { operator: Operator::OverTime(function, range), operands: Vec::from_iter(parameter) }
}

pub(crate) fn unwrapped(mut expr: &Expr) -> &Expr {
    while let Expr::Paren(inner) = expr {
        expr = &inner.expr;
    }
    expr
}

/// Without a modifier no label is listed.
fn grouping(modifier: Option<&LabelModifier>, keeps_listed_by_default: bool) -> Grouping {
    Grouping {
        keys: modifier.map(|own| own.labels().labels.clone()).unwrap_or_default(),
        keeps_listed: modifier.map_or(keeps_listed_by_default, LabelModifier::is_include),
    }
}

/// The labels that a selector names once, and with `=`.
fn absent_labels(expr: &Expr) -> Labels {
    let matchers = match expr {
        Expr::VectorSelector(selector) => &selector.matchers.matchers[..],
        Expr::MatrixSelector(matrix) => &matrix.vs.matchers.matchers[..],
        _ => &[],
    };
    let counts = matchers.iter().counts_by(|own| &own.name);
    let known = matchers.iter().filter(|own| {
        operator_and_value(own).0 == "=" && own.name != NAME && counts[&own.name] == 1
    });
    let known = known.filter(|own| !own.name.contains('\0') && !own.value.contains('\0'));
    known.fold(Labels::default(), |labels, own| labels.with(&own.name, &own.value))
}

fn text(expr: &Expr) -> Result<String> {
    match unwrapped(expr) {
        Expr::StringLiteral(text) if !text.val.contains('\0') => Ok(text.val.clone()),
        _ => bail!(InvalidParameterValue, "expected a string without NUL"),
    }
}

fn label_name(expr: &Expr) -> Result<String> {
    Some(text(expr)?)
        .filter(|name| !name.is_empty())
        .ok_or_else(|| error!(InvalidParameterValue, "invalid label name \"\""))
}

/// Rounded to milliseconds, as in Prometheus.
fn microseconds(duration: Duration) -> Result<i64> {
    let rounded = i64::try_from((duration.as_micros() + 500) / 1000 * 1000);
    rounded.ok().filter(|own| *own <= HORIZON).ok_or_else(too_far)
}

fn too_far() -> Error {
    error!(DatetimeFieldOverflow, "times and durations must lie within 10,000 years")
}

fn experimental(name: &str) -> Error {
    error!(FeatureNotSupported, "{name} is experimental in Prometheus, and is not supported")
}
