//! Functions of `numeric`.
//!
//! In PostgreSQL each value has its own scale. A result has a type with a fixed scale, which is much
//! faster, where its arguments' types tell what PostgreSQL's would be, as for a sum or a product.
//! Otherwise it is an unconstrained `numeric`.

use bigdecimal::BigDecimal;
use bigdecimal::RoundingMode::{Ceiling, Down, Floor, HalfUp};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use skein_base::types::{MAX_SCALE, numeric_overflow};

use super::decimal::Decimal::{self, Big};
use super::exponential::sqrt;
use super::function::Builtin;
use super::kernel::prelude::*;
use super::math::bucket_number;
use super::{fixed_point, overloads};

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "+"(a: Numeric, b: Numeric) -> Numeric [returning(sum_type).fast_path(fixed_point::add)] =
        a.add(&b);
    "-"(a: Numeric, b: Numeric) -> Numeric [returning(sum_type).fast_path(fixed_point::subtract)] =
        a.add(&b.negate());
    "*"(a: Numeric, b: Numeric) -> Numeric
        [returning(product_type).fast_path(fixed_point::multiply)] = a.multiply(&b);
    "/"(a: Numeric, b: Numeric) -> Numeric = a.divide(&b)?;
    "%"(a: Numeric, b: Numeric) -> Numeric [returning(sum_type)] =
        a.add(&a.divide_whole(&b, Down)?.multiply(&b).negate());
    "+"(a: Numeric) -> Numeric [returning(first_type)] = a;
    "-"(a: Numeric) -> Numeric [returning(first_type)] = a.negate();
    "abs"(a: Numeric) -> Numeric [returning(first_type)] = a.multiply(&a.signum().into());
    "sign"(a: Numeric) -> Numeric [returning(|_| of_digits(1, 0))] = Decimal::from(a.signum());
    "div"(a: Numeric, b: Numeric) -> Numeric = a.divide_whole(&b, Down)?;
    "floor of quotient"(a: Numeric, b: Numeric) -> Numeric = a.divide_whole(&b, Floor)?;
    "floor"(a: Numeric) -> Numeric [returning(rounded_type).simplifier(floor_of_quotient)] =
        a.round(0, Floor);
    "ceil"(a: Numeric) -> Numeric [returning(rounded_type)] = a.round(0, Ceiling);
    "round"(a: Numeric) -> Numeric [returning(rounded_type)] = a.round(0, HalfUp);
    "trunc"(a: Numeric) -> Numeric [returning(rounded_type)] = a.round(0, Down);
    "round"(a: Numeric, n: Int4) -> Numeric [returning(rounded_type)] = a.round(n.into(), HalfUp);
    "trunc"(a: Numeric, n: Int4) -> Numeric [returning(rounded_type)] = a.round(n.into(), Down);
    "scale"(a: Numeric) -> Int4 = a.scale() as i32;
    "min_scale"(a: Numeric) -> Int4 = a.trimmed().scale() as i32;
    "trim_scale"(a: Numeric) -> Numeric = a.trimmed();
    "range bound"(a: Numeric) -> Text = range_bound(&a)?;
    "width_bucket"(x: Numeric, low: Numeric, high: Numeric, count: Int4) -> Int4 =
        width_bucket(&x, &low, &high, count)?;
    "numeric spread"(n: Numeric, sum: Numeric, squares: Numeric, sample: Bool, root: Bool)
        -> Numeric = variance_or_stddev(&n, &sum, &squares, sample, root)?;
};

/// The digits before and after the point, if the type fixes them.
fn digits(ty: PgType) -> Option<(i32, i32)> {
    match ty {
        PgType::Int2 => Some((5, 0)),
        PgType::Int4 => Some((10, 0)),
        PgType::Int8 => Some((19, 0)),
        PgType::Numeric(Some((precision, scale))) => {
            Some((i32::from(precision) - i32::from(scale), scale.into()))
        }
        _ => None,
    }
}

/// The type for numbers with these digits before and after the point. Past 38 in all, the type is
/// unconstrained, unless a scale of at most 10 leaves room enough for the whole part.
pub(super) fn of_digits(whole: i32, places: i32) -> PgType {
    let fits = whole + places <= 38 || places <= 10;
    PgType::Numeric(fits.then(|| ((whole + places).clamp(1, 38) as u8, places as i8)))
}

fn combined(a: PgType, b: PgType, rule: fn((i32, i32), (i32, i32)) -> PgType) -> PgType {
    digits(a).zip(digits(b)).map_or(PgType::Numeric(None), |(a, b)| rule(a, b))
}

/// The numeric that holds the values of two integer or numeric types.
pub fn common_numeric(a: PgType, b: PgType) -> PgType {
    combined(a, b, |a, b| of_digits(a.0.max(b.0), a.1.max(b.1)))
}

/// How many digits a number may have before the point, and how many after.
type Digits = (i32, i32);

