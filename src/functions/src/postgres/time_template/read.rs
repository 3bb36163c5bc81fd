//! Reads a time by a template.
//!
//! As in PostgreSQL, a field that is zero counts as not given, and the text may end before the
//! template does or go on after it.

use chrono::{Datelike, NaiveDate, TimeDelta, Weekday};
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};

use super::{DAYS, Field, MONTHS, ROMAN_MONTHS, TemplateItem, is_separator};
use crate::postgres::calendar::*;

/// The fields found in a text.
#[derive(Default)]
pub(super) struct ParsedFields<'a> {
    text: &'a str,
    /// Whether the date is by ISO weeks and not by months, once a field has shown which.
    is_iso: Option<bool>,
    century: i64,
    year: i64,
    /// Whether the year is given as `Y` or `YY`, so that a century completes it.
    is_year_short: bool,
    is_bc: i64,
    month: i64,
    week_of_year: i64,
    week_of_month: i64,
    day_of_year: i64,
    day: i64,
    /// From 1, for Monday.
    weekday: i64,
    julian: i64,
    hour: i64,
    is_twelve_hour: bool,
    is_pm: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    millis: i64,
    micros: i64,
    /// The places that `FF1` to `FF6` round the seconds to.
    precision: Option<i32>,
    /// The sign of the offset, or zero if there is none.
    zone_sign: i64,
    zone_hour: i64,
    zone_minute: i64,
}

/// The unread part of a text.
struct Input<'a> {
    text: &'a str,
    rest: &'a str,
    /// After `FX`, spaces count like any other character.
    is_exact: bool,
    /// How many more characters than template items have been skipped since the last field.
    surplus: isize,
}

impl Input<'_> {
    fn skip_spaces(&mut self) {
        if !self.is_exact {
            let rest = self.rest.trim_ascii_start();
            self.surplus += (self.rest.len() - rest.len()) as isize;
            self.rest = rest;
        }
    }

    fn skip_if(&mut self, test: fn(char) -> bool) -> bool {
        self.rest.strip_prefix(test).map(|rest| self.rest = rest).is_some()
    }

    fn invalid(&self, field: &Field) -> Error {
        error!(InvalidDatetimeFormat, "invalid value \"{}\" for \"{}\"", self.rest, field.name)
    }

    /// Reads the longest of some words that the text begins with, and returns its position.
    fn word<'w>(&mut self, field: &Field, words: impl IntoIterator<Item = &'w str>) -> Result<i64> {
        let is_next = |word: &str| {
            self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let found = words.into_iter().zip(0..).filter(|(word, _)| is_next(word));
        let (word, index) =
            found.max_by_key(|(word, _)| word.len()).ok_or_else(|| self.invalid(field))?;
        self.rest = &self.rest[word.len()..];
        Ok(index)
    }

    /// Reads an integer of at most `limit` characters, and returns it with their number.
    fn number(&mut self, field: &Field, limit: usize) -> Result<(i64, usize)> {
        let text = self.rest.trim_ascii_start();
        let sign = usize::from(text.starts_with(['+', '-']));
        let digits = text.bytes().take(limit).skip(sign).take_while(u8::is_ascii_digit).count();
        if digits == 0 {
            return Err(self.invalid(field));
        }
        let (number, rest) = text.split_at(sign + digits);
        let Ok(value) = number.parse::<i32>() else {
            bail!(
                DatetimeFieldOverflow,
                "value for \"{}\" in source string is out of range",
                field.name
            );
        };
        self.rest = rest;
        Ok((value.into(), number.len()))
    }

    /// Reads a field's number. It runs to its last digit, unless digits follow it in the template.
    fn field_number(&mut self, field: &Field, next: Option<&TemplateItem>) -> Result<(i64, usize)> {
        let is_before_digits = match next {
            Some(TemplateItem::Field(next)) => width(next.name).is_some() && next.name != "TZH",
            Some(TemplateItem::Literal(c)) => c.is_ascii_digit(),
            Some(TemplateItem::Separator(_)) | None => false,
        };
        let is_fixed = is_before_digits && !field.is_fill_mode && field.ordinal.is_none();
        let width = width(field.name).filter(|_| is_fixed);
        let (value, length) = self.number(field, width.unwrap_or(usize::MAX))?;
        if let Some(width) = width.filter(|width| length < *width) {
            bail!(
                InvalidDatetimeFormat,
                "field \"{0}\" needs {width} characters of \"{1}\"; write FM{0} if its width varies",
                field.name,
                self.text
            );
        }
        Ok((value, length))
    }
}

