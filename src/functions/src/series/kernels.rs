//! Kernels shared by the row functions and the functions of whole series.

use datafusion::arrow::array::{BooleanArray, StringViewArray};
use skein_base::codec::read_plain_pairs;

use super::tags::Tags;

/// Whether each text is a JSON object of strings.
pub(super) fn are_tags(texts: &StringViewArray) -> BooleanArray {
    let (mut pairs, mut last_valid) = (Vec::new(), "{}");
    let mut is_tags = |text| {
        pairs.clear();
        let is_valid =
            text == last_valid || read_plain_pairs(text, &mut pairs) || Tags::parse(text).is_ok();
        last_valid = if is_valid { text } else { last_valid };
        is_valid
    };
    texts.iter().map(|text| text.map(&mut is_tags)).collect()
}

/// Replaces each `@key` by the tag's value. The longest matching key wins, and any other `@` stays.
pub fn alias(tags: &Tags, template: &str) -> String {
    let (mut name, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('@') {
        let fitting = tags.iter().filter(|(key, _)| !key.is_empty() && after.starts_with(*key));
        let (key, value) = fitting.max_by_key(|(key, _)| key.len()).unwrap_or(("", "@"));
        name.extend([before, value]);
        rest = &after[key.len()..];
    }
    name + rest
}

pub fn divide(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

#[inline]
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
