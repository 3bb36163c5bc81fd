//! The bytes of an unconstrained `numeric`, which has any digits and a scale of its own.
//!
//! ```text
//! 4 bytes   the sign, and the number of digits before the point
//! n bytes   the digits in ASCII, without leading or trailing zeros, and then a 0 byte
//! 2 bytes   the scale
//! ```
//!
//! A negative number has its digits and their 0 byte inverted. So values sort as their bytes do,
//! except that equal values, such as 1.0 and 1.00, sort by scale.

use std::iter::repeat_n;

use crate::error::{Error, Result, error};

/// PostgreSQL's limits on the digits before and after the point.
pub const MAX_WHOLE_DIGITS: i64 = 131_072;
pub const MAX_SCALE: i64 = 16_383;

/// The first four bytes of 0. Other numbers lie above or below it, by their size.
const ZERO: i64 = 1 << 31;

pub fn numeric_overflow() -> Error {
    error!(NumericValueOutOfRange, "value overflows numeric format")
}

/// One value of an array of [`super::PgType::Numeric`] without a precision.
#[derive(Clone, Copy)]
pub struct PackedNumeric<'a> {
    size: i64,
    digits: &'a [u8],
    scale: u16,
}

impl<'a> PackedNumeric<'a> {
    /// Appends the number whose ASCII `digits` are multiplied by ten to the `exponent`. Its scale
    /// is the number of places that this gives it.
    pub fn write(is_negative: bool, digits: &[u8], exponent: i64, out: &mut Vec<u8>) -> Result<()> {
        let digits = &digits[digits.iter().take_while(|digit| **digit == b'0').count()..];
        let whole = digits.len() as i64 + exponent;
        if whole > MAX_WHOLE_DIGITS && !digits.is_empty() || -exponent > MAX_SCALE {
            return Err(numeric_overflow());
        }
        let (size, mask) = match digits {
            [] => (0, 0),
            _ if is_negative => (-(whole + MAX_SCALE), u8::MAX),
            _ => (whole + MAX_SCALE, 0),
        };
        let end = digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1);
        out.extend_from_slice(&((ZERO + size) as u32).to_be_bytes());
        out.extend(digits[..end].iter().map(|digit| digit ^ mask));
        out.push(mask);
        out.extend_from_slice(&((-exponent).max(0) as u16).to_be_bytes());
        Ok(())
    }

    /// Reads what [`Self::write`] wrote. The empty bytes behind a NULL are 0.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Self {
        match *bytes {
            [a, b, c, d, ref digits @ .., _, high, low] => Self {
                size: i64::from(u32::from_be_bytes([a, b, c, d])) - ZERO,
                digits,
                scale: u16::from_be_bytes([high, low]),
            },
            _ => Self { size: 0, digits: &[], scale: 0 },
        }
    }

    pub fn is_negative(self) -> bool {
        self.size < 0
    }

    pub fn scale(self) -> u16 {
        self.scale
    }

    /// The digits before the point, or minus the zeros that follow it.
    pub fn whole_digits(self) -> i64 {
        if self.size == 0 { -i64::from(self.scale) } else { self.size.abs() - MAX_SCALE }
    }

    /// The least scale that holds the value.
    pub fn min_scale(self) -> u16 {
        if self.size == 0 {
            0
        } else {
            (self.digits.len() as i64 - self.whole_digits()).max(0) as u16
        }
    }

    /// The ASCII digits of the value without its point, of which 0 has none.
    #[inline]
    pub fn unscaled(self) -> impl Iterator<Item = u8> {
        let mask = if self.is_negative() { u8::MAX } else { 0 };
        let zeros = self.whole_digits() + i64::from(self.scale) - self.digits.len() as i64;
        self.digits.iter().map(move |digit| digit ^ mask).chain(repeat_n(b'0', zeros as usize))
    }

    /// Appends the same value at its least scale. Such bytes are equal if the values are.
    pub(crate) fn write_normal(bytes: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&bytes[..bytes.len().saturating_sub(2)]);
        out.extend_from_slice(&PackedNumeric::read(bytes).min_scale().to_be_bytes());
    }
}
