//! Reads dates and times: ISO 8601, and the looser spellings that PostgreSQL takes, such as
//! `Jan 8 1999 4:05 PM EST` and `1/8/1999` (month first).
//!
//! A text is split into tokens, which are read left to right into [`DateTimeFields`]. What a number
//! means depends on the fields that came before it, and no field may be given twice.

mod fields;
mod token;

use self::fields::DateTimeFields;
use super::calendar::{DAY, HOUR, JULIAN_1970, MINUTE, SECOND};
use super::{Zone, iso};
use crate::error::{Error, Result, error};
use crate::types::PgType;

pub(crate) fn parse_date(text: &str) -> Result<i32> {
    if let Some(day) = iso::read_date(text.as_bytes()) {
        return Ok(day);
    }
    let day = |fields: DateTimeFields| Ok((in_range(fields.midnight()?)? / DAY) as i32);
    match special_value(text) {
        Some(micros) => Ok(micros.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        None => read(text, PgType::Date, day),
    }
}

pub(crate) fn parse_time(text: &str) -> Result<i64> {
    read(text, PgType::Time, |fields| fields.time())
}

/// Parses a `timestamp`. An offset in the text is ignored, as in PostgreSQL.
pub fn parse_timestamp(text: &str) -> Result<i64> {
    if let Some((clock_time, _)) = iso::read(text) {
        return Ok(clock_time);
    }
    let clock_time = |fields: DateTimeFields| in_range(fields.clock_time()?);
    special_value(text).map_or_else(|| read(text, PgType::Timestamp, clock_time), Ok)
}

/// Parses a `timestamptz`. `zone` applies when the text names none.
pub(crate) fn parse_timestamptz(text: &str, zone: Zone) -> Result<i64> {
    if let Some((clock_time, named)) = iso::read(text) {
        return Ok(named.unwrap_or(zone).to_utc(clock_time));
    }
    let instant =
        |fields: DateTimeFields| in_range(fields.zone.unwrap_or(zone).to_utc(fields.clock_time()?));
    special_value(text).map_or_else(|| read(text, PgType::Timestamptz, instant), Ok)
}

fn special_value(text: &str) -> Option<i64> {
    let values = [("epoch", 0), ("infinity", i64::MAX), ("-infinity", i64::MIN)];
    let text = text.trim_ascii();
    values.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| value)
}

fn read<T>(
    text: &str,
    ty: PgType,
    take: impl Fn(DateTimeFields) -> Result<T, ParseError>,
) -> Result<T> {
    let fields = DateTimeFields::read(text, ty == PgType::Time);
    fields.and_then(take).map_err(|error| error.into_error(text, ty))
}

/// PostgreSQL's calendar begins with the Julian day 0, in 4714 BC.
fn in_range(micros: i64) -> Result<i64, ParseError> {
    if micros < -JULIAN_1970 * DAY { Err(ParseError::Range) } else { Ok(micros) }
}

/// Why a date, time or interval was refused. The message is added once the type is known.
pub(super) enum ParseError {
    Syntax,
    Range,
    Offset,
    /// It depends on the clock, as `today 10:00` does.
    Relative,
    Zone(Error),
}

impl ParseError {
    pub(super) fn into_error(self, text: &str, ty: PgType) -> Error {
        match self {
            Self::Syntax => {
                let name = if ty == PgType::Timestamptz { ty.to_string() } else { ty.name() };
                error!(InvalidDatetimeFormat, "invalid input syntax for type {name}: \"{text}\"")
            }
            Self::Range if ty == PgType::Interval => {
                error!(IntervalFieldOverflow, "interval field value out of range: \"{text}\"")
            }
            Self::Range => {
                error!(DatetimeFieldOverflow, "date/time field value out of range: \"{text}\"")
            }
            Self::Offset => error!(
                InvalidTimeZoneDisplacementValue,
                "time zone displacement out of range: \"{text}\""
            ),
            Self::Relative => error!(
                FeatureNotSupported,
                "\"{text}\" is not supported here; use now() or current_date"
            ),
            Self::Zone(error) => error,
        }
    }
}

/// The unread part of a text.
pub(super) struct Cursor<'a>(pub(super) &'a str);

