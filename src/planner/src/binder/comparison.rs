//! Comparisons: of values, of rows, with lists and arrays, and by pattern.
//!
//! A column that is compared with a constant is never cast, so that scans can prune by it:
//!
//! ```text
//! day >= timestamptz '2024-03-10 06:00'      day > date '2024-03-10'
//! visits < 2.5                               visits < 3
//! ```

use std::cmp::Ordering;

use datafusion::arrow::array::AsArray;
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, binary_expr, lit};
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType::{self, *};
use skein_functions::{convert, is_fallible, row_key};

use super::coercion::{array_of, common};
use super::{Binder, Coercion, Typed, nodes};

pub(super) fn no_operator(left: PgType, op: impl std::fmt::Display, right: PgType) -> Error {
    error!(UndefinedFunction, "operator does not exist: {} {op} {}", left.base(), right.base())
}

fn is_equality(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// The type in which two values are compared.
fn compared_as(left: PgType, op: Operator, right: PgType) -> Result<PgType> {
    match common(left, right) {
        None | Some(Json) => Err(no_operator(left, op, right)),
        Some(Unknown) => Ok(Text),
        Some(Float4) if left != right && left != Unknown && right != Unknown => Ok(Float8),
        // Trailing spaces count unless `char(n)` meets its own kind, a `varchar` or a literal.
        Some(Text | Varchar(_) | Bpchar(_) | Name) => Ok(match (left, right) {
            (Bpchar(_), Bpchar(_) | Varchar(_) | Unknown) | (Varchar(_) | Unknown, Bpchar(_)) => {
                Bpchar(None)
            }
            _ => Text,
        }),
        Some(ty) => Ok(ty),
    }
}

/// Whether this is a `jsonb` constant that equals no other text, since it holds no number. A scan
/// can prune by a comparison with it.
fn has_one_spelling(json: &Typed) -> bool {
    let starts_number = |rest: &str| rest.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    json.as_text().is_some_and(|text| !text.split([' ', '[']).any(starts_number))
}

impl Binder<'_> {
    pub(super) fn compare(&self, left: Typed, op: Operator, right: Typed) -> Result<Expr> {
        let (left, right) = self.coerce_unknown_pair(left, op, right)?;
        if let Some(test) = self.compare_with_constant(&left, op, &right)? {
            return Ok(test);
        }
        if let Some(swapped) = op.swap()
            && let Some(test) = self.compare_with_constant(&right, swapped, &left)?
        {
            return Ok(test);
        }
        let (left, right) = self.comparable(left, op, right)?;
        // In reordering joins DataFusion loses track of which of them match NULL with NULL.
        let could_join = left.any_column_refs() || left.contains_outer();
        if could_join
            && right.as_literal().is_none()
            && matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
        {
            let op = if op == Operator::IsDistinctFrom { Operator::NotEq } else { Operator::Eq };
            return Ok(binary_expr(row_key(vec![left]), op, row_key(vec![right])));
        }
        Ok(binary_expr(left, op, right))
    }

    fn coerce_unknown_pair(
        &self,
        left: Typed,
        op: Operator,
        right: Typed,
    ) -> Result<(Typed, Typed)> {
        let ty = compared_as(left.ty, op, right.ty)?;
        let coerce_unknown = |value: Typed| match value.ty {
            // A `"char"` would keep only the literal's first byte, and a longer literal is more
            // likely a mistake.
            Unknown => self.coerce_unknown(value, if ty == Char { Text } else { ty.base() }),
            _ => Ok(value),
        };
        Ok((coerce_unknown(left)?, coerce_unknown(right)?))
    }

    /// Two values in forms that Arrow compares as PostgreSQL would.
    pub(super) fn comparable(
        &self,
        left: Typed,
        op: Operator,
        right: Typed,
    ) -> Result<(Expr, Expr)> {
        let (left, right) = self.coerce_unknown_pair(left, op, right)?;
        let ty = compared_as(left.ty, op, right.ty)?;
        if is_equality(op) && ty == Jsonb && [&left, &right].into_iter().any(has_one_spelling) {
            return Ok((left.expr, right.expr));
        }
        let key = |value: Typed| match value.ty {
            // A `char(n)` is held without its padding, so it is its own key.
            Bpchar(Some(_)) => Ok(value.expr),
            _ if is_equality(op) => self.equality_key(self.cast_exact(value, ty)?),
            _ => self.ordering_key(self.cast_exact(value, ty)?),
        };
        Ok((key(left)?, key(right)?))
    }

    /// `value op constant` in the type of `value`, where that type is the narrower one.
    fn compare_with_constant(
        &self,
        value: &Typed,
        op: Operator,
        constant: &Typed,
    ) -> Result<Option<Expr>> {
        let zone = self.context.zone;
        // Widening must keep distinct values distinct, and in order.
        let keeps_order = match (value.ty, constant.as_literal()) {
            (_, None) => false,
            (Int2 | Int4 | Int8, Some(ScalarValue::Float64(Some(float)))) => {
                float.abs() < 1e15 && float.to_bits() != (-0.0_f64).to_bits()
            }
            (Int2 | Int4 | Int8 | Numeric(Some(_)), _) => {
                matches!(constant.ty, Int4 | Int8 | Numeric(_))
            }
            (Date, _) => matches!(constant.ty, Timestamp | Timestamptz),
            (Timestamp, _) => constant.ty == Timestamptz && zone == Zone::UTC,
            _ => false,
        };
        if !keeps_order || value.ty == constant.ty {
            return Ok(None);
        }
        let ty = compared_as(value.ty, op, constant.ty)?;
        let nearest = convert(constant.clone(), value.ty, zone);
        let widened = |value: &Typed| self.ordering_key(convert(value.clone(), ty, zone));
        let (back, exact) = (widened(&nearest)?, widened(constant)?);
        let (Some(back), Some(exact)) = (back.as_literal(), exact.as_literal()) else {
            return Ok(None);
        };
        let op = match (back.partial_cmp(exact), op) {
            (Some(Ordering::Equal), _) => op,
            (Some(Ordering::Less), Operator::Lt | Operator::LtEq) => Operator::LtEq,
            (Some(Ordering::Less), Operator::Gt | Operator::GtEq) => Operator::Gt,
            (Some(Ordering::Greater), Operator::Lt | Operator::LtEq) => Operator::Lt,
            (Some(Ordering::Greater), Operator::Gt | Operator::GtEq) => Operator::GtEq,
            _ => return Ok(None),
        };
        Ok(Some(binary_expr(value.expr.clone(), op, nearest.expr)))
    }

    /// Compares field by field, from the left.
    pub(super) fn compare_rows(
        &self,
        left: Vec<Typed>,
        op: Operator,
        right: Vec<Typed>,
    ) -> Result<Expr> {
        if left.len() != right.len() || left.is_empty() {
            bail!(SyntaxError, "unequal number of entries in row expressions");
        }
        let strict = match op {
            Operator::LtEq => Operator::Lt,
            Operator::GtEq => Operator::Gt,
            other => other,
        };
        self.context.descend(2 * left.len(), || {
            let mut rest: Option<Expr> = None;
            for (a, b) in left.into_iter().zip(right).rev() {
                rest = Some(match (rest, op) {
                    (None, _) => self.compare(a, op, b)?,
                    (Some(rest), Operator::Eq | Operator::IsNotDistinctFrom) => {
                        self.compare(a, op, b)?.and(rest)
                    }
                    (Some(rest), _) if is_equality(op) => self.compare(a, op, b)?.or(rest),
                    (Some(rest), _) => {
                        let tied =
                            self.compare(self.duplicate(&a)?, Operator::Eq, self.duplicate(&b)?)?;
                        self.compare(a, strict, b)?.or(tied.and(rest))
                    }
                });
            }
            Ok(rest.unwrap_or_default())
        })
    }

    /// `left op ANY (items)` or `left op ALL (items)`, of which IN and NOT IN are cases.
    pub(super) fn quantified_list(
        &self,
        left: &Typed,
        op: Operator,
        items: Vec<Typed>,
        all: bool,
    ) -> Result<Expr> {
        if left.expr.is_volatile() && !items.is_empty() {
            let (mut values, ty) = self.unify([vec![left.clone()], items].concat(), "IN")?;
            let left = Typed { expr: values.remove(0), ty };
            let items = values.into_iter().map(|expr| Typed { expr, ty }).collect();
            return self.search_array(left, op, self.builtin("array of", items)?, all);
        }
        let tests = items.into_iter().map(|item| self.compare(self.duplicate(left)?, op, item));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let key = match tests.first() {
            Some(Expr::BinaryExpr(BinaryExpr { left, .. })) => left,
            _ => return Ok(combine(tests, all)),
        };
        let constant = |test: &Expr| match test {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) if left == key => {
                right.as_literal().is_some_and(|value| !value.is_null()).then(|| (**right).clone())
            }
            _ => None,
        };
        if tests.len() > 1
            && op == if all { Operator::NotEq } else { Operator::Eq }
            && let Some(mut list) = tests.iter().map(constant).collect::<Option<Vec<_>>>()
        {
            // DataFusion searches an IN list by bit pattern, in which 0 and -0 differ.
            for zeros in [[lit(0.0_f64), lit(-0.0_f64)], [lit(0.0_f32), lit(-0.0_f32)]] {
                if zeros.iter().any(|zero| list.contains(zero)) {
                    list.extend(zeros);
                }
            }
            return Ok(key.clone().in_list(list, all));
        }
        Ok(combine(tests, all))
    }

    /// `left IN (items)` or `left NOT IN (items)`. Several constants first take one type with `left`,
    /// which is how `real IN (0.1, 0.2)` finds what `real = 0.1` does not.
    pub(super) fn in_values(
        &self,
        mut left: Typed,
        mut items: Vec<Typed>,
        negated: bool,
    ) -> Result<Expr> {
        let mut constants: Vec<_> =
            items.iter_mut().filter(|item| !item.expr.any_column_refs()).collect();
        let ty = constants.iter().try_fold(left.ty, |ty, item| common(ty, item.ty));
        if let Some(ty) = ty.filter(|ty| constants.len() > 1 && !ty.is_string() && *ty != Unknown) {
            constants.extend((left.ty == Unknown).then_some(&mut left));
            for item in constants.into_iter().filter(|item| item.ty == Unknown || ty == Float4) {
                *item = self.cast(item.clone(), ty.base(), Coercion::Implicit)?;
            }
        }
        let op = if negated { Operator::NotEq } else { Operator::Eq };
        self.quantified_list(&left, op, items, negated)
    }

    /// Types the array in `left op ANY (array)`, and gives its elements if it is a constant.
    pub(super) fn array_operand(
        &self,
        left: PgType,
        array: Typed,
    ) -> Result<(Typed, Option<Vec<Typed>>)> {
        let array = match array.ty {
            Unknown if left == Unknown || left.is_string() && !matches!(left, Bpchar(_)) => {
                self.coerce_unknown(array, Array(&Text))?
            }
            Unknown => self.coerce_unknown(array, array_of(left.base())?)?,
            _ => array,
        };
        let Some(ty) = array.ty.element() else {
            bail!(WrongObjectType, "op ANY/ALL (array) requires array on right side");
        };
        let elements = match array.as_literal() {
            Some(value) if !value.is_null() => {
                let values = value.to_array()?.as_list::<i32>().value(0);
                let element = |i| Ok(Typed::literal(ScalarValue::try_from_array(&values, i)?, ty));
                Some((0..values.len()).map(element).collect::<Result<_>>()?)
            }
            _ => None,
        };
        Ok((array, elements))
    }

    pub(super) fn quantified_array(
        &self,
        left: Typed,
        op: Operator,
        array: Typed,
        all: bool,
    ) -> Result<Expr> {
        let (array, elements) = self.array_operand(left.ty, array)?;
        if let Some(elements) = elements {
            return self.quantified_list(&left, op, elements, all);
        }
        self.search_array(left, op, array, all)
    }

    /// `left op ANY (array)` or `left op ALL (array)`, as one call that evaluates `left` once.
    fn search_array(&self, left: Typed, op: Operator, array: Typed, all: bool) -> Result<Expr> {
        let element = array.ty.element().unwrap_or(Text);
        let left =
            if left.ty == Unknown { self.coerce_unknown(left, element.base())? } else { left };
        let ty = array_of(compared_as(left.ty, op, element)?)?;
        // `op ALL` is the negation of ANY with the opposite operator.
        let op = if all { op.negate().unwrap_or(op) } else { op };
        let left = self.cast_exact(left, ty.element().unwrap_or(ty))?;
        let args = vec![left, Typed::from(op.to_string().as_str()), self.cast_exact(array, ty)?];
        let any = self.builtin("compare any", args)?.expr;
        Ok(if all { !any } else { any })
    }

    pub(super) fn like(
        &self,
        text: Typed,
        pattern: Typed,
        negated: bool,
        case_insensitive: bool,
    ) -> Result<Expr> {
        if [text.ty, pattern.ty].iter().any(|ty| !ty.is_string() && *ty != Unknown) {
            return Err(no_operator(text.ty, "~~", pattern.ty));
        }
        let [text, pattern] = [self.with_padding(text)?, pattern]
            .map(|side| self.cast(side, Text, Coercion::Implicit));
        let (text, mut pattern) = (text?, pattern?);
        if case_insensitive {
            let test = self.builtin("~~*", vec![text, pattern])?.expr;
            return Ok(if negated { !test } else { test });
        }
        if pattern.as_text().is_some() {
            // Refuses a trailing backslash, which Arrow would take for itself.
            pattern = self.builtin("like_escape", vec![pattern, Typed::from("\\")])?;
        }
        Ok(Expr::Like(Like::new(negated, Box::new(text.expr), Box::new(pattern.expr), None, false)))
    }
}

