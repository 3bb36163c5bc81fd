//! Roots, powers and logarithms of `numeric`, to the places that PostgreSQL gives: about 16 digits,
//! and no fewer places than an argument has.

use bigdecimal::RoundingMode::HalfUp;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, ToPrimitive, Zero};

use super::decimal::Decimal::{self, Big};
use super::kernel::prelude::*;
use super::math::{check_log_argument, check_power_arguments, square_root};
use super::numeric::of_digits;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "sqrt"(x: Numeric) -> Numeric = sqrt(&x)?;
    "exp"(x: Numeric) -> Numeric = exp(&to_fixed_point(&x), x.scale())?;
    "ln"(x: Numeric) -> Numeric = rounded(ln(&x)?, (16 - ln_weight(&x)).max(x.scale()));
    "log"(x: Numeric) -> Numeric = log(&10.into(), &x)?;
    "log"(base: Numeric, x: Numeric) -> Numeric = log(&base, &x)?;
    "power"(x: Numeric, y: Numeric) -> Numeric = power(&x, &y)?;
    "factorial"(n: Int8) -> Numeric [returning(|_| of_digits(38, 0))] = factorial(n)?;
};

/// The scale of the fixed-point integers that the work is done on, well past any result's.
const WORKING_SCALE: i64 = 90;

fn to_fixed_point(value: &Decimal) -> BigInt {
    value.big().with_scale(WORKING_SCALE).into_bigint_and_exponent().0
}

fn one() -> BigInt {
    to_fixed_point(&1.into())
}

fn rounded(value: BigInt, scale: i64) -> Decimal {
    Big(BigDecimal::new(value, WORKING_SCALE)).round(scale.clamp(0, WORKING_SCALE), HalfUp)
}

fn sqrt(x: &Decimal) -> Result<Decimal> {
    square_root(x.to_float())?;
    Ok(rounded((to_fixed_point(x) * one()).sqrt(), (15 - 2 * x.leading_digit().0).max(x.scale())))
}

/// e to the `x`, by its series after halving `x` until that converges fast.
fn exp(x: &BigInt, min_scale: i64) -> Result<Decimal> {
    const HALVINGS: usize = 12;
    let weight = rounded(x.clone(), 20).to_float() * std::f64::consts::LOG10_E;
    match weight {
        38.0.. => bail!(NumericValueOutOfRange, "value overflows numeric format"),
        ..-40.0 => return Ok(0.into()),
        _ => {}
    }
    let (one, x) = (one(), x >> HALVINGS);
    let (mut sum, mut term, mut n) = (BigInt::zero(), one.clone(), 0_u32);
    while !term.is_zero() {
        sum += &term;
        n += 1;
        term = term * &x / &one / n;
    }
    let result = (0..HALVINGS).fold(sum, |sum, _| &sum * &sum / &one);
    Ok(rounded(result, (16 - weight as i64).max(min_scale)))
}

/// The natural logarithm, by the series of 2 artanh((x - 1) / (x + 1)), after square roots have
/// brought `x` near 1.
fn ln(x: &Decimal) -> Result<BigInt> {
    const ROOTS: usize = 10;
    check_log_argument(x.to_float())?;
    let one = one();
    let x = (0..ROOTS).fold(to_fixed_point(x), |x, _| (x * &one).sqrt());
    let ratio = (&x - &one) * &one / (&x + &one);
    let square = &ratio * &ratio / &one;
    let (mut sum, mut power, mut n) = (BigInt::zero(), ratio, 1_u32);
    while !power.is_zero() {
        sum += &power / n;
        n += 2;
        power = power * &square / &one;
    }
    Ok(sum << (ROOTS + 1))
}

/// An estimate of the decimal exponent of `ln(x)`.
fn ln_weight(x: &Decimal) -> i64 {
    let float = x.to_float();
    match x.add(&(-1).into()).big() {
        near if near.is_zero() => 0,
        near if (0.9..=1.1).contains(&float) => {
            near.digits() as i64 - near.fractional_digit_count() - 1
        }
        _ => float.ln().abs().log10() as i64,
    }
}

fn log(base: &Decimal, x: &Decimal) -> Result<Decimal> {
    let scale = (16 - ln_weight(x) + ln_weight(base)).max(base.scale()).max(x.scale());
    rounded(ln(x)?, WORKING_SCALE).divide_to(
        &rounded(ln(base)?, WORKING_SCALE),
        scale.max(0),
        HalfUp,
    )
}

fn power(x: &Decimal, y: &Decimal) -> Result<Decimal> {
    check_power_arguments(x.to_float(), y.to_float())?;
    let whole = y.big().is_integer().then(|| y.big().to_i32()).flatten();
    let scale = x.scale().max(16);
    match whole {
        Some(n @ -200..=200) => {
            let product = (0..n.abs()).fold(Decimal::from(1), |product, _| product.multiply(x));
            if n < 0 {
                Decimal::from(1).divide_to(&product, scale, HalfUp)
            } else {
                Ok(product.round(scale, HalfUp))
            }
        }
        _ if x.signum() == 0 => Ok(0.into()),
        _ => {
            let exponent = ln(&Big(x.big().abs()))? * to_fixed_point(y) / one();
            let result = match whole {
                Some(_) => exp(&exponent, WORKING_SCALE)?.round(scale, HalfUp),
                None => exp(&exponent, x.scale().max(y.scale()))?,
            };
            let is_negative = x.big().is_negative() && !(y.big() % BigDecimal::from(2)).is_zero();
            Ok(if is_negative { result.negate() } else { result })
        }
    }
}

fn factorial(n: i64) -> Result<Decimal> {
    if !(0..=33).contains(&n) {
        bail!(NumericValueOutOfRange, "factorial takes a number from 0 to 33");
    }
    Ok(Decimal::Small((1..=i128::from(n)).product(), 0))
}
