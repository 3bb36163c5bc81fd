//! Arithmetic on clock times, which are microseconds since 1970 in no zone.

use chrono::{DateTime, Datelike, NaiveDate};
use skein_base::error::{Error, Result, bail, error};

use super::decimal::Decimal;

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// The Julian day of 1970-01-01.
pub(super) const JULIAN_1970: i64 = 2_440_588;

/// PostgreSQL counts from 2000, which decides how the last microsecond rounds.
pub(super) const EPOCH_2000: i64 = 10_957 * DAY;

pub(super) fn is_infinite(time: i64) -> bool {
    time == i64::MAX || time == i64::MIN
}

pub(super) fn time_out_of_range() -> Error {
    error!(DatetimeFieldOverflow, "timestamp out of range")
}

#[inline]
pub(super) fn in_range(time: Option<i64>) -> Result<i64> {
    time.filter(|time| (-JULIAN_1970 * DAY..i64::MAX).contains(time)).ok_or_else(time_out_of_range)
}

/// Applies `change` to a finite time and checks the result. An infinite time stays as it is.
#[inline]
pub(super) fn map_finite(time: i64, change: impl FnOnce(i64) -> Result<i64>) -> Result<i64> {
    if is_infinite(time) { Ok(time) } else { in_range(Some(change(time)?)) }
}

#[inline]
pub(super) fn day_of(time: i64) -> i32 {
    match time {
        i64::MAX => i32::MAX,
        i64::MIN => i32::MIN,
        _ => time.div_euclid(DAY) as i32,
    }
}

#[inline]
pub(super) fn time_of_day(time: i64) -> Option<i64> {
    (!is_infinite(time)).then(|| time.rem_euclid(DAY))
}

#[inline]
pub(super) fn midnight(day: i32) -> Result<i64> {
    match day {
        i32::MAX => Ok(i64::MAX),
        i32::MIN => Ok(i64::MIN),
        _ => in_range(i64::from(day).checked_mul(DAY)),
    }
}

pub(super) fn date_of(time: i64) -> Result<NaiveDate> {
    Ok(DateTime::from_timestamp_micros(time).ok_or_else(time_out_of_range)?.date_naive())
}

pub(super) fn start_of(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * DAY
}

/// Months since January of the year 0.
pub(super) fn month_number(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

pub(super) fn first_of_month(month: i64) -> Result<NaiveDate> {
    let year = i32::try_from(month.div_euclid(12)).map_err(|_| time_out_of_range())?;
    NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1).ok_or_else(time_out_of_range)
}

/// Adds months to a time. A day that the new month lacks becomes its last day.
pub(super) fn add_months(time: i64, months: i64) -> Result<i64> {
    let date = date_of(time)?;
    let first = first_of_month(month_number(date) + months)?;
    let day = date.day0().min(u32::from(first.num_days_in_month()) - 1);
    Ok(start_of(first) + i64::from(day) * DAY + time.rem_euclid(DAY))
}

/// Rounds to `precision` decimal places. A tie rounds away from 2000 in a timestamp, and upwards in
/// a time of day.
pub(super) fn round_seconds(time: i64, precision: i32, is_date: bool) -> i64 {
    let step = 10_i64.pow(6 - precision.clamp(0, 6) as u32);
    let half = (step - i64::from(is_date && time < EPOCH_2000)) / 2;
    if is_infinite(time) { time } else { time.saturating_add(half).div_euclid(step) * step }
}

/// What `extract` and `date_trunc` can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Dow,
    IsoDow,
    Doy,
    IsoYear,
    Julian,
    Epoch,
    Zone,
    ZoneHour,
    ZoneMinute,
}

