//! The ways of making one value from several, within a bucket or across a group.

use serde::{Deserialize, Serialize};

use super::point::NULL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Aggregator {
    pub reduction: Reduction,
    pub gap: Gap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
    Product,
    Deviation,
    Count,
    First,
    Last,
    /// A percentile, in thousandths.
    Percentile(u16, Estimate),
}

/// Where among `n` sorted values the percentile `p` lies, by Hyndman and Fan's numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Estimate {
    /// At `pn`, rounded half to even.
    R3,
    /// At `p(n + 1)`.
    R6,
    /// At `1 + p(n - 1)`.
    R7,
    /// The first value beyond `pn`, as in OpenTSDB's median.
    Above,
}

/// What a series contributes to its group at a time between two of its points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gap {
    Interpolated,
    Previous,
    Zero,
    Nothing,
}

/// The aggregators by name. `none`, which aggregates nothing, is not listed.
pub const AGGREGATORS: [(&str, Aggregator); 31] = {
    use Estimate::{Above, R3, R6, R7};
    use Gap::{Interpolated, Nothing, Zero};
    use Reduction::{Count, Deviation, First, Last, Max, Mean, Min, Product, Sum};
    const fn of(reduction: Reduction, gap: Gap) -> Aggregator {
        Aggregator { reduction, gap }
    }
    const fn percentile(thousandths: u16, estimate: Estimate) -> Aggregator {
        of(Reduction::Percentile(thousandths, estimate), Interpolated)
    }
    [
        ("sum", of(Sum, Interpolated)),
        ("avg", of(Mean, Interpolated)),
        ("min", of(Min, Interpolated)),
        ("max", of(Max, Interpolated)),
        ("mult", of(Product, Interpolated)),
        ("dev", of(Deviation, Interpolated)),
        ("zimsum", of(Sum, Zero)),
        ("count", of(Count, Zero)),
        ("first", of(First, Zero)),
        ("last", of(Last, Zero)),
        ("mimmin", of(Min, Nothing)),
        ("mimmax", of(Max, Nothing)),
        ("median", percentile(500, Above)),
        ("p50", percentile(500, R6)),
        ("p75", percentile(750, R6)),
        ("p90", percentile(900, R6)),
        ("p95", percentile(950, R6)),
        ("p99", percentile(990, R6)),
        ("p999", percentile(999, R6)),
        ("ep50r3", percentile(500, R3)),
        ("ep75r3", percentile(750, R3)),
        ("ep90r3", percentile(900, R3)),
        ("ep95r3", percentile(950, R3)),
        ("ep99r3", percentile(990, R3)),
        ("ep999r3", percentile(999, R3)),
        ("ep50r7", percentile(500, R7)),
        ("ep75r7", percentile(750, R7)),
        ("ep90r7", percentile(900, R7)),
        ("ep95r7", percentile(950, R7)),
        ("ep99r7", percentile(990, R7)),
        ("ep999r7", percentile(999, R7)),
    ]
};

impl Aggregator {
    pub fn named(name: &str) -> Option<Self> {
        AGGREGATORS.iter().find(|(known, _)| *known == name).map(|(_, aggregator)| *aggregator)
    }
}

impl Reduction {
    /// Reduces `values`, none of which may be null.
    #[inline]
    pub fn of(self, values: &[f64]) -> f64 {
        let (count, each) = (values.len() as f64, values.iter().copied());
        match self {
            Self::Count => count,
            _ if values.is_empty() => NULL,
            Self::Sum => each.sum(),
            Self::Mean => Self::Sum.of(values) / count,
            Self::Min => each.fold(f64::INFINITY, f64::min),
            Self::Max => each.fold(f64::NEG_INFINITY, f64::max),
            Self::Product => each.product(),
            Self::Deviation => (mean_and_squares(values).1 / count).sqrt(),
            Self::First => values[0],
            Self::Last => values[values.len() - 1],
            Self::Percentile(thousandths, estimate) => percentile(values, thousandths, estimate),
        }
    }
}

/// The mean, and the sum of squared distances from it, which is exactly 0 for equal values.
pub(crate) fn mean_and_squares(values: &[f64]) -> (f64, f64) {
    let offsets = values.iter().map(|value| value - values[0]);
    let mean = offsets.clone().sum::<f64>() / values.len() as f64;
    (values[0] + mean, offsets.map(|offset| (offset - mean).powi(2)).sum())
}

fn percentile(values: &[f64], thousandths: u16, estimate: Estimate) -> f64 {
    // Multiplying before dividing keeps whole and half positions exact.
    let (count, share) = (values.len() as f64, |of: f64| of * f64::from(thousandths) / 1000.0);
    let position = match estimate {
        Estimate::R3 => share(count).round_ties_even(),
        Estimate::R6 => share(count + 1.0),
        Estimate::R7 => share(count - 1.0) + 1.0,
        Estimate::Above => share(count).floor() + 1.0,
    };
    let position = position.clamp(1.0, count);
    let mut values = values.to_vec();
    let (_, below, above) = values.select_nth_unstable_by(position as usize - 1, f64::total_cmp);
    match position.fract() {
        0.0 => *below,
        _ if below.is_infinite() => *below,
        fraction => *below + fraction * (Reduction::Min.of(above) - *below),
    }
}
