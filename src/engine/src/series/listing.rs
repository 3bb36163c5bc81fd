//! The plans that list what series there are, for editors and for the routes that search.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan};
use itertools::Itertools;
use skein_base::error::Result;
use skein_functions::series::aggregator::Reduction::{Count, First, Last, Max, Min, Sum};
use skein_functions::series::filter::{Selector, tag_value};
use skein_functions::series::time::Range;
use skein_functions::series::{ByTime, DistinctTags, Tags};

use super::source::{Source, Sources, union};

/// Something of each series that any of the selectors picks, and that has a point in the range.
#[derive(Debug)]
pub struct Listing {
    pub what: Listed,
    /// With none, every series is picked.
    pub selectors: Vec<Selector>,
    pub range: Range,
}

#[derive(Debug)]
pub enum Listed {
    Metrics,
    TagKeys,
    /// The values of one key, or of all.
    TagValues(Option<String>),
    /// Metric and tags.
    Series,
    /// Metric, tags, and the time and value of the latest point that has not expired.
    LatestPoints,
}

impl Listing {
    /// A row may come more than once.
    pub(crate) fn plan(&self, sources: Sources) -> Result<LogicalPlan> {
        let times = self.range.start..self.range.end + 1;
        let sources = match self.what {
            Listed::LatestPoints => vec![sources.table()?.filtered(&self.selectors, &times)?],
            _ => {
                sources.of(&self.selectors, [times, 0..0], &[Count, Sum, Max, Min, Last, First])?
            }
        };
        union(sources, |Source { rows, time, metric, tags, value, .. }| {
            let distinct =
                |part: DistinctTags, tags| vec![AggregateUDF::from(part).call(vec![tags])];
            let (keys, calls): (Vec<Expr>, _) = match &self.what {
                Listed::Metrics => (vec![metric], vec![]),
                Listed::TagKeys => (vec![], distinct(DistinctTags::Keys, tags)),
                Listed::TagValues(None) => (vec![], distinct(DistinctTags::Values, tags)),
                Listed::TagValues(Some(key)) => (vec![tag_value(tags, key)], vec![]),
                Listed::Series => (vec![metric, tags], vec![]),
                Listed::LatestPoints => {
                    let last = AggregateUDF::from(ByTime::Last).call(vec![value, time.clone()]);
                    (vec![metric, tags], vec![max(time), last])
                }
            };
            Ok(rows.aggregate(keys, calls)?.build()?)
        })
    }
}

/// The texts of a listing that has one column, in order and each once.
pub fn listed_names(batches: &[RecordBatch]) -> Vec<&str> {
    let columns = batches.iter().map(|batch| batch.column(0));
    let texts =
        columns.map(|column| column.as_list_opt::<i32>().map_or(column, |lists| lists.values()));
    texts
        .flat_map(|texts| texts.as_string_view().iter().flatten())
        .sorted_unstable()
        .dedup()
        .collect()
}

/// The metrics and tags of a listing of series, in order and each once.
pub fn listed_series(batches: &[RecordBatch]) -> Result<Vec<(&str, Tags)>> {
    let rows = batches
        .iter()
        .flat_map(|own| own.column(0).as_string_view().iter().zip(own.column(1).as_string_view()));
    let all = rows
        .map(|(metric, tags)| Ok((metric.unwrap_or_default(), Tags::parse(tags.unwrap_or("{}"))?)));
    all.process_results(|all| all.sorted_unstable().dedup().collect())
}