/// The number of digits in a numeric field.
fn width(name: &str) -> Option<usize> {
    Some(match name {
        "D" | "ID" | "I" | "J" | "Q" | "W" | "Y" | "FF1" => 1,
        "CC" | "DD" | "HH" | "HH12" | "HH24" | "IW" | "IY" | "MI" | "MM" | "SS" | "TZH" | "TZM"
        | "WW" | "YY" | "FF2" => 2,
        "DDD" | "IDDD" | "IYY" | "MS" | "YYY" | "FF3" => 3,
        "IYYY" | "SSSS" | "YYYY" | "FF4" => 4,
        "SSSSS" | "Y,YYY" | "FF5" => 5,
        "US" | "FF6" => 6,
        _ => return None,
    })
}

/// Whether a field belongs to dates by ISO weeks, if it belongs to only one kind of date.
fn is_iso(name: &str) -> Option<bool> {
    match name {
        "I" | "IY" | "IYY" | "IYYY" | "IW" | "ID" | "IDDD" => Some(true),
        "Y" | "YY" | "YYY" | "YYYY" | "Y,YYY" | "MM" | "MON" | "MONTH" | "RM" | "W" | "WW"
        | "D" | "DD" | "DDD" => Some(false),
        _ => None,
    }
}

fn set(slot: &mut i64, value: i64, field: &Field) -> Result<()> {
    if *slot != 0 && *slot != value {
        bail!(
            InvalidDatetimeFormat,
            "conflicting values for \"{}\" field in formatting string",
            field.name
        );
    }
    *slot = value;
    Ok(())
}

impl<'a> ParsedFields<'a> {
    pub(super) fn read(parts: &[TemplateItem], text: &'a str) -> Result<Self> {
        let mut found = Self { text, ..Self::default() };
        let mut input = Input { text, rest: text, is_exact: false, surplus: 0 };
        for (index, part) in parts.iter().enumerate() {
            if input.rest.is_empty() {
                break;
            }
            if index == 0 && !matches!(part, TemplateItem::Field(_)) {
                input.skip_spaces();
            }
            match part {
                TemplateItem::Field(Field { name: "FX", .. }) => input.is_exact = true,
                TemplateItem::Field(field) => {
                    input.skip_spaces();
                    found.read_field(field, parts.get(index + 1), &mut input)?;
                    input.surplus = 0;
                    input.skip_spaces();
                }
                // A separator stands for any separator, or for none.
                TemplateItem::Separator(_) if !input.is_exact => {
                    input.surplus -= isize::from(!input.skip_if(is_separator));
                }
                TemplateItem::Literal(_) if !input.is_exact && input.surplus > 0 => {
                    input.surplus -= 1
                }
                TemplateItem::Literal(_) | TemplateItem::Separator(_) => {
                    input.skip_if(|_| true);
                }
            }
        }
        Ok(found)
    }

