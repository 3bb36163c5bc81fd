//! Functions of dates and times.

use chrono::{NaiveDate, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use skein_base::codec::Zone;

use super::calendar::*;
use super::decimal::Decimal;
use super::function::Builtin;
use super::interval::{Span, interval_out_of_range};
use super::kernel::prelude::*;
use super::math::fits;
use super::numeric::of_digits;

/// TimescaleDB's buckets count from a Monday, 2000-01-03, and its month buckets from that January.
const BUCKET_ORIGIN: i64 = 10_959 * DAY;

const UTC: Zone = Zone::UTC;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "+"(day: Date, days: Int4) -> Date = add_days(day, days.into())?;
    "+"(days: Int4, day: Date) -> Date = add_days(day, days.into())?;
    "-"(day: Date, days: Int4) -> Date = add_days(day, -i64::from(days))?;
    "-"(a: Date, b: Date) -> Int4 = (elapsed(midnight(a)?, midnight(b)?)?).days;
    "+"(time: Timestamptz, span: Interval) -> Timestamptz =
        Span::from(span).after(time, call.zone)?;
    "+"(span: Interval, time: Timestamptz) -> Timestamptz =
        Span::from(span).after(time, call.zone)?;
    "-"(time: Timestamptz, span: Interval) -> Timestamptz =
        Span::from(span).before(time, call.zone)?;
    "+"(time: Timestamp, span: Interval) -> Timestamp = Span::from(span).after(time, UTC)?;
    "+"(span: Interval, time: Timestamp) -> Timestamp = Span::from(span).after(time, UTC)?;
    "-"(time: Timestamp, span: Interval) -> Timestamp = Span::from(span).before(time, UTC)?;
    "-"(a: Timestamptz, b: Timestamptz) -> Interval = elapsed(a, b)?.to_arrow()?;
    "-"(a: Timestamp, b: Timestamp) -> Interval = elapsed(a, b)?.to_arrow()?;
    "+"(time: Time, span: Interval) -> Time = (time + Span::from(span).micros).rem_euclid(DAY);
    "+"(span: Interval, time: Time) -> Time = (time + Span::from(span).micros).rem_euclid(DAY);
    "-"(time: Time, span: Interval) -> Time = (time - Span::from(span).micros).rem_euclid(DAY);
    "-"(a: Time, b: Time) -> Interval = Span::of_micros(a - b).to_arrow()?;
    "age"(a: Timestamp, b: Timestamp) -> Interval = Span::age(a, b)?.to_arrow()?;
    "age"(a: Timestamptz, b: Timestamptz) -> Interval =
        Span::age(call.zone.to_local(a), call.zone.to_local(b))?.to_arrow()?;

    "date_trunc"(unit: Text, time: Timestamptz) -> Timestamptz [preimage(unit_bounds)]
        { let mut units = Memo::new() } =
        truncate(*units.get(unit, Unit::parse)?, time, call.zone)?;
    "date_trunc"(unit: Text, time: Timestamp) -> Timestamp [preimage(unit_bounds)]
        { let mut units = Memo::new() } = units.get(unit, Unit::parse)?.truncate(time)?;
    "date_trunc"(unit: Text, time: Timestamptz, zone: Text) -> Timestamptz
        { let (mut units, mut zones) = (Memo::new(), Memo::new()) } =
        truncate(*units.get(unit, Unit::parse)?, time, zones.get(zone, Zone::parse)?.region())?;

    "extract"(unit: Text, time: Timestamptz) -> Numeric [returning(field_type)]
        { let mut units = Memo::new() } =
        extract(*units.get(unit, Unit::parse)?, time, Some(call.zone))?;
    "extract"(unit: Text, time: Timestamp) -> Numeric [returning(field_type)]
        { let mut units = Memo::new() } = extract(*units.get(unit, Unit::parse)?, time, None)?;
    "extract"(unit: Text, day: Date) -> Numeric [returning(|_| of_digits(19, 0))]
        { let mut units = Memo::new() } = date_field(*units.get(unit, Unit::parse)?, day)?;
    "extract"(unit: Text, time: Time) -> Numeric [returning(field_type)] =
        time_field(Unit::parse(unit)?, time)?;
    "date_part"(unit: Text, time: Timestamptz) -> Float8 { let mut units = Memo::new() } =
        date_part(*units.get(unit, Unit::parse)?, time, Some(call.zone))?;
    "date_part"(unit: Text, time: Timestamp) -> Float8 { let mut units = Memo::new() } =
        date_part(*units.get(unit, Unit::parse)?, time, None)?;
    "date_part"(unit: Text, day: Date) -> Float8 { let mut units = Memo::new() } =
        date_part(*units.get(unit, Unit::parse)?, midnight(day)?, None)?;
    "date_part"(unit: Text, time: Time) -> Float8 =
        time_field(Unit::parse(unit)?, time)?.to_float();

    "timezone"(zone: Text, time: Timestamptz) -> Timestamp { let mut zones = Memo::new() } =
        map_finite(time, |time| Ok(zones.get(zone, Zone::parse)?.to_local(time)))?;
    "timezone"(zone: Text, time: Timestamp) -> Timestamptz { let mut zones = Memo::new() } =
        map_finite(time, |time| Ok(zones.get(zone, Zone::parse)?.to_utc(time)))?;
    "timezone"(east: Interval, time: Timestamptz) -> Timestamp =
        map_finite(time, |time| Ok(zone_at_offset(east.into())?.to_local(time)))?;
    "timezone"(east: Interval, time: Timestamp) -> Timestamptz =
        map_finite(time, |time| Ok(zone_at_offset(east.into())?.to_utc(time)))?;

    "date_bin"(width: Interval, time: Timestamptz, origin: Timestamptz) -> Timestamptz =
        bin(width.into(), time, origin)?;
    "date_bin"(width: Interval, time: Timestamp, origin: Timestamp) -> Timestamp =
        bin(width.into(), time, origin)?;
    "time_bucket"(width: Interval, time: Timestamptz) -> Timestamptz =
        bucket(width.into(), time, BUCKET_ORIGIN)?;
    "time_bucket"(width: Interval, time: Timestamp) -> Timestamp =
        bucket(width.into(), time, BUCKET_ORIGIN)?;
    "time_bucket"(width: Interval, day: Date) -> Date =
        day_of(bucket(width.into(), midnight(day)?, BUCKET_ORIGIN)?);
    "time_bucket"(width: Interval, time: Timestamptz, zone: Text) -> Timestamptz
        { let mut zones = Memo::new() } = {
        let zone = zones.get(zone, Zone::parse)?;
        zone.to_utc(bucket(width.into(), zone.to_local(time), BUCKET_ORIGIN)?)
    };
    "time_bucket"(width: Interval, time: Timestamptz, origin: Timestamptz) -> Timestamptz =
        bucket(width.into(), time, origin)?;
    "time_bucket"(width: Interval, time: Timestamp, origin: Timestamp) -> Timestamp =
        bucket(width.into(), time, origin)?;
    "time_bucket"(width: Interval, time: Timestamptz, offset: Interval) -> Timestamptz =
        shifted_bucket(width.into(), time, offset.into())?;
    "time_bucket"(width: Interval, time: Timestamp, offset: Interval) -> Timestamp =
        shifted_bucket(width.into(), time, offset.into())?;
    "time_bucket"(width: Int4, n: Int4) -> Int4 =
        fits(floor_to(n.into(), width.into(), 0)?.and_then(|n| i32::try_from(n).ok()), call)?;
    "time_bucket"(width: Int8, n: Int8) -> Int8 = fits(floor_to(n, width, 0)?, call)?;

    "to_timestamp"(epoch: Float8) -> Timestamptz = from_epoch(epoch)?;
    "make_date"(year: Int4, month: Int4, day: Int4) -> Date = day_of(make_date(year, month, day)?);
    "make_time"(hour: Int4, min: Int4, sec: Float8) -> Time = make_time(hour, min, sec)?;
    "make_timestamp"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8) -> Timestamp =
        make_date(y, m, d)? + make_time(hour, min, sec)?;
    "make_timestamptz"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8)
        -> Timestamptz = call.zone.to_utc(make_date(y, m, d)? + make_time(hour, min, sec)?);
    "make_timestamptz"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8, zone: Text)
        -> Timestamptz = {
        let local = make_date(y, m, d)? + make_time(hour, min, sec)?;
        in_range(Some(Zone::parse_with_iso_offset(zone)?.to_utc(local)))?
    };
    "clock_timestamp"() -> Timestamptz [volatile()] = Utc::now().timestamp_micros();
    "isfinite"(time: Timestamptz) -> Bool = !is_infinite(time);
    "isfinite"(_span: Interval) -> Bool = true;
    "round seconds"(time: Timestamptz, precision: Int4) -> Timestamptz =
        round_seconds(time, precision, true);
    "round seconds"(time: Timestamp, precision: Int4) -> Timestamp =
        round_seconds(time, precision, true);
    "round seconds"(time: Time, precision: Int4) -> Time = round_seconds(time, precision, false);
    "round seconds"(span: Interval, precision: Int4) -> Interval = {
        let span = Span::from(span);
        let micros = round_seconds(span.micros.abs(), precision, false) * span.micros.signum();
        Span { micros, ..span }.to_arrow()?
    };
    "local range key"(time: Timestamptz, start: Interval, end: Interval) -> Timestamp =
        local_range_key(time, [start.into(), end.into()], call.zone)?;
};

