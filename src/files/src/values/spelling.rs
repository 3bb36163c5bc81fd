//! Numbers and dates as people and spreadsheets write them, respelled as PostgreSQL reads them.
//!
//! `1,234` and `01/02/2024` each have two readings. A file's first rows often show which is meant,
//! by a `12,5` or a `31/01/2024`. If neither they nor an option does, the value is refused.

use std::borrow::Cow;
use std::sync::LazyLock;

use bigdecimal::{BigDecimal, ToPrimitive};
use chrono::{DateTime, Month};
use itertools::Itertools;
use regex::Regex;
use skein_base::codec;
use skein_base::error::{Error, error};

use super::money::Amount;
use crate::options::{DateOrder, DecimalMark, ReadOptions};
use crate::rows::{FileRows, RowError, Severity};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

/// Spreadsheets show larger integers with an exponent, and save them without their last digits.
const MAX_EXACT_INTEGER: i64 = 99_999_999_999;

const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// The ways in which programs write times that PostgreSQL refuses or misreads, each with its
/// replacement. It takes `GMT+01:00` to lie west of Greenwich, as POSIX does and no file.
static PRINTED_TIMES: LazyLock<[(Regex, &str); 7]> = LazyLock::new(|| {
    [
        (r"[\u{a0}\u{202f}]| at ", " "),
        (r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ", ""),
        // Java's Date, and C's.
        (r"^([A-Z][a-z]{2} +[0-9]+) ([0-9]+:[0-9:]+(?: \S+)?) ([0-9]{4})$", "$1 $3 $2"),
        // Java's ZonedDateTime, and Go's monotonic clock.
        (r"(Z|[+-][0-9:]+)\[[^\]]+\]$| m=[+-][0-9.]+$", "$1"),
        (r"(?i)([^/a-z])(?:GMT|UTC?) ?([+-][0-9:]+)(?: \(.*\)$)?", "$1$2"),
        (r"( [+-][0-9]{4}) (?:[A-Z][A-Za-z]{1,4}|[+-][0-9]+)$", "$1"),
        (r"(:[0-9]{2}:[0-9]{2}),([0-9])", "$1.$2"),
    ]
    .map(|(pattern, plain)| (Regex::new(pattern).expect("the pattern is valid"), plain))
});

type Respelled<'a> = Result<Cow<'a, str>, Box<RowError>>;

/// How one file writes numbers and dates: its decimal mark and its date order, where known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling {
    pub mark: Option<DecimalMark>,
    order: Option<DateOrder>,
    order_was_given: bool,
    semicolons: bool,
}

impl Spelling {
    /// Takes the decimal mark and date order from the options, or else from the values.
    pub(super) fn detect(
        options: &ReadOptions,
        rows: &FileRows,
        numbers: impl Iterator<Item = impl AsRef<str>>,
        dates: impl Iterator<Item = impl AsRef<str>>,
    ) -> Self {
        let mark = || {
            let marks = numbers.filter_map(|number| only_mark(number.as_ref()));
            marks.find_or_first(|mark| *mark == DecimalMark::Point)
        };
        let order =
            || dates.filter_map(|date| DateParts::split(date.as_ref())?.only_order()).next();
        Self {
            mark: rows.decimal_mark.or(options.decimal_mark).or_else(mark),
            order: options.date_order.or_else(order),
            order_was_given: options.date_order.is_some(),
            semicolons: rows.semicolons,
        }
    }

    /// The spelling of values that a program has printed.
    pub(super) fn plain() -> Self {
        Self { mark: Some(DecimalMark::Point), ..Self::default() }
    }

    pub(super) fn with_points(self) -> Self {
        Self { mark: Some(DecimalMark::Point), ..self }
    }

    /// A day-first and a month-first spelling, one of which reads any date.
    pub(super) fn either_order() -> [Self; 2] {
        [DateOrder::Dmy, DateOrder::Mdy].map(|order| Self {
            order: Some(order),
            order_was_given: true,
            ..Self::default()
        })
    }

    /// Whether a point is the decimal mark, so that `1.234` is a little more than one.
    pub(super) fn has_points(self) -> bool {
        self.mark.map_or(!self.semicolons, |mark| mark == DecimalMark::Point)
    }

