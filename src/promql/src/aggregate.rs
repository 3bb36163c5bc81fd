//! The aggregation operators.

use std::collections::BTreeMap;

use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::memory::checkpoint;
use skein_functions::series::point::{STALE, check_size};

use crate::labels::{Grouping, Labels};
use crate::statistics::Statistic;
use crate::vector::{Series, Vector, grouped, hull, scalar_at};

#[derive(Debug)]
pub(crate) struct Aggregation {
    pub(crate) kind: AggregationKind,
    pub(crate) grouping: Grouping,
}

#[derive(Debug)]
pub(crate) enum AggregationKind {
    Statistic(Statistic),
    TopK,
    BottomK,
    /// With the label that gets each value.
    CountValues(String),
}

impl Aggregation {
    pub(crate) async fn apply(&self, vector: Vector, parameter: &Vector) -> Result<Vector> {
        use AggregationKind::*;
        if matches!(self.kind, TopK | BottomK)
            && parameter.iter().flat_map(Series::iter).any(|(_, k)| k.is_nan())
        {
            bail!(DataException, "Parameter value is NaN");
        }
        let key = |series: &Series| match &self.kind {
            CountValues(label) => self.grouping.key(&series.labels).with(label, ""),
            _ => self.grouping.key(&series.labels),
        };
        let (mut results, mut size) = (Vec::new(), 0);
        for (labels, members) in grouped(vector, key) {
            size += hull(&members).len();
            check_size(size)?;
            match &self.kind {
                Statistic(statistic) => {
                    results.extend(reduce(labels, &members, *statistic, parameter).await)
                }
                TopK => results.extend(best(&members, parameter, 1.0).await),
                BottomK => results.extend(best(&members, parameter, -1.0).await),
                CountValues(label) => {
                    results.extend(count_values(&labels, &members, label, &mut size).await?)
                }
            }
        }
        Ok(results)
    }
}

async fn reduce(
    labels: Labels,
    members: &[Series],
    statistic: Statistic,
    parameter: &Vector,
) -> Option<Series> {
    let (span, mut values, mut results) = (hull(members), Vec::new(), Vec::new());
    for step in span.clone() {
        values.clear();
        values.extend(members.iter().filter_map(|member| member.get(step)));
        let result = || statistic.of(values.iter().copied(), scalar_at(parameter, step));
        results.push(if values.is_empty() { STALE } else { result() });
        if members.len() > 1000 || step % 1024 == 0 {
            checkpoint().await;
        }
    }
    Series::from_values(labels, span.start, results)
}

/// At each step the `count` members whose value times `sign` is greatest. NaN comes last, and the
/// earlier member wins a tie. They are in the order in which they were first picked.
async fn best(members: &[Series], count: &Vector, sign: f64) -> Vector {
    let (mut picked, mut order) = (vec![Vec::new(); members.len()], Vec::new());
    for step in hull(members) {
        let values = members
            .iter()
            .enumerate()
            .filter_map(|(at, own)| Some((sign * own.get(step)? + 0.0, at)));
        let rank = |(a, first): &(f64, usize), (b, second): &(f64, usize)| {
            let by_value = b.partial_cmp(a).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
            by_value.then(first.cmp(second))
        };
        for (_, at) in
            values.k_smallest_by((scalar_at(count, step) as usize).min(members.len()), rank)
        {
            order.extend(picked[at].is_empty().then_some(at));
            picked[at].push(step);
        }
        checkpoint().await;
    }
    let kept = |at: usize| {
        let mut steps = picked[at].iter().peekable();
        members[at].map(members[at].labels.clone(), |step, value| {
            steps.next_if_eq(&&step).and(Some(value))
        })
    };
    order.into_iter().filter_map(kept).collect()
}

/// `size` counts the values of all results.
async fn count_values(
    labels: &Labels,
    members: &[Series],
    label: &str,
    size: &mut usize,
) -> Result<Vector> {
    let mut counts = BTreeMap::<String, BTreeMap<usize, f64>>::new();
    for member in members {
        for (step, value) in member.iter() {
            let text = if value.is_infinite() {
                format!("{value:+}").replace("inf", "Inf")
            } else {
                value.to_string()
            };
            *counts.entry(text).or_default().entry(step).or_default() += 1.0;
        }
        checkpoint().await;
    }
    let mut results = Vec::new();
    for (text, by_step) in counts {
        let (first, last) = by_step.keys().copied().minmax().into_option().unwrap_or_default();
        *size += last - first;
        check_size(*size)?;
        results.extend(Series::of(labels.with(label, &text), first..last + 1, |step| {
            by_step.get(&step).copied()
        }));
    }
    Ok(results)
}