/// The OR of the tests or, with `all`, their AND.
pub(super) fn combine(mut tests: Vec<Expr>, all: bool) -> Expr {
    tests.retain(|test| test.as_literal() != Some(&ScalarValue::from(all)));
    nodes::balanced(tests, if all { Expr::and } else { Expr::or }).unwrap_or(lit(all))
}

impl Binder<'_> {
    /// Combines terms with OR or, with `all`, AND. DataFusion may evaluate every term on every row,
    /// but users expect `n <> 0 AND x / n > 1` to stop early. So a term that can fail is evaluated
    /// only where the earlier terms on its columns have left the result open.
    pub(super) fn short_circuit(&self, mut terms: Vec<Expr>, all: bool) -> Result<Expr> {
        for index in (1..terms.len()).rev() {
            if !nodes::contains(&terms[index], is_fallible) && !repeats_list(&terms[..=index]) {
                continue;
            }
            let (earlier, columns) = (&terms[..index], terms[index].column_refs());
            let guards = earlier.iter().filter(|term| {
                term.column_refs()
                    .iter()
                    .any(|own| columns.iter().any(|read| self.is_related(own, read)))
                    && !term.is_volatile()
                    && !nodes::contains(term, |part| matches!(part, Expr::InSubquery(_)))
            });
            let guards = guards
                .map(|term| Ok(self.duplicate(&Typed { expr: term.clone(), ty: Bool })?.expr));
            let guards = guards.collect::<Result<Vec<_>>>()?;
            if !guards.is_empty() && !matches!(terms[index], Expr::InSubquery(_)) {
                let guard = combine(guards, all);
                let is_open = if all { guard.is_not_false() } else { guard.is_not_true() };
                terms[index] = nodes::lazy_boolean_case(
                    vec![(is_open, std::mem::take(&mut terms[index]))],
                    None,
                );
            }
        }
        Ok(combine(terms, all))
    }

    /// Whether two columns are one, or are computed for one item of FROM, as a function's key and
    /// value are. A table's scan keeps its conditions in order by itself.
    fn is_related(&self, a: &common::Column, b: &common::Column) -> bool {
        let source = |column: &common::Column| {
            let item = self.scope?.item_of(column).filter(|_| column.relation.is_none())?;
            item.table.as_ref().filter(|_| !item.ty.data_type().is_temporal())
        };
        a == b || source(a).is_some_and(|own| Some(own) == source(b))
    }
}

/// Whether the last term is an IN list on the same expression as an earlier one. DataFusion would
/// merge the lists and, if nothing is left of them, forget that the value may be NULL.
fn repeats_list(terms: &[Expr]) -> bool {
    let [earlier @ .., Expr::InList(last)] = terms else { return false };
    earlier.iter().any(|term| matches!(term, Expr::InList(list) if list.expr == last.expr))
}
