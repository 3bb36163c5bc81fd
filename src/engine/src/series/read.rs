//! The plans that read a metric query, and the series that their rows make.

use std::slice;

use datafusion::arrow::array::AsArray;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use hashbrown::HashMap;
use skein_base::error::Result;
use skein_functions::series::aggregator::Reduction::{
    self, Count, First, Last, Max, Mean, Min, Sum,
};
use skein_functions::series::downsample::{self, STATE_BYTES, downsample};
use skein_functions::series::point::{MANY_POINTS, NULL, STALE, check_size};
use skein_functions::series::time::Range;
use skein_functions::series::{PointSet, PointSetBuilder, Tags};

use super::points::Series;
use super::query::MetricQuery;
use super::source::{Source, Sources, union};

/// What stands for a bucket's points where they are not downsampled, from the best to the worst.
const FOR_GAUGES: &[Reduction] = &[Mean, Last, Max, Min, First];
pub(super) const FOR_COUNTERS: &[Reduction] = &[Last, Max, Mean, Min, First];

/// The plan that reads a query. It yields tags and buckets if the query is downsampled in slices,
/// and otherwise time, value and tags.
pub(super) fn plan(query: &MetricQuery, sources: Sources) -> Result<LogicalPlan> {
    let reductions = match &query.downsample {
        Some(how) => slice::from_ref(&how.reduction),
        None if query.rate => FOR_COUNTERS,
        None => FOR_GAUGES,
    };
    let times = [query.times(), query.range.start..query.range.end + 1];
    let sources = sources.of(slice::from_ref(&query.selector), times, reductions)?;
    let Some(how) = query.sliced() else { return union(sources, |own| own.points(false)) };
    union(sources, |Source { rows, time, tags, value, summary, .. }| {
        let reduction =
            if summary.is_some() && how.reduction == Count { Sum } else { how.reduction };
        let arguments = [time, value].into_iter().chain(summary.and_then(|own| own.count));
        Ok(rows
            .aggregate([tags], [downsample(how.buckets, reduction, arguments.collect())])?
            .build()?)
    })
}

/// The result of a query, given the rows of its plan.
pub(super) async fn evaluate(
    query: &MetricQuery,
    mut input: SendableRecordBatchStream,
    memory: &MemoryReservation,
) -> Result<Vec<Series>> {
    let Some(how) = query.sliced() else {
        let builder = PointSetBuilder::new(Some(query.metric()), STALE, query.needs_only_nearest());
        let all = whole_series(&gather(input, builder, memory).await?.finish(|tags| tags)?)?;
        let many = all.iter().map(|series| series.points.len()).sum::<usize>() >= MANY_POINTS;
        return query.evaluate(all, many, Ok).await;
    };
    // A series has a row from each slice.
    let (mut rows, mut batches) = (HashMap::<String, Vec<(usize, usize)>>::new(), Vec::new());
    let mut buckets = 0;
    while let Some(batch) = input.try_next().await? {
        let (tags, states) = (batch.column(0).as_string_view(), batch.column(1).as_binary::<i64>());
        rows.reserve(batch.num_rows().saturating_sub(rows.len()));
        for (row, tags) in tags.iter().enumerate() {
            let own = rows.entry_ref(tags.unwrap_or("{}")).or_insert_with(|| Vec::with_capacity(8));
            own.push((batches.len(), row));
        }
        let bytes = states.offsets().lengths().sum::<usize>();
        buckets += bytes / STATE_BYTES;
        check_size(buckets)?;
        memory.try_grow(batch.num_rows() * size_of::<(usize, usize)>() + bytes)?;
        batches.push(states.clone());
    }
    let (metric, range) = (query.metric().to_owned(), query.range);
    let series = move |(tags, rows): (String, Vec<(usize, usize)>)| {
        let states = rows.into_iter().map(|(batch, row)| batches[batch].value(row));
        let points = downsample::points(states.collect(), how.reduction);
        Ok(Series::new(metric.clone(), Tags::parse(&tags)?, points, range))
    };
    // In the order of their rows, the series read each batch from its start to its end.
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|(_, own)| own[0]);
    query.evaluate(rows, buckets >= MANY_POINTS, series).await
}

/// The series of a subquery, whose rows are time, value, tags and, unless `name` is given, name.
pub(super) async fn subquery_series(
    input: SendableRecordBatchStream,
    name: Option<&str>,
    memory: &MemoryReservation,
) -> Result<Vec<Series>> {
    let builder = gather(input, PointSetBuilder::new(name, NULL, None), memory).await?;
    let mut all = whole_series(&builder.finish(|tags| tags)?)?;
    if let Some(name) = name.filter(|_| all.is_empty()) {
        all.push(Series::new(name.into(), Tags::default(), Vec::new(), Range::ALL));
    }
    Ok(all)
}

/// Gives all rows to the builder, and adds what it then holds to `memory`.
pub(super) async fn gather(
    mut input: SendableRecordBatchStream,
    mut builder: PointSetBuilder,
    memory: &MemoryReservation,
) -> Result<PointSetBuilder> {
    while let Some(batch) = input.try_next().await? {
        let before = builder.bytes();
        builder.add(&batch)?;
        memory.try_grow(builder.bytes() - before)?;
    }
    Ok(builder)
}

fn whole_series(set: &PointSet) -> Result<Vec<Series>> {
    let series = |index| {
        let ((metric, tags), mut points) = (set.name(index), Vec::new());
        set.read(index, &mut points)?;
        Ok(Series::new(metric.to_string(), tags.clone(), points, Range::ALL))
    };
    (0..set.series_count()).map(series).collect()
}
