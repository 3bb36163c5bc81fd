//! Intervals: months, days and microseconds, kept separate because only a date says how they
//! convert.

use chrono::Datelike;
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use skein_base::codec::Zone;

use super::calendar::*;
use super::datetime::field_type;
use super::decimal::{Decimal, division_by_zero};
use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "+"(a: Interval, b: Interval) -> Interval = Span::from(a).plus(b.into(), 1)?.to_arrow()?;
    "-"(a: Interval, b: Interval) -> Interval = Span::from(a).plus(b.into(), -1)?.to_arrow()?;
    "-"(a: Interval) -> Interval = Span::default().plus(a.into(), -1)?.to_arrow()?;
    "*"(a: Interval, k: Float8) -> Interval = Span::from(a).scaled(|x| x * k)?.to_arrow()?;
    "*"(k: Float8, a: Interval) -> Interval = Span::from(a).scaled(|x| x * k)?.to_arrow()?;
    "/"(a: Interval, k: Float8) -> Interval = Span::from(a).divided(k)?.to_arrow()?;
    "justify_hours"(a: Interval) -> Interval = Span::from(a).justified(false, true)?.to_arrow()?;
    "justify_days"(a: Interval) -> Interval = Span::from(a).justified(true, false)?.to_arrow()?;
    "justify_interval"(a: Interval) -> Interval = Span::from(a).justified(true, true)?.to_arrow()?;
    "extract"(unit: Text, a: Interval) -> Numeric [returning(field_type)]
        { let mut units = Memo::new() } = Span::from(a).field(*units.get(unit, Unit::parse)?)?;
    "date_part"(unit: Text, a: Interval) -> Float8 { let mut units = Memo::new() } =
        Span::from(a).field(*units.get(unit, Unit::parse)?)?.to_float();
    "date_trunc"(unit: Text, a: Interval) -> Interval =
        Span::from(a).truncated(Unit::parse(unit)?)?.to_arrow()?;
    "make_interval"(y: Int4, m: Int4, w: Int4, d: Int4, h: Int4, min: Int4, s: Float8)
        -> Interval = {
        let [y, m, w, d, h, min] = [y, m, w, d, h, min].map(i128::from);
        let s = Some(s).filter(|s| s.is_finite()).ok_or_else(interval_out_of_range)?;
        let seconds = i128::from((s * 1e6).round_ties_even() as i64);
        let micros = (h * 60 + min) * i128::from(MINUTE) + seconds;
        Span::new(y * 12 + m, w * 7 + d, micros)?.to_arrow()?
    };

    "ranked interval"(a: Interval) -> Bytea = ranked(a);
    "unranked interval"(bytes: Bytea) -> Interval = unranked(bytes);
    "interval part"(a: Interval, part: Int4) -> Int8 =
        [a.months.into(), a.days.into(), a.nanoseconds / 1000].get(part as usize).copied();
    "interval quotient"(months: Numeric, days: Numeric, micros: Numeric, count: Int8)
        -> Interval = {
        let whole = |total: Decimal| total.units(0).unwrap_or(i128::MAX);
        Span::new(whole(months), whole(days), whole(micros))?.divided(count as f64)?.to_arrow()?
    };
    "percentile_cont of"(at: Float8, spans: Intervals, descending: Bool) -> Interval = {
        let mut spans: Vec<Span> = spans.into_iter().flatten().map(Span::from).collect();
        spans.sort_by_key(|span| if descending { -span.length() } else { span.length() });
        let between = |a: Span, b: Span, k| a.plus(b.plus(a, -1)?.scaled(|x| x * k)?, 1);
        super::percentile::interpolate(spans.len(), |at| spans[at], at, between)?.map(Span::to_arrow).transpose()?
    };
};

/// Encodes an interval as bytes that sort as it does and can be decoded, for `min` and `max`.
fn ranked(span: IntervalMonthDayNano) -> Vec<u8> {
    let length = (Span::from(span).length() ^ i128::MIN).to_be_bytes();
    [
        &length[..],
        &span.months.to_be_bytes(),
        &span.days.to_be_bytes(),
        &span.nanoseconds.to_be_bytes(),
    ]
    .concat()
}

fn unranked(bytes: &[u8]) -> Option<IntervalMonthDayNano> {
    let (months, rest) = bytes.get(16..)?.split_first_chunk()?;
    let (days, nanos) = rest.split_first_chunk()?;
    let nanos = i64::from_be_bytes(nanos.try_into().ok()?);
    Some(IntervalMonthDayNano::new(i32::from_be_bytes(*months), i32::from_be_bytes(*days), nanos))
}

/// An interval in PostgreSQL's form. Arrow's has nanoseconds, and so a smaller range.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) months: i32,
    pub(super) days: i32,
    pub(super) micros: i64,
}

impl From<IntervalMonthDayNano> for Span {
    fn from(stored: IntervalMonthDayNano) -> Self {
        Self { months: stored.months, days: stored.days, micros: stored.nanoseconds / 1000 }
    }
}

