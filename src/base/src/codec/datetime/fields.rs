//! Gives each token of a date or time its meaning.

use chrono::{Datelike, NaiveDate, TimeDelta};

use super::token::{Keyword, Token, tokens};
use super::{Clock, Cursor, ParseError, number, offset, parse_offset};
use crate::codec::Zone;
use crate::codec::calendar::{DAY, JULIAN_1970};

type Result<T = ()> = std::result::Result<T, ParseError>;

#[derive(Default)]
pub(super) struct DateTimeFields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    /// Whether the year has at most two digits, and so lies between 1970 and 2069.
    is_year_short: bool,
    is_month_named: bool,
    /// Whether `day` counts from the start of the year, as in `1999.008`.
    is_day_of_year: bool,
    is_bc: Option<bool>,
    weekday: Option<()>,
    clock: Option<Clock>,
    is_pm: Option<bool>,
    pub(super) zone: Option<Zone>,
}

fn set_once<T>(field: &mut Option<T>, value: T) -> Result {
    field.replace(value).map_or(Ok(()), |_| Err(ParseError::Syntax))
}

impl DateTimeFields {
    /// With `is_time`, the text is a time of day, though it may begin with a date.
    pub(super) fn read(text: &str, is_time: bool) -> Result<Self> {
        let (mut fields, mut tokens) = (Self::default(), tokens(text).peekable());
        while let Some(token) = tokens.next() {
            let is_before_time = matches!(tokens.peek(), Some(Ok(Token::Time(_))));
            match token? {
                Token::Time(text) => fields.read_time(text)?,
                Token::Offset(sign, digits) => set_once(&mut fields.zone, offset(sign, digits)?)?,
                Token::Number(text) if is_time => fields.read_packed_time(text)?,
                Token::Number(text) => fields.read_number(text)?,
                Token::Joined(text) if is_time && !is_before_time => fields.read_zone(text)?,
                Token::Joined(text) if fields.month.and(fields.day).is_some() => {
                    fields.read_zone(text)?
                }
                Token::Joined(text) => fields.read_date(text)?,
                Token::Word(word) => match (Keyword::find(word), tokens.peek()) {
                    (Some(Keyword::Time), Some(Ok(next))) if is_time || fields.has_date() => {
                        fields.read_after_t(*next)?;
                        tokens.next();
                    }
                    (Some(Keyword::Julian), Some(Ok(Token::Number(day) | Token::Joined(day)))) => {
                        fields.read_julian(day)?;
                        tokens.next();
                    }
                    (Some(Keyword::Month(_) | Keyword::Weekday), _) if is_time => {
                        return Err(ParseError::Syntax);
                    }
                    (Some(keyword), _) => fields.read_keyword(keyword)?,
                    (None, _) => {
                        let zone = Zone::parse(word).map_err(|_| ParseError::Syntax)?;
                        set_once(&mut fields.zone, zone)?;
                    }
                },
            }
        }
        Ok(fields)
    }

    fn has_date(&self) -> bool {
        self.year.and(self.month).and(self.day).is_some()
    }

    fn read_keyword(&mut self, keyword: Keyword) -> Result {
        match keyword {
            Keyword::Month(month) => {
                // In `8 Jan`, the number was taken for the month.
                if !self.is_month_named && self.day.is_none() {
                    self.day = self.month.take();
                }
                self.is_month_named = true;
                set_once(&mut self.month, month)
            }
            Keyword::Weekday => set_once(&mut self.weekday, ()),
            Keyword::Am | Keyword::Pm => set_once(&mut self.is_pm, keyword == Keyword::Pm),
            Keyword::Ad | Keyword::Bc => set_once(&mut self.is_bc, keyword == Keyword::Bc),
            Keyword::Allballs => {
                set_once(&mut self.clock, Clock::default())?;
                set_once(&mut self.zone, Zone::UTC)
            }
            Keyword::Noise => Ok(()),
            Keyword::Relative => Err(ParseError::Relative),
            Keyword::Time | Keyword::Julian => Err(ParseError::Syntax),
        }
    }

    fn read_number(&mut self, text: &str) -> Result {
        let has_no_date = self.year.or(self.month).or(self.day).is_none();
        match text.contains('.') {
            true if has_no_date => self.read_date(text),
            false if !self.has_date() && text.len() >= 6 => self.read_packed_date(text),
            false if !self.has_date() => self.read_date_part(text, self.is_month_named),
            _ => self.read_packed_time(text),
        }
    }

    /// Reads parts joined by marks, which must complete the date. A month's name goes first.
    fn read_date(&mut self, text: &str) -> Result {
        let parts = || {
            let mut cursor = Cursor(text);
            std::iter::from_fn(move || {
                cursor.take(|byte| !byte.is_ascii_alphanumeric());
                let is_word = cursor.peek()?.is_ascii_alphabetic();
                let is_part = if is_word { u8::is_ascii_alphabetic } else { u8::is_ascii_digit };
                Some((is_word, cursor.take(|byte| is_part(&byte))))
            })
        };
        let mut is_month_named = false;
        for (_, word) in parts().filter(|(is_word, _)| *is_word) {
            let Some(Keyword::Month(month)) = Keyword::find(word) else {
                return Err(ParseError::Syntax);
            };
            set_once(&mut self.month, month)?;
            is_month_named = true;
        }
        for (_, digits) in parts().filter(|(is_word, _)| !is_word) {
            self.read_date_part(digits, is_month_named)?;
        }
        if self.has_date() { Ok(()) } else { Err(ParseError::Syntax) }
    }

