//! Calls of scalar functions and operators, and the choice among a name's overloads.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::functions::core::{greatest, least};
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{Expr, ReturnFieldArgs, ScalarUDF, Volatility, cast};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType::{self, *};
use skein_functions::{self as functions, Function, Param};

use super::bind::TEXT_ARRAY;
use super::coercion::{array_of, common_keeping_scales, is_implicit};
use super::comparison::no_operator;
use super::grouping::Clause;
use super::{Binder, Coercion, Typed, nodes};
use crate::parser::{VARIADIC_ARGUMENT, identifier, qualified_name};
use crate::postgres;

/// A call's arguments. `count(*)` has none.
pub(super) fn arguments(call: &ast::Function) -> Result<Vec<&ast::Expr>> {
    match &call.args {
        FunctionArguments::List(list) => positional(&list.args),
        _ => Ok(vec![]),
    }
}

pub(super) fn positional(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    if let [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] = args {
        return Ok(vec![]);
    }
    let exprs = args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        _ => bail!(FeatureNotSupported, "this function takes only plain arguments, not {arg}"),
    });
    exprs.collect()
}

/// The call with the elements of its `VARIADIC ARRAY[...]` as arguments, if it has one.
fn without_variadic(call: &ast::Function) -> Option<ast::Function> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let (FunctionArg::Named { name, arg: FunctionArgExpr::Expr(array), .. }, others) =
        list.args.split_last()?
    else {
        return None;
    };
    let elements = match array {
        _ if name.value != VARIADIC_ARGUMENT => return None,
        ast::Expr::Array(array) => array.elem.clone(),
        ast::Expr::Cast {
            expr,
            data_type: ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(ty, _)),
            ..
        } if let ast::Expr::Array(array) = &**expr => {
            let cast = |element: &ast::Expr| {
                let (kind, expr, data_type) =
                    (ast::CastKind::Cast, element.clone().into(), (**ty).clone());
                ast::Expr::Cast { kind, expr, data_type, array: false, format: None }
            };
            array.elem.iter().map(cast).collect()
        }
        _ => return None,
    };
    let elements = elements.into_iter().map(|element| FunctionArg::Unnamed(element.into()));
    let args = others.iter().cloned().chain(elements).collect();
    Some(ast::Function {
        args: FunctionArguments::List(ast::FunctionArgumentList { args, ..list.clone() }),
        ..call.clone()
    })
}

/// The unqualified name, if `name` could be that of a built-in function.
pub(super) fn builtin_name(name: &[String]) -> Option<&str> {
    let name = match name {
        [name] => name,
        [schema, name] if schema == "pg_catalog" || schema == "information_schema" => name,
        _ => return None,
    };
    // Other names belong to operators and to the binder's own helpers.
    name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_').then_some(name)
}

/// Whether a function of this name is built in.
pub fn is_builtin(name: &str) -> bool {
    super::aggregate::is_aggregate(name)
        || super::window::window_function(name).is_some()
        || functions::scalar(name).is_some()
        || !functions::overloads(name).is_empty()
        || matches!(name, "coalesce" | "greatest" | "least" | "nullif" | "now")
}

pub(super) fn no_function(name: &str, args: &[Typed]) -> Error {
    let types = args.iter().map(|arg| arg.ty.base()).join(", ");
    error!(UndefinedFunction, "function {name}({types}) does not exist")
}

/// As [`no_function`], unless the name is that of a function of PostgreSQL's which skein lacks.
fn unknown_function(name: &[String], args: &[Typed]) -> Error {
    match builtin_name(name).filter(|name| postgres::has_function(name) && !is_builtin(name)) {
        Some(name) => error!(FeatureNotSupported, "this call of {name} is not supported"),
        None => no_function(&name.join("."), args),
    }
}

