//! InfluxDB's line protocol. Each field is a point of the metric `measurement_field`.

use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines, split_lines};
use itertools::Itertools;
use skein_base::error::{Result, bail};

use crate::points::{Points, TagsText};

/// The nanoseconds in a unit of a request's timestamps.
pub fn precision(name: Option<&str>) -> Result<i128> {
    Ok(match name.unwrap_or_default() {
        "" | "n" | "ns" => 1,
        "u" | "us" | "µ" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        other => {
            bail!(InvalidParameterValue, "a precision is ns, us, ms, s, m or h, not \"{other}\"")
        }
    })
}

/// A line without a timestamp gets `now`, which is in microseconds.
pub fn decode(body: &[u8], precision: i128, now: i64) -> Result<Points> {
    let (mut points, mut text) = (Points::default(), String::with_capacity(body.len()));
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        match str::from_utf8(line) {
            Ok(line) => text.push_str(line),
            Err(_) => {
                points.refused.add(1, String::from_utf8_lossy(line).trim_end(), "it is not UTF-8")
            }
        }
    }
    for line in split_lines(text.trim_start_matches('\u{feff}')).map(str::trim_ascii) {
        // A string may hold a newline, but a stray quote must not swallow the lines after it.
        let is_whole = !line.contains('\n')
            || !line.starts_with('#') && parse_lines(line).all(|own| own.is_ok());
        for line in line.split(|c| c == '\n' && !is_whole).map(str::trim_ascii) {
            match parse_lines(line).next() {
                Some(Ok(parsed)) => add(&mut points, &parsed, precision, now)?,
                Some(Err(cause)) => points.refused.add(1, line, cause),
                None => {}
            }
        }
    }
    Ok(points)
}

fn add(points: &mut Points, line: &ParsedLine, precision: i128, now: i64) -> Result<()> {
    let tags =
        line.series.tag_set.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
    let tags = TagsText::of(&mut tags.collect_vec());
    let time = line.timestamp.map(|time| (i128::from(time) * precision).div_euclid(1000));
    let time = time.map_or(Some(now), |time| time.try_into().ok());
    for (field, value) in &line.field_set {
        let metric = format!("{}_{}", line.series.measurement.as_str(), field.as_str());
        let value = match *value {
            FieldValue::F64(value) if value.is_finite() => value,
            FieldValue::F64(_) => {
                points.refused.add(1, metric, "its value is out of range");
                continue;
            }
            FieldValue::I64(value) => value as f64,
            FieldValue::U64(value) => value as f64,
            FieldValue::Boolean(value) => value.into(),
            FieldValue::String(_) => {
                points.refused.add(1, metric, "a string field has no value that a metric can hold");
                continue;
            }
        };
        points.add(&metric, &tags, time, Some(value))?;
    }
    Ok(())
}
