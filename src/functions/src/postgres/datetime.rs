//! Functions of dates and times.

use chrono::{NaiveDate, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::ScalarFunction;
use skein_base::codec::Zone;

use super::calendar::*;
use super::decimal::Decimal;
use super::function::Builtin;
use super::interval::Span;
use super::kernel::prelude::*;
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
        truncate(*units.get(unit, Unit::parse)?, time, *zones.get(zone, Zone::parse)?)?;

    "extract"(unit: Text, time: Timestamptz) -> Numeric [returning(field_type)]
        { let mut units = Memo::new() } = field(*units.get(unit, Unit::parse)?, time, call.zone)?;
    "extract"(unit: Text, time: Timestamp) -> Numeric [returning(field_type)]
        { let mut units = Memo::new() } = units.get(unit, Unit::parse)?.of_timestamp(time)?;
    "extract"(unit: Text, day: Date) -> Numeric [returning(|_| of_digits(19, 0))]
        { let mut units = Memo::new() } = date_field(*units.get(unit, Unit::parse)?, day)?;
    "extract"(unit: Text, time: Time) -> Numeric [returning(field_type)] =
        time_field(Unit::parse(unit)?, time)?;
    "date_part"(unit: Text, time: Timestamptz) -> Float8 { let mut units = Memo::new() } =
        field(*units.get(unit, Unit::parse)?, time, call.zone)?.to_float();
    "date_part"(unit: Text, time: Timestamp) -> Float8 { let mut units = Memo::new() } =
        units.get(unit, Unit::parse)?.of_timestamp(time)?.to_float();
    "date_part"(unit: Text, day: Date) -> Float8 { let mut units = Memo::new() } =
        units.get(unit, Unit::parse)?.of_timestamp(midnight(day)?)?.to_float();
    "date_part"(unit: Text, time: Time) -> Float8 =
        time_field(Unit::parse(unit)?, time)?.to_float();

    "timezone"(zone: Text, time: Timestamptz) -> Timestamp { let mut zones = Memo::new() } =
        zones.get(zone, Zone::parse)?.to_local(time);
    "timezone"(zone: Text, time: Timestamp) -> Timestamptz { let mut zones = Memo::new() } =
        zones.get(zone, Zone::parse)?.to_utc(time);
    "timezone"(east: Interval, time: Timestamptz) -> Timestamp = Span::from(east).after(time, UTC)?;
    "timezone"(east: Interval, time: Timestamp) -> Timestamptz =
        Span::from(east).before(time, UTC)?;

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
    "time_bucket"(width: Int4, n: Int4) -> Int4 = floor_to(n.into(), width.into(), 0)? as i32;
    "time_bucket"(width: Int8, n: Int8) -> Int8 = floor_to(n, width, 0)?;

    "to_timestamp"(epoch: Float8) -> Timestamptz = from_epoch(epoch)?;
    "make_date"(year: Int4, month: Int4, day: Int4) -> Date = day_of(make_date(year, month, day)?);
    "make_time"(hour: Int4, min: Int4, sec: Float8) -> Time = make_time(hour, min, sec)?;
    "make_timestamp"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8) -> Timestamp =
        make_date(y, m, d)? + make_time(hour, min, sec)?;
    "make_timestamptz"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8)
        -> Timestamptz = call.zone.to_utc(make_date(y, m, d)? + make_time(hour, min, sec)?);
    "make_timestamptz"(y: Int4, m: Int4, d: Int4, hour: Int4, min: Int4, sec: Float8, zone: Text)
        -> Timestamptz =
        Zone::parse(zone)?.to_utc(make_date(y, m, d)? + make_time(hour, min, sec)?);
    "clock_timestamp"() -> Timestamptz [volatile()] = Utc::now().timestamp_micros();
    "isfinite"(time: Timestamptz) -> Bool = !is_infinite(time);
    "overlaps"(a: Timestamptz, b: Timestamptz, c: Timestamptz, d: Timestamptz) -> Bool =
        a.min(b) == c.min(d) || a.min(b) < c.max(d) && c.min(d) < a.max(b);
    "round seconds"(time: Timestamptz, precision: Int4) -> Timestamptz =
        round_seconds(time, precision, true);
    "round seconds"(time: Timestamp, precision: Int4) -> Timestamp =
        round_seconds(time, precision, true);
    "round seconds"(time: Time, precision: Int4) -> Time = round_seconds(time, precision, false);
    "generate_series as array"(from: Timestamptz, to: Timestamptz, step: Interval) -> Timestamptzs =
        series(from, to, step.into(), call.zone)?;
    "generate_series as array"(from: Timestamp, to: Timestamp, step: Interval) -> Timestamps =
        series(from, to, step.into(), UTC)?;
};

