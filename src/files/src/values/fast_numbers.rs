//! The fast path for a column whose numbers are all written as programs write them.

use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, PrimitiveArray, StringViewArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use skein_base::types::PgType;

use super::digits::double_keeps;
use super::infer::is_code;

/// An `i64` holds any number of this many digits.
const MAX_DIGITS: usize = 18;

/// Parses a column of numbers, or returns `None` if any value needs the general path. `has_points`
/// is whether a point is a decimal mark. A type that `is_guessed` must round no value.
pub(super) fn numbers(
    texts: &StringViewArray,
    ty: PgType,
    has_points: bool,
    is_guessed: bool,
) -> Option<ArrayRef> {
    Some(match ty {
        PgType::Int2 => Arc::new(parse_all::<Int16Type>(texts, integer)?),
        PgType::Int4 => Arc::new(parse_all::<Int32Type>(texts, integer)?),
        PgType::Int8 => Arc::new(parse_all::<Int64Type>(texts, integer)?),
        PgType::Float8 if has_points && is_guessed => {
            let exact = |text: &str| float(text).filter(|value| double_keeps(text, *value));
            Arc::new(parse_all::<Float64Type>(texts, exact)?)
        }
        PgType::Float8 if has_points => Arc::new(parse_all::<Float64Type>(texts, float)?),
        PgType::Numeric(Some((precision, scale))) if has_points => {
            let (bound, scale) = (10_u128.checked_pow(precision.into())?, scale.try_into().ok()?);
            let fits = |text: &str| decimal(text, scale).filter(|n| n.unsigned_abs() < bound);
            Arc::new(parse_all::<Decimal128Type>(texts, fits)?.with_data_type(ty.data_type()))
        }
        _ => return None,
    })
}

fn parse_all<T: ArrowPrimitiveType>(
    texts: &StringViewArray,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Option<PrimitiveArray<T>> {
    let mut values = Vec::with_capacity(texts.len());
    for text in texts {
        values.push(match text {
            Some(text) if is_code(text) => return None,
            Some(text) => parse(text)?,
            None => T::Native::default(),
        });
    }
    Some(PrimitiveArray::new(values.into(), texts.nulls().cloned()))
}

fn integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn float(text: &str) -> Option<f64> {
    // Without a point, so many digits are an id.
    let is_id = text.len() > MAX_DIGITS && !text.contains('.');
    text.parse().ok().filter(|value: &f64| !is_id && (value.is_normal() || is_zero(text)))
}

fn is_zero(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0' | b'.' | b'-'))
}

/// The unscaled value of a decimal with `scale` fractional digits, if that needs no rounding.
fn decimal(text: &str, scale: u32) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    if digits.len() > MAX_DIGITS || !digits.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let (mut value, mut point) = (0_i64, None);
    for (at, byte) in digits.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(at),
            _ => return None,
        }
    }
    let fraction_digits = point.map_or(0, |at| digits.len() - at - 1) as u32;
    Some(
        i128::from(sign * value)
            * i128::from(10_i64.checked_pow(scale.checked_sub(fraction_digits)?)?),
    )
}
