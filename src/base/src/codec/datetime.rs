//! Reads dates and times: ISO 8601, and the looser spellings that PostgreSQL takes, such as
//! `Jan 8 1999 4:05 PM EST` and `1/8/1999` (month first).
//!
//! A text is read left to right into [`DateTimeFields`]; each type then takes the fields it needs.

use chrono::NaiveDate;

use super::calendar::{DAY, HOUR, MINUTE, SECOND};
use super::{Zone, iso};
use crate::error::{Error, Result, error};
use crate::types::PgType;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// PostgreSQL's calendar begins in 4714 BC.
const FIRST_DAY: i32 = -2_440_588;

pub(crate) fn parse_date(text: &str) -> Result<i32> {
    match special_value(text)? {
        Some(micros) => Ok(micros.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        None => read(text, PgType::Date, |fields| fields.day()),
    }
}

pub(crate) fn parse_time(text: &str) -> Result<i64> {
    read(text, PgType::Time, |fields| fields.time.ok_or(ParseError::Syntax))
}

/// Parses a `timestamp`. An offset in the text is ignored, as in PostgreSQL.
pub fn parse_timestamp(text: &str) -> Result<i64> {
    if let Some((clock_time, _)) = iso::read(text) {
        return Ok(clock_time);
    }
    let clock_time = |fields: &DateTimeFields| fields.clock_time();
    special_value(text)?.map_or_else(|| read(text, PgType::Timestamp, clock_time), Ok)
}

/// Parses a `timestamptz`. `zone` applies when the text names none.
pub(crate) fn parse_timestamptz(text: &str, zone: Zone) -> Result<i64> {
    if let Some((clock_time, named)) = iso::read(text) {
        return Ok(named.unwrap_or(zone).to_utc(clock_time));
    }
    let instant =
        |fields: &DateTimeFields| Ok(fields.zone.unwrap_or(zone).to_utc(fields.clock_time()?));
    special_value(text)?.map_or_else(|| read(text, PgType::Timestamptz, instant), Ok)
}

fn special_value(text: &str) -> Result<Option<i64>> {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(None);
    }
    match text.trim_ascii().to_ascii_lowercase().as_str() {
        "epoch" => Ok(Some(0)),
        "infinity" => Ok(Some(i64::MAX)),
        "-infinity" => Ok(Some(i64::MIN)),
        "now" | "today" | "tomorrow" | "yesterday" => Err(error!(
            FeatureNotSupported,
            "\"{text}\" is not supported here; use now() or current_date"
        )),
        _ => Ok(None),
    }
}

fn read<T>(
    text: &str,
    ty: PgType,
    take: impl Fn(&DateTimeFields) -> Result<T, ParseError>,
) -> Result<T> {
    let mut fields = DateTimeFields { time_only: ty == PgType::Time, ..DateTimeFields::default() };
    fields.read(text).and_then(|()| take(&fields)).map_err(|error| error.into_error(text, ty))
}

/// Why a date, time or interval was refused. The message is added once the type is known.
pub(super) enum ParseError {
    Syntax,
    Range,
    Offset,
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

    /// Reads the rest of `h:m`, `h:m:s.f` or `m:s.f` after its `first` number, as microseconds.
    pub(super) fn clock(&mut self, first: &str) -> Result<i64, ParseError> {
        let first = number(first)?;
        self.eat(b':');
        let second = number(self.digits())?;
        match self.peek() {
            Some(b':') => {
                self.eat(b':');
                clock(first, second, number(self.digits())?, self.fraction())
            }
            Some(b'.') => clock(0, first, second, self.fraction()),
            _ => clock(first, second, 0, 0.0),
        }
    }
}

pub(super) fn number(digits: &str) -> Result<i64, ParseError> {
    digits
        .parse()
        .map_err(|_| if digits.is_empty() { ParseError::Syntax } else { ParseError::Range })
}

fn clock(hours: i64, minutes: i64, seconds: i64, fraction: f64) -> Result<i64, ParseError> {
    if hours > i32::MAX.into() || minutes > 59 || seconds > 60 {
        return Err(ParseError::Range);
    }
    let micros = (fraction * SECOND as f64).round_ties_even() as i64;
    Ok(hours * HOUR + minutes * MINUTE + seconds * SECOND + micros)
}

#[derive(Default)]
struct DateTimeFields<'a> {
    /// Whether bare digits are a time even before any date.
    time_only: bool,
    /// The numbers of the date, as written: their lengths tell which is the year.
    numbers: [&'a str; 3],
    count: usize,
    named_month: Option<i64>,
    before_christ: bool,
    time: Option<i64>,
    zone: Option<Zone>,
}

impl<'a> DateTimeFields<'a> {
    fn read(&mut self, text: &'a str) -> Result<(), ParseError> {
        let mut cursor = Cursor(text);
        loop {
            cursor.take(|byte| byte.is_ascii_whitespace() || byte == b',');
            match cursor.peek() {
                None => return Ok(()),
                Some(b'0'..=b'9') => self.read_digits(&mut cursor)?,
                Some(b'+' | b'-') => set_once(&mut self.zone, read_offset(&mut cursor)?)?,
                Some(byte) if byte.is_ascii_alphabetic() => self.read_word(&mut cursor)?,
                Some(_) => return Err(ParseError::Syntax),
            }
        }
    }

    fn has_date(&self) -> bool {
        self.count + usize::from(self.named_month.is_some()) == 3
    }