fn add_days(day: i32, days: i64) -> Result<i32> {
    let start = midnight(day)?;
    if is_infinite(start) {
        return Ok(day);
    }
    Ok(day_of(in_range(days.checked_mul(DAY).and_then(|span| start.checked_add(span)))?))
}

fn elapsed(to: i64, from: i64) -> Result<Span> {
    match to.checked_sub(from).filter(|_| !is_infinite(to) && !is_infinite(from)) {
        Some(micros) => Ok(Span { months: 0, days: (micros / DAY) as i32, micros: micros % DAY }),
        None => bail!(DatetimeFieldOverflow, "cannot subtract infinite times"),
    }
}

/// Truncates in a time zone. For a unit below a day the UTC offset is kept, so that the two
/// occurrences of a repeated hour stay distinct.
#[inline]
fn truncate(unit: Unit, time: i64, zone: Zone) -> Result<i64> {
    let local = zone.to_local(time);
    let start = unit.truncate(local)?;
    Ok(if unit < Unit::Day { time - (local - start) } else { zone.to_utc(start) })
}

pub(super) fn field_type(args: &[Typed]) -> PgType {
    match args[0].as_text().map(Unit::parse) {
        Some(Ok(Unit::Epoch | Unit::Second)) => of_digits(17, 6),
        Some(Ok(Unit::Millisecond)) => of_digits(5, 3),
        Some(Ok(Unit::Julian)) | None => PgType::Numeric(None),
        Some(_) => of_digits(10, 0),
    }
}

#[inline]
fn field(unit: Unit, time: i64, zone: Zone) -> Result<Decimal> {
    let offset = || i64::from(zone.offset_at(time));
    match unit {
        Unit::Epoch => unit.of_timestamp(time),
        Unit::Zone => Ok(offset().into()),
        Unit::ZoneHour => Ok((offset() / 3600).into()),
        Unit::ZoneMinute => Ok((offset() / 60 % 60).into()),
        _ => unit.of_timestamp(zone.to_local(time)),
    }
}

fn date_field(unit: Unit, day: i32) -> Result<Decimal> {
    if unit < Unit::Day { Err(unit.unsupported("date")) } else { unit.of_timestamp(midnight(day)?) }
}

fn time_field(unit: Unit, time: i64) -> Result<Decimal> {
    unit.of_time(time).ok_or_else(|| unit.unsupported("time"))
}

#[inline]
fn floor_to(value: i64, width: i64, origin: i64) -> Result<i64> {
    if width <= 0 {
        bail!(DatetimeFieldOverflow, "the width of a bucket must be greater than zero");
    }
    let into_bucket = value.checked_sub(origin).map(|since| since.rem_euclid(width));
    into_bucket.and_then(|part| value.checked_sub(part)).ok_or_else(time_out_of_range)
}

#[inline]
fn bin(width: Span, time: i64, origin: i64) -> Result<i64> {
    if width.months != 0 {
        bail!(FeatureNotSupported, "a bucket's width cannot have months in it");
    }
    let width = i64::from(width.days).saturating_mul(DAY).saturating_add(width.micros);
    if is_infinite(time) { Ok(time) } else { floor_to(time, width, origin) }
}

