//! Functions of integers and floats. A result that does not fit is an error.

use std::f64::consts::{LN_2, PI};

use super::decimal::division_by_zero;
use super::kernel::prelude::*;

pub(super) fn out_of_range(ty: PgType) -> Error {
    error!(NumericValueOutOfRange, "{ty} out of range")
}

#[inline]
fn divisor<T: PartialEq + Default>(value: T) -> Result<T> {
    if value == T::default() { Err(division_by_zero()) } else { Ok(value) }
}

#[inline]
pub(super) fn fits<T>(value: Option<T>, call: &KernelCall) -> Result<T> {
    value.ok_or_else(|| out_of_range(call.returns))
}

macro_rules! integers {
    ($table:ident, $int:ident) => {
        pub(super) static $table: &[Function] = functions! { call;
            "+"(a: $int, b: $int) -> $int = fits(a.checked_add(b), call)?;
            "-"(a: $int, b: $int) -> $int = fits(a.checked_sub(b), call)?;
            "*"(a: $int, b: $int) -> $int = fits(a.checked_mul(b), call)?;
            "/"(a: $int, b: $int) -> $int = fits(a.checked_div(divisor(b)?), call)?;
            "%"(a: $int, b: $int) -> $int = a.wrapping_rem(divisor(b)?);
            "+"(a: $int) -> $int = a;
            "-"(a: $int) -> $int = fits(a.checked_neg(), call)?;
            "abs"(a: $int) -> $int = fits(a.checked_abs(), call)?;
            "&"(a: $int, b: $int) -> $int = a & b;
            "|"(a: $int, b: $int) -> $int = a | b;
            "#"(a: $int, b: $int) -> $int = a ^ b;
            "~"(a: $int) -> $int = !a;
        };
    };
}

