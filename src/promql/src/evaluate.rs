//! Walks a query's tree, with each operator's result counted against the memory budget.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use futures::FutureExt;
use futures::future::BoxFuture;
use skein_base::admission::on_every_core;
use skein_base::error::{Result, error};
use skein_base::memory::checkpoint;
use skein_functions::series::PointSet;
use skein_functions::series::point::{MANY_POINTS, Point, check_size, take_markers};

use crate::aggregate::{Aggregation, AggregationKind};
use crate::function::Function;
use crate::labels::Labels;
use crate::node::{Node, Operator, PointSource, RangeVector};
use crate::notes::Notes;
use crate::over_time::OverTime;
use crate::statistics::{Statistic, beyond_quantiles};
use crate::steps::Steps;
use crate::vector::{Series, Vector, unnamed};

/// The points of one selector, which are read when they are first needed.
pub type Input<'a> = BoxFuture<'a, Result<PointSet>>;

pub(crate) struct Evaluator<'a> {
    /// One for each of the query's selectors.
    pub(crate) inputs: Vec<Option<Input<'a>>>,
    /// Inputs add to it too.
    pub(crate) memory: &'a MemoryReservation,
    pub(crate) notes: Notes,
}

/// The series that a range vector's windows slide over.
pub(crate) enum Samples {
    Stored(PointSet),
    Computed(Vector, Steps),
}

impl Samples {
    pub(crate) fn series_count(&self) -> usize {
        match self {
            Self::Stored(set) => set.series_count(),
            Self::Computed(vector, _) => vector.len(),
        }
    }

    fn point_count(&self) -> usize {
        match self {
            Self::Stored(set) => set.point_count(),
            Self::Computed(vector, steps) => vector.len() * steps.count,
        }
    }

    /// Sets `points` to those of one series, and returns its labels.
    pub(crate) fn read(&self, series: usize, points: &mut Vec<Point>) -> Result<Labels> {
        Ok(match self {
            Self::Stored(set) => {
                set.read(series, points)?;
                let (name, tags) = set.name(series);
                Labels { name: name.clone(), tags: tags.clone() }
            }
            Self::Computed(vector, steps) => {
                points.clear();
                points.extend(
                    vector[series]
                        .iter()
                        .map(|(step, value)| Point { time: steps.time(step), value }),
                );
                vector[series].labels.clone()
            }
        })
    }
}

impl Evaluator<'_> {
    pub(crate) fn vector<'b>(
        &'b mut self,
        node: &'b Node,
        steps: Steps,
    ) -> BoxFuture<'b, Result<Vector>> {
        let evaluate = async move {
            let (held, mut operands) = (self.memory.size(), Vec::new());
            for operand in &node.operands {
                operands.push(self.vector(operand, steps).await?);
            }
            if takes_quantile(&node.operator) {
                self.check_quantiles(operands.last(), steps);
            }
            let mut operands = operands.into_iter();
            let mut next = || operands.next().unwrap_or_default();
            let result = match &node.operator {
                Operator::OverTime(function, range) => {
                    self.over_time(*function, range, next(), steps).await?
                }
                Operator::Aggregate(aggregation) => aggregation.apply(next(), &next()).await?,
                Operator::Binary(binary) => binary.apply(next(), next()).await?,
                Operator::Call(function) => {
                    function.apply(next(), operands.as_slice(), steps, &mut self.notes).await?
                }
            };
            self.memory.try_resize(held + result.iter().map(Series::bytes).sum::<usize>())?;
            checkpoint().await;
            Ok(result)
        };
        evaluate.boxed()
    }

    pub(crate) async fn samples(
        &mut self,
        RangeVector { points, windows }: &RangeVector,
        steps: Steps,
    ) -> Result<Samples> {
        match points {
            PointSource::Selector(at) => {
                let input = self.inputs.get_mut(*at).and_then(Option::take);
                Ok(Samples::Stored(
                    input.ok_or_else(|| error!(InternalError, "a selector has no input"))?.await?,
                ))
            }
            PointSource::Subquery { node, step } => {
                let after = windows.end(steps.start) - windows.length;
                let inner = Steps::of_subquery(after, windows.end(steps.end()), *step)?;
                Ok(Samples::Computed(self.vector(node, inner).await?, inner))
            }
        }
    }

    /// Computed on every core, each taking some of the series.
    async fn over_time(
        &mut self,
        function: OverTime,
        range: &RangeVector,
        parameter: Vector,
        steps: Steps,
    ) -> Result<Vector> {
        let (samples, windows) = (Arc::new(self.samples(range, steps).await?), range.windows);
        let count = samples.series_count();
        let many = samples.point_count().max(count * steps.count) >= MANY_POINTS;
        let part = |part: Vec<usize>| {
            let (samples, parameter, memory) =
                (samples.clone(), parameter.clone(), self.memory.new_empty());
            async move {
                let (mut results, mut points, mut size) = (Vec::new(), Vec::new(), 0);
                for series in part {
                    let labels = samples.read(series, &mut points)?;
                    if !function.reads_markers() {
                        take_markers(&mut points);
                    }
                    size += windows.steps_over(&points, steps).len();
                    if size * size_of::<f64>() > memory.size() {
                        check_size(size)?;
                        memory.try_resize(size * size_of::<f64>() + (1 << 20))?;
                    }
                    results.extend(
                        windows.apply((function, &parameter), labels, &points, steps).await,
                    );
                    checkpoint().await;
                }
                Ok(results)
            }
        };
        let results = on_every_core(Vec::from_iter(0..count), many, part).await?;
        check_size(results.iter().map(|series| series.span().len()).sum())?;
        if function.keeps_name() { Ok(results) } else { unnamed(results) }
    }

    fn check_quantiles(&mut self, quantiles: Option<&Vector>, steps: Steps) {
        let quantiles = quantiles.into_iter().flatten().flat_map(Series::iter);
        if let Some((step, wrong)) =
            quantiles.filter(|(_, own)| beyond_quantiles(*own).is_some()).last()
        {
            self.notes.warn(
                steps.time(step),
                format_args!("quantile value should be between 0 and 1, got {wrong}"),
            );
        }
    }
}

/// Whether the operator's last operand is a quantile.
fn takes_quantile(operator: &Operator) -> bool {
    matches!(
        operator,
        Operator::OverTime(OverTime::Statistic(Statistic::Quantile), _)
            | Operator::Aggregate(Aggregation {
                kind: AggregationKind::Statistic(Statistic::Quantile),
                ..
            })
            | Operator::Call(Function::HistogramQuantile)
    )
}
