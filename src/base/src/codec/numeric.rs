//! `numeric`. A column with a precision holds each value as a whole number of its last decimal
//! place, and one without as a [`PackedNumeric`].

use std::borrow::Cow;
use std::iter::{repeat, repeat_n};

use bigdecimal::BigDecimal;

use super::binary::Reader;
use super::invalid_text;
use crate::error::{Error, Result, bail, error};
use crate::types::{MAX_WHOLE_DIGITS, PackedNumeric, PgType, numeric_overflow};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// A number as it was written: its digits, times ten to the `exponent`.
pub(super) struct DecimalLiteral<'a> {
    negative: bool,
    whole: Cow<'a, str>,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> DecimalLiteral<'a> {
    pub(super) fn from_text(text: &'a str) -> Result<Self> {
        let invalid = || invalid_text(PgType::Numeric(None), text);
        let signed = text.trim_ascii();
        let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        let exponent = exponent - fraction.len() as i64;
        let negative = signed.starts_with('-');
        let literal = Self { negative, whole: whole.into(), fraction, exponent };
        if ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned)) {
            return Err(not_finite());
        }
        if literal.digits().next().is_none() || !literal.digits().all(|d| d.is_ascii_digit()) {
            return Err(invalid());
        }
        // This keeps `1e999999999` cheap to refuse.
        if exponent.abs().max(whole.len() as i64) > MAX_WHOLE_DIGITS {
            return Err(numeric_overflow());
        }
        Ok(literal)
    }

    /// Reads the binary form: digits in base 10,000, the weight of the first, and the scale.
    pub(super) fn from_binary(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let count = u16::from_be_bytes(reader.take()?);
        let weight = i16::from_be_bytes(reader.take()?);
        let sign = u16::from_be_bytes(reader.take()?);
        let scale = i64::from(u16::from_be_bytes(reader.take()?));
        if sign != POSITIVE && sign != NEGATIVE {
            return Err(not_finite());
        }
        let mut digits = String::new();
        for _ in 0..count {
            match u16::from_be_bytes(reader.take()?) {
                digit @ ..10_000 => digits += &format!("{digit:04}"),
                _ => bail!(
                    InvalidBinaryRepresentation,
                    "invalid digit in external \"numeric\" value"
                ),
            }
        }
        reader.finish()?;
        // The digits are padded or cut to the scale, as PostgreSQL does.
        let length = (4 * (i64::from(weight) + 1) + scale).max(0) as usize;
        let whole = digits.chars().chain(repeat('0')).take(length).collect();
        Ok(Self { negative: sign == NEGATIVE, whole, fraction: "", exponent: -scale })
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The unscaled value at this precision and scale, rounded half away from zero.
    pub(super) fn fit(&self, precision: u8, scale: i8) -> Result<i128> {
        let digits = self.digits().skip_while(|digit| *digit == b'0').map(|digit| digit - b'0');
        let count = self.digits().skip_while(|digit| *digit == b'0').count() as i64;
        let kept = count + self.exponent + i64::from(scale);
        if count == 0 || kept < 0 {
            return Ok(0);
        }
        if kept <= precision.into() {
            let mut digits = digits.chain(repeat(0));
            let append = |sum, digit| sum * 10 + i128::from(digit);
            let value = digits.by_ref().take(kept as usize).fold(0, append);
            let value = value + i128::from(digits.next() >= Some(5));
            if value < 10_i128.pow(precision.into()) {
                return Ok(if self.negative { -value } else { value });
            }
        }
        let limit = i16::from(precision) - i16::from(scale);
        bail!(NumericValueOutOfRange, "numeric field overflow: the value must be below 10^{limit}")
    }

    pub(super) fn pack(&self) -> Result<Vec<u8>> {
        let (digits, mut packed) = ([&*self.whole, self.fraction].concat(), Vec::new());
        PackedNumeric::write(self.negative, digits.as_bytes(), self.exponent, &mut packed)?;
        Ok(packed)
    }
}

fn not_finite() -> Error {
    error!(FeatureNotSupported, "numeric cannot hold NaN or infinity; use double precision")
}

/// Parses the exact value, with as many decimal places as were written.
pub fn parse_numeric(text: &str) -> Result<BigDecimal> {
    let DecimalLiteral { negative, whole, fraction, exponent } = DecimalLiteral::from_text(text)?;
    let sign = if negative { "-" } else { "" };
    let digits = format!("{sign}{whole}{fraction}").parse();
    let digits = digits.map_err(|_| invalid_text(PgType::Numeric(None), text))?;
    Ok(BigDecimal::new(digits, -exponent).with_scale((-exponent).max(0)))
}

/// Writes a whole number's text, such as `-1250`, with its last `scale` digits after a point.
pub(super) fn write_decimal(unscaled: &str, scale: i16, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-').as_bytes();
    out.extend(unscaled.starts_with('-').then_some(b'-'));
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.extend(repeat_n(b'0', if digits == b"0" { 0 } else { places }));
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.extend(repeat_n(b'0', places - fraction.len()));
    out.extend_from_slice(fraction);
}

pub(super) fn write_packed(bytes: &[u8], out: &mut Vec<u8>) {
    let value = PackedNumeric::read(bytes);
    let sign = if value.is_negative() { "-" } else { "" };
    let unscaled: String = sign.chars().chain(value.unscaled().map(char::from)).collect();
    write_decimal(if unscaled.is_empty() { "0" } else { &unscaled }, value.scale() as i16, out);
}

/// Turns the text at the end of `out`, from `start`, into the binary form.
pub(super) fn text_to_binary(start: usize, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    let unsigned = text.strip_prefix(b"-").unwrap_or(&text);
    let mut parts = unsigned.split(|byte| *byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let value = |group: &[u8]| group.iter().fold(0, |sum, d| sum * 10 + u16::from(d - b'0'));
    let padded = |group: &[u8]| value(group) * 10_u16.pow(4 - group.len() as u32);
    let mut digits: Vec<u16> =
        whole.rchunks(4).rev().map(value).chain(fraction.chunks(4).map(padded)).collect();
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let zeros = digits.iter().take_while(|digit| **digit == 0).count();
    let digits = &digits[zeros..];
    let weight = (whole.len().div_ceil(4) - 1) as i16 - zeros as i16;
    let sign = if unsigned.len() < text.len() { NEGATIVE } else { POSITIVE };
    let header = [digits.len() as u16, weight.cast_unsigned(), sign, fraction.len() as u16];
    out.extend(header.iter().chain(digits).flat_map(|word| word.to_be_bytes()));
}
