//! The functions of series. Each sees its arguments' series joined in argument order.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_functions::series::aggregator::{Aggregator, Gap, Reduction};
use skein_functions::series::point::within;
use skein_functions::series::time::{Range, check_horizon};
use skein_functions::series::{Tags, alias, divide};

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
        let counts: Vec<_> = arguments.iter().map(Vec::len).collect();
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
            Self::Difference => {
                all = matched("difference", all, &counts, |a, b| Some(a - b)).await?
            }
            Self::Divide => all = matched("divide", all, &counts, divide).await?,
        }
        Ok(all)
    }
}

/// Applies `operation` to two series, or else to those of two arguments that agree in the tags that
/// both arguments tell their series apart by. `counts` says how many of `all` each argument gave.
async fn matched(
    function: &str,
    mut all: Vec<Series>,
    counts: &[usize],
    operation: fn(f64, f64) -> Option<f64>,
) -> Result<Vec<Series>> {
    let (left, right) = match counts {
        _ if counts.contains(&0) => return Ok(Vec::new()),
        _ if all.len() == 2 => {
            let identity =
                all[0].identity.filter(|key, value| all[1].identity.get(key) == Some(value));
            return Ok(vec![Series { identity, ..pairwise(&mut all, operation).await }]);
        }
        [left, _] => all.split_at(*left),
        _ => bail!(
            InvalidParameterValue,
            "{function} needs two arguments or exactly two series, but got {}",
            all.len()
        ),
    };
    let [on_left, on_right] = [left, right]
        .map(|side| side.iter().flat_map(|own| own.identity.keys()).collect::<BTreeSet<_>>());
    let mut groups = BTreeMap::<Tags, [Vec<&Series>; 2]>::new();
    for (at, series) in all.iter().enumerate() {
        let tags = series.identity.filter(|key, _| on_left.contains(key) && on_right.contains(key));
        groups.entry(tags).or_default()[usize::from(at >= left.len())].push(series);
    }
    let mut results = Vec::new();
    for (tags, [left, right]) in groups {
        if left.len() > 1 && right.len() > 1 {
            bail!(
                CardinalityViolation,
                "{function} finds several series on both sides for the tags {tags}"
            );
        }
        for (a, b) in left.iter().cartesian_product(&right).collect_vec() {
            let mut result = pairwise(&mut [Series::clone(a), Series::clone(b)], operation).await;
            if left.len() < right.len() {
                result.metric = b.metric.clone();
            }
            result.identity = a.identity.iter().chain(b.identity.iter()).collect();
            result.tags = result.tags.iter().chain(result.identity.iter()).collect();
            result.aggregate_tags.retain(|key| result.tags.get(key).is_none());
            results.push(result);
        }
    }
    Ok(results)
}

/// Keeps the `count` series with the highest scores, best first. Ties keep their order, and a
/// series with no score comes last.
fn keep_highest(all: &mut Vec<Series>, count: usize, score: impl Fn(&Series) -> Option<f64>) {
    all.retain(|series| !within(&series.points, series.range, 0, 0).is_empty());
    let mut scored: Vec<_> = all.drain(..).map(|series| (score(&series), series)).collect();
    // No score is NaN, so they all compare.
    scored.sort_by(|(a, _), (b, _)| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
    all.extend(scored.into_iter().take(count).map(|(_, series)| series));
}
