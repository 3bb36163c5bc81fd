//! One form for each value of a type that has several.
//!
//! Arrow compares bits, but to PostgreSQL -0 equals 0, `1 day` equals `24 hours`, and the `numeric` or
//! `jsonb` 10.0 equals 10. Values are kept and printed as they were given. Whatever compares them
//! compares their normal forms, which are equal only if the values are.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, LargeBinaryArray, LargeBinaryBuilder, ListArray, StringViewArray,
};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};

use super::json_parts::end_of_string;
use crate::types::{PackedNumeric, PgType};

/// Whether equal values of this type can differ in their bits.
pub fn has_several_forms(ty: PgType) -> bool {
    use PgType::*;
    matches!(
        ty.element().unwrap_or(ty),
        Float4 | Float8 | Numeric(None) | Interval | Jsonb | Bpchar(None)
    )
}

/// The normal form of each value. All but those of `jsonb` also sort as the values do.
pub fn normalize(values: &ArrayRef, ty: PgType) -> ArrayRef {
    let float = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    match ty {
        PgType::Float8 => {
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(float))
        }
        PgType::Float4 => {
            let floats = values.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| float(value.into()) as f32))
        }
        PgType::Numeric(None) => at_least_scale(values.as_binary()),
        PgType::Interval => {
            let spans = values.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(spans.unary::<_, IntervalMonthDayNanoType>(in_largest_units))
        }
        PgType::Jsonb => map_texts(values, without_trailing_zeros),
        PgType::Bpchar(None) => map_texts(values, |text| text.trim_end_matches(' ').into()),
        PgType::Array(element) if has_several_forms(ty) => {
            let (field, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, normalize(&elements, *element), nulls))
        }
        _ => Arc::clone(values),
    }
}

fn at_least_scale(numbers: &LargeBinaryArray) -> ArrayRef {
    let (mut normal, mut bytes) = (LargeBinaryBuilder::new(), Vec::new());
    for number in numbers {
        bytes.clear();
        PackedNumeric::write_normal(number.unwrap_or_default(), &mut bytes);
        normal.append_option(number.and(Some(&bytes)));
    }
    Arc::new(normal.finish())
}

/// Gives every NaN the bits of [`f64::NAN`], as floats must have when they enter a query. Operators
/// compare bits, so another NaN would not equal it, and a negative one would sort first.
pub fn unify_nans(values: ArrayRef) -> ArrayRef {
    fn unify<T: ArrowPrimitiveType>(values: ArrayRef, nan: T::Native) -> ArrayRef {
        let (floats, is_nan) =
            (values.as_primitive::<T>(), |x: &T::Native| x.partial_cmp(x).is_none());
        if !floats.values().iter().any(is_nan) {
            return values;
        }
        Arc::new(floats.unary::<_, T>(|x| if is_nan(&x) { nan } else { x }))
    }
    match values.data_type() {
        DataType::Float32 => unify::<Float32Type>(values, f32::NAN),
        DataType::Float64 => unify::<Float64Type>(values, f64::NAN),
        DataType::List(item) if item.data_type().is_floating() => {
            let (field, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, unify_nans(elements), nulls))
        }
        _ => values,
    }
}

/// Applies `shorten` to each text. The array is copied only if some text changes.
fn map_texts(values: &ArrayRef, shorten: fn(&str) -> Cow<str>) -> ArrayRef {
    let texts = values.as_string_view();
    if texts.iter().flatten().all(|text| shorten(text).len() == text.len()) {
        return Arc::clone(values);
    }
    Arc::new(texts.iter().map(|text| text.map(shorten)).collect::<StringViewArray>())
}

/// An interval of the same length, where a month is 30 days and a day 24 hours.
fn in_largest_units(span: IntervalMonthDayNano) -> IntervalMonthDayNano {
    const DAY: i128 = 86_400_000_000_000;
    let mut rest =
        (i128::from(span.months) * 30 + i128::from(span.days)) * DAY + i128::from(span.nanoseconds);
    let [months, days] = [30 * DAY, DAY].map(|unit| {
        let count = rest.div_euclid(unit).clamp(i32::MIN.into(), i32::MAX.into());
        rest -= count * unit;
        count as i32
    });
    IntervalMonthDayNano::new(months, days, rest as i64)
}

/// Drops the zeros that end the fractions of numbers in canonical JSON.
fn without_trailing_zeros(json: &str) -> Cow<'_, str> {
    let bytes = json.as_bytes();
    let ends_a_zero = |end: usize| end > 0 && bytes[end - 1] == b'0';
    if memchr::memchr(b'.', bytes).is_none()
        || !memchr::memchr3_iter(b',', b'}', b']', bytes).chain([bytes.len()]).any(ends_a_zero)
    {
        return json.into();
    }
    let (mut out, mut copied, mut position) = (String::new(), 0, 0);
    while let Some(offset) = memchr::memchr2(b'"', b'.', &bytes[position..]) {
        let start = position + offset;
        if bytes[start] == b'"' {
            position = end_of_string(bytes, start);
            continue;
        }
        position = start + 1 + bytes[start + 1..].iter().take_while(|b| b.is_ascii_digit()).count();
        let kept = json[start..position].trim_end_matches('0').trim_end_matches('.');
        if start + kept.len() < position {
            out += &json[copied..start + kept.len()];
            copied = position;
        }
    }
    if copied == 0 { json.into() } else { (out + &json[copied..]).into() }
}
