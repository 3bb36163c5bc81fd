//! Intervals: `1 year 2 mons -3 days +04:05:06`, `5m`, `1-2 3 4:05`, `2 days ago` and `P1DT2H`.

use datafusion::arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{DAY, HOUR, MINUTE, SECOND, write_time};
use super::datetime::{Cursor, ParseError, number};
use super::number::write_integer;
use crate::error::Result;
use crate::types::PgType;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    /// A number of years. A fraction is rounded to months.
    Years(i64),
    Month,
    Days(i64),
    Micros(i64),
}

const UNITS: &[(Unit, &[&str])] = &[
    (Unit::Micros(1), &["us", "usec", "usecs", "usecond", "useconds"]),
    (Unit::Micros(1), &["microsecond", "microseconds"]),
    (Unit::Micros(1000), &["ms", "msec", "msecs", "msecond", "mseconds"]),
    (Unit::Micros(1000), &["millisecond", "milliseconds"]),
    (Unit::Micros(SECOND), &["s", "sec", "secs", "second", "seconds"]),
    (Unit::Micros(MINUTE), &["m", "min", "mins", "minute", "minutes"]),
    (Unit::Micros(HOUR), &["h", "hr", "hrs", "hour", "hours"]),
    (Unit::Days(1), &["d", "day", "days"]),
    (Unit::Days(7), &["w", "week", "weeks"]),
    (Unit::Month, &["mon", "mons", "month", "months"]),
    (Unit::Years(1), &["y", "yr", "yrs", "year", "years"]),
    (Unit::Years(10), &["dec", "decs", "decade", "decades"]),
    (Unit::Years(100), &["c", "cent", "century", "centuries"]),
    (Unit::Years(1000), &["mil", "mils", "millennium", "millennia"]),
];

pub fn parse_interval(text: &str) -> Result<IntervalMonthDayNano> {
    let mut parts = IntervalParts::default();
    let read = match text.strip_prefix('P') {
        Some(iso) => parts.read_iso(Cursor(iso)),
        None => parts.read_words(Cursor(text)),
    };
    read.and_then(|()| parts.finish()).map_err(|error| error.into_error(text, PgType::Interval))
}

/// A signed number, with its fraction kept separately so that large whole numbers stay exact.
#[derive(Clone, Copy)]
struct Amount {
    whole: i128,
    fraction: f64,
}

impl Amount {
    fn whole(whole: i64) -> Self {
        Self { whole: whole.into(), fraction: 0.0 }
    }

    fn read(sign: i64, digits: &str, cursor: &mut Cursor) -> Result<Self, ParseError> {
        let whole = if digits.is_empty() && cursor.peek() == Some(b'.') { "0" } else { digits };
        let whole = (sign * number(whole)?).into();
        Ok(Self { whole, fraction: sign as f64 * cursor.fraction() })
    }
}

#[derive(Default)]
struct IntervalParts {
    months: i128,
    days: i128,
    micros: i128,
    seen: Vec<Unit>,
}

