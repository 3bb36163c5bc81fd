//! Exact decimal arithmetic, in 128 bits while the numbers fit.

use std::sync::Arc;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, Decimal128Builder, Decimal256Builder,
};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::{PgType, UNCONSTRAINED_SCALE};

use super::kernel::{Push, Writer};

#[derive(Clone, Debug)]
pub(super) enum Decimal {
    /// The unscaled value and the scale.
    Small(i128, u32),
    Big(BigDecimal),
}

use Decimal::{Big, Small};

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

fn power_of_ten(exponent: u32) -> Option<i128> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

pub(super) fn division_by_zero() -> Error {
    error!(DivisionByZero, "division by zero")
}

/// `a / b`, for a positive `b`.
fn quotient(a: i128, b: i128, mode: RoundingMode) -> i128 {
    // 64-bit division is several times as fast.
    let whole = match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => i128::from(a / b),
        _ => a / b,
    };
    let rest = a - whole * b;
    let goes_outwards = match mode {
        RoundingMode::Floor => rest < 0,
        RoundingMode::Ceiling => rest > 0,
        RoundingMode::Down => false,
        _ => rest.abs() >= b - rest.abs(),
    };
    if goes_outwards { whole + rest.signum() } else { whole }
}

impl From<i64> for Decimal {
    fn from(value: i64) -> Self {
        Small(value.into(), 0)
    }
}

impl Decimal {
    /// Converts a float by its `digits` significant digits, as PostgreSQL does: 0.1 stays 0.1.
    pub(super) fn from_float(value: f64, digits: usize) -> Result<Self> {
        match format!("{value:.*e}", digits - 1).parse::<BigDecimal>() {
            Ok(exact) => Ok(Big(exact.normalized())),
            Err(_) => bail!(FeatureNotSupported, "numeric cannot hold NaN or infinity"),
        }
    }

    pub(super) fn big(&self) -> BigDecimal {
        match self {
            Small(units, scale) => BigDecimal::new((*units).into(), (*scale).into()),
            Big(value) => value.clone(),
        }
    }

    pub(super) fn scale(&self) -> i64 {
        match self {
            Small(_, scale) => (*scale).into(),
            Big(value) => value.fractional_digit_count().max(0),
        }
    }

    pub(super) fn signum(&self) -> i64 {
        match self {
            Small(units, _) => units.signum() as i64,
            Big(value) => i64::from(value.is_positive()) - i64::from(value.is_negative()),
        }
    }

    pub(super) fn to_float(&self) -> f64 {
        match *self {
            // Both operands are exact floats, so the quotient is rounded once.
            Small(units, scale @ ..=22) if units.abs() < 1 << 53 => {
                units as i64 as f64 / POWERS_OF_TEN[scale as usize] as f64
            }
            _ => self.big().to_scientific_notation().parse().unwrap_or(f64::NAN),
        }
    }

    /// The unscaled value at `scale`, rounded half away from zero, if it fits.
    #[inline]
    pub(super) fn units(&self, scale: u32) -> Option<i128> {
        match *self {
            Small(units, own) if own == scale => Some(units),
            Small(units, own) if own < scale => units.checked_mul(power_of_ten(scale - own)?),
            _ => match self.round(scale.into(), RoundingMode::HalfUp) {
                Small(units, _) => Some(units),
                Big(value) => value.into_bigint_and_exponent().0.to_i128(),
            },
        }
    }

    /// Rounds to `scale` decimal places. A negative `scale` rounds to tens, hundreds and so on.
    pub(super) fn round(&self, scale: i64, mode: RoundingMode) -> Self {
        if let (Small(units, own), Ok(scale)) = (self, u32::try_from(scale))
            && let Some(divisor) = own.checked_sub(scale).and_then(power_of_ten)
        {
            return Small(quotient(*units, divisor, mode), scale);
        }
        Big(self.big().with_scale_round(scale.clamp(-100, 100), mode))
    }

    fn aligned(&self, other: &Self) -> Option<(i128, i128, u32)> {
        let (Small(_, a), Small(_, b)) = (self, other) else { return None };
        let scale = *a.max(b);
        Some((self.units(scale)?, other.units(scale)?, scale))
    }

    pub(super) fn negate(&self) -> Self {
        match self {
            Small(units, scale) if *units != i128::MIN => Small(-units, *scale),
            _ => Big(-self.big()),
        }
    }

    pub(super) fn add(&self, other: &Self) -> Self {
        let small =
            self.aligned(other).and_then(|(a, b, scale)| Some(Small(a.checked_add(b)?, scale)));
        small.unwrap_or_else(|| Big(self.big() + other.big()))
    }

    pub(super) fn multiply(&self, other: &Self) -> Self {
        match (self, other) {
            (Small(a, s), Small(b, t)) if let Some(units) = a.checked_mul(*b) => {
                Small(units, s + t)
            }
            _ => Big(self.big() * other.big()),
        }
    }

    /// The quotient as a whole number, rounded down or towards zero.
    pub(super) fn divide_whole(&self, other: &Self, mode: RoundingMode) -> Result<Self> {
        match self.aligned(other) {
            Some((a, b @ 1.., _)) => Ok(Small(quotient(a, b, mode), 0)),
            _ => self.divide_to(other, 0, mode),
        }
    }

    /// Divides to the scale that PostgreSQL picks: enough for 16 digits, and no less than either
    /// operand's.
    pub(super) fn divide(&self, other: &Self) -> Result<Self> {
        let ((weight, first), (other_weight, other_first)) =
            (self.leading_digit(), other.leading_digit());
        let weight = weight - other_weight - i64::from(first <= other_first);
        let scale = (16 - 4 * weight).max(self.scale()).max(other.scale());
        self.divide_to(other, scale, RoundingMode::HalfUp)
    }

