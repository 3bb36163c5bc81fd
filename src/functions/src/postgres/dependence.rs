//! How little of its argument a call depends on, so that a scan can give it something cheaper: the
//! day or the minute in place of a time, or one part of a JSON value.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::ScalarFunction;
use skein_base::codec::{Zone, json_members, json_unquoted};
use skein_base::types::PgType;

use super::calendar::{EPOCH_2000, MINUTE, Unit};
use super::function::{Builtin, Typed};
use super::json::member_call;

/// From this time on, which is 1975, every region's offset is a whole number of minutes.
pub const WHOLE_MINUTE_OFFSETS_SINCE: i64 = 157_766_400_000_000;

/// Whether a call gives one result for all the instants of a UTC day.
pub fn depends_only_on_utc_day(call: &ScalarFunction) -> bool {
    let Some(builtin) = Builtin::of(call) else { return false };
    let is_utc =
        |ty| ty == PgType::Timestamp || ty == PgType::Timestamptz && builtin.zone == Zone::UTC;
    match (builtin.function.name, &builtin.types[..]) {
        ("date", &[time]) => is_utc(time),
        ("date_trunc" | "extract" | "date_part", &[_, time]) => {
            is_utc(time) && is_unit_from(&call.args[0], Unit::Day)
        }
        _ => false,
    }
}

/// Whether `expr` reads `time` alone, and gives one result for all the instants of a minute. This
/// holds only from [`WHOLE_MINUTE_OFFSETS_SINCE`].
pub fn depends_only_on_minute(expr: &Expr, time: &Expr) -> bool {
    let is_time = |expr| is_moved_by_minutes(expr, time);
    match builtin_call(expr) {
        Some(("date", [time])) => is_time(time),
        Some(("date_trunc" | "extract" | "date_part", [unit, time, zone @ ..])) => {
            is_unit_from(unit, Unit::Minute) && is_time(time) && zone.iter().all(is_whole_minutes)
        }
        Some(("date_bin" | "time_bucket", [width, time, others @ ..])) => {
            is_time(time) && is_whole_minutes(width) && others.iter().all(is_whole_minutes)
        }
        // Every pattern for seconds or their fractions has one of these.
        Some(("to_char", [time, template])) => {
            let template = text(template).map(str::to_ascii_lowercase);
            is_time(time)
                && template.is_some_and(|text| !text.contains('s') && !text.contains("ff"))
        }
        // Grafana's buckets. A quotient by more than a day may be rounded up to a whole number.
        Some(("floor", [quotient])) => {
            let Some(("/", [seconds, width])) = builtin_call(quotient) else { return false };
            let Some(("extract", [unit, time])) = builtin_call(seconds) else { return false };
            matches!(width.as_literal(), Some(ScalarValue::Decimal128(Some(n @ 60..=86_400), _, 0)) if n % 60 == 0)
                && text(unit).is_some_and(|unit| matches!(Unit::parse(unit), Ok(Unit::Epoch)))
                && is_time(time)
        }
        _ => false,
    }
}

/// For `json @> '{"key": "text", ...}'`, the conditions on single members that it comes to in a
/// `WHERE`, where false and NULL are alike.
pub fn member_conditions(expr: &Expr) -> Option<Vec<Expr>> {
    let (json, part) = match builtin_call(expr)? {
        ("@>", [json, part]) | ("<@", [part, json]) => (json.try_as_col()?, part),
        _ => return None,
    };
    let Expr::ScalarFunction(call) = expr else { return None };
    Builtin::of(call).filter(|own| own.types[0] == PgType::Jsonb)?;
    let members = json_members(text(part).filter(|part| part.starts_with("{\""))?);
    let equals = |(key, value): (&str, &str)| {
        let member = member_call("->", Expr::Column(json.clone()), &json_unquoted(key).ok()?);
        value.starts_with('"').then(|| member.eq(Typed::from(value).expr))
    };
    members.map(equals).collect()
}

/// Whether `expr` is `time`, moved by a whole number of minutes that is the same for all of a minute.
fn is_moved_by_minutes(expr: &Expr, time: &Expr) -> bool {
    let is_short = |span: &Expr| {
        matches!(span.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span)))
            if span.months == 0 && span.days.unsigned_abs() < 100 && span.nanoseconds.unsigned_abs() < 1 << 52)
    };
    match builtin_call(expr) {
        Some(("timestamp" | "timestamptz", [inner])) => is_moved_by_minutes(inner, time),
        Some(("timezone", [zone, inner])) => {
            is_whole_minutes(zone) && is_moved_by_minutes(inner, time)
        }
        Some(("+" | "-", [inner, span])) => {
            is_short(span) && is_whole_minutes(span) && is_moved_by_minutes(inner, time)
        }
        _ => expr == time,
    }
}

/// The name and arguments of a built-in call, unless its zone is off by some seconds.
fn builtin_call(expr: &Expr) -> Option<(&'static str, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let builtin = Builtin::of(call).filter(|builtin| has_whole_minutes(builtin.zone))?;
    Some((builtin.function.name, &call.args))
}

/// Whether this is a constant interval, time or zone with no seconds to it.
fn is_whole_minutes(expr: &Expr) -> bool {
    match expr.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(Some(span))) => {
            span.nanoseconds % (MINUTE * 1000) == 0
        }
        Some(ScalarValue::TimestampMicrosecond(Some(time), _)) => time % MINUTE == 0,
        _ => text(expr).is_some_and(|name| Zone::parse(name).is_ok_and(has_whole_minutes)),
    }
}

fn has_whole_minutes(zone: Zone) -> bool {
    zone.offset_at(EPOCH_2000) % 60 == 0
}

fn is_unit_from(unit: &Expr, least: Unit) -> bool {
    text(unit)
        .and_then(|unit| Unit::parse(unit).ok())
        .is_some_and(|unit| (least..=Unit::IsoYear).contains(&unit))
}

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}