fn add_days(day: i32, days: i64) -> Result<i32> {
    let start = midnight(day)?;
    if is_infinite(start) {
        return Ok(day);
    }
    Ok(day_of(in_range(days.checked_mul(DAY).and_then(|span| start.checked_add(span)))?))
}

fn elapsed(to: i64, from: i64) -> Result<Span> {
    if is_infinite(to) || is_infinite(from) {
        bail!(DatetimeFieldOverflow, "cannot subtract infinite times");
    }
    let micros = to.checked_sub(from).ok_or_else(time_out_of_range)?;
    Ok(Span { months: 0, days: (micros / DAY) as i32, micros: micros % DAY })
}

fn zone_at_offset(east: Span) -> Result<Zone> {
    match (east.months, east.days, i32::try_from(east.micros / SECOND)) {
        (0, 0, Ok(seconds)) => Ok(Zone::fixed(seconds)),
        (0, 0, Err(_)) => bail!(InvalidParameterValue, "interval time zone is out of range"),
        _ => bail!(InvalidParameterValue, "an interval time zone must not include months or days"),
    }
}

/// Truncates in a time zone. For a unit below a day the UTC offset is kept, so that the two
/// occurrences of a repeated hour stay distinct.
#[inline]
fn truncate(unit: Unit, time: i64, zone: Zone) -> Result<i64> {
    map_finite(time, |time| {
        let local = zone.to_local(time);
        let start = unit.truncate(local)?;
        Ok(if unit < Unit::Day { time - (local - start) } else { zone.to_utc(start) })
    })
}

