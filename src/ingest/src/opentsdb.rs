//! OpenTSDB's points: the JSON of `/api/put`, and `put` lines.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;
use skein_base::codec::{OpenTsdbLine, parse_epoch_milliseconds, utf8};
use skein_base::error::{Result, error};

use crate::points::{Points, TagsText};

/// Adds the point of a `put` line.
pub fn add_line(points: &mut Points, line: &[u8]) -> Result<()> {
    let too_short =
        || error!(InvalidParameterValue, "expected put metric timestamp value key=value ...");
    match utf8(line).and_then(|line| OpenTsdbLine::parse(line)?.ok_or_else(too_short)) {
        Ok(line) => return add(points, line),
        Err(fault) => {
            points.refused.add(1, String::from_utf8_lossy(line).trim_end(), fault.message)
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct JsonPoint<'a> {
    metric: String,
    #[serde(borrow)]
    timestamp: &'a RawValue,
    value: &'a RawValue,
    tags: Option<BTreeMap<String, &'a RawValue>>,
}

/// Adds one point of `/api/put`.
pub fn add_json(points: &mut Points, json: &RawValue) -> Result<()> {
    let given: JsonPoint = match serde_json::from_str(json.get()) {
        Ok(given) => given,
        Err(cause) => {
            points.refused.add(1, "a point", cause);
            return Ok(());
        }
    };
    let (metric, time, value) =
        (&*given.metric, scalar_text(given.timestamp), scalar_text(given.value));
    let text =
        |value: &RawValue| if value.get() == "null" { String::new() } else { scalar_text(value) };
    let tags = given.tags.iter().flatten().map(|(key, value)| (key, text(value))).collect_vec();
    let fault =
        match (parse_epoch_milliseconds(&time), tags.iter().find(|(_, value)| value.is_empty())) {
            (None, _) => format!("invalid timestamp \"{time}\""),
            (_, Some((key, _))) => format!("the tag \"{key}\" has no value"),
            (Some(milliseconds), None) => {
                let tags = tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
                return add(points, OpenTsdbLine { metric, milliseconds, value: &value, tags });
            }
        };
    points.refused.add(1, metric, fault);
    Ok(())
}

fn add(points: &mut Points, point: OpenTsdbLine) -> Result<()> {
    let OpenTsdbLine { metric, milliseconds, value, tags } = point;
    // Digits that overflow do not mean infinity.
    let is_meant =
        |number: &f64| number.is_finite() || !value.contains(|c: char| c.is_ascii_digit());
    let Some(number) = value.parse().ok().filter(is_meant) else {
        points.refused.add(1, metric, format_args!("invalid value \"{value}\""));
        return Ok(());
    };
    points.add(
        metric,
        &TagsText::of(&mut tags.into_iter().collect_vec()),
        Some(milliseconds * 1000),
        Some(number),
    )
}

/// The text of a JSON string, or of a number as it was written: clients send either.
pub fn scalar_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}
