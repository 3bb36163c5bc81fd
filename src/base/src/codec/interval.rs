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
    (Unit::Years(1000), &["mil", "mils", "millennium", "millenniums", "millennia"]),
];

pub fn parse_interval(text: &str) -> Result<IntervalMonthDayNano> {
    parse_qualified_interval(text, IntervalQualifier::default())
}

/// What may follow the text of an interval in SQL: `DAY`, or `HOUR TO SECOND(2)`.
#[derive(Clone, Copy, Default)]
pub struct IntervalQualifier<'a> {
    pub first: Option<&'a str>,
    /// The unit of a last number that has none. Anything smaller is cut off.
    pub last: Option<&'a str>,
    /// The decimal places that seconds are rounded to.
    pub precision: Option<u64>,
}

pub fn parse_qualified_interval(
    text: &str,
    qualifier: IntervalQualifier,
) -> Result<IntervalMonthDayNano> {
    let parse = || {
        let first = qualifier.first.map(unit_named).transpose()?;
        let last = qualifier.last.map_or(Ok(Unit::Micros(SECOND)), unit_named)?;
        let is_minutes_first = (first, last) == (Some(Unit::Micros(MINUTE)), Unit::Micros(SECOND));
        let mut parts = IntervalParts::default();
        match text.strip_prefix('P') {
            Some(iso) => parts.read_iso(iso)?,
            None => parts.read_words(Cursor(text), last, is_minutes_first)?,
        }
        parts.truncate(last, qualifier.precision.unwrap_or(6).min(6) as u32);
        parts.finish()
    };
    parse().map_err(|error| error.into_error(text, PgType::Interval))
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
        let is_fraction = matches!(cursor.0.as_bytes(), [b'.', b'0'..=b'9', ..]);
        let whole = if digits.is_empty() && is_fraction { "0" } else { digits };
        let whole = (sign * number(whole)?).into();
        Ok(Self { whole, fraction: sign as f64 * cursor.fraction() })
    }

    /// Parses a number of ISO 8601, which may have an exponent.
    fn parse_iso(text: &str) -> Result<Self, ParseError> {
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || "-.".contains(c));
        match text.parse::<f64>() {
            Ok(value) if is_number && value.abs() <= 1e15 => {
                Ok(Self { whole: value as i128, fraction: value.fract() })
            }
            Ok(_) if is_number => Err(ParseError::Range),
            _ => Err(ParseError::Syntax),
        }
    }
}

/// The units of the date or of the time in ISO 8601.
struct IsoUnits {
    /// The letters of `1Y2M3D`.
    letters: &'static [(char, Unit)],
    /// The mark of `0001-02-03`, whose numbers have the first three units.
    mark: char,
    /// The number of digits in `00010203`.
    packed_length: usize,
}

const ISO_DATE: IsoUnits = IsoUnits {
    letters: &[
        ('Y', Unit::Years(1)),
        ('M', Unit::Month),
        ('D', Unit::Days(1)),
        ('W', Unit::Days(7)),
    ],
    mark: '-',
    packed_length: 8,
};

const ISO_TIME: IsoUnits = IsoUnits {
    letters: &[('H', Unit::Micros(HOUR)), ('M', Unit::Micros(MINUTE)), ('S', Unit::Micros(SECOND))],
    mark: ':',
    packed_length: 6,
};

#[derive(Default)]
struct IntervalParts {
    months: i128,
    days: i128,
    micros: i128,
    seen: Vec<Unit>,
}

