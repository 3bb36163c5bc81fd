//! The fast path for a date or timestamp that is written as programs write it: `2026-03-02 09:00:00.5+01`.
//!
//! Any other spelling, or a field at the edge of its range, is left to the full parser in
//! `datetime`.

use chrono::NaiveDate;

use super::Zone;
use super::calendar::{DAY, HOUR, MINUTE, SECOND};

/// Days since 1970.
#[inline]
pub(super) fn read_date(text: &[u8]) -> Option<i32> {
    let [c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2] = *text else { return None };
    let year = Some(below(100, c1, c2)? * 100 + below(100, y1, y2)?).filter(|year| *year > 0)?;
    let date = NaiveDate::from_ymd_opt(year as i32, below(13, m1, m2)?, below(32, d1, d2)?)?;
    Some(date.to_epoch_days())
}

/// The local time in microseconds since 1970, and the zone if the text names one.
pub(super) fn read(text: &str) -> Option<(i64, Option<Zone>)> {
    let (fixed, rest) = text.as_bytes().split_first_chunk::<19>()?;
    if !matches!([fixed[10], fixed[13], fixed[16]], [b' ' | b'T', b':', b':']) {
        return None;
    }
    let pair = |at: usize, limit: u32| below(limit, fixed[at], fixed[at + 1]);
    let day = read_date(&fixed[..10])?;
    let (micros, rest) = fraction(rest);
    let time = i64::from(day) * DAY
        + i64::from(pair(11, 24)?) * HOUR
        + i64::from(pair(14, 60)?) * MINUTE
        + i64::from(pair(17, 60)?) * SECOND;
    let (sign, minutes) = match *rest.trim_ascii_start() {
        [] => return Some((time + micros, None)),
        [b'Z'] => (b'+', 0),
        [sign @ (b'+' | b'-'), a, b] => (sign, below(16, a, b)? * 60),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] | [sign @ (b'+' | b'-'), a, b, c, d] => {
            (sign, below(16, a, b)? * 60 + below(60, c, d)?)
        }
        _ => return None,
    };
    Some((time + micros, Some(Zone::fixed(minutes as i32 * if sign == b'-' { -60 } else { 60 }))))
}

/// The number that two digits spell, if it is below `limit`.
fn below(limit: u32, tens: u8, ones: u8) -> Option<u32> {
    Some(char::from(tens).to_digit(10)? * 10 + char::from(ones).to_digit(10)?)
        .filter(|n| *n < limit)
}

/// Reads a decimal point and up to six digits as microseconds, and returns the rest of the text.
fn fraction(text: &[u8]) -> (i64, &[u8]) {
    let [b'.', rest @ ..] = text else { return (0, text) };
    let (mut micros, mut rest) = (0, rest);
    for unit in [100_000, 10_000, 1000, 100, 10, 1] {
        let [digit @ b'0'..=b'9', after @ ..] = rest else { break };
        (micros, rest) = (micros + i64::from(digit - b'0') * unit, after);
    }
    (micros, rest)
}
