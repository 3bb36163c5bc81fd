//! Expressions, from syntax to a typed DataFusion expression.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::get_field;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr as Sql, UnaryOperator};
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_functions::try_convert;

use super::aggregate::first_element;
use super::coercion::{array_of, is_castable};
use super::comparison::combine;
use super::grouping::Clause;
use super::literal::number;
use super::naming::trim_function;
use super::row::is_row;
use super::{Binder, Coercion, Typed, nodes};
use crate::parser::{
    DISTINCT_FROM, NOT_DISTINCT_FROM, identifier, pg_type, precision, qualified_name,
};

/// The terms of a chain of AND or of OR, found without recursion, since it may be long.
pub(super) fn flatten_chain<'a>(expr: &'a Sql, connective: &BinaryOperator) -> Vec<&'a Sql> {
    let (mut terms, mut pending) = (Vec::new(), vec![expr]);
    while let Some(expr) = pending.pop() {
        match expr {
            Sql::BinaryOp { left, op, right } if op == connective => {
                pending.extend([&**right, &**left])
            }
            Sql::Nested(inner) => pending.push(inner),
            term => terms.push(term),
        }
    }
    terms
}

fn operator_name(op: &BinaryOperator) -> String {
    match op {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        _ => op.to_string(),
    }
}

fn comparison_operator(name: &str) -> Option<Operator> {
    Some(match name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        DISTINCT_FROM => Operator::IsDistinctFrom,
        NOT_DISTINCT_FROM => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn negated_if(negated: bool, test: Expr) -> Expr {
    if negated { !test } else { test }
}

impl Binder<'_> {
    pub fn expression(&self, expr: &Sql) -> Result<Typed> {
        self.context.charge(1)?;
        let bound = self.context.descend(1, || match self.predicate(expr)? {
            Some(expr) => Ok(Typed { expr, ty: PgType::Bool }),
            None => self.value(expr),
        });
        bound.map_err(|error| self.in_expression(error, expr))
    }

    pub(super) fn expressions<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Sql>,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    pub(super) fn condition(&self, expr: &Sql, construct: &str) -> Result<Expr> {
        let value = self.expression(expr)?;
        if !matches!(value.ty, PgType::Bool | PgType::Unknown) {
            let ty = value.ty.base();
            bail!(DatatypeMismatch, "argument of {construct} must be type boolean, not type {ty}");
        }
        Ok(self.cast(value, PgType::Bool, Coercion::Implicit)?.expr)
    }

    pub(super) fn row_condition(&self, expr: &Sql, clause: &str) -> Result<Expr> {
        let condition = self.condition(expr, clause)?;
        Clause::Row(clause).check(&condition)?;
        Ok(condition)
    }

    /// Binds the forms that can only be true, false or NULL. Returns `None` for any other.
    fn predicate(&self, expr: &Sql) -> Result<Option<Expr>> {
        Ok(Some(match expr {
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let name = op.to_string();
                let terms =
                    flatten_chain(expr, op).into_iter().map(|term| self.condition(term, &name));
                self.short_circuit(terms.collect::<Result<_>>()?, *op == BinaryOperator::And)?
            }
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => !self.condition(expr, "NOT")?,
            Sql::IsTrue(test) => self.condition(test, "IS TRUE")?.is_true(),
            Sql::IsNotTrue(test) => self.condition(test, "IS NOT TRUE")?.is_not_true(),
            Sql::IsFalse(test) => self.condition(test, "IS FALSE")?.is_false(),
            Sql::IsNotFalse(test) => self.condition(test, "IS NOT FALSE")?.is_not_false(),
            Sql::IsUnknown(test) => self.condition(test, "IS UNKNOWN")?.is_null(),
            Sql::IsNotUnknown(test) => self.condition(test, "IS NOT UNKNOWN")?.is_not_null(),
            Sql::IsNull(value) => self.null_test(value, true)?,
            Sql::IsNotNull(value) => self.null_test(value, false)?,
            Sql::Between { expr, negated, low, high } => {
                let value = self.expression(expr)?;
                // PostgreSQL too evaluates the value twice.
                self.context.charge_copy(&value.expr)?;
                let above = self.compare(value.clone(), Operator::GtEq, self.expression(low)?)?;
                let below = self.compare(value, Operator::LtEq, self.expression(high)?)?;
                negated_if(*negated, above.and(below))
            }
            Sql::InList { expr, list, negated } => self.in_list(expr, list, *negated)?,
            Sql::InSubquery { expr, subquery, negated } => {
                negated_if(*negated, self.quantified_subquery(expr, Operator::Eq, subquery, false)?)
            }
            Sql::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, false)?
            }
            Sql::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, true)?
            }
            Sql::Exists { subquery, negated } => {
                negated_if(*negated, self.exists(self.inner_query(subquery)?.plan)?)
            }
            Sql::Like { negated, expr: text, pattern, escape_char, .. }
            | Sql::ILike { negated, expr: text, pattern, escape_char, .. } => {
                let (text, mut pattern) = (self.expression(text)?, self.expression(pattern)?);
                if let Some(escape) = escape_char {
                    pattern = self.builtin("like_escape", vec![pattern, self.literal(escape)?])?;
                }
                self.like(text, pattern, *negated, matches!(expr, Sql::ILike { .. }))?
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char } => {
                let escape =
                    escape_char.as_ref().map_or(Ok(Typed::from("\\")), |e| self.literal(e))?;
                let regex =
                    self.builtin("similar_to_escape", vec![self.expression(pattern)?, escape])?;
                negated_if(*negated, self.operator(self.expression(expr)?, "~", regex)?.expr)
            }
            _ => return Ok(None),
        }))
    }

    fn value(&self, expr: &Sql) -> Result<Typed> {
        let call = |name, args: &[Option<&Sql>]| {
            self.builtin(name, self.expressions(args.iter().flatten().copied())?)
        };
        match expr {
            Sql::Nested(inner) => self.expression(inner),
            Sql::Identifier(name) => self.name(name),
            Sql::CompoundIdentifier(parts) => {
                self.column(&Vec::from_iter(parts.iter().map(identifier)))
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Sql::Value(value) => self.literal(value),
            Sql::Interval(interval) => self.interval(interval),
            Sql::TypedString(typed) => self.cast_to(self.literal(&typed.value)?, &typed.data_type),
            Sql::Cast {
                array: false,
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                ..
            } => match (&**expr, pg_type(data_type)?) {
                (Sql::Array(array), PgType::Array(element)) => self.array(array, Some(*element)),
                (bits, ty @ (PgType::Int4 | PgType::Int8))
                    if let Some(number) = self.bits_as_integer(bits, ty)? =>
                {
                    Ok(number)
                }
                _ => self.cast_to(self.expression(expr)?, data_type),
            },
            Sql::Cast { array: false, kind: ast::CastKind::TryCast, expr, data_type, .. } => {
                self.try_cast(self.expression(expr)?, data_type)
            }
            Sql::UnaryOp { op, expr } => match (op, &**expr) {
                (UnaryOperator::Plus, _) => match self.expression(expr)? {
                    number if number.ty.is_number() => Ok(number),
                    other => self.builtin("+", vec![other]),
                },
                (UnaryOperator::Minus, Sql::Value(v))
                    if let ast::Value::Number(n, _) = &v.value =>
                {
                    number(&format!("-{n}"))
                }
                _ => call(&op.to_string(), &[Some(expr)]),
            },
            Sql::BinaryOp { left, op, right } => self.binary(left, &operator_name(op), right),
            Sql::Tuple(_) | Sql::Function(_) if let Some(fields) = self.row_fields(expr)? => {
                self.row(fields)
            }
            Sql::Function(call) => self.call(call),
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::Subquery(query) => self.scalar_subquery(query),
            Sql::Array(array) => self.array(array, None),
            Sql::QualifiedWildcard(table, _) => {
                self.whole_row(&qualified_name(table)?.pop().unwrap_or_default())
            }
            Sql::Extract { field, expr, .. } => {
                let field = Typed::from(field.to_string().to_lowercase().trim_matches('\''));
                self.builtin("extract", vec![field, self.expression(expr)?])
            }
            Sql::AtTimeZone { timestamp, time_zone } => {
                call("timezone", &[Some(time_zone), Some(timestamp)])
            }
            Sql::Position { expr, r#in } => call("strpos", &[Some(r#in), Some(expr)]),
            Sql::Substring { expr, substring_from: None, substring_for: Some(count), .. } => {
                let args = vec![self.expression(expr)?, Typed::from(1), self.expression(count)?];
                self.builtin("substring", args)
            }
            Sql::Substring { expr, substring_from, substring_for, .. } => call(
                "substring",
                &[Some(expr), substring_from.as_deref(), substring_for.as_deref()],
            ),
            Sql::Overlay { expr, overlay_what: new, overlay_from: from, overlay_for } => {
                call("overlay", &[Some(expr), Some(new), Some(from), overlay_for.as_deref()])
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().or(trim_characters.iter().flatten().next());
                call(trim_function(trim_where), &[Some(expr), characters])
            }
            _ => bail!(FeatureNotSupported, "this expression is not supported: {expr}"),
        }
    }

    /// A column, or one of the functions that are written like one.
    fn name(&self, name: &ast::Ident) -> Result<Typed> {
        let folded = [identifier(name)];
        match (name.quote_style, folded[0].as_str()) {
            (None, "current_schema" | "current_role") => self.scalar_call(&folded, vec![]),
            _ => self.column(&folded),
        }
    }

    fn cast_to(&self, value: Typed, ty: &ast::DataType) -> Result<Typed> {
        self.round_seconds(self.cast(value, pg_type(ty)?, Coercion::Explicit)?, precision(ty))
    }

    /// Rounds a time or an interval to so many places of a second.
    pub fn round_seconds(&self, value: Typed, places: Option<u8>) -> Result<Typed> {
        let Some(places) = places else { return Ok(value) };
        self.builtin("round seconds", vec![value, Typed::from(i32::from(places))])
    }

    fn try_cast(&self, value: Typed, ty: &ast::DataType) -> Result<Typed> {
        let (value, to) = (self.resolve_unknown(value)?, pg_type(ty)?);
        // A cast to a string cannot fail, and one that does not exist is still an error.
        if to.is_string() || !is_castable(value.ty, to, Coercion::Explicit) {
            return self.cast_to(value, ty);
        }
        self.round_seconds(try_convert(value, to, self.context.zone), precision(ty))
    }

    /// `text::bit(n)` as an integer of type `to`, the one use of bit strings that skein has. `None`
    /// for any other expression.
    fn bits_as_integer(&self, bits: &Sql, to: PgType) -> Result<Option<Typed>> {
        let (text, width) = match bits {
            Sql::Nested(inner) => return self.bits_as_integer(inner, to),
            Sql::Cast { expr, data_type: ast::DataType::Bit(Some(width)), .. } => (expr, *width),
            _ => return Ok(None),
        };
        if width > 8 * to.length() as u64 {
            bail!(NumericValueOutOfRange, "{to} out of range");
        }
        let text = self.resolve_unknown(self.expression(text)?)?;
        if !text.ty.is_string() {
            return Ok(None);
        }
        let mut number = self.builtin("bits as integer", vec![text, Typed::from(width as i32)])?;
        if to == PgType::Int4 {
            // The 32nd bit is the sign.
            for shift in ["<<", ">>"] {
                number = self.infix(number, shift, Typed::from(32))?;
            }
        }
        self.cast(number, to, Coercion::Assignment).map(Some)
    }

    fn binary(&self, left: &Sql, op: &str, right: &Sql) -> Result<Typed> {
        let comparison = comparison_operator(op);
        if let (Some(op), Sql::Subquery(query)) = (comparison, right)
            && let Some(left) = self.row_fields(left)?
        {
            let expr = self.compare_rows(left, op, self.subquery_row(query)?)?;
            return Ok(Typed { expr, ty: PgType::Bool });
        }
        if (comparison.is_some() || op == "OVERLAPS")
            && is_row(right)
            && let Some(left) = self.row_fields(left)?
            && let Some(right) = self.row_fields(right)?
        {
            return match comparison {
                Some(op) => {
                    Ok(Typed { expr: self.compare_rows(left, op, right)?, ty: PgType::Bool })
                }
                None => self.builtin("overlaps", [left, right].concat()),
            };
        }
        self.operator(self.expression(left)?, op, self.expression(right)?)
    }

    pub(super) fn operator(&self, left: Typed, op: &str, right: Typed) -> Result<Typed> {
        let expr = match op {
            "~~" | "~~*" | "!~~" | "!~~*" => {
                self.like(left, right, op.contains('!'), op.contains('*'))?
            }
            "~" | "~*" => return self.infix(self.with_padding(left)?, op, right),
            "!~" | "!~*" => !self.operator(left, &op[1..], right)?.expr,
            _ => match comparison_operator(op) {
                Some(_) if left.ty == PgType::Record => {
                    bail!(
                        FeatureNotSupported,
                        "rows can be compared only where both are written out"
                    )
                }
                Some(op) => self.compare(left, op, right)?,
                None => return self.infix(left, op, right),
            },
        };
        Ok(Typed { expr, ty: PgType::Bool })
    }

    /// A row is NULL if all its fields are, and not NULL if none is.
    fn null_test(&self, value: &Sql, is_null: bool) -> Result<Expr> {
        let test = if is_null { Expr::is_null } else { Expr::is_not_null };
        let fields = self.row_fields(value)?;
        let is_whole = fields.is_none();
        let mut tests = Vec::new();
        for field in fields.map_or_else(|| self.expressions([value]), Ok)? {
            tests.push(match (&field.expr, self.data_type(&field)?) {
                // A parameter may still get its type elsewhere, as in `$1 IS NULL OR x = $1`.
                (Expr::Placeholder(_), _) => lit(true),
                (Expr::Literal(value, _), _) => lit(value.is_null() == is_null),
                (_, DataType::Struct(names)) if is_whole => {
                    let part =
                        |name: &str| test(get_field().call(vec![field.expr.clone(), lit(name)]));
                    combine(names.iter().map(|f| part(f.name())).collect(), true)
                }
                _ => test(field.expr),
            });
        }
        Ok(combine(tests, true))
    }

    fn in_list(&self, value: &Sql, list: &[Sql], negated: bool) -> Result<Expr> {
        if !is_row(value) {
            return self.in_values(self.expression(value)?, self.expressions(list)?, negated);
        }
        let tests = list.iter().map(|row| Ok(self.binary(value, "=", row)?.expr));
        Ok(negated_if(negated, combine(tests.collect::<Result<_>>()?, false)))
    }

    fn quantified(&self, left: &Sql, op: &BinaryOperator, right: &Sql, all: bool) -> Result<Expr> {
        let op = operator_name(op);
        match (comparison_operator(&op), right) {
            (Some(op), Sql::Subquery(query)) => self.quantified_subquery(left, op, query, all),
            (Some(op), _) => {
                self.quantified_array(self.expression(left)?, op, self.expression(right)?, all)
            }
            (None, _) => {
                let left = self.expression(left)?;
                let patterns = match self.array_operand(left.ty, self.expression(right)?)? {
                    (_, Some(patterns)) => patterns,
                    (array, None) if array.as_literal().is_some() => {
                        vec![Typed::null(PgType::Text)]
                    }
                    _ => bail!(FeatureNotSupported, "{op} ANY and ALL need a constant array"),
                };
                let test = |pattern| Ok(self.operator(self.duplicate(&left)?, &op, pattern)?.expr);
                Ok(combine(patterns.into_iter().map(test).collect::<Result<_>>()?, all))
            }
        }
    }

    /// Folds a constant DataFusion expression, so that what is built on it sees a literal.
    pub(super) fn folded_if_constant(&self, expr: Expr, ty: PgType) -> Result<Typed> {
        let is_varying = |part: &Expr| {
            use Expr::*;
            part.is_volatile_node()
                || matches!(part, AggregateFunction(_) | WindowFunction(_) | Unnest(_))
        };
        let value = Typed { expr, ty };
        if nodes::is_constant(&value.expr)
            && !nodes::contains(&value.expr, is_varying)
            && let Ok(constant) = self.constant(&value)
        {
            return Ok(Typed::literal(constant, ty));
        }
        Ok(value)
    }

    fn array(&self, array: &ast::Array, element: Option<PgType>) -> Result<Typed> {
        let mut items = self.expressions(&array.elem)?;
        if items.iter().any(|item| item.ty.element().is_some()) {
            bail!(FeatureNotSupported, "an array can have only one dimension");
        }
        if let Some(ty) = element {
            let cast = |item| self.cast(item, ty, Coercion::Explicit);
            items = items.into_iter().map(cast).collect::<Result<_>>()?;
        }
        match (items.is_empty(), element) {
            (true, None) => bail!(IndeterminateDatatype, "cannot determine type of empty array"),
            (true, Some(ty)) => self.coerce_unknown(Typed::unknown("{}"), array_of(ty)?),
            (false, _) => self.builtin("array of", items),
        }
    }

    /// `t.a[1]`, `(r).x` and the like.
    fn access(&self, root: &Sql, mut chain: &[ast::AccessExpr]) -> Result<Typed> {
        let mut value = match root {
            Sql::Identifier(first) => {
                let mut name = vec![identifier(first)];
                while let [ast::AccessExpr::Dot(Sql::Identifier(part)), rest @ ..] = chain {
                    name.push(identifier(part));
                    chain = rest;
                }
                self.column(&name)?
            }
            _ => self.expression(root)?,
        };
        self.context.descend(chain.len(), || Ok(()))?;
        for access in chain {
            value = match access {
                ast::AccessExpr::Dot(Sql::Identifier(name)) => {
                    self.field(value, &identifier(name))?
                }
                ast::AccessExpr::Subscript(subscript) => self.subscript(value, subscript)?,
                ast::AccessExpr::Dot(other) => {
                    bail!(SyntaxError, "syntax error at or near \"{other}\"")
                }
            };
        }
        Ok(value)
    }

    fn subscript(&self, value: Typed, subscript: &ast::Subscript) -> Result<Typed> {
        let index =
            |index: &Sql| self.cast(self.expression(index)?, PgType::Int4, Coercion::Assignment);
        match subscript {
            ast::Subscript::Index { index } if value.ty == PgType::Jsonb => {
                // A subscript is a step of a path: an index to an array, and a key to an object.
                let step = self.resolve_unknown(self.expression(index)?)?;
                if !step.ty.is_string() && !step.ty.is_integer() {
                    bail!(DatatypeMismatch, "subscript type {} is not supported", step.ty.base());
                }
                let step = self.cast(step, PgType::Text, Coercion::Explicit)?;
                self.builtin("jsonb_extract_path", vec![value, step])
            }
            // A name is an array of bytes, which count from 0.
            ast::Subscript::Index { index: at } if value.ty == PgType::Name => {
                let start = self.builtin("+", vec![index(at)?, Typed::from(1)])?;
                let letter = self.builtin("substr", vec![value, start, Typed::from(1)])?;
                self.cast(letter, PgType::Char, Coercion::Explicit)
            }
            _ if value.ty.element().is_none() => {
                bail!(DatatypeMismatch, "cannot subscript type {}", value.ty)
            }
            ast::Subscript::Index { index: at } => {
                let at = index(at)?;
                first_element(&value, &at)
                    .map_or_else(|| self.builtin("array element", vec![value, at]), Ok)
            }
            ast::Subscript::Slice { lower_bound, upper_bound, .. } => {
                let lower = lower_bound.as_ref().map_or(Ok(Typed::from(0)), index)?;
                let upper = upper_bound.as_ref().map_or(Ok(Typed::from(i32::MAX)), index)?;
                self.builtin("array slice", vec![value, lower, upper])
            }
        }
    }
}
