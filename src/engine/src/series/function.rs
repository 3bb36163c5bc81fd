//! The functions of series. Each sees its arguments' series joined in argument order.

use skein_base::error::{Result, bail};
use skein_functions::series::aggregator::{Aggregator, Gap, Reduction};
use skein_functions::series::time::{Range, check_horizon};
use skein_functions::series::{alias, divide};

use super::combine::{aggregate, pairwise};
use super::gaps::FillGaps;
use super::points::{self, Series, Window};

#[derive(Clone, Debug)]
pub enum Function {
    Id,
    Scale(f64),
    Absolute,
    Alias(String),
    TimeShift(i64),
    Sum,
    Multiply,
    Difference,
    Divide,
    MovingAverage(Window),
    HighestMax(usize),
    HighestCurrent(usize),
    FillGaps(FillGaps),
}

impl Function {
    pub(super) async fn apply(&self, arguments: Vec<Vec<Series>>) -> Result<Vec<Series>> {
        let lacks_an_operand = arguments.iter().any(Vec::is_empty);
        let mut all: Vec<Series> = arguments.into_iter().flatten().collect();
        let points = all.iter_mut().flat_map(|series| &mut series.points);
        let interpolating = |reduction| Aggregator { reduction, gap: Gap::Interpolated };
        match *self {
            Self::Id => {}
            Self::Scale(factor) => points.for_each(|point| point.value *= factor),
            Self::Absolute => points.for_each(|point| point.value = point.value.abs()),
            Self::TimeShift(span) => {
                for point in points {
                    point.time = check_horizon(point.time + span)?;
                }
                for Series { range, .. } in &mut all {
                    *range = Range { start: range.start + span, end: range.end + span };
                }
            }
            Self::Alias(ref template) => {
                all.iter_mut().for_each(|series| series.metric = alias(&series.tags, template));
            }
            Self::MovingAverage(window) => {
                for series in &mut all {
                    series.trim(0, 1);
                    series.points = points::moving_average(&series.points, window);
                }
            }
            Self::FillGaps(fill) => fill.apply(&mut all)?,
            Self::HighestMax(count) => {
                keep_highest(&mut all, count, |s| s.values().reduce(f64::max))
            }
            Self::HighestCurrent(count) => {
                keep_highest(&mut all, count, |s| s.values().next_back())
            }
            Self::Sum => all = vec![aggregate(&mut all, interpolating(Reduction::Sum)).await],
            Self::Multiply => {
                all = vec![aggregate(&mut all, interpolating(Reduction::Product)).await]
            }
            Self::Difference | Self::Divide if lacks_an_operand => all.clear(),
            Self::Difference => {
                all = vec![pairwise(pair("difference", &mut all)?, |a, b| Some(a - b)).await]
            }
            Self::Divide => all = vec![pairwise(pair("divide", &mut all)?, divide).await],
        }
        Ok(all)
    }
}

fn pair<'a>(function: &str, all: &'a mut [Series]) -> Result<&'a mut [Series]> {
    if all.len() != 2 {
        bail!(InvalidParameterValue, "{function} needs exactly two series, but got {}", all.len());
    }
    Ok(all)
}

/// Keeps the `count` series with the highest scores, best first. Ties keep their order, and a
/// series with no score comes last.
fn keep_highest(all: &mut Vec<Series>, count: usize, score: impl Fn(&Series) -> Option<f64>) {
    all.retain(|series| !points::within(&series.points, series.range, 0, 0).is_empty());
    let mut scored: Vec<_> = all.drain(..).map(|series| (score(&series), series)).collect();
    // No score is NaN, so they all compare.
    scored.sort_by(|(a, _), (b, _)| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
    all.extend(scored.into_iter().take(count).map(|(_, series)| series));
}
