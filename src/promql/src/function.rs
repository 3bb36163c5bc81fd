//! The functions of instant vectors and scalars.

use chrono::{DateTime, Datelike, Timelike, Utc};
use itertools::Itertools;
use regex::Regex;
use skein_base::error::Result;
use skein_base::memory::check_size;

use crate::histogram;
use crate::labels::Labels;
use crate::notes::Notes;
use crate::over_time::seconds;
use crate::steps::Steps;
use crate::vector::{Series, Vector, scalar_at, unnamed};

#[derive(Debug)]
pub(crate) enum Function {
    Number(f64),
    Time,
    /// Of each value, and of up to two scalars.
    Map(fn(f64, [f64; 2]) -> Option<f64>),
    Calendar(fn(DateTime<Utc>) -> f64),
    /// Of anything but a selector.
    Timestamp,
    Scalar,
    Vector,
    /// With the labels of its result.
    Absent(Labels),
    Sort {
        descending: bool,
    },
    LabelReplace {
        target: String,
        replacement: String,
        source: String,
        pattern: Regex,
    },
    LabelJoin {
        target: String,
        separator: String,
        sources: Vec<String>,
    },
    HistogramQuantile,
    HistogramFraction,
}

impl Function {
    /// One that takes no string, and needs nothing of its arguments' syntax.
    pub(crate) fn named(name: &str) -> Option<Self> {
        macro_rules! math {
            ($method:ident) => {
                Self::Map(|value, _| Some(value.$method()))
            };
        }
        Some(match name {
            "abs" => math!(abs),
            "acos" => math!(acos),
            "acosh" => math!(acosh),
            "asin" => math!(asin),
            "asinh" => math!(asinh),
            "atan" => math!(atan),
            "atanh" => math!(atanh),
            "ceil" => math!(ceil),
            "cos" => math!(cos),
            "cosh" => math!(cosh),
            "deg" => math!(to_degrees),
            "exp" => math!(exp),
            "floor" => math!(floor),
            "ln" => math!(ln),
            "log10" => math!(log10),
            "log2" => math!(log2),
            "rad" => math!(to_radians),
            "sin" => math!(sin),
            "sinh" => math!(sinh),
            "sqrt" => math!(sqrt),
            "tan" => math!(tan),
            "tanh" => math!(tanh),
            "sgn" => Self::Map(|value, _| Some(if value == 0.0 { value } else { value.signum() })),
            "round" => Self::Map(|value, [unit, _]| {
                Some((value * unit.recip() + 0.5).floor() / unit.recip())
            }),
            "clamp" => Self::Map(|value, [min, max]| clamp(value, min, max)),
            "clamp_min" => Self::Map(|value, [min, _]| clamp(value, min, f64::INFINITY)),
            "clamp_max" => Self::Map(|value, [max, _]| clamp(value, f64::NEG_INFINITY, max)),
            // These pass over floats, and there are no native histograms.
            "histogram_avg" | "histogram_count" | "histogram_stddev" | "histogram_stdvar"
            | "histogram_sum" => Self::Map(|_, _| None),
            "histogram_fraction" => Self::HistogramFraction,
            "histogram_quantile" => Self::HistogramQuantile,
            "day_of_month" => Self::Calendar(|time| time.day().into()),
            "day_of_week" => Self::Calendar(|time| time.weekday().num_days_from_sunday().into()),
            "day_of_year" => Self::Calendar(|time| time.ordinal().into()),
            "days_in_month" => Self::Calendar(|time| time.num_days_in_month().into()),
            "hour" => Self::Calendar(|time| time.hour().into()),
            "minute" => Self::Calendar(|time| time.minute().into()),
            "month" => Self::Calendar(|time| time.month().into()),
            "year" => Self::Calendar(|time| time.year().into()),
            "pi" => Self::Number(std::f64::consts::PI),
            "scalar" => Self::Scalar,
            "sort" => Self::Sort { descending: false },
            "sort_desc" => Self::Sort { descending: true },
            "time" => Self::Time,
            "timestamp" => Self::Timestamp,
            "vector" => Self::Vector,
            _ => return None,
        })
    }