pub(super) fn field_type(args: &[Typed]) -> PgType {
    match args[0].as_text().map(Unit::parse) {
        Some(Ok(Unit::Epoch | Unit::Second)) => of_digits(17, 6),
        Some(Ok(Unit::Millisecond)) => of_digits(5, 3),
        Some(Ok(Unit::Julian)) | None => PgType::Numeric(None),
        Some(_) => of_digits(10, 0),
    }
}

/// A field of a finite `timestamp` or, given a zone, `timestamptz`.
#[inline]
fn field(unit: Unit, time: i64, zone: Option<Zone>) -> Result<Decimal> {
    let Some(zone) = zone else { return unit.of_timestamp(time) };
    let offset = || i64::from(zone.offset_at(time));
    match unit {
        Unit::Epoch => unit.of_timestamp(time),
        Unit::Zone => Ok(offset().into()),
        Unit::ZoneHour => Ok((offset() / 3600).into()),
        Unit::ZoneMinute => Ok((offset() / 60 % 60).into()),
        _ => unit.of_timestamp(zone.to_local(time)),
    }
}

#[inline]
fn extract(unit: Unit, time: i64, zone: Option<Zone>) -> Result<Option<Decimal>> {
    match is_infinite(time) {
        false => field(unit, time, zone).map(Some),
        true if unit.is_monotonic() => bail!(
            FeatureNotSupported,
            "this field of an infinite time is infinite, which a numeric cannot be; use date_part"
        ),
        true => Ok(None),
    }
}

