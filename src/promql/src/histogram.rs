//! Quantiles and fractions of classic histograms, whose buckets are series with the label `le`.

use itertools::Itertools;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use crate::notes::Notes;
use crate::statistics::beyond_quantiles;
use crate::steps::Steps;
use crate::vector::{Series, Vector, grouped, hull, unnamed};

/// Counts that differ by less than this share differ only by rounding.
const TOLERANCE: f64 = 1e-12;

/// One histogram at one step.
pub(crate) struct Histogram {
    /// Rising upper bounds, each with the count up to it.
    buckets: Vec<(f64, f64)>,
    /// Whether a count had to be raised to that of the bucket before.
    was_forced: bool,
}

/// A series for each histogram in `vector`, with `value` of its buckets at each step.
pub(crate) async fn map(
    vector: Vector,
    (steps, notes): (Steps, &mut Notes),
    value: impl Fn(&mut Histogram, usize) -> f64,
) -> Result<Vector> {
    let mut buckets = Vec::new();
    for series in &vector {
        let (bound, last) = (series.labels.get("le"), steps.time(series.span().end - 1));
        match bound.parse::<f64>() {
            Ok(bound) => buckets.push((bound, series)),
            Err(_) => notes.warn(
                last,
                format_args!(
                    "bucket label \"le\" is missing or has a malformed value of {bound:?}"
                ),
            ),
        }
    }
    let (mut results, mut histogram) =
        (Vec::new(), Histogram { buckets: Vec::new(), was_forced: false });
    for (labels, mut members) in grouped(buckets, |(_, series)| series.labels.with("le", "")) {
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut last_forced = None;
        results.extend(Series::of(labels, hull(members.iter().map(|(_, own)| *own)), |step| {
            let counts = members.iter().filter_map(|(bound, own)| Some((*bound, own.get(step)?)));
            histogram.buckets.clear();
            histogram.buckets.extend(
                counts.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) }),
            );
            let is_whole = histogram.buckets.last()?.0 == f64::INFINITY;
            let value = value(&mut histogram, step);
            last_forced = std::mem::take(&mut histogram.was_forced).then_some(step).or(last_forced);
            Some(if is_whole || value.is_infinite() { value } else { f64::NAN })
        }));
        if let Some(step) = last_forced {
            notes.inform(
                steps.time(step),
                "input to histogram_quantile needed to be fixed for monotonicity",
            );
        }
        checkpoint().await;
    }
    unnamed(results)
}

impl Histogram {
    pub(crate) fn quantile(&mut self, quantile: f64) -> f64 {
        if let Some(beyond) = beyond_quantiles(quantile) {
            return beyond;
        }
        self.make_monotonic();
        let [finite @ .., (_, total)] = &self.buckets[..] else { return f64::NAN };
        if finite.is_empty() || *total == 0.0 {
            return f64::NAN;
        }
        let rank = quantile * total;
        let at = finite.iter().position(|(_, count)| *count >= rank).unwrap_or(finite.len());
        let (start, below) = at.checked_sub(1).map_or((0.0, 0.0), |before| finite[before]);
        match finite.get(at) {
            None => start,
            Some(&(end, _)) if at == 0 && end <= 0.0 => end,
            Some(&(end, count)) => start + (end - start) * ((rank - below) / (count - below)),
        }
    }

    fn make_monotonic(&mut self) {
        let mut before = self.buckets[0].1;
        for (_, count) in &mut self.buckets[1..] {
            let is_rounding = (*count - before).abs() < TOLERANCE * (count.abs() + before.abs());
            if is_rounding || *count < before {
                (*count, self.was_forced) = (before, self.was_forced || !is_rounding);
            }
            before = *count;
        }
    }

    /// The share of the observations that lie between two values.
    pub(crate) fn fraction(&self, lower: f64, upper: f64) -> f64 {
        let total = self.buckets[self.buckets.len() - 1].1;
        match () {
            _ if total == 0.0 || lower.is_nan() || upper.is_nan() => f64::NAN,
            _ if lower >= upper => 0.0,
            _ => (self.rank(upper).min(total) - self.rank(lower).min(total)) / total,
        }
    }

    /// How many observations lie below `value`, if those of a bucket are spread evenly.
    fn rank(&self, value: f64) -> f64 {
        let (mut start, mut below) =
            (if self.buckets[0].0 > 0.0 { 0.0 } else { f64::NEG_INFINITY }, 0.0);
        for &(end, count) in &self.buckets {
            if value <= start {
                break;
            } else if value < end {
                return if start.is_finite() {
                    below + (count - below) * (value - start) / (end - start)
                } else {
                    count
                };
            }
            (start, below) = (end, count);
        }
        below
    }
}