    /// Reads a year, month or day. They come month first, unless the year is too long to be one.
    fn read_date_part(&mut self, digits: &str, is_month_named: bool) -> Result {
        let (value, is_long) = (Some(number(digits)?), digits.len() > 2);
        match (self.year, self.month, self.day) {
            (Some(_), None, None) if digits.len() == 3 && matches!(value, Some(1..=366)) => {
                (self.month, self.day, self.is_day_of_year) = (Some(1), value, true);
            }
            (None, None, None) if is_long => self.year = value,
            (None, Some(_), None) if is_long && is_month_named => self.year = value,
            (_, None, None) => self.month = value,
            (_, Some(_), None) => self.day = value,
            (None, Some(_), Some(_)) => (self.year, self.is_year_short) = (value, !is_long),
            _ => return Err(ParseError::Syntax),
        }
        Ok(())
    }

    /// Reads `19990108` or `990108`.
    fn read_packed_date(&mut self, digits: &str) -> Result {
        let value = number(digits)?;
        self.is_year_short = digits.len() == 6;
        set_once(&mut self.year, value / 10_000)?;
        set_once(&mut self.month, value / 100 % 100)?;
        set_once(&mut self.day, value % 100)
    }

    /// Reads a Julian day, which may have a fraction or an offset.
    fn read_julian(&mut self, text: &str) -> Result {
        let mut cursor = Cursor(text);
        let day = i32::try_from(number(cursor.digits())? - JULIAN_1970).ok();
        let date = day.and_then(NaiveDate::from_epoch_days).ok_or(ParseError::Range)?;
        let (is_ad, year) = date.year_ce();
        set_once(&mut self.is_bc, !is_ad)?;
        set_once(&mut self.year, year.into())?;
        set_once(&mut self.month, date.month().into())?;
        set_once(&mut self.day, date.day().into())?;
        match cursor.peek() {
            None => Ok(()),
            Some(b'.') => {
                let micros = (cursor.fraction() * DAY as f64) as i64;
                set_once(&mut self.clock, Clock::of_micros(micros))?;
                cursor.finish()
            }
            Some(_) => set_once(&mut self.zone, parse_offset(cursor.0)?),
        }
    }

    fn read_after_t(&mut self, token: Token) -> Result {
        match token {
            Token::Time(text) => self.read_time(text),
            Token::Number(text) => self.read_packed_time(text),
            Token::Joined(text) => self.read_packed_time_and_offset(text),
            Token::Offset(..) | Token::Word(_) => Err(ParseError::Syntax),
        }
    }

    fn read_time(&mut self, text: &str) -> Result {
        let mut cursor = Cursor(text);
        let first = cursor.digits();
        let clock = cursor.clock(first, false)?;
        cursor.finish()?;
        self.set_clock(clock)
    }

    /// Reads `0405` or `040506.5`.
    fn read_packed_time(&mut self, text: &str) -> Result {
        let mut cursor = Cursor(text);
        let digits = cursor.digits();
        let value = match digits.len() {
            4 => number(digits)? * 100,
            6 => number(digits)?,
            _ => return Err(ParseError::Syntax),
        };
        let clock = Clock::new(value / 10_000, value / 100 % 100, value % 100, cursor.fraction())?;
        cursor.finish()?;
        self.set_clock(clock)
    }

    /// Reads `040506-08`.
    fn read_packed_time_and_offset(&mut self, text: &str) -> Result {
        let (time, offset) = text.split_at(text.find('-').ok_or(ParseError::Syntax)?);
        self.read_packed_time(time)?;
        set_once(&mut self.zone, parse_offset(offset)?)
    }

    /// Reads joined parts where no date can be.
    fn read_zone(&mut self, text: &str) -> Result {
        if text.starts_with(|c: char| c.is_ascii_digit()) {
            return self.read_packed_time_and_offset(text);
        }
        set_once(&mut self.zone, Zone::parse(text).map_err(ParseError::Zone)?)
    }

    fn set_clock(&mut self, clock: Clock) -> Result {
        if clock.total_micros() > DAY {
            return Err(ParseError::Range);
        }
        set_once(&mut self.clock, clock)
    }

    fn date(&self) -> Result<NaiveDate> {
        let (Some(year), Some(month), Some(day)) = (self.year, self.month, self.day) else {
            return Err(ParseError::Syntax);
        };
        let year = match (year, self.is_bc) {
            (1.., Some(true)) => 1 - year,
            (_, None | Some(false)) if self.is_year_short => 1970 + (year + 30) % 100,
            (0, _) => return Err(ParseError::Range),
            _ => year,
        };
        let date = || {
            let (year, month) = (year.try_into().ok()?, month.try_into().ok()?);
            if self.is_day_of_year {
                return NaiveDate::from_yo_opt(year, 1)?
                    .checked_add_signed(TimeDelta::days(day - 1));
            }
            NaiveDate::from_ymd_opt(year, month, day.try_into().ok()?)
        };
        date().ok_or(ParseError::Range)
    }

    fn time_of_day(&self) -> Result<i64> {
        let mut clock = self.clock.unwrap_or_default();
        if let Some(is_pm) = self.is_pm {
            if clock.hours > 12 {
                return Err(ParseError::Range);
            }
            clock.hours = clock.hours % 12 + if is_pm { 12 } else { 0 };
        }
        Ok(clock.total_micros())
    }

    /// The start of the date, in microseconds since 1970. A time is checked, and left out.
    pub(super) fn midnight(&self) -> Result<i64> {
        self.time_of_day()?;
        Ok(i64::from(self.date()?.to_epoch_days()) * DAY)
    }

    pub(super) fn clock_time(&self) -> Result<i64> {
        Ok(self.midnight()? + self.time_of_day()?)
    }

    /// The time of day. A date is checked, and left out.
    pub(super) fn time(&self) -> Result<i64> {
        if self.has_date() {
            self.date()?;
        }
        self.clock.ok_or(ParseError::Syntax).and(self.time_of_day())
    }
}