impl<'a> Cursor<'a> {
    pub(super) fn peek(&self) -> Option<u8> {
        self.0.bytes().next()
    }

    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.0 = &self.0[1..];
        }
        found
    }

    pub(super) fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let length = self.0.bytes().take_while(|byte| byte.is_ascii() && wanted(*byte)).count();
        let taken;
        (taken, self.0) = self.0.split_at(length);
        taken
    }

    /// What has been read since `start` was the unread part.
    pub(super) fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.0.len()]
    }

    pub(super) fn digits(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_digit())
    }

    /// Reads a decimal point and the digits after it. Returns zero if there is no point.
    pub(super) fn fraction(&mut self) -> f64 {
        if self.peek() != Some(b'.') {
            return 0.0;
        }
        let start = self.0;
        self.eat(b'.');
        start[..=self.digits().len()].parse().unwrap_or(0.0)
    }

    /// Reads a number of a time or an offset, which is zero if it is left out.
    fn part(&mut self) -> Result<i64, ParseError> {
        Some(self.digits()).filter(|digits| !digits.is_empty()).map_or(Ok(0), number)
    }

    /// Reads the rest of `h:m`, `h:m:s.f` or `m:s.f` after its `first` number. With
    /// `is_minutes_first`, two numbers are always `m:s`.
    pub(super) fn clock(
        &mut self,
        first: &str,
        is_minutes_first: bool,
    ) -> Result<Clock, ParseError> {
        let first = number(first)?;
        self.eat(b':');
        let second = self.part()?;
        match self.peek() {
            Some(b':') => {
                self.eat(b':');
                Clock::new(first, second, self.part()?, self.fraction())
            }
            next if is_minutes_first || next == Some(b'.') => {
                Clock::new(0, first, second, self.fraction())
            }
            _ => Clock::new(first, second, 0, 0.0),
        }
    }

    fn finish(self) -> Result<(), ParseError> {
        if self.0.is_empty() { Ok(()) } else { Err(ParseError::Syntax) }
    }
}

pub(super) fn number(digits: &str) -> Result<i64, ParseError> {
    digits
        .parse()
        .map_err(|_| if digits.is_empty() { ParseError::Syntax } else { ParseError::Range })
}

/// A time of day or a length of time. The hours are kept apart, for `AM` and `PM`.
#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    hours: i64,
    micros: i64,
}

impl Clock {
    fn new(hours: i64, minutes: i64, seconds: i64, fraction: f64) -> Result<Self, ParseError> {
        if hours > i32::MAX.into() || minutes > 59 || seconds > 60 {
            return Err(ParseError::Range);
        }
        let micros = (fraction * SECOND as f64).round_ties_even() as i64;
        Ok(Self { hours, micros: minutes * MINUTE + seconds * SECOND + micros })
    }

    fn of_micros(micros: i64) -> Self {
        Self { hours: micros / HOUR, micros: micros % HOUR }
    }

    pub(super) fn total_micros(self) -> i64 {
        self.hours * HOUR + self.micros
    }
}

/// Parses an offset east of Greenwich: `+05`, `-0530` or `+05:30:15`.
pub(super) fn parse_offset(text: &str) -> Result<Zone, ParseError> {
    let digits = text.strip_prefix(['+', '-']).ok_or(ParseError::Syntax)?;
    offset(if text.starts_with('-') { -1 } else { 1 }, digits)
}

fn offset(sign: i32, digits: &str) -> Result<Zone, ParseError> {
    let mut cursor = Cursor(digits);
    let mut parts = [0; 3];
    for (index, part) in parts.iter_mut().enumerate() {
        if index == 0 || cursor.eat(b':') {
            *part = cursor.part().map_err(|_| ParseError::Offset)?;
        }
    }
    if digits.len() > 2 && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        parts = [parts[0] / 100, parts[0] % 100, 0];
    }
    let [hours @ ..16, minutes @ ..60, seconds @ ..60] = parts else {
        return Err(ParseError::Offset);
    };
    cursor.finish()?;
    Ok(Zone::fixed(sign * (hours * 3600 + minutes * 60 + seconds) as i32))
}
