//! One value from several, across a group or over a window, rounded as Prometheus rounds it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Sum,
    Mean,
    Min,
    Max,
    Count,
    Present,
    Variance,
    Deviation,
    Quantile,
}

impl Statistic {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "sum" => Self::Sum,
            "avg" => Self::Mean,
            "min" => Self::Min,
            "max" => Self::Max,
            "count" => Self::Count,
            "group" | "present" => Self::Present,
            "stdvar" => Self::Variance,
            "stddev" => Self::Deviation,
            "quantile" => Self::Quantile,
            _ => return None,
        })
    }

    /// There must be values. Only a quantile has a `parameter`.
    pub(crate) fn of(
        self,
        values: impl ExactSizeIterator<Item = f64> + Clone,
        parameter: f64,
    ) -> f64 {
        let count = values.len() as f64;
        match self {
            Self::Sum => sum(values),
            Self::Mean => match sum(values.clone()) {
                total if total.is_finite() => total / count,
                _ => sum(values.map(|value| value / count)),
            },
            // These pass over NaN, unless there is nothing else.
            Self::Min => values.fold(f64::NAN, f64::min),
            Self::Max => values.fold(f64::NAN, f64::max),
            Self::Count => count,
            Self::Present => 1.0,
            Self::Variance => variance(values),
            Self::Deviation => variance(values).sqrt(),
            Self::Quantile => {
                beyond_quantiles(parameter).unwrap_or_else(|| quantile(values.collect(), parameter))
            }
        }
    }
}

/// Neumaier's compensated sum.
pub(crate) fn sum(values: impl Iterator<Item = f64>) -> f64 {
    let (total, lost) = values.fold((0.0, 0.0), |(total, lost): (f64, f64), value| {
        let next = total + value;
        let (large, small) =
            if total.abs() >= value.abs() { (total, value) } else { (value, total) };
        (next, lost + ((large - next) + small))
    });
    if total.is_finite() { total + lost } else { total }
}

/// Of the population. Measuring from the first value makes it exactly 0 for equal values.
fn variance(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let (first, count) = (values.clone().next().unwrap_or_default(), values.len() as f64);
    let offsets = values.map(|value| value - first);
    let mean = sum(offsets.clone()) / count;
    sum(offsets.map(|offset| (offset - mean).powi(2))) / count
}

/// The result for a quantile that is not between 0 and 1.
pub(crate) fn beyond_quantiles(quantile: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&quantile)).then_some(quantile * f64::INFINITY)
}

fn quantile(mut values: Vec<f64>, quantile: f64) -> f64 {
    values.sort_unstable_by(|a, b| b.is_nan().cmp(&a.is_nan()).then(a.total_cmp(b)));
    let rank = quantile * (values.len() - 1) as f64;
    let (below, above) = (values[rank as usize], values[(rank as usize + 1).min(values.len() - 1)]);
    below * (1.0 - rank.fract()) + above * rank.fract()
}