/// The type of an operator's result, whose digits follow from those of its operands by `rule`.
fn result_type(args: &[Typed], rule: fn(Digits, Digits) -> Digits) -> PgType {
    match digits(args[0].ty).zip(digits(args[1].ty)).map(|(a, b)| rule(a, b)) {
        Some((whole, places)) if whole + places <= 38 || !is_constant(args) => {
            of_digits(whole, places)
        }
        _ => PgType::Numeric(None),
    }
}

/// A constant is computed once, so its type is never one that it might overflow.
fn is_constant(args: &[Typed]) -> bool {
    args.iter().all(|arg| arg.as_literal().is_some())
}

fn sum_type(args: &[Typed]) -> PgType {
    result_type(args, |a, b| (a.0.max(b.0) + 1, a.1.max(b.1)))
}

fn product_type(args: &[Typed]) -> PgType {
    result_type(args, |a, b| (a.0 + b.0, a.1 + b.1))
}

pub(super) fn first_type(args: &[Typed]) -> PgType {
    args[0].ty
}

pub(super) fn series_type(args: &[Typed]) -> PgType {
    let step = args.get(2).map_or(PgType::Int2, |step| step.ty);
    // The first value has its own scale, and the others the step's if that is greater.
    let ty = match digits(args[0].ty).zip(digits(step)) {
        Some(((_, first), (_, step))) if first >= step => {
            combined(args[0].ty, args[1].ty, |a, b| of_digits(a.0.max(b.0), a.1))
        }
        _ => PgType::Numeric(None),
    };
    ty.array().unwrap_or(ty)
}

fn rounded_type(args: &[Typed]) -> PgType {
    let whole = digits(args[0].ty).map_or(38, |(whole, _)| whole + 1);
    let places = match args.get(1).map(Typed::as_literal) {
        None => 0,
        Some(Some(ScalarValue::Int32(Some(places @ ..=20)))) => *places.max(&0),
        Some(_) => return PgType::Numeric(None),
    };
    let is_fixed = whole + places < 38 || places <= 10 && !is_constant(args);
    PgType::Numeric(is_fixed.then(|| ((whole + places).min(38) as u8, places as i8)))
}

/// A numeric literal, with the scale that it was written with.
pub fn numeric_literal(value: &BigDecimal) -> Result<Typed> {
    let places = value.fractional_digit_count().max(0);
    if places > MAX_SCALE {
        return Err(numeric_overflow());
    }
    let whole = (value.digits() as i64 - value.fractional_digit_count()).max(0);
    let fixed = (whole + places <= 38).then_some(((whole + places).max(1) as u8, places as i8));
    let ty = PgType::Numeric(fixed);
    let mut writer = Numeric::writer(ty, 1);
    writer.push(Big(value.clone()))?;
    Ok(Typed::literal(ScalarValue::try_from_array(&writer.finish(), 0)?, ty))
}

/// Simplifies `floor(a / b)`, with which dashboards bucket time, to skip the quotient's fraction.
fn floor_of_quotient(floor: &Builtin, args: &[Expr]) -> Option<Expr> {
    let [Expr::ScalarFunction(call)] = args else { return None };
    let division = Builtin::of(call).filter(|inner| inner.function.name == "/")?;
    let args = call.args.iter().zip(&division.types);
    let args = args.map(|(expr, ty)| Typed { expr: expr.clone(), ty: *ty }).collect();
    Some(overloads("floor of quotient").first()?.call_as(args, floor.returns, floor.zone).expr)
}

/// The type in which a RANGE frame's offset is added to a `numeric` key.
pub const RANGE_DECIMAL: DataType = DataType::Decimal256(76, 40);

/// The text of a RANGE frame's key or offset, if [`RANGE_DECIMAL`] holds it.
fn range_bound(value: &Decimal) -> Result<String> {
    let value = value.trimmed();
    if value.weight() >= 36 || value.scale() > 40 {
        bail!(
            NumericValueOutOfRange,
            "RANGE with an offset takes 36 digits before the point and 40 after"
        );
    }
    Ok(value.big().to_plain_string())
}

fn width_bucket(x: &Decimal, low: &Decimal, high: &Decimal, count: i32) -> Result<i32> {
    let width = high.add(&low.negate());
    if count <= 0 || width.signum() == 0 {
        bail!(
            InvalidArgumentForWidthBucket,
            "count must be above zero, and the bounds must differ"
        );
    }
    let offset = x.add(&low.negate()).multiply(&i64::from(count).into());
    let bucket = offset.divide_whole(&width, Floor)?.to_float();
    bucket_number(bucket, count)
}

/// Variance, or with `root` the standard deviation, from the count, the sum and the sum of squares.
fn variance_or_stddev(
    n: &Decimal,
    sum: &Decimal,
    squares: &Decimal,
    sample: bool,
    root: bool,
) -> Result<Option<Decimal>> {
    let pairs = n.multiply(&n.add(&(-i64::from(sample)).into()));
    if pairs.signum() == 0 {
        return Ok(None);
    }
    let excess = n.multiply(squares).add(&sum.multiply(sum).negate());
    if excess.signum() <= 0 {
        return Ok(Some(0.into()));
    }
    let variance = excess.divide(&pairs)?;
    Ok(Some(if root { sqrt(&variance, variance.scale())? } else { variance }))
}
