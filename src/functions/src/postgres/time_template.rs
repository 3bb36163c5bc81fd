//! `to_char`, `to_timestamp` and `to_date`: times by a template such as `YYYY-MM-DD HH24:MI`.

use chrono::{Datelike, NaiveDate, Offset, TimeZone, Weekday};
use skein_base::codec::Zone;

use super::calendar::*;
use super::interval::Span;
use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "to_char"(time: Timestamptz, template: Text) -> Text { let mut last = Memo::new() } =
        print_time(last.get(template, parts)?, time, Some(call.zone))?;
    "to_char"(time: Timestamp, template: Text) -> Text { let mut last = Memo::new() } =
        print_time(last.get(template, parts)?, time, None)?;
    "to_char"(span: Interval, template: Text) -> Text { let mut last = Memo::new() } =
        print(last.get(template, parts)?, &TimeValue::Span(span.into()))?;
    "to_timestamp"(text: Text, template: Text) -> Timestamptz { let mut last = Memo::new() } =
        read(last.get(template, parts)?, text)?.instant(text, call.zone)?;
    "to_date"(text: Text, template: Text) -> Date { let mut last = Memo::new() } =
        read(last.get(template, parts)?, text)?.date(text)?.to_epoch_days();
};

/// The field names of a template, each listed before any that is a prefix of it. A field that
/// prints a word follows the template's case.
const FIELDS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 HH24 \
    HH12 HH IDDD ID IW IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM \
    TZ US WW W Y,YYY YYYY YYY YY Y";

const MONTHS: &str = "January February March April May June July August September October \
    November December";
const DAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
const ROMAN_MONTHS: &str = "I II III IV V VI VII VIII IX X XI XII";

enum TemplateItem {
    Literal(char),
    Field(Field),
}

struct Field {
    name: &'static str,
    case: fn(&str) -> String,
    /// Whether the field has the prefix `FM`, which turns padding off.
    is_fill_mode: bool,
    /// The case of the ordinal suffix, if the field is followed by `th` or `TH`.
    ordinal: Option<fn(&str) -> String>,
}

fn parts(template: &str) -> Result<Vec<TemplateItem>> {
    let (mut parts, mut rest, mut is_quoted) = (Vec::new(), template, false);
    loop {
        if !is_quoted && let Some((field, after)) = field_at(rest) {
            parts.push(TemplateItem::Field(field));
            rest = after;
            continue;
        }
        let mut chars = rest.chars();
        match chars.next() {
            None => return Ok(parts),
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || chars.as_str().starts_with('"') => {
                parts.extend(chars.next().map(TemplateItem::Literal));
            }
            Some(c) => parts.push(TemplateItem::Literal(c)),
        }
        rest = chars.as_str();
    }
}

fn field_at(template: &str) -> Option<(Field, &str)> {
    let prefix = ["FM", "fm", "TM", "tm", "FX", "fx"].iter().find(|p| template.starts_with(**p));
    let rest = &template[prefix.map_or(0, |prefix| prefix.len())..];
    let (name, case) = FIELDS.split(' ').find_map(|name| {
        let written =
            rest.get(..name.len()).filter(|written| written.eq_ignore_ascii_case(name))?;
        let case: fn(&str) -> String = match written {
            _ if written == name => str::to_uppercase,
            "Month" | "Mon" | "Day" | "Dy" => str::to_owned,
            _ if written == name.to_lowercase() => str::to_lowercase,
            _ => return None,
        };
        Some((name, case))
    })?;
    let rest = &rest[name.len()..];
    let ordinal: Option<fn(&str) -> String> = match rest.get(..2) {
        Some("TH") => Some(str::to_uppercase),
        Some("th") => Some(str::to_owned),
        _ => None,
    };
    let is_fill_mode = prefix.is_some_and(|prefix| !prefix.eq_ignore_ascii_case("fx"));
    Some((
        Field { name, case, is_fill_mode, ordinal },
        &rest[if ordinal.is_some() { 2 } else { 0 }..],
    ))
}

enum TimeValue {
    Time { date: NaiveDate, of_day: i64, instant: Option<(i64, Zone)> },
    Span(Span),
}

/// What a field shows, and the width that it is padded to.
enum FieldValue {
    Number(i64, usize),
    Word(String, usize),
}

fn print_time(parts: &[TemplateItem], time: i64, zone: Option<Zone>) -> Result<Option<String>> {
    if is_infinite(time) {
        return Ok(None);
    }
    let clock = zone.map_or(time, |zone| zone.to_local(time));
    let (date, of_day) = (date_of(clock)?, clock.rem_euclid(DAY));
    print(parts, &TimeValue::Time { date, of_day, instant: zone.map(|zone| (time, zone)) })
}

