//! A PromQL query on the table: its selectors are ordinary scans, of just the steps that are not cached.

use std::fmt;
use std::ops;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{LogicalPlan, Volatility};
use futures::FutureExt;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_functions::series::point::Point;
use skein_promql::{Input, Labels, Notes, Query, ResultType, Series, Steps};

use super::selection::Selection;
use super::source::Sources;
use super::step_cache::StepCache;

/// When a query is evaluated.
#[derive(Clone, Copy)]
pub enum Evaluation {
    Instant(i64),
    Range { start: i64, end: i64, step: i64 },
}

pub struct PromQl {
    query: Query,
    steps: Steps,
    is_instant: bool,
    /// The steps to compute.
    parts: Vec<ops::Range<usize>>,
    cache: Option<StepCache>,
}

pub struct PromQlResult {
    pub result_type: ResultType,
    /// Those of a range are in order of their labels.
    pub series: Vec<(Labels, Vec<Point>)>,
    pub notes: Notes,
}

impl PromQl {
    pub(crate) fn new(text: &str, when: Evaluation, sources: Sources) -> Result<Self> {
        let (steps, ends, is_instant) = match when {
            Evaluation::Instant(time) => (Steps::instant(time)?, [time; 2], true),
            Evaluation::Range { start, end, step } => {
                (Steps::range(start, end, step)?, [start, end], false)
            }
        };
        let query = Query::parse(text, ends)?;
        if !is_instant && !matches!(query.result_type, ResultType::Scalar | ResultType::Vector) {
            bail!(InvalidParameterValue, "a range query must be of a scalar or an instant vector");
        }
        let scope = (steps.count > 1).then(|| sources.resolver.cache_scope(sources.binder));
        let cache =
            scope.transpose()?.flatten().map(|scope| StepCache::open(scope, text, &query, steps));
        let cache = cache.transpose()?;
        let all = || std::iter::once(0..steps.count).collect();
        let parts = cache.as_ref().map_or_else(all, |cache| cache.missing(&query, steps));
        let bound = Self { query, steps, is_instant, parts, cache };
        if bound.cached_steps() > 0 {
            // The plan does not scan all that the answer depends on, so the answer must not be kept.
            sources.binder.context().note_volatility(Volatility::Stable);
        }
        Ok(bound)
    }

    fn cached_steps(&self) -> usize {
        self.steps.count - self.parts.iter().map(ops::Range::len).sum::<usize>()
    }

    fn selections(&self, part: &ops::Range<usize>) -> Vec<Selection> {
        let (steps, selected) = (self.steps.part(part.clone()), self.query.selected.iter());
        selected
            .map(|own| Selection { selector: own.selector.clone(), range: own.reach.of(steps) })
            .collect()
    }

    /// A plan for each selector, in each part.
    pub(crate) fn inputs(&self, sources: Sources) -> Result<Vec<LogicalPlan>> {
        self.parts
            .iter()
            .flat_map(|part| self.selections(part))
            .map(|own| own.plan(sources))
            .collect()
    }

    /// Takes the rows of its [`Self::inputs`] from `streams`.
    pub(crate) async fn evaluate(
        &self,
        streams: &mut (impl Iterator<Item = SendableRecordBatchStream> + Send),
        memory: &MemoryReservation,
    ) -> Result<PromQlResult> {
        let mut inputs = |part| -> Vec<Input> {
            let read =
                |(own, rows): (Selection, _)| async move { own.read(rows, memory).await }.boxed();
            self.selections(part).into_iter().zip(&mut *streams).map(read).collect()
        };
        let result_type = self.query.result_type.clone();
        if result_type == ResultType::Matrix {
            let (series, notes) =
                self.query.evaluate_matrix(self.steps, inputs(&self.parts[0]), memory).await?;
            return Ok(PromQlResult { result_type, series, notes });
        }

        let (mut all, mut notes) = self.reused();
        for part in &self.parts {
            let (series, own) =
                self.query.evaluate(self.steps.part(part.clone()), inputs(part), memory).await?;
            all.extend(series.into_iter().map(|series| series.later_by(part.start)));
            notes.extend(&own, i64::MIN);
        }
        if !self.is_instant {
            all = Series::merge_equal(all)?;
            all.sort_unstable_by(|a, b| a.labels.cmp(&b.labels));
        }
        memory.try_grow(3 * all.iter().map(Series::bytes).sum::<usize>())?;
        let points = |series: &Series| {
            series
                .iter()
                .map(|(step, value)| Point { time: self.steps.time(step), value })
                .collect()
        };
        let series = all.iter().map(|series| (series.labels.clone(), points(series))).collect();
        if let Some(cache) = self.cache.as_ref().filter(|_| !self.parts.is_empty()) {
            cache.store(self.steps, all, notes.clone()).await;
        }
        Ok(PromQlResult { result_type, series, notes })
    }

    /// The result at the steps that are not computed.
    fn reused(&self) -> (Vec<Series>, Notes) {
        let earlier = self.cache.as_ref().and_then(|cache| cache.earlier.as_ref());
        let Some(earlier) = earlier.filter(|_| self.cached_steps() > 0) else {
            return Default::default();
        };
        let (steps, mut notes) = (self.steps, Notes::default());
        let is_computed = (0..steps.count)
            .map(|step| self.parts.iter().any(|own| own.contains(&step)))
            .collect_vec();
        let shift = ((steps.start - earlier.steps.start) / steps.step) as isize;
        let reuse = |series: &Series| {
            let (first, last) = (series.span().start, series.span().end - 1);
            let span = steps.between(earlier.steps.time(first), earlier.steps.time(last));
            Series::of(series.labels.clone(), span, |step| {
                series.get(step.wrapping_add_signed(shift)).filter(|_| !is_computed[step])
            })
        };
        notes.extend(&earlier.notes, steps.start);
        (earlier.series.iter().filter_map(reuse).collect(), notes)
    }
}

/// What `EXPLAIN` shows.
impl fmt::Debug for PromQl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cached = self.cached_steps();
        write!(f, "steps_cached={cached}, steps_computed={}", self.steps.count - cached)
    }
}