pub(super) fn interval_out_of_range() -> Error {
    error!(DatetimeFieldOverflow, "interval out of range")
}

impl Span {
    fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(interval_out_of_range()),
        }
    }

    pub(super) fn of_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    fn parts(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.micros.into()]
    }

    pub(super) fn to_arrow(self) -> Result<IntervalMonthDayNano> {
        let nanos = self.micros.checked_mul(1000).ok_or_else(interval_out_of_range)?;
        Ok(IntervalMonthDayNano::new(self.months, self.days, nanos))
    }

    /// The length in microseconds, with months of 30 days. Intervals are compared by it.
    pub(super) fn length(self) -> i128 {
        let [months, days, micros] = self.parts();
        (months * 30 + days) * i128::from(DAY) + micros
    }

    fn plus(self, other: Self, sign: i128) -> Result<Self> {
        let ([a, b, c], [x, y, z]) = (self.parts(), other.parts());
        Self::new(a + sign * x, b + sign * y, c + sign * z)
    }

    /// Adds the interval to `time`. Months and days move the zone's calendar, and the rest is
    /// elapsed time.
    #[inline]
    pub(super) fn after(self, mut time: i64, zone: Zone) -> Result<i64> {
        if is_infinite(time) {
            return Ok(time);
        }
        if self.months != 0 {
            time = zone.to_utc(add_months(zone.to_local(time), self.months.into())?);
        }
        if self.days != 0 {
            let days = i64::from(self.days).checked_mul(DAY);
            time =
                zone.to_utc(in_range(days.and_then(|days| zone.to_local(time).checked_add(days)))?);
        }
        in_range(time.checked_add(self.micros))
    }

    pub(super) fn before(self, time: i64, zone: Zone) -> Result<i64> {
        Self::default().plus(self, -1)?.after(time, zone)
    }

    /// Scales each part. A fraction of a month carries into days, and a fraction of a day into
    /// time.
    fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let round_to_micros = |x: f64| (x * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let carried_days = round_to_micros(months.fract() * 30.0);
        let seconds = round_to_micros((days.fract() + carried_days.fract()) * 86_400.0);
        let whole_days = days.trunc() + carried_days.trunc() + (seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
        if !(months + whole_days + micros).is_finite() {
            return Err(interval_out_of_range());
        }
        Self::new(months as i128, whole_days as i128, micros as i128)
    }

    fn divided(self, by: f64) -> Result<Self> {
        match by {
            0.0 => Err(division_by_zero()),
            1.0 => Ok(self),
            _ => self.scaled(|x| x / by),
        }
    }

    /// Carries whole months out of the days, whole days out of the hours, or both.
    fn justified(self, days_to_months: bool, hours_to_days: bool) -> Result<Self> {
        let ([months, days, micros], day) = (self.parts(), i128::from(DAY));
        match (days_to_months, hours_to_days) {
            (true, true) => {
                let length = self.length();
                Self::new(length / day / 30, length / day % 30, length % day)
            }
            (true, false) => {
                Self::new((months * 30 + days) / 30, (months * 30 + days) % 30, micros)
            }
            _ => Self::new(months, (days * day + micros) / day, (days * day + micros) % day),
        }
    }

    /// The difference as a person would count it: field by field, borrowing from the earlier month.
    pub(super) fn age(later: i64, earlier: i64) -> Result<Self> {
        if later < earlier {
            return Self::default().plus(Self::age(earlier, later)?, -1);
        }
        let (to, from) = (date_of(later)?, date_of(earlier)?);
        let micros = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
        let days = i64::from(to.day()) - i64::from(from.day()) + micros.div_euclid(DAY);
        let months = month_number(to) - month_number(from) - i64::from(days < 0);
        let days = if days < 0 { days + i64::from(from.num_days_in_month()) } else { days };
        Self::new(months.into(), days.into(), micros.rem_euclid(DAY).into())
    }

    fn field(self, unit: Unit) -> Result<Decimal> {
        let months = i64::from(self.months);
        Ok(match (unit, unit.months()) {
            // A year counts 365.25 days here.
            (Unit::Epoch, _) => {
                let extra = i128::from(months / 12) * i128::from(5 * DAY + 6 * HOUR);
                Decimal::Small(self.length() + extra, 6)
            }
            (Unit::Day, _) => i64::from(self.days).into(),
            (Unit::Month, _) => (months % 12).into(),
            (Unit::Quarter, _) => (months % 12 / 3 + 1).into(),
            (_, Some(width)) => (months / width).into(),
            _ => unit.of_time(self.micros).ok_or_else(|| unit.unsupported("interval"))?,
        })
    }

    fn truncated(self, unit: Unit) -> Result<Self> {
        match (unit, unit.micros(), unit.months()) {
            (Unit::Day, ..) => Ok(Self { micros: 0, ..self }),
            (_, Some(width), _) if unit < Unit::Day => {
                Ok(Self { micros: self.micros / width * width, ..self })
            }
            (.., Some(width)) => Self::new((i64::from(self.months) / width * width).into(), 0, 0),
            _ => Err(unit.unsupported("interval")),
        }
    }
}