impl IntervalParts {
    fn read_words(
        &mut self,
        mut cursor: Cursor,
        last: Unit,
        is_minutes_first: bool,
    ) -> Result<(), ParseError> {
        let is_blank = |byte: u8| byte.is_ascii_whitespace() || byte == b'@' || byte == b',';
        // A number without a unit is days if hours follow it, and otherwise must come last.
        let mut bare = None;
        let is_ago = loop {
            cursor.take(is_blank);
            let is_ago = cursor.0.trim_ascii_end().eq_ignore_ascii_case("ago");
            if is_ago || cursor.peek().is_none() {
                break is_ago;
            }
            let sign = read_sign(&mut cursor);
            let digits = cursor.digits();
            let days = bare.take();
            let has_hours = if cursor.peek() == Some(b':') {
                let micros = cursor.clock(digits, is_minutes_first)?.total_micros();
                self.add(Amount::whole(sign * micros), Unit::Micros(1));
                self.note_once([1, 1000, SECOND, MINUTE, HOUR].map(Unit::Micros))?;
                true
            } else if cursor.eat(b'-') {
                let months = Some(number(cursor.digits())?).filter(|months| *months < 12);
                self.add(Amount::whole(sign * number(digits)?), Unit::Years(1));
                self.add_once(Amount::whole(sign * months.ok_or(ParseError::Range)?), Unit::Month)?;
                false
            } else {
                let amount = Amount::read(sign, digits, &mut cursor)?;
                let is_ended = !cursor.take(is_blank).is_empty();
                match cursor.take(|byte| byte.is_ascii_alphabetic()) {
                    "" if cursor.peek().is_none() => {
                        self.add_once(amount, last)?;
                        last == Unit::Micros(HOUR)
                    }
                    "" if is_ended && days.is_none() => {
                        bare = Some(amount);
                        continue;
                    }
                    word => {
                        let unit = unit_named(word)?;
                        self.add_once(amount, unit)?;
                        unit == Unit::Micros(HOUR)
                    }
                }
            };
            // `1h30m` is two parts, but `2024-01-01` is not.
            if days.is_some() && !has_hours || matches!(cursor.peek(), Some(b'-' | b'.' | b':')) {
                return Err(ParseError::Syntax);
            }
            days.map_or(Ok(()), |days| self.add_once(days, Unit::Days(1)))?;
        };
        if is_ago {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        if self.seen.is_empty() { Err(ParseError::Syntax) } else { Ok(()) }
    }

    fn read_iso(&mut self, text: &str) -> Result<(), ParseError> {
        if text.is_empty() {
            return Err(ParseError::Syntax);
        }
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        self.read_iso_part(date, &ISO_DATE)?;
        self.read_iso_part(time, &ISO_TIME)
    }

    fn read_iso_part(&mut self, mut text: &str, units: &IsoUnits) -> Result<(), ParseError> {
        let unit_of = |c| units.letters.iter().find(|(letter, _)| *letter == c).map(|(_, u)| *u);
        let mut in_order = units.letters[..3].iter().map(|(_, unit)| *unit);
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if text.is_empty() || text.ends_with(|c| unit_of(c).is_some()) {
            while let Some((at, unit)) =
                text.char_indices().find_map(|(at, c)| Some((at, unit_of(c)?)))
            {
                self.add(Amount::parse_iso(&text[..at])?, unit);
                text = &text[at + 1..];
            }
        } else if Cursor(unsigned).digits().len() == units.packed_length
            && !unsigned.contains(units.mark)
        {
            let packed = text.parse::<i64>().map_err(|_| ParseError::Syntax)?;
            for (whole, unit) in
                [packed / 10_000, packed / 100 % 100, packed % 100].into_iter().zip(in_order)
            {
                self.add(Amount::whole(whole), unit);
            }
        } else {
            loop {
                // A number's own sign is no mark.
                let mark = text.char_indices().skip(1).find(|(_, c)| *c == units.mark);
                let end = mark.map_or(text.len(), |(at, _)| at);
                self.add(
                    Amount::parse_iso(&text[..end])?,
                    in_order.next().ok_or(ParseError::Syntax)?,
                );
                let Some(rest) = text.get(end + 1..) else { break };
                text = rest;
            }
        }
        Ok(())
    }

    fn note_once(&mut self, units: impl IntoIterator<Item = Unit>) -> Result<(), ParseError> {
        for unit in units {
            if self.seen.contains(&unit) {
                return Err(ParseError::Syntax);
            }
            self.seen.push(unit);
        }
        Ok(())
    }

    fn add_once(&mut self, amount: Amount, unit: Unit) -> Result<(), ParseError> {
        self.add(amount, unit);
        if unit == Unit::Micros(SECOND) && amount.fraction != 0.0 {
            self.note_once([1, 1000].map(Unit::Micros))?;
        }
        self.note_once([unit])
    }

    /// A fraction carries over into smaller units, at 30 days to the month and 24 hours to the day.
    fn add(&mut self, Amount { whole, fraction }: Amount, unit: Unit) {
        match unit {
            Unit::Years(years) => {
                let months = (fraction * years as f64 * 12.0).round_ties_even() as i128;
                self.months += whole * i128::from(12 * years) + months;
            }
            Unit::Micros(micros) => {
                self.micros += whole * i128::from(micros) + rounded(fraction * micros as f64);
            }
            Unit::Month => {
                self.months += whole;
                self.add_days(fraction * 30.0);
            }
            Unit::Days(days) => {
                self.days += whole * i128::from(days);
                self.add_days(fraction * days as f64);
            }
        }
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.micros += rounded(days.fract() * DAY as f64);
    }

    fn truncate(&mut self, last: Unit, precision: u32) {
        match last {
            Unit::Years(_) => (self.months, self.days, self.micros) = (self.months / 12 * 12, 0, 0),
            Unit::Month => (self.days, self.micros) = (0, 0),
            Unit::Days(_) => self.micros = 0,
            Unit::Micros(SECOND) => {
                let step = 10_i128.pow(6 - precision);
                self.micros = (self.micros + self.micros.signum() * (step / 2)) / step * step;
            }
            Unit::Micros(step) => self.micros -= self.micros % i128::from(step),
        }
    }

    fn finish(&self) -> Result<IntervalMonthDayNano, ParseError> {
        let nanos = self.micros.saturating_mul(1000);
        match (self.months.try_into(), self.days.try_into(), nanos.try_into()) {
            (Ok(months), Ok(days), Ok(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
            _ => Err(ParseError::Range),
        }
    }
}

/// Rounds microseconds, with a tie going towards zero.
fn rounded(micros: f64) -> i128 {
    (micros.abs() - 0.5).ceil().copysign(micros) as i128
}

fn read_sign(cursor: &mut Cursor) -> i64 {
    let negative = !cursor.eat(b'+') && cursor.eat(b'-');
    cursor.take(|byte| byte == b' ');
    if negative { -1 } else { 1 }
}

fn unit_named(word: &str) -> Result<Unit, ParseError> {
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
