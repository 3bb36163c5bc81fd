//! Roots, powers and logarithms of `numeric`, to the places that PostgreSQL gives: about 16 digits,
//! no fewer places than an argument has, and at most 1,000.
//!
//! Series are summed in fixed point, with more places than the result keeps.

use std::f64::consts::{LN_10, LOG10_E};

use bigdecimal::RoundingMode::{Down, HalfUp};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, ToPrimitive, Zero};
use skein_base::types::{MAX_WHOLE_DIGITS, numeric_overflow};

use super::decimal::Decimal::{self, Big};
use super::decimal::result_scale;
use super::kernel::prelude::*;
use super::math::{check_log_argument, check_power_arguments, square_root};

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "sqrt"(x: Numeric) -> Numeric = sqrt(&x, result_scale(15 - 2 * x.leading_digit().0, &[&x]))?;
    "exp"(x: Numeric) -> Numeric = exp(&x, result_scale(16 - exp_weight(&x), &[&x]))?;
    "ln"(x: Numeric) -> Numeric = ln(&x, result_scale(16 - ln_weight(&x)?, &[&x]))?;
    "log"(x: Numeric) -> Numeric = log(&10.into(), &x)?;
    "log"(base: Numeric, x: Numeric) -> Numeric = log(&base, &x)?;
    "power"(x: Numeric, y: Numeric) -> Numeric = power(&x, &y)?;
    "factorial"(n: Int8) -> Numeric = factorial(n)?;
};

/// The places that absorb a series' rounding errors.
const GUARD_DIGITS: i64 = 24;

/// The most places that a series is summed to, since its time grows almost as their cube.
const MAX_WORKING_SCALE: i64 = 4_000;

/// PostgreSQL computes `exp` of nothing larger, and gives 0 below its negative.
const MAX_EXP_ARGUMENT: f64 = 6_000.0;

/// Ten to the `scale`, which is 1 in fixed point.
fn fixed_one(scale: i64) -> Result<BigInt> {
    if scale > MAX_WORKING_SCALE {
        bail!(
            NumericValueOutOfRange,
            "a power or logarithm needs more than {MAX_WORKING_SCALE} digits"
        );
    }
    Ok(Decimal::from(1).unscaled(scale))
}

fn rounded(fixed: BigInt, working: i64, scale: i64) -> Decimal {
    Big(BigDecimal::new(fixed, working)).round(scale, HalfUp)
}

pub(super) fn sqrt(x: &Decimal, scale: i64) -> Result<Decimal> {
    square_root(x.signum() as f64)?;
    Ok(rounded(x.unscaled(2 * (scale + 1)).sqrt(), scale + 1, scale))
}

/// An estimate of the decimal exponent of `exp(x)`.
fn exp_weight(x: &Decimal) -> i64 {
    (x.to_float().clamp(-MAX_EXP_ARGUMENT, MAX_EXP_ARGUMENT) * LOG10_E) as i64
}

/// e to the `x`, by its series after halving `x` until that converges fast.
fn exp(x: &Decimal, scale: i64) -> Result<Decimal> {
    let halvings = match x.to_float() {
        MAX_EXP_ARGUMENT.. => return Err(numeric_overflow()),
        float if float <= -MAX_EXP_ARGUMENT => return Ok(Decimal::from(0).round(scale, Down)),
        float => (float.abs() as u32 + 1).ilog2() + 10,
    };
    let working = scale + exp_weight(x).max(0) + GUARD_DIGITS;
    let (one, x) = (fixed_one(working)?, x.unscaled(working) >> halvings);
    let (mut sum, mut term, mut n) = (BigInt::zero(), one.clone(), 0_u32);
    while !term.is_zero() {
        sum += &term;
        n += 1;
        term = term * &x / &one / n;
    }
    Ok(rounded((0..halvings).fold(sum, |sum, _| &sum * &sum / &one), working, scale))
}

