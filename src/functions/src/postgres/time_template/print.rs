//! Prints a time or an interval by a template.

use chrono::{Datelike, NaiveDate};
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};

use self::FieldValue::{Digits, Number, Word};
use super::{DAYS, Field, MONTHS, ROMAN_MONTHS, TemplateItem, ordinal_suffix};
use crate::postgres::calendar::*;
use crate::postgres::interval::Span;

/// What a field shows.
enum FieldValue {
    /// With the width that it is padded to.
    Number(i64, usize),
    /// A number that is spelled out, and that `FM` leaves as it is.
    Digits(i64, String),
    Word(String, usize),
}

/// A number that is padded to `digits`, besides its sign.
fn signed(number: i64, digits: usize) -> FieldValue {
    Number(number, digits + usize::from(number < 0))
}

pub(super) fn print_time(
    parts: &[TemplateItem],
    time: i64,
    zone: Option<Zone>,
) -> Result<Option<String>> {
    if is_infinite(time) {
        return Ok(None);
    }
    let clock = zone.map_or(time, |zone| zone.to_local(time));
    let (date, of_day) = (date_of(clock)?, clock.rem_euclid(DAY));
    print(parts, |field| {
        Ok(match field.name {
            "OF" | "TZ" | "TZH" | "TZM" => Word(show_zone(field, time, zone), 0),
            name => show_clock(name, of_day).unwrap_or_else(|| show_date(name, date)),
        })
    })
}

pub(super) fn print_interval(parts: &[TemplateItem], span: Span) -> Result<Option<String>> {
    print(parts, |field| {
        show_clock(field.name, span.micros).map_or_else(|| show_span(field.name, span), Ok)
    })
}

fn print(
    parts: &[TemplateItem],
    show: impl Fn(&Field) -> Result<FieldValue>,
) -> Result<Option<String>> {
    let mut out = String::new();
    for part in parts {
        let field = match part {
            TemplateItem::Field(Field { name: "FX", .. }) => continue,
            TemplateItem::Field(field) => field,
            TemplateItem::Literal(c) | TemplateItem::Separator(c) => {
                out.push(*c);
                continue;
            }
        };
        let padding = |width| if field.is_fill_mode { 0 } else { width };
        let (text, number) = match show(field)? {
            Word(word, width) => (format!("{:1$}", (field.case)(&word), padding(width)), None),
            Number(number, width) => (format!("{number:00$}", padding(width)), Some(number)),
            Digits(number, digits) => (digits, Some(number)),
        };
        out += &text;
        out.extend(field.ordinal.zip(number).map(|(case, number)| case(ordinal_suffix(number))));
    }
    Ok((!parts.is_empty()).then_some(out))
}

/// A field of a time of day or of a length of time, if `name` is one.
fn show_clock(name: &str, micros: i64) -> Option<FieldValue> {
    let fraction = |places: u32| {
        let fraction = micros % SECOND / 10_i64.pow(6 - places);
        Digits(fraction, format!("{fraction:00$}", places as usize))
    };
    let hours = micros / HOUR;
    let is_pm = hours % 24 >= 12;
    Some(match name {
        "HH24" => signed(hours, 2),
        "HH12" | "HH" => {
            Number(if hours % 12 == 0 { 12 } else { hours % 12 }, 2 + usize::from(hours < 0))
        }
        "MI" => signed(micros % HOUR / MINUTE, 2),
        "SS" => signed(micros % MINUTE / SECOND, 2),
        "SSSS" | "SSSSS" => Number(micros / SECOND, 0),
        "MS" => fraction(3),
        "US" => fraction(6),
        "AM" | "PM" => Word(if is_pm { "PM" } else { "AM" }.into(), 0),
        "A.M." | "P.M." => Word(if is_pm { "P.M." } else { "A.M." }.into(), 0),
        _ => fraction(name.strip_prefix("FF")?.parse().ok()?),
    })
}

