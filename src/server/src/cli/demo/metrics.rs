//! The shop's servers, a point a minute, as busy as the shop is.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use skein_base::codec::canonical_json;
use skein_base::error::Result;

use super::{WEEK, busyness};

const STEP: i64 = 60;
const HOSTS: [(&str, &str); 4] =
    [("web01", "east"), ("web02", "east"), ("web03", "west"), ("web04", "west")];

/// Each metric's name, its tags besides the host's, its value (or growth a second) at full load,
/// and whether it is a counter.
const METRICS: [(&str, &str, f64, bool); 5] = [
    ("proc.loadavg", "", 3.0, false),
    ("http.latency_ms", "", 140.0, false),
    ("proc.stat.cpu", r#", "cpu": "0""#, 70.0, true),
    ("proc.stat.cpu", r#", "cpu": "1""#, 55.0, true),
    ("net.bytes", "", 2e6, true),
];

pub(super) fn generate(now: i64) -> Result<RecordBatch> {
    let mut rng = StdRng::seed_from_u64(2);
    let last = now - now % STEP;
    let (mut times, mut series, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (host, dc) in HOSTS {
        let share = rng.random_range(0.6..1.1);
        for (metric, more_tags, full_load, counts_up) in METRICS {
            series.push((
                metric,
                canonical_json(&format!(r#"{{"host": "{host}", "dc": "{dc}"{more_tags}}}"#))?,
            ));
            let (mut drift, mut count) = (0.0, 0.0);
            for time in (last - WEEK + STEP..=last).step_by(STEP as usize) {
                drift = drift * 0.9 + rng.random_range(-0.05..0.05);
                let level: f64 = full_load * share * busyness(time) * (1.0 + drift);
                count += (level * STEP as f64).round();
                times.push(time * 1_000_000);
                values.push(if counts_up { count } else { (level * 100.0).round() / 100.0 });
            }
        }
    }
    let each_point =
        || series.iter().flat_map(|one| std::iter::repeat_n(one, (WEEK / STEP) as usize));
    Ok(RecordBatch::try_from_iter([
        ("ts", Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC")) as ArrayRef),
        (
            "metric",
            Arc::new(StringViewArray::from_iter_values(each_point().map(|(metric, _)| metric))),
        ),
        ("tags", Arc::new(StringViewArray::from_iter_values(each_point().map(|(_, tags)| tags)))),
        ("value", Arc::new(Float64Array::from(values))),
    ])?)
}