impl IntervalParts {
    fn read_words(&mut self, mut cursor: Cursor) -> Result<(), ParseError> {
        let is_blank = |byte: u8| byte.is_ascii_whitespace() || byte == b'@' || byte == b',';
        loop {
            cursor.take(is_blank);
            if cursor.0.trim_ascii_end().eq_ignore_ascii_case("ago") {
                (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
                return Ok(());
            }
            if cursor.peek().is_none() {
                return Ok(());
            }
            let sign = read_sign(&mut cursor);
            let digits = cursor.digits();
            if cursor.peek() == Some(b':') {
                self.add(Amount::whole(sign * cursor.clock(digits)?), Unit::Micros(1))?;
                self.add(Amount::whole(0), Unit::Micros(HOUR))?;
                self.add(Amount::whole(0), Unit::Micros(MINUTE))?;
                self.add(Amount::whole(0), Unit::Micros(SECOND))?;
            } else if cursor.eat(b'-') {
                let months = Some(number(cursor.digits())?).filter(|months| *months < 12);
                if !cursor.peek().is_none_or(is_blank) {
                    return Err(ParseError::Syntax);
                }
                self.add(Amount::whole(sign * number(digits)?), Unit::Years(1))?;
                self.add(Amount::whole(sign * months.ok_or(ParseError::Range)?), Unit::Month)?;
            } else {
                let amount = Amount::read(sign, digits, &mut cursor)?;
                cursor.take(is_blank);
                self.add(amount, read_unit(&mut cursor)?)?;
            }
        }
    }

    fn read_iso(&mut self, mut cursor: Cursor) -> Result<(), ParseError> {
        let mut in_time = false;
        while cursor.peek().is_some() {
            if cursor.eat(b'T') {
                in_time = true;
                continue;
            }
            let sign = read_sign(&mut cursor);
            let amount = Amount::read(sign, cursor.digits(), &mut cursor)?;
            let units: &[(u8, Unit)] = match in_time {
                false => &[
                    (b'Y', Unit::Years(1)),
                    (b'M', Unit::Month),
                    (b'W', Unit::Days(7)),
                    (b'D', Unit::Days(1)),
                ],
                true => &[
                    (b'H', Unit::Micros(HOUR)),
                    (b'M', Unit::Micros(MINUTE)),
                    (b'S', Unit::Micros(SECOND)),
                ],
            };
            let unit = units.iter().find(|(letter, _)| cursor.eat(*letter));
            self.add(amount, unit.ok_or(ParseError::Syntax)?.1)?;
        }
        Ok(())
    }

    /// A fraction carries over into smaller units, at 30 days to the month and 24 hours to the day.
    fn add(&mut self, Amount { whole, fraction }: Amount, unit: Unit) -> Result<(), ParseError> {
        if self.seen.contains(&unit) {
            return Err(ParseError::Syntax);
        }
        self.seen.push(unit);
        let scaled = |by: i64| whole * i128::from(by) + rounded(fraction * by as f64);
        match unit {
            Unit::Years(years) => self.months += scaled(12 * years),
            Unit::Micros(micros) => self.micros += scaled(micros),
            Unit::Month => {
                self.months += whole;
                self.add_days(fraction * 30.0);
            }
            Unit::Days(days) => {
                self.days += whole * i128::from(days);
                self.add_days(fraction * days as f64);
            }
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.micros += rounded(days.fract() * DAY as f64);
    }

    fn finish(&self) -> Result<IntervalMonthDayNano, ParseError> {
        match (self.months.try_into(), self.days.try_into(), (self.micros * 1000).try_into()) {
            _ if self.seen.is_empty() => Err(ParseError::Syntax),
            (Ok(months), Ok(days), Ok(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
            _ => Err(ParseError::Range),
        }
    }
}

fn rounded(value: f64) -> i128 {
    value.round_ties_even() as i128
}

fn read_sign(cursor: &mut Cursor) -> i64 {
    let negative = !cursor.eat(b'+') && cursor.eat(b'-');
    cursor.take(|byte| byte == b' ');
    if negative { -1 } else { 1 }
}

/// A number without a unit is seconds at the end, and days before a clock time.
fn read_unit(cursor: &mut Cursor) -> Result<Unit, ParseError> {
    let word = cursor.take(|byte| byte.is_ascii_alphabetic());
    if word.is_empty() {
        return match cursor.0.split_ascii_whitespace().next() {
            None => Ok(Unit::Micros(SECOND)),
            Some(next) if next.contains(':') => Ok(Unit::Days(1)),
            Some(_) => Err(ParseError::Syntax),
        };
    }
    let named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    UNITS.iter().find(|(_, names)| named(names)).map(|(unit, _)| *unit).ok_or(ParseError::Syntax)
}

/// Writes an interval. A positive part that follows a negative one shows its sign.
pub(super) fn write_interval(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    let start = out.len();
    let mut after_negative = false;
    let mut begin_part = |value: i64, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if value < 0 || after_negative {
            out.push(if value < 0 { b'-' } else { b'+' });
        }
        after_negative = value < 0;
    };
    for (value, unit) in [(months / 12, " year"), (months % 12, " mon"), (days, " day")] {
        if value != 0 {
            begin_part(value.into(), out);
            write_integer(value.unsigned_abs(), out);
            out.extend_from_slice(unit.as_bytes());
            out.extend((value != 1).then_some(b's'));
        }
    }
    let micros = nanoseconds / 1000;
    if micros != 0 || out.len() == start {
        begin_part(micros, out);
        write_time(micros, out);
    }
}