/// A year in as many digits as its field has letters.
fn show_year(name: &str, year: i64) -> FieldValue {
    let width = name.len() + usize::from(year < 0);
    match name.len() {
        5 => Digits(year, format!("{},{:03}", year / 1000, year % 1000)),
        4 => Number(year, width),
        1 => Number(year % 10, 0),
        digits => Number(year % 10_i64.pow(digits as u32), width),
    }
}

fn show_date(name: &str, date: NaiveDate) -> FieldValue {
    let number = |value: u32, width| Number(value.into(), width);
    let (is_ad, year) = date.year_ce();
    let (weekday, week, month) = (date.weekday(), date.iso_week(), date.month0() as usize);
    let day_name = DAYS[weekday.num_days_from_sunday() as usize];
    match name {
        "Y,YYY" | "YYYY" | "YYY" | "YY" | "Y" => show_year(name, year.into()),
        // The year before 1 AD is 1 BC.
        "IYYY" | "IYY" | "IY" | "I" => show_year(name, week.year().max(1 - week.year()).into()),
        "CC" => signed(i64::from(year.div_ceil(100)) * if is_ad { 1 } else { -1 }, 2),
        "AD" | "BC" => Word(if is_ad { "AD" } else { "BC" }.into(), 0),
        "A.D." | "B.C." => Word(if is_ad { "A.D." } else { "B.C." }.into(), 0),
        "Q" => number(date.quarter(), 0),
        "MM" => number(date.month(), 2),
        "MONTH" => Word(MONTHS[month].into(), 9),
        "MON" => Word(MONTHS[month][..3].into(), 0),
        "RM" => Word(ROMAN_MONTHS[month].into(), 4),
        "WW" => number(date.ordinal0() / 7 + 1, 2),
        "W" => number(date.day0() / 7 + 1, 0),
        "IW" => number(week.week(), 2),
        "DDD" => number(date.ordinal(), 3),
        "IDDD" => number(week.week0() * 7 + weekday.number_from_monday(), 3),
        "DD" => number(date.day(), 2),
        "D" => number(weekday.number_from_sunday(), 0),
        "ID" => number(weekday.number_from_monday(), 0),
        "DAY" => Word(day_name.into(), 9),
        "DY" => Word(day_name[..3].into(), 0),
        _ => Number(i64::from(date.to_epoch_days()) + JULIAN_1970, 0),
    }
}

fn show_span(name: &str, span: Span) -> Result<FieldValue> {
    let (months, days) = (i64::from(span.months), i64::from(span.days));
    Ok(match name {
        "Y,YYY" | "YYYY" | "YYY" | "YY" | "Y" => show_year(name, months / 12),
        "CC" => signed(months / 1200, 2),
        "Q" if months % 12 == 0 => Word(String::new(), 0),
        "Q" => Number((months % 12 - 1) / 3 + 1, 0),
        "MM" => signed(months % 12, 2),
        "RM" if months == 0 => Word(String::new(), 0),
        // One month back is December.
        "RM" => {
            Word(ROMAN_MONTHS[(months - i64::from(months > 0)).rem_euclid(12) as usize].into(), 4)
        }
        "WW" => Number((months * 30 + days - 1) / 7 + 1, 2),
        "W" => Number((days - 1) / 7 + 1, 0),
        "DDD" => Number(months * 30 + days, 3),
        "DD" => Number(days, 2),
        _ => bail!(InvalidDatetimeFormat, "an interval has no field {name}"),
    })
}

fn show_zone(field: &Field, time: i64, zone: Option<Zone>) -> String {
    let offset = zone.map_or(0, |zone| zone.offset_at(time));
    let sign = if offset < 0 { '-' } else { '+' };
    let (hours, minutes) = (offset.abs() / 3600, offset.abs() / 60 % 60);
    let width = if field.is_fill_mode { 0 } else { 2 };
    match field.name {
        "TZ" => zone.map(|zone| zone.abbreviation_at(time)).unwrap_or_default(),
        "TZH" => format!("{sign}{hours:02}"),
        "TZM" => format!("{minutes:02}"),
        _ if offset % 3600 == 0 => format!("{sign}{hours:0width$}"),
        _ => format!("{sign}{hours:0width$}:{minutes:02}"),
    }
}
