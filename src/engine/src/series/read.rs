//! The plans that read a metric query, and the series that their rows make.

use std::slice;

use datafusion::arrow::array::AsArray;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use skein_base::error::{Result, bail};
use skein_functions::series::aggregator::Reduction::{
    self, Count, First, Last, Max, Mean, Min, Sum,
};
use skein_functions::series::downsample::{self, downsample};
use skein_functions::series::point::{NULL, STALE};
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

/// The series that a query's plan yields, with their staleness markers and in the order of their tags.
pub(super) async fn query_series(
    query: &MetricQuery,
    input: SendableRecordBatchStream,
    memory: &MemoryReservation,
) -> Result<Vec<Series>> {
    let Some(how) = query.sliced() else {
        let builder = PointSetBuilder::new(Some(query.metric()), STALE, query.needs_only_nearest());
        return whole_series(&gather(input, builder, memory).await?.finish(|tags| tags)?);
    };
    let (batches, mut parts): (Vec<_>, _) = (input.try_collect().await?, Vec::new());
    for batch in &batches {
        let (tags, buckets) =
            (batch.column(0).as_string_view(), batch.column(1).as_binary::<i64>());
        for (tags, buckets) in tags.iter().zip(buckets) {
            parts.push((Tags::parse(tags.unwrap_or("{}"))?, buckets.unwrap_or_default()));
        }
    }
    parts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let series = |parts: &[(Tags, &[u8])]| {
        let points = downsample::points(parts.iter().map(|(_, buckets)| *buckets), how.reduction);
        Series::new(query.metric().into(), parts[0].0.clone(), points, query.range)
    };
    Ok(parts.chunk_by(|a, b| a.0 == b.0).map(series).collect())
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
        set.read(index, &mut points);
        if let Some([point, _]) = points.array_windows().find(|[a, b]| a.time == b.time) {
            bail!(
                CardinalityViolation,
                "series {metric} {tags} has more than one value at {}: group its rows by time",
                chrono::DateTime::from_timestamp_micros(point.time).unwrap_or_default()
            );
        }
        Ok(Series::new(metric.to_string(), tags.clone(), points, Range::ALL))
    };
    (0..set.series_count()).map(series).collect()
}