    pub(super) fn divide_to(&self, other: &Self, scale: i64, mode: RoundingMode) -> Result<Self> {
        if other.signum() == 0 {
            return Err(division_by_zero());
        }
        let (divisor, places) = other.big().with_scale(other.scale()).into_bigint_and_exponent();
        let extra = self.scale() + 1;
        let dividend = self.big().with_scale(scale + places + extra).into_bigint_and_exponent().0;
        // A last digit stands for any remainder, so that rounding down sees it.
        let rest = (&dividend % &divisor).signum() * divisor.signum();
        let digits = dividend / divisor * 10 + rest;
        Ok(Big(BigDecimal::new(digits, scale + extra + 1).with_scale_round(scale, mode)))
    }

    /// The position and value of the first digit in base 10,000, which PostgreSQL's choices of
    /// scale are made from.
    pub(super) fn leading_digit(&self) -> (i64, i64) {
        let value = self.big().abs();
        if value.is_zero() {
            return (0, 0);
        }
        let weight = (value.digits() as i64 - value.fractional_digit_count() - 1).div_euclid(4);
        let first = value.with_scale(-4 * weight).into_bigint_and_exponent().0;
        (weight, first.to_i64().unwrap_or(0))
    }
}

pub(super) enum DecimalReader<'a> {
    Fixed(&'a [i128], u32),
    Free(&'a [i256]),
}

impl<'a> DecimalReader<'a> {
    pub(super) fn new(array: &'a ArrayRef) -> Self {
        match array.as_primitive_opt::<Decimal128Type>() {
            Some(fixed) => Self::Fixed(fixed.values(), fixed.scale().unsigned_abs().into()),
            None => Self::Free(array.as_primitive::<Decimal256Type>().values()),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Fixed(values, _) => values.len(),
            Self::Free(values) => values.len(),
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> Decimal {
        match self {
            Self::Fixed(values, scale) => Small(values[row], *scale),
            Self::Free(values) => without_trailing_zeros(values[row]),
        }
    }
}

fn without_trailing_zeros(mut units: i256) -> Decimal {
    let mut scale = UNCONSTRAINED_SCALE as u32;
    for step in [32, 16, 8, 4, 2, 1] {
        let divisor = i256::from_i128(POWERS_OF_TEN[step as usize]);
        if step <= scale && units.wrapping_rem(divisor) == i256::ZERO {
            (units, scale) = (units.wrapping_div(divisor), scale - step);
        }
    }
    units.to_i128().map(|units| Small(units, scale)).unwrap_or_else(|| {
        Big(BigDecimal::new(BigInt::from_signed_bytes_le(&units.to_le_bytes()), scale.into()))
    })
}

pub(super) enum DecimalWriter {
    Fixed { values: Decimal128Builder, precision: u32, scale: u32 },
    Free(Decimal256Builder),
}

impl DecimalWriter {
    pub(super) fn new(ty: PgType, rows: usize) -> Self {
        match ty {
            PgType::Numeric(Some((precision, scale))) => Self::Fixed {
                values: Decimal128Builder::with_capacity(rows).with_data_type(ty.data_type()),
                precision: precision.into(),
                scale: scale.unsigned_abs().into(),
            },
            _ => Self::Free(Decimal256Builder::with_capacity(rows).with_data_type(ty.data_type())),
        }
    }
}

fn overflow(digits: u32) -> Error {
    error!(NumericValueOutOfRange, "numeric field overflow: the value must be below 10^{digits}")
}

fn free_units(value: &Decimal) -> Option<i256> {
    let places = UNCONSTRAINED_SCALE as u32;
    if let Small(units, scale @ ..=38) = *value {
        let factor = i256::from_i128(power_of_ten(places - scale)?);
        return i256::from_i128(units)
            .checked_mul(factor)
            .filter(|_| units.abs() < POWERS_OF_TEN[38] || scale > 0);
    }
    let rounded = value.big().with_scale_round(places.into(), RoundingMode::HalfUp);
    let fits = rounded.digits() <= 76;
    let units = rounded.into_bigint_and_exponent().0;
    let mut bytes = units.to_signed_bytes_le();
    bytes.resize(32, if units.is_negative() { 0xff } else { 0 });
    Some(i256::from_le_bytes(bytes.try_into().ok().filter(|_| fits)?))
}

impl Push<Decimal> for DecimalWriter {
    #[inline]
    fn push(&mut self, value: Decimal) -> Result<()> {
        match self {
            Self::Fixed { values, precision, scale } => {
                let limit = power_of_ten(*precision).unwrap_or(i128::MAX).unsigned_abs();
                let units = value.units(*scale).filter(|units| units.unsigned_abs() < limit);
                values.append_value(units.ok_or_else(|| overflow(*precision - *scale))?);
            }
            Self::Free(values) => {
                values.append_value(free_units(&value).ok_or_else(|| overflow(38))?)
            }
        }
        Ok(())
    }
}

impl Push<Option<Decimal>> for DecimalWriter {
    fn push(&mut self, value: Option<Decimal>) -> Result<()> {
        let Some(value) = value else {
            self.push_null();
            return Ok(());
        };
        self.push(value)
    }
}

impl Writer for DecimalWriter {
    fn push_null(&mut self) {
        match self {
            Self::Fixed { values, .. } => values.append_null(),
            Self::Free(values) => values.append_null(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Fixed { values, .. } => values.len(),
            Self::Free(values) => values.len(),
        }
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Fixed { mut values, .. } => Arc::new(values.finish()),
            Self::Free(mut values) => Arc::new(values.finish()),
        }
    }
}