#[inline]
fn date_part(unit: Unit, time: i64, zone: Option<Zone>) -> Result<Option<f64>> {
    if is_infinite(time) {
        return Ok(unit.is_monotonic().then_some(f64::INFINITY.copysign(time as f64)));
    }
    Ok(Some(field(unit, time, zone)?.to_float()))
}

fn date_field(unit: Unit, day: i32) -> Result<Option<Decimal>> {
    if !(Unit::Day..=Unit::Epoch).contains(&unit) {
        return Err(unit.unsupported("date"));
    }
    extract(unit, midnight(day)?, None)
}

fn time_field(unit: Unit, time: i64) -> Result<Decimal> {
    unit.of_time(time).ok_or_else(|| unit.unsupported("time"))
}

/// The start of the bucket that `value` is in, unless that overflows.
#[inline]
fn floor_to(value: i64, width: i64, origin: i64) -> Result<Option<i64>> {
    if width <= 0 {
        bail!(DatetimeFieldOverflow, "the width of a bucket must be greater than zero");
    }
    let into_bucket = value.checked_sub(origin).map(|since| since.rem_euclid(width));
    Ok(into_bucket.and_then(|part| value.checked_sub(part)))
}

#[inline]
fn bin(width: Span, time: i64, origin: i64) -> Result<i64> {
    if is_infinite(time) {
        return Ok(time);
    }
    if is_infinite(origin) {
        bail!(DatetimeFieldOverflow, "origin out of range");
    }
    if width.months != 0 {
        bail!(FeatureNotSupported, "a bucket's width cannot have months in it");
    }
    let width = i64::try_from(width.length()).map_err(|_| interval_out_of_range())?;
    in_range(floor_to(time, width, origin)?)
}

/// As [`bin`], but the width may instead be whole months.
#[inline]
fn bucket(width: Span, time: i64, origin: i64) -> Result<i64> {
    if width.months == 0 || (width.days, width.micros) != (0, 0) {
        return bin(width, time, origin);
    }
    map_finite(time, |time| {
        let (month, origin) = (month_number(date_of(time)?), month_number(date_of(origin)?));
        let first = floor_to(month, width.months.into(), origin)?.ok_or_else(time_out_of_range)?;
        Ok(start_of(first_of_month(first)?))
    })
}

fn shifted_bucket(width: Span, time: i64, offset: Span) -> Result<i64> {
    offset.after(bucket(width, offset.before(time, UTC)?, BUCKET_ORIGIN)?, UTC)
}

