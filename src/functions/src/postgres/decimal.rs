//! Exact decimal arithmetic, in 128 bits while the numbers fit. Each result has PostgreSQL's scale.

use std::sync::Arc;

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive};
use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, Decimal128Builder, LargeBinaryArray, LargeBinaryBuilder,
};
use datafusion::arrow::datatypes::Decimal128Type;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::{MAX_SCALE, MAX_WHOLE_DIGITS, PackedNumeric, PgType};

use super::kernel::{Push, Writer, check_size};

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

/// The scale of an inexact result: `wanted`, but no less than an operand's, and at most 1,000.
pub(super) fn result_scale(wanted: i64, operands: &[&Decimal]) -> i64 {
    operands.iter().map(|operand| operand.scale()).fold(wanted, i64::max).clamp(0, 1_000)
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

    /// The exponent of the first digit, which for 0 is 0.
    pub(super) fn weight(&self) -> i64 {
        match self {
            _ if self.signum() == 0 => 0,
            Small(units, scale) => i64::from(units.unsigned_abs().ilog10()) - i64::from(*scale),
            Big(value) => value.digits() as i64 - value.fractional_digit_count() - 1,
        }
    }

    /// An estimate of the logarithm of the absolute value, which need not fit a float.
    pub(super) fn log10(&self) -> f64 {
        let weight = self.weight();
        (self.unscaled(17 - weight).abs().to_f64().unwrap_or(0.0) / 1e17).log10() + weight as f64
    }

    /// The nearest float, as a cast gives it.
    pub(super) fn to_float_in_range(&self) -> Result<f64> {
        let float = self.to_float();
        if float.is_infinite() || float == 0.0 && self.signum() != 0 {
            bail!(NumericValueOutOfRange, "value is out of range for type double precision");
        }
        Ok(float)
    }

    /// The nearest float, which is infinite or 0 for a value beyond the range of floats.
    pub(super) fn to_float(&self) -> f64 {
        match *self {
            // Both operands are exact floats, so the quotient is rounded once.
            Small(units, scale @ ..=22) if units.abs() < 1 << 53 => {
                units as i64 as f64 / POWERS_OF_TEN[scale as usize] as f64
            }
            _ => self.big().to_scientific_notation().parse().unwrap_or(f64::NAN),
        }
    }

    /// The unscaled value at `scale`, rounded towards zero.
    pub(super) fn unscaled(&self, scale: i64) -> BigInt {
        self.big().with_scale(scale).into_bigint_and_exponent().0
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
        Big(self.big().with_scale_round(scale.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE), mode))
    }

    /// The same value without trailing zeros.
    pub(super) fn trimmed(&self) -> Self {
        Big(self.big().normalized())
    }

    #[inline]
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

    #[inline]
    pub(super) fn add(&self, other: &Self) -> Self {
        let small =
            self.aligned(other).and_then(|(a, b, scale)| Some(Small(a.checked_add(b)?, scale)));
        small.unwrap_or_else(|| {
            let scale = self.scale().max(other.scale());
            Big(BigDecimal::new(self.unscaled(scale) + other.unscaled(scale), scale))
        })
    }

    pub(super) fn multiply(&self, other: &Self) -> Self {
        match (self, other) {
            (Small(a, s), Small(b, t)) if let Some(units) = a.checked_mul(*b) => {
                Small(units, s + t)
            }
            _ => {
                let (s, t) = (self.scale(), other.scale());
                Big(BigDecimal::new(self.unscaled(s) * other.unscaled(t), s + t))
            }
        }
    }

    /// The quotient as a whole number, rounded down or towards zero.
    pub(super) fn divide_whole(&self, other: &Self, mode: RoundingMode) -> Result<Self> {
        self.divide_to(other, 0, mode)
    }

    /// Divides to the scale that PostgreSQL picks: enough for 16 digits, and no less than either
    /// operand's.
    pub(super) fn divide(&self, other: &Self) -> Result<Self> {
        let ((weight, first), (other_weight, other_first)) =
            (self.leading_digit(), other.leading_digit());
        let weight = weight - other_weight - i64::from(first <= other_first);
        self.divide_to(other, result_scale(16 - 4 * weight, &[self, other]), RoundingMode::HalfUp)
    }

    pub(super) fn divide_to(&self, other: &Self, scale: i64, mode: RoundingMode) -> Result<Self> {
        if other.signum() == 0 {
            return Err(division_by_zero());
        }
        if let (Small(a, s), Small(b @ 1.., t), Ok(scale)) = (self, other, u32::try_from(scale))
            && let shift = (scale + t).saturating_sub(*s)
            && let Some(a) = power_of_ten(shift).and_then(|power| a.checked_mul(power))
            && let Some(b) =
                power_of_ten(s + shift - scale - t).and_then(|power| b.checked_mul(power))
        {
            return Ok(Small(quotient(a, b, mode), scale));
        }
        let places = self.scale().max(other.scale());
        let (dividend, divisor) = (self.unscaled(places + scale + 1), other.unscaled(places));
        // A last digit stands for any remainder, so that rounding down sees it.
        let rest = (&dividend % &divisor).signum() * divisor.signum();
        Ok(Big(BigDecimal::new(dividend / divisor * 10 + rest, scale + 2)).round(scale, mode))
    }

    /// The position and value of the first digit in base 10,000, which PostgreSQL's choices of
    /// scale are made from.
    pub(super) fn leading_digit(&self) -> (i64, i64) {
        let weight = self.weight().div_euclid(4);
        let first = match *self {
            Small(units, scale)
                if units != 0
                    && let rest @ 0.. = i64::from(scale) + 4 * weight =>
            {
                Some(units / POWERS_OF_TEN[rest as usize])
            }
            _ => self.unscaled(-4 * weight).to_i128(),
        };
        (weight, first.unwrap_or(0).abs() as i64)
    }
}