fn print(parts: &[TemplateItem], subject: &TimeValue) -> Result<Option<String>> {
    let mut out = String::new();
    for part in parts {
        let field = match part {
            TemplateItem::Field(field) => field,
            TemplateItem::Literal(c) => {
                out.push(*c);
                continue;
            }
        };
        let padding = |width| if field.is_fill_mode { 0 } else { width };
        match subject.show(field.name)? {
            FieldValue::Word(word, width) => {
                out += &format!("{:1$}", (field.case)(&word), padding(width))
            }
            FieldValue::Number(number, width) => {
                out += &format!("{number:00$}", padding(width + usize::from(number < 0)));
                out.extend(field.ordinal.map(|case| case(ordinal_suffix(number))));
            }
        }
    }
    Ok((!parts.is_empty()).then_some(out))
}

pub(super) fn ordinal_suffix(number: i64) -> &'static str {
    match (number.abs() % 100, number.abs() % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

fn word(words: &'static str, index: u32) -> &'static str {
    words.split(' ').nth(index as usize).unwrap_or_default()
}

/// A year in as many digits as its field has letters.
fn year_digits(year: i64, name: &str) -> FieldValue {
    FieldValue::Number(
        if name.len() == 4 { year } else { year % 10_i64.pow(name.len() as u32) },
        name.len(),
    )
}

impl TimeValue {
    fn show(&self, name: &str) -> Result<FieldValue> {
        use FieldValue::*;
        let (Self::Time { of_day: micros, .. } | Self::Span(Span { micros, .. })) = *self;
        let fraction = |places: u32| {
            Word(format!("{:01$}", micros % SECOND / 10_i64.pow(6 - places), places as usize), 0)
        };
        let is_pm = micros / HOUR % 24 >= 12;
        Ok(match (name, self) {
            ("HH24", _) => Number(micros / HOUR, 2),
            ("HH12" | "HH", _) => {
                Number(if micros / HOUR % 12 == 0 { 12 } else { micros / HOUR % 12 }, 2)
            }
            ("MI", _) => Number(micros % HOUR / MINUTE, 2),
            ("SS", _) => Number(micros % MINUTE / SECOND, 2),
            ("SSSS" | "SSSSS", _) => Number(micros / SECOND, 0),
            ("MS", _) => fraction(3),
            ("US", _) => fraction(6),
            _ if let Some(Ok(places)) = name.strip_prefix("FF").map(str::parse) => fraction(places),
            ("AM" | "PM", _) => Word(if is_pm { "PM" } else { "AM" }.into(), 0),
            ("A.M." | "P.M.", _) => Word(if is_pm { "P.M." } else { "A.M." }.into(), 0),
            ("OF" | "TZ" | "TZH" | "TZM", Self::Time { instant, .. }) => {
                Word(show_zone(name, *instant), 0)
            }
            (_, Self::Time { date, .. }) => show_date(name, *date),
            ("YYYY" | "YYY" | "YY" | "Y", Self::Span(span)) => {
                year_digits((span.months / 12).into(), name)
            }
            ("MM", Self::Span(span)) => Number((span.months % 12).into(), 2),
            ("DD", Self::Span(span)) => Number(span.days.into(), 2 - usize::from(span.days < 0)),
            _ => bail!(InvalidDatetimeFormat, "an interval has no field {name}"),
        })
    }
}

fn show_date(name: &str, date: NaiveDate) -> FieldValue {
    use FieldValue::*;
    let number = |value: u32, width| Number(value.into(), width);
    let (is_ad, year) = date.year_ce();
    let (weekday, week) = (date.weekday(), date.iso_week());
    match name {
        "YYYY" | "YYY" | "YY" | "Y" => year_digits(year.into(), name),
        "IYYY" | "IYY" | "IY" | "I" => year_digits(week.year().into(), name),
        "Y,YYY" => Word(format!("{},{:03}", year / 1000, year % 1000), 0),
        "CC" => Number(i64::from(year.div_ceil(100)) * if is_ad { 1 } else { -1 }, 2),
        "AD" | "BC" => Word(if is_ad { "AD" } else { "BC" }.into(), 0),
        "A.D." | "B.C." => Word(if is_ad { "A.D." } else { "B.C." }.into(), 0),
        "Q" => number(date.quarter(), 0),
        "MM" => number(date.month(), 2),
        "MONTH" => Word(word(MONTHS, date.month0()).into(), 9),
        "MON" => Word(word(MONTHS, date.month0())[..3].into(), 0),
        "RM" => Word(word(ROMAN_MONTHS, date.month0()).into(), 4),
        "WW" => number(date.ordinal0() / 7 + 1, 2),
        "W" => number(date.day0() / 7 + 1, 0),
        "IW" => number(week.week(), 2),
        "DDD" => number(date.ordinal(), 3),
        "IDDD" => number(week.week0() * 7 + weekday.number_from_monday(), 3),
        "DD" => number(date.day(), 2),
        "D" => number(weekday.number_from_sunday(), 0),
        "ID" => number(weekday.number_from_monday(), 0),
        "DAY" => Word(word(DAYS, weekday.num_days_from_sunday()).into(), 9),
        "DY" => Word(word(DAYS, weekday.num_days_from_sunday())[..3].into(), 0),
        _ => Number(i64::from(date.to_epoch_days()) + JULIAN_1970, 0),
    }
}

fn show_zone(name: &str, instant: Option<(i64, Zone)>) -> String {
    let utc_offset = instant.map_or(0, |(time, zone)| zone.offset_at(time));
    let hours = format!("{}{:02}", if utc_offset < 0 { '-' } else { '+' }, utc_offset.abs() / 3600);
    let minutes = format!("{:02}", utc_offset.abs() / 60 % 60);
    match (name, instant) {
        ("TZ", None) => String::new(),
        ("TZ", Some((time, Zone::Named(zone)))) => match zone.timestamp_micros(time).single() {
            Some(time) if time.offset().fix().local_minus_utc() == utc_offset => {
                time.offset().to_string()
            }
            _ => hours,
        },
        ("TZM", _) => minutes,
        _ if name == "TZH" || utc_offset % 3600 == 0 => hours,
        _ => format!("{hours}:{minutes}"),
    }
}

/// The fields found in a text.
#[derive(Default)]
struct ParsedFields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    iso_week: Option<i64>,
    iso_day: Option<i64>,
    julian: Option<i64>,
    hour: i64,
    minute: i64,
    second: i64,
    micros: i64,
    /// On a twelve-hour clock, whether it is after noon.
    is_pm: Option<bool>,
    utc_offset: Option<i64>,
}

fn read(parts: &[TemplateItem], text: &str) -> Result<ParsedFields> {
    let (mut found, mut rest) = (ParsedFields::default(), text);
    for (index, part) in parts.iter().enumerate() {
        match part {
            _ if rest.is_empty() => break,
            TemplateItem::Field(field) => {
                let is_last_number = !matches!(parts.get(index + 1),
                    Some(TemplateItem::Field(next)) if !is_word(next.name));
                rest =
                    found.take(field, rest.trim_start(), field.is_fill_mode || is_last_number)?;
                rest =
                    if field.ordinal.is_some() { rest.get(2..).unwrap_or_default() } else { rest };
            }
            TemplateItem::Literal(c) if c.is_alphanumeric() => {
                rest = rest.strip_prefix(|_| true).unwrap_or(rest)
            }
            TemplateItem::Literal(_) => {
                // A separator stands for any separator, or for none, but a zone keeps its sign.
                let is_before_zone =
                    matches!(parts.get(index + 1), Some(TemplateItem::Field(f)) if f.name == "TZH");
                let is_separator =
                    |c: char| !(c.is_alphanumeric() || is_before_zone && "+-".contains(c));
                rest = rest.strip_prefix(is_separator).unwrap_or(rest);
            }
        }
    }
    Ok(found)
}

fn is_word(name: &str) -> bool {
    matches!(name, "MONTH" | "MON" | "DAY" | "DY" | "AM" | "PM" | "A.M." | "P.M." | "TZH")
}

/// Which of some words, cut to `length`, a text begins with, and the rest of the text.
fn take_word<'a>(words: &str, length: usize, text: &'a str) -> Option<(i64, &'a str)> {
    words.split(' ').zip(1..).find_map(|(word, number)| {
        let word = &word[..length.min(word.len())];
        let (start, rest) = text.split_at_checked(word.len())?;
        start.eq_ignore_ascii_case(word).then_some((number, rest))
    })
}