impl Binder<'_> {
    pub(super) fn call(&self, call: &ast::Function) -> Result<Typed> {
        let name = qualified_name(&call.name)?;
        if let FunctionArguments::Subquery(query) = &call.args {
            return self.array_subquery(query);
        }
        if let Some(expanded) = without_variadic(call) {
            return self.call(&expanded);
        }
        if name == ["make_interval"] {
            return self.make_interval(call);
        }
        if let FunctionArguments::List(list) = &call.args
            && list.args.iter().any(|arg| matches!(arg, FunctionArg::Named { .. }))
            && (call.over.is_none() && call.filter.is_none() && list.duplicate_treatment.is_none())
            && let Some(value) = self.resolver.named_call(&name, &list.args, self)?
        {
            return Ok(value);
        }
        let args = self.call_arguments(call)?;
        if name == ["coalesce"] {
            args.iter().try_for_each(|arg| Clause::Conditional("COALESCE").check(&arg.expr))?;
        }
        if let Some(name) = builtin_name(&name) {
            if let Some(value) = self.window_call(name, call, &args)? {
                return Ok(value);
            }
            if super::aggregate::is_aggregate(name) {
                return self.hoist_outer_aggregates(self.aggregate_call(name, call, args)?);
            }
        }
        let has_clauses = matches!(&call.args, FunctionArguments::List(list)
            if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_clauses
            || call.over.is_some()
            || call.filter.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty()
        {
            return Err(unknown_function(&name, &args));
        }
        self.scalar_call(&name, args)
    }

    /// In `count(t.*)` or `row_to_json(t.*)` the argument is a whole row.
    fn call_arguments(&self, call: &ast::Function) -> Result<Vec<Typed>> {
        match &call.args {
            FunctionArguments::List(list)
                if let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(t))] =
                    &list.args[..] =>
            {
                Ok(vec![self.whole_row(&qualified_name(t)?.pop().unwrap_or_default())?])
            }
            _ => self.expressions(arguments(call)?),
        }
    }

    /// Calls a scalar function by name: the resolver's if it has one, or else a built-in.
    pub(crate) fn scalar_call(&self, name: &[String], args: Vec<Typed>) -> Result<Typed> {
        if let Some(value) = self.resolver.function(name, &args, self)? {
            return Ok(value);
        }
        let Some(name) = builtin_name(name) else {
            return Err(no_function(&name.join("."), &args));
        };
        if let Some(value) = self.special_form(name, &args)? {
            return Ok(value);
        }
        if let Some(set) = self.set_call(name, &args)? {
            return Ok(set);
        }
        match (best_overload(name, &args), functions::scalar(name)) {
            (Some(function), _) => self.apply(function, args),
            (None, Some(udf)) => self.udf_call(udf, args),
            (None, None) => match (PgType::from_name(name), &args[..]) {
                (Some(ty), [value]) => self.cast(value.clone(), ty, Coercion::Explicit),
                _ => Err(unknown_function(&[name.into()], &args)),
            },
        }
    }

    /// Binds the functions that the binder implements itself, without a kernel.
    fn special_form(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let clock = |ty| self.cast(self.now(), ty, Coercion::Explicit);
        Ok(Some(match (name, args) {
            ("coalesce", [_, ..]) => self.coalesce(args)?,
            ("greatest", [_, ..]) => self.extreme(&greatest(), args)?,
            ("least", [_, ..]) => self.extreme(&least(), args)?,
            ("nullif", [value, other]) => self.nullif(value, other)?,
            ("num_nulls" | "num_nonnulls", [_, ..]) => {
                self.count_nulls(args, name == "num_nulls")?
            }
            ("octet_length", [text @ Typed { ty: Bpchar(_), .. }]) => {
                self.builtin(name, vec![self.with_padding(text.clone())?])?
            }
            ("now" | "transaction_timestamp" | "current_timestamp", []) => self.now(),
            ("current_date", []) => clock(Date)?,
            ("localtimestamp", []) => clock(Timestamp)?,
            ("localtime", []) => clock(Time)?,
            ("current_timestamp", [precision]) => {
                self.builtin("round seconds", vec![self.now(), precision.clone()])?
            }
            ("localtimestamp", [precision]) => {
                self.builtin("round seconds", vec![clock(Timestamp)?, precision.clone()])?
            }
            ("current_time", _) => {
                bail!(FeatureNotSupported, "time with time zone is not supported")
            }
            ("statement_timestamp", []) => {
                self.context.note_volatility(Volatility::Stable);
                let now =
                    functions::overloads("clock_timestamp")[0].call(vec![], self.context.zone);
                Typed::literal(self.constant(&now)?, Timestamptz)
            }
            ("age", [time]) => {
                let today = self.cast(clock(Date)?, Timestamp, Coercion::Implicit)?;
                self.builtin("age", vec![today, time.clone()])?
            }
            ("pg_typeof", [value]) => {
                let oid = datafusion::common::ScalarValue::UInt32(Some(value.ty.oid()));
                let ty = Typed::literal(oid, Regtype);
                // An aggregate or set-returning call decides the query's rows, so it stays in the
                // plan.
                match nodes::contains(&value.expr, |e| {
                    matches!(e, Expr::AggregateFunction(_) | Expr::Unnest(_))
                }) {
                    true => {
                        let branch = (value.expr.clone().is_null(), ty.expr.clone());
                        Typed { expr: nodes::case(vec![branch], Some(ty.expr)), ..ty }
                    }
                    false => ty,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn count_nulls(&self, args: &[Typed], nulls: bool) -> Result<Typed> {
        let test = if nulls { Expr::is_null } else { Expr::is_not_null };
        let ones = args
            .iter()
            .map(|arg| Ok(cast(test(self.resolve_unknown(arg.clone())?.expr), Int4.data_type())));
        let sum = nodes::balanced(ones.collect::<Result<_>>()?, |a, b| a + b);
        self.folded_if_constant(sum.unwrap_or_default(), Int4)
    }

    /// Binds `make_interval`, the one built-in that is commonly called with named arguments.
    fn make_interval(&self, call: &ast::Function) -> Result<Typed> {
        const NAMES: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let mut args = vec![Typed::from(0); NAMES.len()];
        let given =
            if let FunctionArguments::List(list) = &call.args { &list.args[..] } else { &[] };
        for (position, arg) in given.iter().enumerate() {
            let (index, arg) = match arg {
                FunctionArg::Named { name, arg, .. } => {
                    (NAMES.iter().position(|n| *n == identifier(name)), arg)
                }
                FunctionArg::Unnamed(arg) | FunctionArg::ExprNamed { arg, .. } => {
                    (Some(position), arg)
                }
            };
            match (index.and_then(|index| args.get_mut(index)), arg) {
                (Some(slot), FunctionArgExpr::Expr(expr)) => *slot = self.expression(expr)?,
                _ => bail!(UndefinedFunction, "make_interval takes {}", NAMES.join(", ")),
            }
        }
        self.builtin("make_interval", args)
    }

    /// An operator other than a comparison.
    pub(super) fn infix(&self, left: Typed, op: &str, right: Typed) -> Result<Typed> {
        let types = (left.ty, right.ty);
        // These casts stand in for PostgreSQL's overloads that mix two types.
        let widen = |value: Typed, other: PgType| match (value.ty, other) {
            (Float4, Int2 | Int4 | Int8 | Numeric(_)) => {
                self.cast(value, Float8, Coercion::Implicit)
            }
            (Date, Interval | Time) => self.cast(value, Timestamp, Coercion::Implicit),
            (Unknown, other) if op == "||" && other.element().is_some() => {
                self.coerce_unknown(value, other)
            }
            _ => Ok(value),
        };
        let mut args = vec![widen(left, types.1)?, widen(right, types.0)?];
        // An untyped operand is first tried as the type of the other.
        let same = if types.0 == Unknown { types.1 } else { types.0 }.base();
        let same_typed = functions::overloads(op).iter().find(|f| f.params == [Param::Is(same); 2]);
        let same_typed = same_typed.filter(|_| types.0 == Unknown || types.1 == Unknown).copied();
        // `||` on two non-arrays never builds an array, though a literal could spell one.
        let has_array = args.iter().any(|arg| arg.ty.element().is_some());
        let best =
            || best_overload(op, &args).filter(|f| has_array || !f.params.contains(&Param::Array));
        if let Some(function) = same_typed.or_else(best) {
            return self.apply(function, args);
        }
        if op != "||" || !args.iter().any(|arg| arg.ty.is_string() || arg.ty == Unknown) {
            return Err(no_operator(types.0, op, types.1));
        }
        args =
            args.into_iter().map(|arg| self.cast(arg, Text, Coercion::Explicit)).try_collect()?;
        self.builtin(op, args)
    }

    /// Calls the best overload of a built-in function, operator or binder helper.
    pub fn builtin(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        match best_overload(name, &args) {
            Some(function) => self.apply(function, args),
            None => Err(no_function(name, &args)),
        }
    }

    fn apply(&self, function: &'static Function, args: Vec<Typed>) -> Result<Typed> {
        self.context.note_call(function.volatility);
        let array = array_of(element_type(function, &args).unwrap_or(Text))?;
        let args = args.into_iter().enumerate().map(|(index, arg)| match function.param(index) {
            Param::Is(ty) => self.cast(arg, ty, Coercion::Implicit),
            Param::Element => self.cast_exact(arg, array.element().unwrap_or(Text)),
            Param::Array if arg.ty.element() == array.element() => Ok(arg),
            Param::Array => self.cast_exact(arg, array),
            Param::Any if arg.ty.is_object_name() => self.cast(arg, Text, Coercion::Explicit),
            Param::Any => self.resolve_unknown(arg),
        });
        Ok(function.call(args.try_collect()?, self.context.zone))
    }

    /// Calls a DataFusion function, casting the arguments as its signature asks.
    pub(crate) fn udf_call(&self, udf: &ScalarUDF, args: Vec<Typed>) -> Result<Typed> {
        self.context.note_call(udf.signature().volatility);
        let (exprs, arg_fields) = self.udf_arguments(udf, args)?;
        let scalar_arguments: Vec<_> = exprs.iter().map(Expr::as_literal).collect();
        let field = udf.return_field_from_args(ReturnFieldArgs {
            arg_fields: &arg_fields,
            scalar_arguments: &scalar_arguments,
        })?;
        Ok(typed_as(udf.call(exprs), &field))
    }

    pub(super) fn udf_arguments(
        &self,
        udf: &impl UDFCoercionExt,
        args: Vec<Typed>,
    ) -> Result<(Vec<Expr>, Vec<FieldRef>)> {
        let fields = |unknown: PgType| -> Vec<FieldRef> {
            let ty = |arg: &Typed| if arg.ty == Unknown { unknown } else { arg.ty };
            args.iter().map(|arg| Arc::new(ty(arg).field("argument"))).collect()
        };
        let wanted = fields_with_udf(&fields(Text), udf)
            .or_else(|_| fields_with_udf(&fields(Int8), udf))
            .map_err(|_| no_function(udf.name(), &args))?;
        let exprs = args.into_iter().zip(&wanted).map(|(arg, field)| -> Result<Expr> {
            Ok(self.cast(arg, PgType::from_arrow(field.data_type()), Coercion::Explicit)?.expr)
        });
        Ok((exprs.try_collect()?, wanted))
    }
}

/// An expression whose result DataFusion describes by `field`.
pub(super) fn typed_as(expr: Expr, field: &Field) -> Typed {
    let ty = PgType::of(field);
    let fits = ty.has_records() || *field.data_type() == ty.data_type();
    Typed { expr: if fits { expr } else { cast(expr, ty.data_type()) }, ty }
}

/// The one element type that a polymorphic function's arguments agree on.
fn element_type(function: &Function, args: &[Typed]) -> Option<PgType> {
    let mut ty = Unknown;
    for (index, arg) in args.iter().enumerate().filter(|(_, arg)| arg.ty != Unknown) {
        match function.param(index) {
            Param::Element => ty = common_keeping_scales(ty, arg.ty)?,
            Param::Array => ty = common_keeping_scales(ty, arg.ty.element()?)?,
            Param::Is(_) | Param::Any => {}
        }
    }
    if ty == Unknown { TEXT_ARRAY.element() } else { ty.array()?.element() }
}

/// Picks an overload as PostgreSQL does: by the most exact matches, then the most conversions to a
/// preferred type, then the most quoted literals read as text, or else as a preferred type.
fn best_overload(name: &str, args: &[Typed]) -> Option<&'static Function> {
    let score = |function: &Function| {
        let mut score = [0; 4];
        element_type(function, args).filter(|_| function.takes(args.len()))?;
        for (index, arg) in args.iter().enumerate() {
            let Param::Is(wanted) = function.param(index) else { continue };
            let is_preferred = matches!(wanted, Float8 | Text | Timestamptz | Interval | Oid);
            match arg.ty.base() {
                Unknown => score[if wanted == Text { 2 } else { 3 }] += u32::from(is_preferred),
                ty if ty == wanted => score[0] += 1,
                ty if is_implicit(ty, wanted) => score[1] += u32::from(is_preferred),
                _ => return None,
            }
        }
        Some(score)
    };
    let candidates =
        functions::overloads(name).iter().filter(|function| function.takes(args.len()));
    let scored = candidates.rev().filter_map(|function| Some((score(function)?, *function)));
    scored.max_by_key(|(score, _)| *score).map(|(_, function)| function)
}
