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

/// Whether the zeros that end a column's fractions are digits, as in versions, or only padding, as
/// in prices. They are digits if `1.10` stands beside a shorter `1.1` or `1.9`.
#[derive(Default)]
pub(super) struct Fractions {
    /// By whole part, the length of the shortest fraction and of the longest that ends in zero.
    lengths: Vec<(u8, u8)>,
    /// Whether some value is written as no version is: `-1.5` or `1.05`.
    has_quantity: bool,
}

impl Fractions {
    pub(super) fn add(&mut self, text: &str, mark: Option<DecimalMark>) {
        let mark = if mark == Some(DecimalMark::Comma) { ',' } else { '.' };
        let Some((whole, fraction)) = text.split_once(mark) else { return };
        self.has_quantity |= whole.starts_with('-') || matches!(fraction.as_bytes(), [b'0', _, ..]);
        let is_plain = !fraction.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
        if let Some(whole) = whole.parse::<usize>().ok().filter(|_| is_plain) {
            let length = fraction.len().try_into().unwrap_or(u8::MAX);
            self.widen(
                whole % WHOLE_PARTS,
                (length, if fraction.ends_with('0') { length } else { 0 }),
            );
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.has_quantity |= other.has_quantity;
        other
            .lengths
            .into_iter()
            .enumerate()
            .for_each(|(whole, lengths)| self.widen(whole, lengths));
    }

    fn widen(&mut self, whole: usize, (shortest, padded): (u8, u8)) {
        if self.lengths.len() <= whole {
            self.lengths.resize(whole + 1, (u8::MAX, 0));
        }
        let known = &mut self.lengths[whole];
        *known = (known.0.min(shortest), known.1.max(padded));
    }

    /// Whether there is a fraction, and each could be a minor version.
    pub(super) fn may_be_versions(&self) -> bool {
        !self.lengths.is_empty() && !self.has_quantity
    }

    pub(super) fn last_zero_counts(&self) -> bool {
        !self.has_quantity && self.lengths.iter().any(|(shortest, padded)| shortest < padded)
    }
}