impl ParsedFields {
    /// Reads one field. A number runs to its last digit, unless another follows it directly.
    fn take<'a>(&mut self, field: &Field, text: &'a str, is_unbounded: bool) -> Result<&'a str> {
        let name = field.name;
        let invalid = || error!(InvalidDatetimeFormat, "invalid value \"{text}\" for \"{name}\"");
        let (words, length) = match name {
            "MONTH" | "MON" => (MONTHS, if name == "MON" { 3 } else { 9 }),
            "DAY" | "DY" => (DAYS, if name == "DY" { 3 } else { 9 }),
            "AM" | "PM" => ("AM PM", 2),
            "A.M." | "P.M." => ("A.M. P.M.", 4),
            _ => ("", 0),
        };
        if length > 0 {
            let (number, rest) = take_word(words, length, text).ok_or_else(invalid)?;
            match words {
                MONTHS => self.month = Some(number),
                DAYS => {}
                _ => self.is_pm = Some(number == 2),
            }
            return Ok(rest);
        }
        let unsigned = text.strip_prefix(['+', '-']).filter(|_| name == "TZH").unwrap_or(text);
        let width = match name {
            _ if is_unbounded => 9,
            "MS" => 3,
            "US" => 6,
            "HH24" | "HH12" | "TZH" | "TZM" => 2,
            "ID" => 1,
            _ => name.len(),
        };
        let digits = unsigned.bytes().take(width).take_while(u8::is_ascii_digit).count();
        let number = unsigned[..digits].parse().map_err(|_| invalid())?;
        self.set(name, number, digits as u32, text.starts_with('-'))?;
        Ok(&unsigned[digits..])
    }

    fn set(&mut self, name: &str, number: i64, digits: u32, is_negative: bool) -> Result<()> {
        match name {
            // A short year is the one nearest to 2020.
            "YY" | "YYY" | "Y" if digits < 4 => {
                let centuries = [(70, 2000), (100, 1900), (520, 2000), (1000, 1000)];
                self.year =
                    centuries.iter().find(|(below, _)| number < *below).map(|(_, c)| number + c);
            }
            "YYYY" | "YYY" | "YY" | "Y" | "IYYY" => self.year = Some(number),
            "MM" => self.month = Some(number),
            "DD" => self.day = Some(number),
            "DDD" => self.day_of_year = Some(number),
            "WW" => self.day_of_year = Some(number * 7 - 6),
            "IW" => self.iso_week = Some(number),
            "ID" => self.iso_day = Some(number),
            "J" => self.julian = Some(number),
            "Q" | "D" => {}
            "HH24" => self.hour = number,
            "HH12" | "HH" => (self.hour, self.is_pm) = (number, self.is_pm.or(Some(false))),
            "MI" => self.minute = number,
            "SS" => self.second = number,
            "SSSS" | "SSSSS" => {
                (self.hour, self.minute, self.second) =
                    (number / 3600, number / 60 % 60, number % 60)
            }
            "MS" | "US" | "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => {
                let places = if name == "MS" { digits.min(3) } else { digits.min(6) };
                self.micros = number * 10_i64.pow(6 - places);
            }
            // An extra second carries the sign, because the hours may be zero.
            "TZH" => self.utc_offset = Some((number * 3600 + 1) * if is_negative { -1 } else { 1 }),
            "TZM" => {
                self.utc_offset = self
                    .utc_offset
                    .or(Some(1))
                    .map(|utc_offset| utc_offset + utc_offset.signum() * number * 60)
            }
            _ => bail!(FeatureNotSupported, "the field {name} is supported only in to_char"),
        }
        Ok(())
    }

    fn date(&self, text: &str) -> Result<NaiveDate> {
        let year = self.year.unwrap_or(0) as i32;
        let [month, day] = [self.month, self.day].map(|field| field.unwrap_or(1).max(1) as u32);
        let date = match (self.julian, self.iso_week, self.day_of_year) {
            (Some(julian), ..) => NaiveDate::from_epoch_days((julian - JULIAN_1970) as i32),
            (_, Some(week), _) => {
                Weekday::try_from((self.iso_day.unwrap_or(1) - 1).clamp(0, 7) as u8)
                    .ok()
                    .and_then(|weekday| NaiveDate::from_isoywd_opt(year, week as u32, weekday))
            }
            (.., Some(ordinal)) => NaiveDate::from_yo_opt(year, ordinal as u32),
            _ => NaiveDate::from_ymd_opt(year, month, day),
        };
        date.ok_or_else(|| field_overflow(text))
    }

    fn instant(&self, text: &str, zone: Zone) -> Result<i64> {
        let hour = match self.is_pm {
            Some(is_pm) if (1..=12).contains(&self.hour) => self.hour % 12 + 12 * i64::from(is_pm),
            Some(_) => {
                bail!(InvalidDatetimeFormat, "hour {} is invalid for the 12-hour clock", self.hour)
            }
            None => self.hour,
        };
        let is_east_valid = self.utc_offset.is_none_or(|utc_offset| utc_offset.abs() < 16 * 3600);
        if hour > 23
            || self.minute > 59
            || self.second > 59
            || self.micros >= SECOND
            || !is_east_valid
        {
            return Err(field_overflow(text));
        }
        let of_day = hour * HOUR + self.minute * MINUTE + self.second * SECOND + self.micros;
        let zone = self
            .utc_offset
            .map_or(zone, |utc_offset| Zone::fixed((utc_offset - utc_offset.signum()) as i32));
        Ok(zone.to_utc(start_of(self.date(text)?) + of_day))
    }
}

fn field_overflow(text: &str) -> Error {
    error!(DatetimeFieldOverflow, "date/time field value out of range: \"{text}\"")
}