    fn read_digits(&mut self, cursor: &mut Cursor<'a>) -> Result<(), ParseError> {
        let digits = cursor.digits();
        let next = cursor.peek();
        if next == Some(b':') {
            return self.set_time(cursor.clock(digits)?);
        }
        if self.has_date() || self.time_only && !matches!(next, Some(b'-' | b'/')) {
            let pair = |at| digits.get(at..at + 2).map_or(Ok(0), number);
            return match digits.len() {
                4 | 6 => self.set_time(clock(pair(0)?, pair(2)?, pair(4)?, cursor.fraction())?),
                _ => Err(ParseError::Syntax),
            };
        }
        let separated = matches!(next, Some(b'-' | b'/' | b'.'));
        if self.count == 0 && !separated && matches!(digits.len(), 6 | 8) {
            let (year, rest) = digits.split_at(digits.len() - 4);
            let (month, day) = rest.split_at(2);
            set_once(&mut self.named_month, number(month)?)?;
            // A short year is only told from a day by coming second.
            self.numbers = [day, year, ""];
            self.count = 2;
            return Ok(());
        }
        self.numbers[self.count] = digits;
        self.count += 1;
        self.skip_separator(cursor);
        Ok(())
    }

    fn skip_separator(&self, cursor: &mut Cursor) {
        if !self.has_date() {
            let _ = cursor.eat(b'-') || cursor.eat(b'/') || cursor.eat(b'.');
        }
    }

    fn set_time(&mut self, time: i64) -> Result<(), ParseError> {
        if time > DAY { Err(ParseError::Range) } else { set_once(&mut self.time, time) }
    }

    fn read_word(&mut self, cursor: &mut Cursor<'a>) -> Result<(), ParseError> {
        let start = cursor.0;
        let word = cursor.take(|byte| byte.is_ascii_alphabetic());
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        let abbreviates = |name: &&str| word.len() >= 3 && name.get(..word.len()).is_some_and(is);
        if is("t") && cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return Ok(());
        }
        if is("z") {
            set_once(&mut self.zone, Zone::UTC)?;
        } else if let Some(month) = MONTHS.iter().position(abbreviates) {
            if self.has_date() {
                return Err(ParseError::Syntax);
            }
            set_once(&mut self.named_month, month as i64 + 1)?;
            self.skip_separator(cursor);
        } else if is("am") || is("pm") {
            let time = self.time.ok_or(ParseError::Syntax)?;
            if time >= 13 * HOUR {
                return Err(ParseError::Range);
            }
            self.time = Some(time % (12 * HOUR) + if is("pm") { 12 * HOUR } else { 0 });
        } else if is("bc") || is("ad") {
            self.before_christ = is("bc");
        } else if !(is("at") || is("on") || WEEKDAYS.iter().any(abbreviates)) {
            let rest = cursor.take(|byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(&byte));
            let zone = Zone::parse(&start[..word.len() + rest.len()]);
            let zone_error =
                |error| if rest.is_empty() { ParseError::Syntax } else { ParseError::Zone(error) };
            set_once(&mut self.zone, zone.map_err(zone_error)?)?;
        }
        Ok(())
    }

    /// Days since 1970.
    fn day(&self) -> Result<i32, ParseError> {
        if !self.has_date() {
            return Err(ParseError::Syntax);
        }
        let [first, second, third] = self.numbers;
        let (year, month, day) = match (self.named_month, first.len() > 2) {
            (Some(month), true) => (first, month, second),
            (Some(month), false) => (second, month, first),
            (None, true) => (first, number(second)?, third),
            (None, false) => (third, number(first)?, second),
        };
        let year = match number(year)? {
            short if year.len() <= 2 && !self.before_christ => 1970 + (short + 30) % 100,
            0 => return Err(ParseError::Range),
            year if self.before_christ => 1 - year,
            year => year,
        };
        let day = number(day)?;
        let date = || {
            let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
            NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)
        };
        date()
            .map(|date| date.to_epoch_days())
            .filter(|day| *day >= FIRST_DAY)
            .ok_or(ParseError::Range)
    }

    fn clock_time(&self) -> Result<i64, ParseError> {
        Ok(i64::from(self.day()?) * DAY + self.time.unwrap_or(0))
    }
}

fn set_once<T>(field: &mut Option<T>, value: T) -> Result<(), ParseError> {
    field.replace(value).map_or(Ok(()), |_| Err(ParseError::Syntax))
}

/// Reads an offset east of Greenwich: `+05`, `+0530` or `+05:30:15`.
fn read_offset(cursor: &mut Cursor) -> Result<Zone, ParseError> {
    let sign = if cursor.eat(b'-') { -1 } else { i64::from(cursor.eat(b'+')) };
    cursor.take(|byte| byte == b' ');
    let digits = cursor.digits();
    let micros = match cursor.peek() {
        Some(b':') => cursor.clock(digits),
        _ if digits.len() > 2 => clock(number(digits)? / 100, number(digits)? % 100, 0, 0.0),
        _ => clock(number(digits)?, 0, 0, 0.0),
    };
    match micros {
        Ok(micros) if micros < 16 * HOUR => Ok(Zone::fixed((sign * micros / SECOND) as i32)),
        Err(ParseError::Syntax) => Err(ParseError::Syntax),
        _ => Err(ParseError::Offset),
    }
}
