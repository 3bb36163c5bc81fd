//! Ranges and durations. Every time is in microseconds since 1970, as in a table.

use skein_base::error::{Result, bail};

pub(crate) const MILLISECOND: i64 = 1_000;
pub(crate) const SECOND: i64 = 1_000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;
pub const MONTH: i64 = 30 * DAY;
pub const YEAR: i64 = 365 * DAY;

/// The bound on a time's distance from 1970 and on a duration, so that sums of a few cannot
/// overflow.
pub const HORIZON: i64 = 10_000 * YEAR;

/// A range of time that includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub start: i64,
    pub end: i64,
}

impl Range {
    pub const ALL: Self = Self { start: -HORIZON, end: HORIZON };

    pub fn new(start: i64, end: i64) -> Result<Self> {
        if end <= start {
            bail!(InvalidParameterValue, "the end of the range must be later than its start");
        }
        Ok(Self { start: start.clamp(-HORIZON, HORIZON), end: end.clamp(-HORIZON, HORIZON) })
    }

    pub fn earlier_by(self, span: i64) -> Self {
        Self { start: (self.start - span).max(-HORIZON), end: (self.end - span).max(-HORIZON) }
    }
}

pub fn check_horizon(time: i64) -> Result<i64> {
    if !(-HORIZON..=HORIZON).contains(&time) {
        bail!(DatetimeFieldOverflow, "a series' times must lie within 10,000 years of 1970");
    }
    Ok(time)
}

const UNITS: [(&str, i64); 8] = [
    ("ms", MILLISECOND),
    ("s", SECOND),
    ("m", MINUTE),
    ("h", HOUR),
    ("d", DAY),
    ("w", WEEK),
    ("n", MONTH),
    ("y", YEAR),
];

const SPAN_UNITS: [(&str, i64); 7] = [
    ("sec", SECOND),
    ("min", MINUTE),
    ("hr", HOUR),
    ("day", DAY),
    ("days", DAY),
    ("week", WEEK),
    ("weeks", WEEK),
];

/// The length of a duration such as `10m`.
pub fn duration(text: &str) -> Option<i64> {
    count_and_unit(text).map(|(count, unit)| count * unit)
}

/// Parses a duration such as `10m` into its count and the length of its unit.
pub fn count_and_unit(text: &str) -> Option<(i64, i64)> {
    parse_with_units(text, &UNITS)
}

/// The length of a duration, or of Splicer's spelling of one, such as `10min`.
pub fn span(text: &str) -> Option<i64> {
    duration(text).or_else(|| parse_with_units(text, &SPAN_UNITS).map(|(count, unit)| count * unit))
}

fn parse_with_units(text: &str, units: &[(&str, i64)]) -> Option<(i64, i64)> {
    let (count, name) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, unit) = units.iter().find(|(known, _)| *known == name)?;
    count.parse().ok().filter(|count| (1..=HORIZON / unit).contains(count)).map(|n| (n, *unit))
}
