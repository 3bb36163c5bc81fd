//! Sums of a physical plan's metrics.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;

use crate::splice::barrier_input;

/// The sum of one metric over all operators, those behind security barriers included.
pub fn total(operator: &dyn ExecutionPlan, name: &str) -> usize {
    let inputs = operator.children().into_iter().chain(barrier_input(operator));
    let own = operator.metrics().map_or(0, |metrics| sum(&metrics, name));
    own + inputs.map(|input| total(&**input, name)).sum::<usize>()
}

/// Unlike `sum_by_name`, this also finds metrics of DataFusion's own kinds and of custom ones.
pub(crate) fn sum(metrics: &MetricsSet, name: &str) -> usize {
    let values = metrics.iter().map(|metric| metric.value());
    values.filter(|value| value.name() == name).map(|value| value.as_usize()).sum()
}
