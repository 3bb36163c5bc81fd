//! The names that Prometheus gives to OpenTelemetry's metrics and attributes.
//!
//! Letters and digits beyond ASCII are kept, where Prometheus would make different names equal.

use std::collections::BTreeMap;

use itertools::Itertools;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use serde_json::Value as Json;

#[rustfmt::skip]
const UNITS: [(&str, &str); 26] = [
    ("1", ""), ("%", "percent"),
    ("ns", "nanoseconds"), ("us", "microseconds"), ("ms", "milliseconds"), ("s", "seconds"),
    ("min", "minutes"), ("h", "hours"), ("d", "days"),
    ("By", "bytes"), ("KBy", "kilobytes"), ("MBy", "megabytes"), ("GBy", "gigabytes"), ("TBy", "terabytes"),
    ("KiBy", "kibibytes"), ("MiBy", "mebibytes"), ("GiBy", "gibibytes"), ("TiBy", "tibibytes"),
    ("A", "amperes"), ("Cel", "celsius"), ("g", "grams"), ("Hz", "hertz"), ("J", "joules"),
    ("m", "meters"), ("V", "volts"), ("W", "watts"),
];

#[rustfmt::skip]
const PER_UNITS: [(&str, &str); 7] = [
    ("s", "second"), ("m", "minute"), ("h", "hour"), ("d", "day"), ("w", "week"), ("mo", "month"), ("y", "year"),
];

/// `http.server.duration` in `s` is `http_server_duration_seconds`. Empty if the name has no word.
pub(super) fn metric_name(metric: &Metric) -> String {
    let mut words = words(&metric.name).map(String::from).collect_vec();
    if words.is_empty() {
        return String::new();
    }
    let (unit, per) = metric.unit.split_once('/').unwrap_or((&metric.unit, ""));
    let per = unit_name(per, &PER_UNITS).map(|per| format!("per_{per}"));
    for suffix in [unit_name(unit, &UNITS), per].into_iter().flatten() {
        if !words.contains(&suffix) {
            words.push(suffix);
        }
    }
    let last = match &metric.data {
        Some(Data::Sum(sum)) if sum.is_monotonic => Some("total"),
        Some(Data::Gauge(_)) if metric.unit == "1" => Some("ratio"),
        _ => None,
    };
    words.retain(|word| Some(&**word) != last);
    words.extend(last.map(String::from));
    let name = words.join("_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !is_kept(c) && c != ':').filter(|word| !word.is_empty())
}

fn is_kept(c: char) -> bool {
    c.is_ascii_alphanumeric() || !c.is_ascii()
}

/// A unit in braces, such as `{request}`, is only a remark.
fn unit_name(unit: &str, known: &[(&str, &str)]) -> Option<String> {
    let unit = Some(unit.trim()).filter(|unit| !unit.contains(['{', '}']))?;
    let name = known.iter().find(|(short, _)| *short == unit).map_or(unit, |(_, name)| name);
    Some(words(name).join("_")).filter(|name| !name.is_empty())
}

/// The values of attributes that come to one name are joined.
pub(super) fn labels(attributes: &[KeyValue]) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::<String, String>::new();
    for attribute in attributes.iter().sorted_by_key(|attribute| &attribute.key) {
        let mut name = attribute.key.replace(|c| !is_kept(c), "_");
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            name.insert_str(0, "key_");
        } else if name.starts_with('_') && !name.starts_with("__") {
            name.insert_str(0, "key");
        }
        let joined = labels.entry(name).or_default();
        joined.extend([if joined.is_empty() { "" } else { ";" }, &value_text(attribute)]);
    }
    labels
}

pub(super) fn value_text(attribute: &KeyValue) -> String {
    match attribute.value.as_ref().map_or(Json::Null, as_json) {
        Json::Null => String::new(),
        Json::String(text) => text,
        Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

fn as_json(value: &AnyValue) -> Json {
    use base64::prelude::{BASE64_STANDARD, Engine};
    match &value.value {
        Some(Value::StringValue(text)) => text.as_str().into(),
        Some(Value::BoolValue(value)) => (*value).into(),
        Some(Value::IntValue(value)) => (*value).into(),
        Some(Value::DoubleValue(value)) if value.is_finite() => (*value).into(),
        Some(Value::DoubleValue(value)) => value.to_string().into(),
        Some(Value::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Value::ArrayValue(array)) => array.values.iter().map(as_json).collect(),
        Some(Value::KvlistValue(list)) => {
            let member =
                |own: &KeyValue| (own.key.clone(), own.value.as_ref().map_or(Json::Null, as_json));
            Json::Object(list.values.iter().map(member).collect())
        }
        _ => Json::Null,
    }
}
