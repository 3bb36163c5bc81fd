//! The functions of one series' points in one window.

use skein_functions::series::point::Point;

use crate::statistics::{Statistic, sum};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OverTime {
    /// An instant selector: the last value, unless a staleness marker follows it.
    Latest,
    /// The time of that value.
    LatestTime,
    First,
    Last,
    Statistic(Statistic),
    Rate,
    Increase,
    Delta,
    InstantRate,
    InstantDelta,
    Derivative,
    PredictLinear,
    Changes,
    Resets,
}

/// The points that are `after` one time and `until` another, for the step at `time`.
pub(crate) struct Window<'a> {
    /// Not empty.
    pub(crate) points: &'a [Point],
    pub(crate) after: i64,
    pub(crate) until: i64,
    pub(crate) time: i64,
}

impl OverTime {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "first_over_time" => Self::First,
            "last_over_time" => Self::Last,
            "rate" => Self::Rate,
            "increase" => Self::Increase,
            "delta" => Self::Delta,
            "irate" => Self::InstantRate,
            "idelta" => Self::InstantDelta,
            "deriv" => Self::Derivative,
            "predict_linear" => Self::PredictLinear,
            "changes" => Self::Changes,
            "resets" => Self::Resets,
            _ => Self::Statistic(Statistic::named(name.strip_suffix("_over_time")?)?),
        })
    }

    pub(crate) fn reads_markers(self) -> bool {
        matches!(self, Self::Latest | Self::LatestTime)
    }

    pub(crate) fn keeps_name(self) -> bool {
        matches!(self, Self::Latest | Self::First | Self::Last)
    }

    #[inline]
    pub(crate) fn of(self, window: &Window, parameter: f64) -> Option<f64> {
        let points = window.points;
        let (first, last) = (points[0], points[points.len() - 1]);
        let pairs = || points.array_windows().map(|[a, b]| (a.value, b.value));
        Some(match self {
            Self::Latest | Self::LatestTime if last.is_stale() => return None,
            Self::Latest | Self::Last => last.value,
            Self::LatestTime => seconds(last.time),
            Self::First => first.value,
            Self::Statistic(statistic) => {
                statistic.of(points.iter().map(|point| point.value), parameter)
            }
            Self::Changes => {
                pairs().filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan())).count() as f64
            }
            Self::Resets => pairs().filter(|(a, b)| b < a).count() as f64,
            _ if first.time == last.time => return None,
            Self::Rate => extrapolated(window, true) / seconds(window.until - window.after),
            Self::Increase => extrapolated(window, true),
            Self::Delta => extrapolated(window, false),
            Self::InstantDelta => last.value - points[points.len() - 2].value,
            Self::InstantRate => {
                let before = points[points.len() - 2];
                let increase =
                    if last.value < before.value { last.value } else { last.value - before.value };
                increase / seconds(last.time - before.time)
            }
            Self::Derivative => line(points, first.time).0,
            Self::PredictLinear => {
                let (slope, intercept) = line(points, window.time);
                slope * parameter + intercept
            }
        })
    }
}

#[inline]
pub(crate) fn seconds(microseconds: i64) -> f64 {
    microseconds as f64 / 1e6
}

/// The change over the whole window. A series is taken to reach an end that lies within 1.1 of its mean
/// interval, and otherwise half an interval towards it. A counter starts no earlier than at 0.
#[inline]
fn extrapolated(&Window { points, after, until, .. }: &Window, is_counter: bool) -> f64 {
    let (first, last) = (points[0], points[points.len() - 1]);
    let mut change = last.value - first.value;
    if is_counter {
        points
            .array_windows()
            .filter(|[a, b]| b.value < a.value)
            .for_each(|[a, _]| change += a.value);
    }
    let sampled = (last.time - first.time) as f64;
    let interval = sampled / (points.len() - 1) as f64;
    let reach = |gap: i64| if gap as f64 >= interval * 1.1 { interval / 2.0 } else { gap as f64 };
    let (mut before, beyond) = (reach(first.time - after), reach(until - last.time));
    if is_counter && change > 0.0 && first.value >= 0.0 {
        before = before.min(sampled * (first.value / change));
    }
    change * ((sampled + before + beyond) / sampled)
}

/// The slope per second of the least-squares line, and its value at `origin`.
fn line(points: &[Point], origin: i64) -> (f64, f64) {
    let level = points[0].value;
    if points.iter().all(|point| point.value == level) {
        return if level.is_finite() { (0.0, level) } else { (f64::NAN, f64::NAN) };
    }
    // Measured from the first, large values do not cancel each other's digits.
    let mean = |term: fn(f64, f64) -> f64| {
        sum(points.iter().map(|point| term(seconds(point.time - origin), point.value - level)))
            / points.len() as f64
    };
    let (x, y) = (mean(|x, _| x), mean(|_, y| y));
    let slope = (mean(|x, y| x * y) - x * y) / (mean(|x, _| x * x) - x * x);
    (slope, level + y - slope * x)
}