integers!(SMALLINT, Int2);
integers!(INTEGER, Int4);
integers!(BIGINT, Int8);

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    // A smallint is shifted as an integer is, so by up to 31 bits.
    "<<"(a: Int2, bits: Int4) -> Int2 = i32::from(a).wrapping_shl(bits as u32) as i16;
    ">>"(a: Int2, bits: Int4) -> Int2 = i32::from(a).wrapping_shr(bits as u32) as i16;
    "<<"(a: Int4, bits: Int4) -> Int4 = a.wrapping_shl(bits as u32);
    ">>"(a: Int4, bits: Int4) -> Int4 = a.wrapping_shr(bits as u32);
    "<<"(a: Int8, bits: Int4) -> Int8 = a.wrapping_shl(bits as u32);
    ">>"(a: Int8, bits: Int4) -> Int8 = a.wrapping_shr(bits as u32);
    "gcd"(a: Int4, b: Int4) -> Int4 = fits(i32::try_from(gcd(a.into(), b.into())).ok(), call)?;
    "gcd"(a: Int8, b: Int8) -> Int8 = fits(i64::try_from(gcd(a.into(), b.into())).ok(), call)?;
    "lcm"(a: Int4, b: Int4) -> Int4 = fits(i32::try_from(lcm(a.into(), b.into())).ok(), call)?;
    "lcm"(a: Int8, b: Int8) -> Int8 = fits(i64::try_from(lcm(a.into(), b.into())).ok(), call)?;

    "+"(a: Float8, b: Float8) -> Float8 = check_overflow(a + b, a, b)?;
    "-"(a: Float8, b: Float8) -> Float8 = check_overflow(a - b, a, b)?;
    "*"(a: Float8, b: Float8) -> Float8 = check_range(a * b, a, b)?;
    "/"(a: Float8, b: Float8) -> Float8 = check_range(a / if a.is_nan() { b } else { divisor(b)? }, a, b)?;
    "+"(a: Float4, b: Float4) -> Float4 = check_overflow(a + b, a, b)?;
    "-"(a: Float4, b: Float4) -> Float4 = check_overflow(a - b, a, b)?;
    "*"(a: Float4, b: Float4) -> Float4 = check_range(a * b, a, b)?;
    "/"(a: Float4, b: Float4) -> Float4 = check_range(a / if a.is_nan() { b } else { divisor(b)? }, a, b)?;
    "+"(a: Float8) -> Float8 = a;
    "-"(a: Float8) -> Float8 = if a.is_nan() { a } else { -a };
    "-"(a: Float4) -> Float4 = if a.is_nan() { a } else { -a };
    "abs"(a: Float8) -> Float8 = a.abs();
    "abs"(a: Float4) -> Float4 = a.abs();
    "sign"(a: Float8) -> Float8 = f64::from(i8::from(a > 0.0) - i8::from(a < 0.0));
    "floor"(a: Float8) -> Float8 = a.floor();
    "ceil"(a: Float8) -> Float8 = a.ceil();
    "round"(a: Float8) -> Float8 = a.round_ties_even();
    "trunc"(a: Float8) -> Float8 = a.trunc();
    "sqrt"(a: Float8) -> Float8 = square_root(a)?;
    "cbrt"(a: Float8) -> Float8 = a.cbrt();
    "exp"(a: Float8) -> Float8 = check_range(a.exp(), a, a)?;
    "ln"(a: Float8) -> Float8 = check_log_argument(a)?.ln();
    "log"(a: Float8) -> Float8 = check_log_argument(a)?.log10();
    "power"(a: Float8, b: Float8) -> Float8 =
        check_range(check_power_arguments(a, b)?.powf(b), a, b)?;
    "pi"() -> Float8 = PI;
    "degrees"(a: Float8) -> Float8 = check_range(a / (PI / 180.0), a, a)?;
    "radians"(a: Float8) -> Float8 = check_range(a * (PI / 180.0), a, a)?;
    "sin"(a: Float8) -> Float8 = check_domain(a.sin(), a)?;
    "cos"(a: Float8) -> Float8 = check_domain(a.cos(), a)?;
    "tan"(a: Float8) -> Float8 = check_domain(a.tan(), a)?;
    "cot"(a: Float8) -> Float8 = check_domain(1.0 / a.tan(), a)?;
    "asin"(a: Float8) -> Float8 = check_domain(a.asin(), a)?;
    "acos"(a: Float8) -> Float8 = check_domain(a.acos(), a)?;
    "atan"(a: Float8) -> Float8 = a.atan();
    "atan2"(a: Float8, b: Float8) -> Float8 = a.atan2(b);
    "sinh"(a: Float8) -> Float8 = a.sinh();
    "cosh"(a: Float8) -> Float8 = a.cosh();
    "asinh"(a: Float8) -> Float8 = asinh(a);
    "acosh"(a: Float8) -> Float8 = check_domain(acosh(a), a)?;
    "atanh"(a: Float8) -> Float8 = check_domain(a.atanh(), a)?;
    "tanh"(a: Float8) -> Float8 = a.tanh();
    "width_bucket"(x: Float8, low: Float8, high: Float8, count: Int4) -> Int4 =
        width_bucket(x, low, high, count)?;
    "bits as integer"(text: Text, width: Int4) -> Int8 = leading_bits(text, width as usize)?;
    "row count"(count: Int8) -> Int8 = match count {
        ..0 => bail!(InvalidRowCountInLimitClause, "LIMIT and OFFSET must not be negative"),
        _ => count,
    };
    "ranked float"(a: Float8) -> Int8 =
        flip_negative(if a.is_nan() { f64::NAN } else { a }.to_bits() as i64);
    "unranked float"(rank: Int8) -> Float8 = f64::from_bits(flip_negative(rank) as u64);
    "random"() -> Float8 [volatile()] = rand::random::<f64>();
};

/// Refuses an infinite result of finite operands. Also clears a NaN's sign bit: Arrow sorts a NaN
/// by that bit, and PostgreSQL puts every NaN last.
#[inline]
fn check_overflow<T: Copy + Into<f64> + From<f32>>(result: T, a: T, b: T) -> Result<T> {
    match result.into() {
        value if value.is_finite() => Ok(result),
        value if value.is_nan() => Ok(f32::NAN.into()),
        _ if a.into().is_infinite() || b.into().is_infinite() => Ok(result),
        _ => Err(overflow()),
    }
}

/// As [`check_overflow`], and also refuses 0 as the result of operands that are finite and not 0.
#[inline]
pub(super) fn check_range<T: Copy + Into<f64> + From<f32>>(result: T, a: T, b: T) -> Result<T> {
    let is_ordinary = |operand: T| operand.into() != 0.0 && operand.into().is_finite();
    if result.into() == 0.0 && is_ordinary(a) && is_ordinary(b) {
        bail!(NumericValueOutOfRange, "value out of range: underflow");
    }
    check_overflow(result, a, b)
}