    pub(super) fn number(self, text: &str) -> Respelled<'_> {
        let has_points = self.mark == Some(DecimalMark::Point);
        if text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-' || byte == b'.' && has_points)
        {
            return Ok(text.into());
        }
        if let Some(amount) = Amount::parse(text) {
            // In many currencies `1.235` is over a thousand, whatever parts the fields.
            return Ok(Self { semicolons: true, ..self }
                .number(&amount.number)?
                .into_owned()
                .into());
        }
        let [by_point, by_comma] = MARKS.map(|mark| read_number(text, mark));
        let may_be_foreign = self.semicolons || text.contains(',');
        match (self.mark, by_point, by_comma) {
            (_, None, None) => Ok(text.into()),
            (Some(DecimalMark::Point), Some(number), _)
            | (Some(DecimalMark::Comma), _, Some(number)) => Ok(number.into()),
            (Some(_), _, _) => Err(bad(error!(
                InvalidTextRepresentation,
                "\"{text}\" has another decimal mark than the file's other numbers or --decimal-mark"
            ))),
            (None, Some(number), other)
                if !may_be_foreign || other.as_ref().is_none_or(|other| *other == number) =>
            {
                Ok(number.into())
            }
            (None, _, _) => Err(unclear_mark(text)),
        }
    }

    /// Respells an integer, which may also be written as `12.0` or `1.2e3`.
    pub(super) fn integer(self, text: &str) -> Respelled<'_> {
        if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return Ok(text.into());
        }
        if self.mark.is_none()
            && text.contains('.')
            && read_number(text, DecimalMark::Comma).is_some()
        {
            return Err(unclear_mark(text));
        }
        let number = self.number(text)?;
        let exact = codec::parse_numeric(&number).ok().filter(BigDecimal::is_integer);
        match exact.and_then(|exact| exact.to_i64()) {
            Some(whole)
                if text.contains(['e', 'E']) && whole.saturating_abs() > MAX_EXACT_INTEGER =>
            {
                Err(bad(error!(
                    InvalidTextRepresentation,
                    "\"{text}\" has lost digits, as long numbers do in a spreadsheet"
                )))
            }
            Some(whole) => Ok(whole.to_string().into()),
            None => Ok(text.into()),
        }
    }

    /// Respells a date, perhaps with a time, or a Unix time.
    pub(super) fn time(self, text: &str) -> Respelled<'_> {
        match plain_time(text) {
            Cow::Borrowed(text) => self.date(text),
            Cow::Owned(text) => Ok(self.date(&text)?.into_owned().into()),
        }
    }

    fn date(self, text: &str) -> Respelled<'_> {
        if matches!(text.as_bytes(), [b'0'..=b'9', b'0'..=b'9', _, _, b'-', _, _, b'-', ..]) {
            return Ok(text.into());
        }
        match (DateParts::split(text), text.parse::<f64>()) {
            (Some(date), _) => self.iso_date(&date).map(Cow::from).ok_or_else(|| {
                ambiguous(error!(
                    InvalidDatetimeFormat,
                    "the order of day and month in \"{text}\" is not clear; give --date-order dmy or mdy"
                ))
            }),
            (None, Ok(number)) if (0.0..1e6).contains(&number) => Err(bad(error!(
                InvalidDatetimeFormat,
                "\"{text}\" is a number, perhaps a spreadsheet's serial date; save the column as dates"
            ))),
            (None, Ok(_)) => Ok(unix_time(text).map_or(text.into(), Cow::from)),
            (None, Err(_)) => Ok(text.into()),
        }
    }

    fn iso_date(self, date: &DateParts) -> Option<String> {
        let [first, second, third] = date.parts;
        let order = match (first.len(), month_number(first), month_number(second)) {
            (_, Some(_), _) => DateOrder::Mdy,
            (4, _, _) => DateOrder::Ymd,
            (_, _, Some(_)) if self.order != Some(DateOrder::Ymd) => DateOrder::Dmy,
            _ => self
                .order
                .filter(|_| self.order_was_given || third.len() == 4)
                .or(date.fixed_order())?,
        };
        let (year, month, day) = match order {
            DateOrder::Dmy => (third, second, first),
            DateOrder::Mdy => (third, first, second),
            DateOrder::Ymd => (first, second, third),
        };
        let century = match year.len() {
            2 if year < "70" => "20",
            2 => "19",
            _ => "",
        };
        let month = month_number(month).or(month.parse().ok()).unwrap_or(0);
        Some(format!("{century}{year}-{month:02}-{day:0>2} {}", date.clock))
    }
}