pub(super) enum DecimalReader<'a> {
    Fixed(&'a [i128], u32),
    Packed(&'a LargeBinaryArray),
}

impl<'a> DecimalReader<'a> {
    pub(super) fn new(array: &'a ArrayRef) -> Self {
        match array.as_primitive_opt::<Decimal128Type>() {
            Some(fixed) => Self::Fixed(fixed.values(), fixed.scale().unsigned_abs().into()),
            None => Self::Packed(array.as_binary()),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Fixed(values, _) => values.len(),
            Self::Packed(values) => values.len(),
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> Decimal {
        match self {
            Self::Fixed(values, scale) => Small(values[row], *scale),
            Self::Packed(values) => unpack(PackedNumeric::read(values.value(row))),
        }
    }
}

#[inline]
fn unpack(value: PackedNumeric) -> Decimal {
    let (scale, digits) = (value.scale(), value.unscaled().map(|digit| digit - b'0'));
    let size = match value.whole_digits() + i64::from(scale) {
        ..=38 => Small(digits.fold(0, |sum, digit| sum * 10 + i128::from(digit)), scale.into()),
        _ => {
            let units = BigInt::from_radix_be(Sign::Plus, &digits.collect::<Vec<_>>(), 10);
            Big(BigDecimal::new(units.unwrap_or_default(), scale.into()))
        }
    };
    if value.is_negative() { size.negate() } else { size }
}

fn pack(value: &Decimal, out: &mut Vec<u8>) -> Result<()> {
    match value {
        // Only zeros are dropped to fit. Any other digit past the limit is an error.
        _ if value.scale() > MAX_SCALE && value.trimmed().scale() <= MAX_SCALE => {
            pack(&value.round(MAX_SCALE, RoundingMode::Down), out)
        }
        Small(units, scale) => {
            let digits = units.unsigned_abs().to_string();
            PackedNumeric::write(*units < 0, digits.as_bytes(), -i64::from(*scale), out)
        }
        Big(value) => {
            let (units, scale) = value.as_bigint_and_scale();
            PackedNumeric::write(
                units.is_negative(),
                units.magnitude().to_string().as_bytes(),
                -scale,
                out,
            )
        }
    }
}

pub(super) enum DecimalWriter {
    Fixed { values: Decimal128Builder, precision: u32, scale: u32 },
    Packed { values: LargeBinaryBuilder, bytes: Vec<u8> },
}

impl DecimalWriter {
    pub(super) fn new(ty: PgType, rows: usize) -> Self {
        match ty {
            PgType::Numeric(Some((precision, scale))) => Self::Fixed {
                values: Decimal128Builder::with_capacity(rows).with_data_type(ty.data_type()),
                precision: precision.into(),
                scale: scale.unsigned_abs().into(),
            },
            _ => Self::Packed { values: LargeBinaryBuilder::with_capacity(rows, 0), bytes: vec![] },
        }
    }
}

fn overflow(digits: u32) -> Error {
    error!(NumericValueOutOfRange, "numeric field overflow: the value must be below 10^{digits}")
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
            Self::Packed { values, bytes } => {
                bytes.clear();
                pack(&value, bytes)?;
                values.append_value(bytes);
                check_size(values.values_slice().len())?;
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
            Self::Packed { values, .. } => values.append_null(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Fixed { values, .. } => values.len(),
            Self::Packed { values, .. } => values.len(),
        }
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Fixed { mut values, .. } => Arc::new(values.finish()),
            Self::Packed { mut values, .. } => Arc::new(values.finish()),
        }
    }
}
