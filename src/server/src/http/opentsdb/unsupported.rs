//! What OpenTSDB's API offers and skein lacks.
//!
//! Fields that OpenTSDB does not know are ignored, as they are there. One that would make OpenTSDB
//! answer otherwise is refused, unless it is turned off. Those about annotations and rollups change
//! nothing: skein has no annotations, and reads a rollup only where the points have expired.

use serde_json::{Map, Value};
use skein_base::error::{Result, bail};

/// Names in a URL or a body, in lower case and without underscores, and what to do instead.
const FIELDS: [(&[&str], &str); 7] = [
    (&["delete"], "use DELETE FROM metrics in SQL"),
    (&["tsuid", "tsuids", "showtsuids"], "series are known by their metric and tags"),
    (&["percentiles", "showhistogrambuckets"], "there are no histograms"),
    (&["preaggregate"], "there are no pre-aggregates"),
    (&["exp"], "give an expression as x"),
    (&["methodoverride"], "use the method itself"),
    (&["jsonp", "padding", "showstats", "showsummary"], "leave it out"),
];

pub(super) fn check_parameters(parameters: &[(String, String)]) -> Result<()> {
    parameters.iter().try_for_each(|(name, value)| match name.as_str() {
        "serializer" if value != "json" => {
            bail!(FeatureNotSupported, "the only serializer is json")
        }
        _ => check(name, is_on(value)),
    })
}

pub(super) fn check_fields(fields: &Map<String, Value>) -> Result<()> {
    fields.iter().try_for_each(|(name, value)| match value {
        Value::Null => Ok(()),
        Value::Array(items) => check(name, !items.is_empty()),
        Value::String(text) => check(name, !text.is_empty() && is_on(text)),
        _ => check(name, is_on(&value.to_string())),
    })
}

fn check(name: &str, is_on: bool) -> Result<()> {
    let plain = name.replace('_', "").to_ascii_lowercase();
    match FIELDS.iter().find(|(names, _)| is_on && names.contains(&plain.as_str())) {
        Some((_, advice)) => bail!(FeatureNotSupported, "{name} is not supported: {advice}"),
        None => Ok(()),
    }
}

/// Whether a flag's value turns it on, as an empty one does.
pub(super) fn is_on(value: &str) -> bool {
    value != "0" && !value.eq_ignore_ascii_case("false")
}
