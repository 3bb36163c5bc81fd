//! Kernels shared by the row functions and the functions of whole series.

use std::collections::BTreeMap;

use datafusion::arrow::array::{BooleanArray, StringViewArray};
use hashbrown::HashMap;
use skein_base::codec::canonical_json;
use skein_base::error::{Result, error};

pub type Tags = BTreeMap<String, String>;

pub fn parse_tags(text: &str) -> Result<Tags> {
    serde_json::from_str(text).map_err(|_| {
        error!(InvalidParameterValue, "tags must be a JSON object of strings, not {text:.200}")
    })
}

/// The tags as `jsonb` spells them.
pub fn tags_text(tags: &Tags) -> Result<String> {
    canonical_json(&serde_json::Value::from_iter(tags.clone()).to_string())
}

/// Runs `test` once for each distinct text. NULL gives NULL.
pub(crate) fn test_tags(
    tags: &StringViewArray,
    test: impl Fn(&str) -> Result<bool>,
) -> Result<BooleanArray> {
    let mut known = HashMap::new();
    let mut passes = |tags| match known.get(tags) {
        Some(passes) => Ok(*passes),
        None => test(tags).map(|passes| *known.entry(tags).or_insert(passes)),
    };
    tags.iter().map(|tags| tags.map(&mut passes).transpose()).collect()
}

/// Replaces each `@key` by the tag's value. The longest matching key wins, and any other `@` stays.
pub fn alias(tags: &Tags, template: &str) -> String {
    let (mut name, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('@') {
        let fitting = tags.iter().filter(|(key, _)| !key.is_empty() && after.starts_with(*key));
        let (key, value) =
            fitting.max_by_key(|(key, _)| key.len()).map_or(("", "@"), |(k, v)| (k, v));
        name.extend([before, value]);
        rest = &after[key.len()..];
    }
    name + rest
}

pub fn divide(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

pub fn per_second(change: f64, microseconds: i64) -> f64 {
    change / (microseconds as f64 / 1e6)
}

/// The mean of a queue of values, in which a null occupies a position but has no weight.
///
/// Nothing is ever subtracted, since a running sum would keep the rounding error of a spike long
/// after the spike had left. Each older value is instead stored as its sum with the later ones in
/// `older`.
#[derive(Default)]
pub struct SlidingMean {
    /// The oldest value's sum is on top.
    older: Vec<SumAndCount>,
    newer: Vec<Option<f64>>,
    newer_total: SumAndCount,
}

#[derive(Clone, Copy, Default)]
struct SumAndCount {
    sum: f64,
    count: usize,
}

impl SumAndCount {
    fn with(self, value: Option<f64>) -> Self {
        value.map_or(self, |value| Self { sum: self.sum + value, count: self.count + 1 })
    }
}

impl SlidingMean {
    pub fn push(&mut self, value: Option<f64>) {
        self.newer.push(value);
        self.newer_total = self.newer_total.with(value);
    }

    /// Drops the oldest value.
    pub fn pop(&mut self) {
        if self.older.is_empty() {
            let mut total = SumAndCount::default();
            for value in self.newer.drain(..).rev() {
                total = total.with(value);
                self.older.push(total);
            }
            self.newer_total = SumAndCount::default();
        }
        self.older.pop();
    }

    pub fn get(&self) -> Option<f64> {
        let older = self.older.last().copied().unwrap_or_default();
        divide(older.sum + self.newer_total.sum, (older.count + self.newer_total.count) as f64)
    }
}