    fn read_field(
        &mut self,
        field: &Field,
        next: Option<&TemplateItem>,
        input: &mut Input,
    ) -> Result<()> {
        if let Some(is_iso) = is_iso(field.name)
            && self.is_iso.replace(is_iso) == Some(!is_iso)
        {
            bail!(InvalidDatetimeFormat, "a template cannot mix Gregorian and ISO week dates");
        }
        self.is_twelve_hour |= matches!(field.name, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let short = |name: &'static str| &name[..3];
        let from_monday = |from_sunday: i64| (from_sunday + 6) % 7 + 1;
        let (slot, value) = match field.name {
            "AM" | "PM" => (&mut self.is_pm, input.word(field, ["AM", "PM"])?),
            "A.M." | "P.M." => (&mut self.is_pm, input.word(field, ["A.M.", "P.M."])?),
            "AD" | "BC" => (&mut self.is_bc, input.word(field, ["AD", "BC"])?),
            "A.D." | "B.C." => (&mut self.is_bc, input.word(field, ["A.D.", "B.C."])?),
            "MONTH" => (&mut self.month, input.word(field, MONTHS)? + 1),
            "MON" => (&mut self.month, input.word(field, MONTHS.map(short))? + 1),
            "RM" => (&mut self.month, input.word(field, ROMAN_MONTHS)? + 1),
            "DAY" => (&mut self.weekday, from_monday(input.word(field, DAYS)?)),
            "DY" => (&mut self.weekday, from_monday(input.word(field, DAYS.map(short))?)),
            "TZ" | "OF" => {
                bail!(FeatureNotSupported, "the field {} is supported only in to_char", field.name)
            }
            _ => return self.read_number(field, next, input),
        };
        set(slot, value, field)
    }

    fn read_number(
        &mut self,
        field: &Field,
        next: Option<&TemplateItem>,
        input: &mut Input,
    ) -> Result<()> {
        let name = field.name;
        if name == "TZH" {
            // A minus may have been skipped as a separator that the template did not ask for.
            let before = &input.text[..input.text.len() - input.rest.len()];
            let is_west = input.rest.starts_with('-')
                || !input.rest.starts_with(['+', ' '])
                    && input.surplus > 0
                    && before.ends_with('-');
            self.zone_sign = if is_west { -1 } else { 1 };
            input.skip_if(|c| "+- ".contains(c));
        }
        let (value, length) = match name {
            "Y,YYY" => {
                let (thousands, _) = input.number(field, usize::MAX)?;
                input.skip_if(|c| c == ',').then_some(()).ok_or_else(|| input.invalid(field))?;
                (thousands * 1000 + input.number(field, 3)?.0, 4)
            }
            _ => input.field_number(field, next)?,
        };
        if field.ordinal.is_some() && !name.starts_with("TZ") {
            input.skip_if(|_| true);
            input.skip_if(|_| true);
        }
        let scaled = |places: usize| value * 10_i64.pow(places.saturating_sub(length) as u32);
        let (slot, value) = match name {
            "CC" => (&mut self.century, value),
            "Y" | "YY" | "YYY" | "I" | "IY" | "IYY" | "YYYY" | "IYYY" | "Y,YYY" => {
                self.is_year_short = name.len() <= 2;
                let is_whole = name.len() >= 4 || length >= 4;
                (&mut self.year, if is_whole { value } else { near_2020(value) })
            }
            "MM" => (&mut self.month, value),
            "WW" | "IW" => (&mut self.week_of_year, value),
            "W" => (&mut self.week_of_month, value),
            "DDD" | "IDDD" => (&mut self.day_of_year, value),
            "DD" => (&mut self.day, value),
            "ID" if (1..=7).contains(&value) => (&mut self.weekday, value),
            "ID" => return Err(self.overflow()),
            "J" => (&mut self.julian, value),
            "HH" | "HH12" | "HH24" => (&mut self.hour, value),
            "MI" => (&mut self.minute, value),
            "SS" => (&mut self.second, value),
            "SSSS" | "SSSSS" => (&mut self.second_of_day, value),
            "MS" => (&mut self.millis, scaled(3)),
            "US" => (&mut self.micros, scaled(6)),
            "TZH" => (&mut self.zone_hour, value),
            "TZM" => {
                self.zone_sign = if self.zone_sign == 0 { 1 } else { self.zone_sign };
                (&mut self.zone_minute, value)
            }
            "Q" | "D" => return Ok(()),
            _ => {
                self.precision = width(name).map(|places| places as i32);
                (&mut self.micros, scaled(6))
            }
        };
        set(slot, value, field)
    }

    fn overflow(&self) -> Error {
        error!(DatetimeFieldOverflow, "date/time field value out of range: \"{}\"", self.text)
    }

    /// The year, of which 0 is 1 BC.
    fn full_year(&self) -> i64 {
        let sign = if self.is_bc == 0 { 1 } else { -1 };
        let (year, century) = (self.year * sign, self.century * sign);
        // The year 00 is the last of its century.
        let in_century = if self.year % 100 == 0 { 100 } else { self.year % 100 };
        match (year, century) {
            (0, 0) => 0,
            (0, 1..) => century * 100 - 99,
            (0, _) => century * 100 + 1,
            (_, 1..) if self.is_year_short => (century - 1) * 100 + in_century,
            (_, ..=-1) if self.is_year_short => (century + 1) * 100 - in_century + 1,
            _ => year + i64::from(year < 0),
        }
    }

    fn date(&self) -> Result<NaiveDate> {
        let is_iso = self.is_iso == Some(true);
        let has_day_of_year = self.day_of_year != 0 || self.week_of_year != 0 && !is_iso;
        if has_day_of_year && (self.full_year(), self.is_bc, self.julian) == (0, 0, 0) {
            bail!(InvalidDatetimeFormat, "cannot calculate day of year without year information");
        }
        let date = if is_iso { self.iso_date() } else { self.gregorian_date() };
        date.ok_or_else(|| self.overflow())
    }

    /// The Julian day if there is one, and otherwise the first day of the year.
    fn base_date(&self) -> Option<NaiveDate> {
        match self.julian {
            0 => NaiveDate::from_yo_opt(self.full_year().try_into().ok()?, 1),
            julian => NaiveDate::from_epoch_days((julian - JULIAN_1970).try_into().ok()?),
        }
    }

    fn iso_date(&self) -> Option<NaiveDate> {
        let base = self.base_date()?;
        let days = match (self.week_of_year, self.weekday, self.day_of_year) {
            (0, _, 0) => return Some(base),
            (0, _, day) => day - 1,
            (week, 0, 0) => (week - 1) * 7,
            (week, weekday, 0) => (week - 1) * 7 + weekday - 1,
            (week, _, day) if (day - 1).div_euclid(7) + 1 == week && day > 0 => day - 1,
            _ => return None,
        };
        let first = NaiveDate::from_isoywd_opt(base.year(), 1, Weekday::Mon)?;
        first.checked_add_signed(TimeDelta::try_days(days)?)
    }

    fn gregorian_date(&self) -> Option<NaiveDate> {
        let base = self.base_date()?;
        let first_day_of = |week: i64| (week != 0).then(|| week * 7 - 6);
        let given = |field: i64| (field != 0).then_some(field);
        let mut month = given(self.month).unwrap_or(base.month().into());
        let mut day =
            first_day_of(self.week_of_month).or(given(self.day)).unwrap_or(base.day().into());
        // The day of the year gives whichever of these is still the first.
        if let Some(ordinal) = first_day_of(self.week_of_year).or(given(self.day_of_year))
            && (month == 1 || day == 1)
        {
            let date = base.with_ordinal(ordinal.try_into().ok()?)?;
            month = if month == 1 { date.month().into() } else { month };
            day = if day == 1 { date.day().into() } else { day };
        }
        NaiveDate::from_ymd_opt(base.year(), month.try_into().ok()?, day.try_into().ok()?)
    }

    fn time_of_day(&self) -> Result<i64> {
        let given_or = |field: i64, other: i64| if field == 0 { other } else { field };
        let mut hour = given_or(self.hour, self.second_of_day / 3600);
        let minute = given_or(self.minute, self.second_of_day / 60 % 60);
        let second = given_or(self.second, self.second_of_day % 60);
        if self.is_twelve_hour {
            if !(1..=12).contains(&hour) {
                bail!(InvalidDatetimeFormat, "hour {hour} is invalid for the 12-hour clock");
            }
            hour = hour % 12 + 12 * self.is_pm;
        }
        match (hour, minute, second, self.millis * 1000 + self.micros) {
            (0..24, 0..60, 0..60, micros @ 0..SECOND) => {
                Ok(hour * HOUR + minute * MINUTE + second * SECOND + micros)
            }
            _ => Err(self.overflow()),
        }
    }

    /// The local time, and the zone if the text has an offset.
    fn local_time(&self) -> Result<(i64, Option<Zone>)> {
        let time = self.time_of_day()? + start_of(self.date()?);
        let (hour @ 0..16, minute @ 0..60) = (self.zone_hour, self.zone_minute) else {
            bail!(
                InvalidTimeZoneDisplacementValue,
                "time zone displacement out of range: \"{}\"",
                self.text
            );
        };
        let offset = (self.zone_sign * (hour * 3600 + minute * 60)) as i32;
        Ok((time, (self.zone_sign != 0).then_some(Zone::fixed(offset))))
    }

    pub(super) fn day(&self) -> Result<i32> {
        Ok(day_of(in_range(Some(self.local_time()?.0))?))
    }

    pub(super) fn instant(&self, zone: Zone) -> Result<i64> {
        let (time, own_zone) = self.local_time()?;
        let instant = in_range(Some(own_zone.unwrap_or(zone).to_utc(time)))?;
        Ok(self.precision.map_or(instant, |places| round_seconds(instant, places, true)))
    }
}

/// The year nearest to 2020 that ends in these digits.
fn near_2020(digits: i64) -> i64 {
    digits
        + match digits {
            70..100 => 1900,
            520.. => 1000,
            _ => 2000,
        }
}
