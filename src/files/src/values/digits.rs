//! Whether `double precision` keeps the digits of values that look like numbers. Many are none: an
//! id such as `1234567890.1709294401`, or the version `1.10`.

use crate::options::DecimalMark;

/// A double keeps any number of this many digits, and needs at most [`MAX_PRINTED_DIGITS`].
const SAFE_DIGITS: usize = 15;
const MAX_PRINTED_DIGITS: usize = 17;
/// A number from here on that has more digits than a double needs is taken for an id.
const MIN_ID: f64 = 1e6;
/// Beyond this, a double skips some integers.
pub(super) const MAX_EXACT_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

/// How many whole parts [`Fractions`] tells apart.
const WHOLE_PARTS: usize = 4096;

/// Whether `value`, which `number` was parsed to, still has all its digits.
pub(super) fn double_keeps(number: &str, value: f64) -> bool {
    if !value.is_normal() {
        return value == 0.0 && significant_digits(number).is_empty();
    }
    let mut printer = ryu::Buffer::new();
    if number.len() <= SAFE_DIGITS || printer.format_finite(value) == number {
        return true;
    }
    let digits = significant_digits(number);
    let unpadded = digits.trim_end_matches('0');
    let is_id = !number.contains(['e', 'E']) && value.abs() >= MIN_ID;
    let is_shortest =
        significant_digits(printer.format_finite(value)).trim_end_matches('0') == unpadded;
    // Many programs print a double with more digits than it needs, as in 0.10000000000000001.
    let is_printed = || significant_digits(&format!("{value:.*e}", digits.len() - 1)) == digits;
    match is_id {
        _ if unpadded.len() <= SAFE_DIGITS => true,
        true => digits.len() <= MAX_PRINTED_DIGITS && is_shortest,
        false => is_shortest || digits.len() < usize::from(u8::MAX) && is_printed(),
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    mantissa.filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').collect()
}

/// How many digits `number` needs after its point.
pub(super) fn scale(number: &str) -> i64 {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let fraction = mantissa.split_once('.').map_or("", |(_, fraction)| fraction);
    (fraction.trim_end_matches('0').len() as i64).saturating_sub(exponent.parse().unwrap_or(0))
}

/// Whether the zeros that end a column's fractions are digits, as in versions, or only padding, as
/// in prices.
#[derive(Default)]
pub(super) struct Fractions {
    by_whole_part: Vec<Minors>,
    has_negative: bool,
    /// Whether some value is written as few versions are: `1.05`.
    has_leading_zero: bool,
}

/// The fractions of one whole part, read as minor versions.
#[derive(Clone, Copy, Default)]
struct Minors {
    /// Bit `n` is set if the fraction `n` occurs.
    seen: u128,
    /// Bit `n` is set if `n` occurs with a zero after it.
    padded: u128,
}

impl Fractions {
    pub(super) fn add(&mut self, text: &str, mark: Option<DecimalMark>) {
        let mark = if mark == Some(DecimalMark::Comma) { ',' } else { '.' };
        let Some((whole, fraction)) = text.split_once(mark) else { return };
        self.has_negative |= whole.starts_with('-');
        if matches!(fraction.as_bytes(), [b'0', _, ..]) {
            self.has_leading_zero = true;
        } else if let (Ok(whole @ ..WHOLE_PARTS), Ok(minor)) =
            (whole.parse(), fraction.parse::<u32>())
        {
            let bit = |n| 1_u128.checked_shl(n).unwrap_or(0);
            let padded = if minor > 0 && minor.is_multiple_of(10) { bit(minor / 10) } else { 0 };
            self.widen(whole, Minors { seen: bit(minor), padded });
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.has_negative |= other.has_negative;
        self.has_leading_zero |= other.has_leading_zero;
        for (whole, minors) in other.by_whole_part.into_iter().enumerate() {
            self.widen(whole, minors);
        }
    }

    fn widen(&mut self, whole: usize, minors: Minors) {
        if self.by_whole_part.len() <= whole {
            self.by_whole_part.resize(whole + 1, Minors::default());
        }
        self.by_whole_part[whole].seen |= minors.seen;
        self.by_whole_part[whole].padded |= minors.padded;
    }

    /// Whether there is a fraction, and no value is negative.
    pub(super) fn may_be_versions(&self) -> bool {
        (self.has_leading_zero || !self.by_whole_part.is_empty()) && !self.has_negative
    }

    /// Whether `1.10` stands beside `1.1`, so that any type of number would merge them.
    pub(super) fn differ_only_by_zero(&self) -> bool {
        !self.has_negative && self.by_whole_part.iter().any(|m| m.seen & m.padded != 0)
    }

    /// Whether `1.10` stands beside a shorter `1.9`, so that its zero is not just padding.
    pub(super) fn last_zero_counts(&self) -> bool {
        const ONE_DIGIT: u128 = (1 << 10) - 1;
        let is_uneven = |m: &Minors| m.padded != 0 && m.seen & ONE_DIGIT != 0;
        !self.has_negative && !self.has_leading_zero && self.by_whole_part.iter().any(is_uneven)
    }
}