fn from_epoch(seconds: f64) -> Result<i64> {
    let micros = ((seconds - (EPOCH_2000 / SECOND) as f64) * 1e6).round_ties_even();
    match seconds {
        _ if seconds.is_infinite() => Ok(micros as i64),
        _ => in_range((micros as i64).checked_add(EPOCH_2000).filter(|_| !seconds.is_nan())),
    }
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i64> {
    let date = NaiveDate::from_ymd_opt(year + i32::from(year < 0), month as u32, day as u32);
    date.map(start_of).filter(|start| year != 0 && *start >= -JULIAN_1970 * DAY).ok_or_else(|| {
        error!(DatetimeFieldOverflow, "date field value out of range: {year}-{month:02}-{day:02}")
    })
}

fn make_time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    let micros = (second * 1e6).round_ties_even();
    if hour >= 0 && (0..60).contains(&minute) && (0.0..=60e6).contains(&micros) {
        let time = i64::from(hour) * HOUR + i64::from(minute) * MINUTE + micros as i64;
        if time <= DAY {
            return Ok(time);
        }
    }
    bail!(DatetimeFieldOverflow, "time field value out of range: {hour}:{minute:02}:{second:02}")
}

/// Converts the local times `start` and `end` to values of type `ty`. Returns `None` if the clocks
/// are set back across either end, because the instants then form no single range.
fn instants(ty: PgType, zone: Zone, start: i64, end: i64) -> Option<[ScalarValue; 2]> {
    let zone = if ty == PgType::Timestamptz { zone } else { UTC };
    let instant = |clock| {
        let instant = zone.to_utc(in_range(Some(clock)).ok()?);
        let is_unambiguous =
            [1, HOUR, 2 * HOUR].iter().all(|back| zone.to_local(instant - back) < clock);
        let label = (ty == PgType::Timestamptz).then(|| "UTC".into());
        is_unambiguous.then_some(ScalarValue::TimestampMicrosecond(Some(instant), label))
    };
    Some([instant(start)?, instant(end)?])
}

/// Lets `ts::date = day` become bounds on `ts`.
pub(super) fn day_bounds(
    cast: &Builtin,
    args: &[Expr],
    day: &ScalarValue,
) -> Option<(Expr, ScalarValue, ScalarValue)> {
    let ScalarValue::Date32(Some(day)) = day else { return None };
    let start = midnight(*day).ok()?;
    let [low, high] = instants(cast.types[0], cast.zone, start, start.checked_add(DAY)?)?;
    Some((args[0].clone(), low, high))
}

/// Lets `date_trunc(unit, ts) >= time` become a bound on `ts`. A time inside a unit is the result
/// for no `ts`: its range is empty, at the start of the next unit.
fn unit_bounds(
    call: &Builtin,
    args: &[Expr],
    time: &ScalarValue,
) -> Option<(Expr, ScalarValue, ScalarValue)> {
    let ScalarValue::TimestampMicrosecond(Some(time), _) = time else { return None };
    let unit = Unit::parse(args[0].as_literal()?.try_as_str()??).ok()?;
    let zone = if call.returns == PgType::Timestamptz { call.zone } else { UTC };
    if unit < Unit::Day && zone != UTC || is_infinite(*time) {
        return None;
    }
    let start = unit.truncate(zone.to_local(*time)).ok()?;
    let end = match unit.micros() {
        Some(width) => start.checked_add(width)?,
        None => add_months(start, unit.months()?).ok()?,
    };
    let [low, high] = instants(call.returns, zone, start, end)?;
    let is_start = zone.to_utc(start) == *time;
    Some((args[1].clone(), if is_start { low } else { high.clone() }, high))
}

/// A time by the local clock, in which a RANGE of days is a fixed length. That fails to hold in the
/// hour that a clock change repeats, and for a frame that ends in the one that it skips.
fn local_range_key(time: i64, offsets: [Span; 2], zone: Zone) -> Result<i64> {
    let local = zone.to_local(time);
    let exists = |offset: Span| {
        offset.after(local, Zone::UTC).is_ok_and(|end| zone.to_local(zone.to_utc(end)) == end)
    };
    if zone.to_utc(local) != time || !offsets.into_iter().all(exists) {
        bail!(FeatureNotSupported, "a RANGE of days meets a clock change here: give it in hours");
    }
    Ok(local)
}