    /// The `scalars` are the arguments besides the `vector`, in their order.
    pub(crate) async fn apply(
        &self,
        mut vector: Vector,
        scalars: &[Vector],
        steps: Steps,
        notes: &mut Notes,
    ) -> Result<Vector> {
        let scalar = |at: usize, step| scalars.get(at).map_or(1.0, |own| scalar_at(own, step));
        let one = |labels, value: &dyn Fn(usize) -> Option<f64>| {
            Ok(Vec::from_iter(Series::of(labels, 0..steps.count, value)))
        };
        let map = |value: &dyn Fn(usize, f64) -> Option<f64>| {
            unnamed(vector.iter().filter_map(|own| own.map(own.labels.clone(), value)).collect())
        };
        let values_at = |step| vector.iter().filter_map(move |series| series.get(step));
        match self {
            Self::Number(number) => one(Labels::default(), &|_| Some(*number)),
            Self::Time => one(Labels::default(), &|step| Some(seconds(steps.time(step)))),
            Self::Scalar => one(Labels::default(), &|step| {
                Some(values_at(step).exactly_one().unwrap_or(f64::NAN))
            }),
            Self::Absent(labels) => {
                one(labels.clone(), &|step| values_at(step).next().is_none().then_some(1.0))
            }
            Self::Vector => Ok(vector),
            Self::Map(function) => {
                map(&|step, value| function(value, [scalar(0, step), scalar(1, step)]))
            }
            Self::Timestamp => map(&|step, _| Some(seconds(steps.time(step)))),
            Self::Calendar(part) => map(&|_, value| {
                let time = DateTime::from_timestamp(value as i64, 0).filter(|_| !value.is_nan());
                Some(time.map_or(f64::NAN, part))
            }),
            Self::Sort { descending } => {
                let key = |series: &Series| {
                    series.get(0).unwrap_or(f64::NAN) * if *descending { -1.0 } else { 1.0 }
                };
                // The order shows only in an instant query. It must not change the sums of a range.
                if steps.count == 1 {
                    vector.sort_by(|a, b| {
                        key(a).is_nan().cmp(&key(b).is_nan()).then(key(a).total_cmp(&key(b)))
                    });
                }
                Ok(vector)
            }
            Self::LabelReplace { target, replacement, source, pattern } => {
                relabel(vector, target, |labels| {
                    let (found, mut value) = (pattern.captures(labels.get(source))?, String::new());
                    let longest = replacement.matches('$').count() * labels.get(source).len();
                    Some(check_size(longest).map(|()| {
                        found.expand(replacement, &mut value);
                        value
                    }))
                })
            }
            Self::LabelJoin { target, separator, sources } => relabel(vector, target, |labels| {
                let mut values = sources.iter().map(|key| labels.get(key));
                let length = values.clone().map(|value| value.len() + separator.len()).sum();
                Some(check_size(length).map(|()| values.join(separator)))
            }),
            Self::HistogramQuantile => {
                histogram::map(vector, (steps, notes), |own, step| own.quantile(scalar(0, step)))
                    .await
            }
            Self::HistogramFraction => {
                histogram::map(vector, (steps, notes), |own, step| {
                    own.fraction(scalar(0, step), scalar(1, step))
                })
                .await
            }
        }
    }
}

fn clamp(value: f64, min: f64, max: f64) -> Option<f64> {
    match min.partial_cmp(&max) {
        None => Some(f64::NAN),
        Some(order) => order.is_le().then(|| value.clamp(min, max)),
    }
}

/// Sets the `target` label of each series for which there is a `value`.
fn relabel(
    mut vector: Vector,
    target: &str,
    value: impl Fn(&Labels) -> Option<Result<String>>,
) -> Result<Vector> {
    let mut bytes = 0;
    for series in &mut vector {
        if let Some(value) = value(&series.labels).transpose()? {
            bytes += value.len();
            check_size(bytes)?;
            series.labels = series.labels.with(target, &value);
        }
    }
    Series::merge_equal(vector)
}