pub(super) fn starts_with_weekday(text: &str) -> bool {
    WEEKDAYS.iter().any(|day| text.starts_with(day))
}

/// A time without what [`PRINTED_TIMES`] lists.
pub(super) fn plain_time(text: &str) -> Cow<'_, str> {
    let clock = || text.bytes().skip("2024-03-01T".len());
    let is_plain = !clock().any(|byte| byte == b',' || byte.is_ascii_alphabetic() && byte != b'Z')
        && clock().filter(|byte| *byte == b' ').count() < 2
        && !starts_with_weekday(text);
    let replace =
        |text: String, (printed, plain): &(Regex, &str)| printed.replace_all(&text, *plain).into();
    if is_plain { text.into() } else { PRINTED_TIMES.iter().fold(text.into(), replace).into() }
}

fn bad(error: Error) -> Box<RowError> {
    Box::new(error.into())
}

fn ambiguous(error: Error) -> Box<RowError> {
    Box::new(RowError { severity: Severity::Ambiguous, ..error.into() })
}

fn unclear_mark(text: &str) -> Box<RowError> {
    ambiguous(error!(
        InvalidTextRepresentation,
        "the decimal mark of \"{text}\" is not clear; give --decimal-mark point or comma"
    ))
}

/// The number in plain spelling, if it is well formed with this decimal mark.
fn read_number(text: &str, mark: DecimalMark) -> Option<String> {
    let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (sign, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (text, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let groups: Vec<_> = whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !whole.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let whole = groups.concat();
    let is_number = (groups.len() == 1 || is_grouped)
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        && whole.len() + fraction.len() > 0
        && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok());
    let point = if fraction.is_empty() { "" } else { "." };
    is_number.then(|| [sign, &whole, point, fraction, exponent].concat())
}

/// The numbers that `text` may be, in plain spelling: one for each decimal mark that it fits, or
/// only that of `mark` if it fits that.
pub(super) fn readings(text: &str, mark: Option<DecimalMark>) -> Vec<String> {
    match mark.and_then(|mark| read_number(text, mark)) {
        Some(number) => vec![number],
        None => MARKS.into_iter().filter_map(|mark| read_number(text, mark)).collect(),
    }
}

/// Whether `text` is a finite number under either decimal mark.
pub(super) fn is_number(text: &str) -> bool {
    text.parse().is_ok_and(f64::is_finite)
        || text.starts_with(|c: char| c.is_ascii_digit() || "-−".contains(c))
            && MARKS
                .into_iter()
                .filter_map(|mark| read_number(text, mark)?.parse().ok())
                .any(f64::is_finite)
}

/// The decimal mark of `text`, if it is well formed with only one of the two.
fn only_mark(text: &str) -> Option<DecimalMark> {
    if let Some(Amount { currency, number }) = Amount::parse(text) {
        // No price in these has three decimals after a comma.
        let has_thousands = ["$", "£"].contains(&currency) && number.contains(',');
        return only_mark(&number).or(has_thousands.then_some(DecimalMark::Point));
    }
    MARKS
        .into_iter()
        .filter(|mark| text.contains(['.', ',']) && read_number(text, *mark).is_some())
        .exactly_one()
        .ok()
}

/// Respells a Unix time, whose length tells its unit. `202403011200` is none, but a date without
/// separators.
fn unix_time(text: &str) -> Option<String> {
    let nanos_per_unit = match text.find('.').unwrap_or(text.len()) {
        _ if text.starts_with("20") => return None,
        9 | 10 => 1_000_000_000,
        12 | 13 => 1_000_000,
        16 => 1000,
        19 => 1,
        _ => return None,
    };
    let nanos = codec::parse_numeric(text).ok()? * BigDecimal::from(nanos_per_unit);
    let micros = (nanos.to_i128()? / 1000).try_into().ok()?;
    Some(DateTime::from_timestamp_micros(micros)?.to_rfc3339())
}

fn month_number(name: &str) -> Option<u32> {
    name.parse::<Month>().ok().map(|month| month.number_from_month())
}

/// The three parts of a date as written, and whatever follows them.
pub(super) struct DateParts<'a> {
    parts: [&'a str; 3],
    dotted: bool,
    pub(super) clock: &'a str,
}

impl<'a> DateParts<'a> {
    pub(super) fn split(text: &'a str) -> Option<Self> {
        let mut rest = text;
        let mut part = || {
            rest = rest.trim_start_matches(['-', '/', '.', ',', ' ']);
            let is_word = rest.starts_with(|c: char| c.is_ascii_alphabetic());
            let end =
                rest.find(
                    |c: char| if is_word { !c.is_ascii_alphabetic() } else { !c.is_ascii_digit() },
                );
            let part;
            (part, rest) = rest.split_at(end.unwrap_or(rest.len()));
            let is_part = if is_word {
                month_number(part).is_some()
            } else {
                matches!(part.len(), 1 | 2 | 4)
            };
            is_part.then_some(part)
        };
        let parts = [part()?, part()?, part()?];
        let has_year = parts[0].len() == 4 || matches!(parts[2].len(), 2 | 4);
        let dotted = text.strip_prefix(parts[0])?.starts_with('.');
        // An access log puts a colon between date and time.
        has_year.then(|| Self {
            parts,
            dotted,
            clock: rest.trim_start_matches([' ', ',', 'T', ':']),
        })
    }

    /// Whether the parts are surely a date. `1.2.10` is more likely a version, and `12-05-33` a
    /// code.
    pub(super) fn is_unmistakable(&self) -> bool {
        self.parts.iter().any(|part| part.len() > 2)
    }

    fn day_and_month(&self) -> Option<(u8, u8)> {
        let [first, second, year] = self.parts;
        (year.len() == 4).then_some((first.parse().ok()?, second.parse().ok()?))
    }

    /// The order of day and month, if this date is valid in only one.
    fn only_order(&self) -> Option<DateOrder> {
        match self.day_and_month()? {
            (13.., ..=12) => Some(DateOrder::Dmy),
            (..=12, 13..) => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    /// An order that is right whatever the file's is. Dots are only written day first.
    fn fixed_order(&self) -> Option<DateOrder> {
        let (first, second) = self.day_and_month()?;
        self.only_order().or((self.dotted || first == second).then_some(DateOrder::Dmy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(result: Respelled) -> String {
        result.map_or_else(|fault| format!("{:?}", fault.severity), |text| text.trim().into())
    }

    #[test]
    fn numbers_are_read_by_the_files_mark_or_refused() {
        let texts = ["1,234", "1.234", "1,234.5", "12,5", "−1 234", "1,23,4"];
        let read = |mark, semicolons| {
            texts.map(|text| {
                outcome(Spelling { mark, semicolons, ..Spelling::default() }.number(text))
            })
        };
        assert_eq!(
            read(Some(DecimalMark::Point), true),
            ["1234", "1.234", "1234.5", "Bad", "-1234", "1,23,4"]
        );
        assert_eq!(
            read(Some(DecimalMark::Comma), true),
            ["1.234", "1234", "Bad", "12.5", "-1234", "1,23,4"]
        );
        assert_eq!(
            read(None, false),
            ["Ambiguous", "1.234", "1234.5", "Ambiguous", "-1234", "1,23,4"]
        );
        assert_eq!(read(None, true)[1], "Ambiguous");
        let whole = ["12.0", "1.2e3", "15.000", "1.23457E+18"]
            .map(|text| outcome(Spelling::default().integer(text)));
        assert_eq!(whole, ["12", "1200", "Ambiguous", "Bad"]);
    }

    #[test]
    fn dates_are_read_where_they_have_one_meaning() {
        let read = |text| outcome(Spelling::default().time(text));
        for text in ["2024/3/2", "02.03.2024", "2 March 2024", "Mar 2, 2024", "02-Mar-24"] {
            assert_eq!(read(text), "2024-03-02", "{text}");
        }
        assert_eq!(read("02/Mar/2024:12:00:00 +0530"), "2024-03-02 12:00:00 +0530");
        assert_eq!(read("1709294400.25"), "2024-03-01T12:00:00.250+00:00");
        assert_eq!(
            ["02/03/2024", "13/03/24", "45353"].map(read),
            ["Ambiguous", "Ambiguous", "Bad"]
        );
        let month_first = Spelling { order: Some(DateOrder::Mdy), ..Spelling::default() };
        assert_eq!(outcome(month_first.time("3/2/2024 1:30 PM")), "2024-03-02 1:30 PM");
    }
}