#[cold]
pub(super) fn overflow() -> Error {
    error!(NumericValueOutOfRange, "value out of range: overflow")
}

/// Turns a float's bits into an integer of the same order, and back.
#[inline]
pub(super) fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn check_domain(result: f64, argument: f64) -> Result<f64> {
    if result.is_nan() && !argument.is_nan() {
        bail!(NumericValueOutOfRange, "input is out of range");
    }
    Ok(result)
}

/// Rust's own overflows for the largest floats.
fn asinh(x: f64) -> f64 {
    if x.abs() > 1e9 { (x.abs().ln() + LN_2).copysign(x) } else { x.asinh() }
}

/// Rust's own overflows for the largest floats, and loses digits near 1.
fn acosh(x: f64) -> f64 {
    match x {
        1.0..2.0 => (x - 1.0 + ((x - 1.0) * (x + 1.0)).sqrt()).ln_1p(),
        1e9.. => x.ln() + LN_2,
        _ => x.acosh(),
    }
}

pub(super) fn square_root(value: f64) -> Result<f64> {
    if value < 0.0 {
        bail!(InvalidArgumentForPower, "cannot take square root of a negative number");
    }
    Ok(value.sqrt())
}

pub(super) fn check_log_argument(value: f64) -> Result<f64> {
    if value <= 0.0 {
        let what = if value == 0.0 { "zero" } else { "a negative number" };
        bail!(InvalidArgumentForLogarithm, "cannot take logarithm of {what}");
    }
    Ok(value)
}

pub(super) fn check_power_arguments(base: f64, exponent: f64) -> Result<f64> {
    if base == 0.0 && exponent < 0.0 {
        bail!(InvalidArgumentForPower, "zero raised to a negative power is undefined");
    }
    if base < 0.0 && exponent.fract().abs() > 0.0 {
        bail!(InvalidArgumentForPower, "a negative number has no real power but a whole one");
    }
    Ok(base)
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

fn lcm(a: i128, b: i128) -> i128 {
    (a * b).abs().checked_div(gcd(a, b)).unwrap_or(0)
}

fn width_bucket(x: f64, low: f64, high: f64, count: i32) -> Result<i32> {
    if count <= 0 || low == high || x.is_nan() || !low.is_finite() || !high.is_finite() {
        bail!(
            InvalidArgumentForWidthBucket,
            "count must be above zero, and the bounds must differ"
        );
    }
    let bucket = match f64::from(count) {
        _ if x != low && (x < low) == (low < high) => -1.0,
        count if x == high || (x > high) == (low < high) => count,
        count => {
            // Scaling by a power of two is exact, and keeps the product finite.
            let unit = if low.abs().max(high.abs()) > 1e290 { 0.5_f64.powi(40) } else { 1.0 };
            let [x, low, high] = [x, low, high].map(|value| value * unit);
            (count * (x - low) / (high - low)).floor().min(count - 1.0)
        }
    };
    bucket_number(bucket, count)
}

/// The result of `width_bucket` for a value that lies `bucket` whole widths past the first bound.
pub(super) fn bucket_number(bucket: f64, count: i32) -> Result<i32> {
    let number = (bucket.clamp(-1.0, count.into()) as i32).checked_add(1);
    number.ok_or_else(|| out_of_range(PgType::Int4))
}

/// The first bits of a bit string, which is binary or, after an `x`, hexadecimal. Zeros fill it up.
fn leading_bits(text: &str, width: usize) -> Result<i64> {
    let (digits, digit_bits) = match text.strip_prefix(['x', 'X']) {
        Some(digits) => (digits, 4),
        None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1),
    };
    let (mut value, mut bits) = (0_u128, 0);
    for digit in digits.chars() {
        let Some(number) = digit.to_digit(1 << digit_bits) else {
            bail!(InvalidTextRepresentation, "\"{digit}\" is not a valid digit of a bit string");
        };
        if bits < width {
            (value, bits) = (value << digit_bits | u128::from(number), bits + digit_bits);
        }
    }
    Ok((value << width.saturating_sub(bits) >> bits.saturating_sub(width)) as i64)
}