impl Unit {
    pub(super) fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "microsecond" | "microseconds" => Self::Microsecond,
            "us" | "usec" | "usecs" | "usecond" | "useconds" => Self::Microsecond,
            "millisecond" | "milliseconds" => Self::Millisecond,
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millenniums" | "millennia" | "mil" | "mils" => Self::Millennium,
            "dow" => Self::Dow,
            "isodow" => Self::IsoDow,
            "doy" => Self::Doy,
            "isoyear" => Self::IsoYear,
            "julian" | "j" | "jd" => Self::Julian,
            "epoch" => Self::Epoch,
            "timezone" => Self::Zone,
            "timezone_hour" | "timezone_h" => Self::ZoneHour,
            "timezone_minute" | "timezone_m" => Self::ZoneMinute,
            _ => bail!(InvalidParameterValue, "unit \"{name}\" not recognized"),
        })
    }

    pub(super) fn unsupported(self, ty: &str) -> Error {
        let name = format!("{self:?}").to_lowercase();
        let name = name.replace("zone", "timezone_").trim_end_matches('_').to_owned();
        error!(FeatureNotSupported, "unit \"{name}\" not supported for type {ty}")
    }

    pub(super) fn micros(self) -> Option<i64> {
        [1, 1000, SECOND, MINUTE, HOUR, DAY, 7 * DAY].get(self as usize).copied()
    }

    pub(super) fn months(self) -> Option<i64> {
        [1, 3, 12, 120, 1200, 12_000]
            .get((self as usize).checked_sub(Self::Month as usize)?)
            .copied()
    }

    /// The start of the unit that a time is in.
    #[inline]
    pub(super) fn truncate(self, time: i64) -> Result<i64> {
        map_finite(time, |time| match (self, self.micros()) {
            // 1970 began on a Thursday.
            (Self::Week, _) => Ok(time - (time + 3 * DAY).rem_euclid(7 * DAY)),
            (_, Some(width)) => Ok(time - time.rem_euclid(width)),
            _ => {
                let months = self.months().ok_or_else(|| self.unsupported("timestamp"))?;
                // Centuries and millennia begin with their year 1.
                let origin = if self >= Self::Century { 12 } else { 0 };
                let month = month_number(date_of(time)?);
                Ok(start_of(first_of_month(month - (month - origin).rem_euclid(months))?))
            }
        })
    }

    /// This field of a time of day or a length of time, if it has one.
    #[inline]
    pub(super) fn of_time(self, micros: i64) -> Option<Decimal> {
        let of_minute = i128::from(micros % MINUTE);
        Some(match self {
            Self::Microsecond => Decimal::Small(of_minute, 0),
            Self::Millisecond => Decimal::Small(of_minute, 3),
            Self::Second => Decimal::Small(of_minute, 6),
            Self::Minute => (micros % HOUR / MINUTE).into(),
            Self::Hour => (micros / HOUR).into(),
            Self::Epoch => Decimal::Small(micros.into(), 6),
            _ => return None,
        })
    }

    /// Whether this field grows with the time, as the year does, and does not wrap around.
    pub(super) fn is_monotonic(self) -> bool {
        use Unit::*;
        matches!(self, Year | Decade | Century | Millennium | IsoYear | Julian | Epoch)
    }

    /// This field of a finite time.
    #[inline]
    pub(super) fn of_timestamp(self, time: i64) -> Result<Decimal> {
        let of_day = if self == Self::Epoch { time } else { time.rem_euclid(DAY) };
        if let Some(field) = self.of_time(of_day) {
            return Ok(field);
        }
        let date = date_of(time)?;
        // There is no year 0, nor a century or millennium 0.
        let counted = |year: i32, span: i32| match year {
            1.. => (year + span - 1) / span,
            _ => -((span - year) / span),
        };
        Ok(Decimal::from(i64::from(match self {
            Self::Day => date.day() as i32,
            Self::Week => date.iso_week().week() as i32,
            Self::Month => date.month() as i32,
            Self::Quarter => date.quarter() as i32,
            Self::Year => counted(date.year(), 1),
            Self::Decade => date.year().div_euclid(10),
            Self::Century => counted(date.year(), 100),
            Self::Millennium => counted(date.year(), 1000),
            Self::Dow => date.weekday().num_days_from_sunday() as i32,
            Self::IsoDow => date.weekday().number_from_monday() as i32,
            Self::Doy => date.ordinal() as i32,
            Self::IsoYear => counted(date.iso_week().year(), 1),
            Self::Julian => {
                let day = Decimal::from(time.div_euclid(DAY) + JULIAN_1970);
                return Ok(day.add(&Decimal::from(of_day).divide(&DAY.into())?));
            }
            _ => return Err(self.unsupported("timestamp")),
        })))
    }
}