/// The natural logarithm of a positive `x`, by the series of 2 artanh((x - 1) / (x + 1)), after
/// square roots have brought `x` near 1.
fn ln(x: &Decimal, scale: i64) -> Result<Decimal> {
    let working = scale + GUARD_DIGITS;
    let one = fixed_one(working)?;
    // Fixed point would lose the digits of a small number, but not of its reciprocal.
    let is_small = x.log10() < 0.0;
    let large = if is_small { &Decimal::from(1).divide_to(x, working, Down)? } else { x };
    let (mut root, mut roots, near_one) = (large.unscaled(working), 0_u32, &one + (&one >> 10));
    while root > near_one {
        (root, roots) = ((root * &one).sqrt(), roots + 1);
    }
    let ratio = (&root - &one) * &one / (&root + &one);
    let square = &ratio * &ratio / &one;
    let (mut sum, mut power, mut n) = (BigInt::zero(), ratio, 1_u32);
    while !power.is_zero() {
        sum += &power / n;
        n += 2;
        power = power * &square / &one;
    }
    Ok(rounded(if is_small { -sum } else { sum } << (roots + 1), working, scale))
}

/// An estimate of the decimal exponent of `ln(x)`, which must exist.
fn ln_weight(x: &Decimal) -> Result<i64> {
    check_log_argument(x.signum() as f64)?;
    Ok(match x.add(&(-1).into()) {
        near if near.signum() == 0 => 0,
        near if near.to_float().abs() <= 0.1 => near.weight(),
        _ => (x.log10() * LN_10).abs().log10() as i64,
    })
}

fn log(base: &Decimal, x: &Decimal) -> Result<Decimal> {
    let (base_weight, x_weight) = (ln_weight(base)?, ln_weight(x)?);
    let weight = x_weight - base_weight;
    let scale = result_scale(16 - weight, &[base, x]);
    let digits = (scale + weight).max(0) + GUARD_DIGITS;
    ln(x, digits - x_weight)?.divide_to(&ln(base, digits - base_weight)?, scale, HalfUp)
}

fn power(x: &Decimal, y: &Decimal) -> Result<Decimal> {
    let exponent = y.big();
    let is_whole = exponent.is_integer();
    check_power_arguments(x.signum() as f64, y.signum() as f64 * if is_whole { 1.0 } else { 0.5 })?;
    let count = exponent.to_i32().filter(|_| is_whole);
    if x.signum() == 0 {
        let scale = count.map_or(16, |_| result_scale(16, &[x]));
        return Ok(Decimal::from(i64::from(y.signum() == 0)).round(scale, Down));
    }
    if let Some(count) = count
        && let Some(exact) = multiplied_out(x, count)?
    {
        return Ok(exact);
    }
    let base = Big(x.big().abs());
    let logarithm = |digits: i64| ln(&base, digits + y.weight().max(0)).map(|ln| ln.multiply(y));
    let weight = exp_weight(&logarithm(8)?);
    let scale =
        count.map_or_else(|| result_scale(16 - weight, &[x, y]), |_| result_scale(16, &[x]));
    let result = exp(&logarithm(scale + weight.max(0) + GUARD_DIGITS)?, scale)?;
    let is_negative = x.signum() < 0 && y.unscaled(0).bit(0);
    Ok(if is_negative { result.negate() } else { result })
}

/// `x` to the `count` by multiplication, unless most of the product's digits would be dropped.
fn multiplied_out(x: &Decimal, count: i32) -> Result<Option<Decimal>> {
    let (weight, scale) = (x.log10() * f64::from(count), result_scale(16, &[x]));
    if weight > MAX_WHOLE_DIGITS as f64 {
        return Err(numeric_overflow());
    }
    let (digits, places) = x.big().normalized().into_bigint_and_exponent();
    let product_digits = Big(digits.abs().into()).log10() * f64::from(count).abs();
    if product_digits > 1_000.0 + 4.0 * weight.max(0.0) || weight < -(scale + 2) as f64 {
        return Ok(None);
    }
    let count_size = count.unsigned_abs();
    let product = Big(BigDecimal::new(digits.pow(count_size), places * i64::from(count_size)));
    Ok(Some(match count {
        0.. => product.round(scale, HalfUp),
        _ => Decimal::from(1).divide_to(&product, scale, HalfUp)?,
    }))
}

fn factorial(n: i64) -> Result<Decimal> {
    match n {
        ..0 => bail!(NumericValueOutOfRange, "factorial of a negative number is undefined"),
        // The last that has no more than `MAX_WHOLE_DIGITS`.
        0..=32_177 => Ok(Big((1..=n).product::<BigInt>().into())),
        _ => Err(numeric_overflow()),
    }
}