/// As [`bin`], but the width may instead be whole months.
#[inline]
fn bucket(width: Span, time: i64, origin: i64) -> Result<i64> {
    if width.months == 0 || (width.days, width.micros) != (0, 0) {
        return bin(width, time, origin);
    }
    let (month, origin) = (month_number(date_of(time)?), month_number(date_of(origin)?));
    Ok(start_of(first_of_month(floor_to(month, width.months.into(), origin)?)?))
}

fn shifted_bucket(width: Span, time: i64, offset: Span) -> Result<i64> {
    offset.after(bucket(width, offset.before(time, UTC)?, BUCKET_ORIGIN)?, UTC)
}

/// PostgreSQL counts from 2000, which decides how the last microsecond rounds.
const EPOCH_2000: i64 = 10_957 * DAY;

fn from_epoch(seconds: f64) -> Result<i64> {
    let micros = ((seconds - (EPOCH_2000 / SECOND) as f64) * 1e6).round_ties_even();
    match seconds {
        _ if seconds.is_infinite() => Ok(micros as i64),
        _ => in_range((micros as i64).checked_add(EPOCH_2000).filter(|_| !seconds.is_nan())),
    }
}

/// Rounds to `precision` decimal places. A tie rounds away from 2000 in a timestamp, and upwards in
/// a time of day.
fn round_seconds(time: i64, precision: i32, is_date: bool) -> i64 {
    let step = 10_i64.pow(6 - precision.clamp(0, 6) as u32);
    let half = (step - i64::from(is_date && time < EPOCH_2000)) / 2;
    if is_infinite(time) { time } else { time.saturating_add(half).div_euclid(step) * step }
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i64> {
    let date = NaiveDate::from_ymd_opt(year + i32::from(year < 0), month as u32, day as u32);
    date.filter(|_| year != 0).map(start_of).ok_or_else(|| {
        error!(DatetimeFieldOverflow, "date field value out of range: {year}-{month:02}-{day:02}")
    })
}

fn make_time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    if hour >= 0 && (0..60).contains(&minute) && (0.0..=60.0).contains(&second) {
        let time =
            i64::from(hour) * HOUR + i64::from(minute) * MINUTE + (second * 1e6).round() as i64;
        if time <= DAY {
            return Ok(time);
        }
    }
    bail!(DatetimeFieldOverflow, "time field value out of range: {hour}:{minute:02}:{second:02}")
}

fn series(from: i64, to: i64, step: Span, zone: Zone) -> Result<Vec<i64>> {
    if step.length() == 0 {
        bail!(InvalidParameterValue, "step size cannot equal zero");
    }
    // Checks the size up front, from the step's nominal length. A step whose parts cancel out may
    // give far more times, so the loop checks too.
    let steps = (i128::from(to) - i128::from(from)) / step.length();
    check_size(usize::try_from(16 * steps.max(0)).unwrap_or(usize::MAX))?;
    let (mut times, mut time) = (Vec::new(), from);
    while if step.length() > 0 { time <= to } else { time >= to } {
        times.push(time);
        check_size(16 * times.len())?;
        time = step.after(time, zone)?;
    }
    Ok(times)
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

/// Whether a call gives one result for all the instants of a UTC day.
pub fn depends_only_on_utc_day(call: &ScalarFunction) -> bool {
    let Some(builtin) = Builtin::of(call) else { return false };
    let is_utc = |ty| ty == PgType::Timestamp || ty == PgType::Timestamptz && builtin.zone == UTC;
    let unit = || Unit::parse(call.args[0].as_literal()?.try_as_str()??).ok();
    match (builtin.function.name, &builtin.types[..]) {
        ("date", &[time]) => is_utc(time),
        ("date_trunc" | "extract" | "date_part", &[_, time]) => {
            is_utc(time) && unit().is_some_and(|unit| (Unit::Day..=Unit::IsoYear).contains(&unit))
        }
        _ => false,
    }
}
