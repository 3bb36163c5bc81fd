//! The points of one request, as columns.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Builder, StringViewBuilder, TimestampMicrosecondArray,
};
use skein_base::codec::write_pairs;
use skein_base::error::{Result, bail};
use skein_base::memory::check_size;

/// The limit on a body's size, both before and after decompression.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// The limit on a request's points, each with its name and tags written out. A small body can repeat
/// long tags for many points.
const MAX_POINT_BYTES: usize = 256 << 20;

/// The years 1 to 9999, in microseconds.
const TIMES: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// How many points were refused, and why the first few were.
#[derive(Clone, Default)]
pub struct Refused {
    pub count: usize,
    pub reasons: Vec<String>,
}

impl Refused {
    const MAX_REASONS: usize = 10;

    pub fn add(&mut self, count: usize, what: impl Display, why: impl Display) {
        self.count += count;
        if count > 0 && self.reasons.len() < Self::MAX_REASONS {
            let reason = format!("{:.200}: {:.300}", what.to_string(), why.to_string());
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
    }
}

#[derive(Default)]
pub struct Points {
    times: Vec<i64>,
    metrics: StringViewBuilder,
    tags: StringViewBuilder,
    values: Float64Builder,
    bytes: usize,
    pub refused: Refused,
}

/// Tags as `jsonb` spells them, or what is wrong with them.
pub(crate) struct TagsText(Result<String, String>);

impl TagsText {
    pub(crate) fn of(pairs: &mut [(&str, &str)]) -> Self {
        let mut text =
            String::with_capacity(pairs.iter().map(|(k, v)| k.len() + v.len() + 8).sum());
        write_pairs(pairs, &mut text);
        let repeated = pairs.array_windows().find(|[a, b]| a.0 == b.0 && a.1 != b.1);
        let has_nul =
            || pairs.iter().any(|(key, value)| key.contains('\0') || value.contains('\0'));
        Self(match repeated {
            Some([(key, _), _]) => Err(format!("the tag {key:?} has two values")),
            None if pairs.first().is_some_and(|(key, _)| key.is_empty()) => {
                Err("a tag has no key".into())
            }
            None if text.contains('\\') && has_nul() => {
                Err("a tag has a NUL, which no text can hold".into())
            }
            None => Ok(text),
        })
    }
}

impl Points {
    /// The columns of `metrics` that [`Self::finish`] gives.
    pub const COLUMNS: [&str; 4] = ["ts", "metric", "tags", "value"];

    /// Adds a point, or refuses it. A `time` of `None` is out of range, and a `value` of `None` is a
    /// staleness marker.
    pub(crate) fn add(
        &mut self,
        metric: &str,
        tags: &TagsText,
        time: Option<i64>,
        value: Option<f64>,
    ) -> Result<()> {
        let fault = match (&tags.0, time.filter(|time| TIMES.contains(time))) {
            _ if metric.is_empty() => "it has no name",
            _ if metric.contains('\0') => "its name has a NUL, which no text can hold",
            (Err(fault), _) => fault,
            (_, None) => "its time is not within the years 1 to 9999",
            (Ok(tags), Some(time)) => {
                self.bytes += metric.len() + tags.len() + 48;
                if self.bytes > MAX_POINT_BYTES {
                    bail!(
                        ProgramLimitExceeded,
                        "the points take over {} MB with their tags",
                        MAX_POINT_BYTES >> 20
                    );
                }
                check_size(self.bytes)?;
                self.times.push(time);
                self.metrics.append_value(metric);
                self.tags.append_value(tags);
                // Other NaNs would not equal the one that SQL knows.
                self.values
                    .append_option(value.map(|own| if own.is_nan() { f64::NAN } else { own }));
                return Ok(());
            }
        };
        self.refused.add(1, if metric.is_empty() { "a point" } else { metric }, fault);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.times.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn finish(mut self) -> (Vec<ArrayRef>, Refused) {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(TimestampMicrosecondArray::from(self.times).with_timezone("UTC")),
            Arc::new(self.metrics.finish()),
            Arc::new(self.tags.finish()),
            Arc::new(self.values.finish()),
        ];
        (columns, self.refused)
    }
}
