//! The plans that feed an expression, and the series that their rows make.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use hashbrown::HashMap;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_functions::series::downsample::{self, downsample};
use skein_functions::series::filter::TagSelection;
use skein_functions::series::point::{NULL, Point, check_size};
use skein_functions::series::time::{Range, check_horizon};
use skein_functions::series::{Tags, parse_tags, tags_text};
use skein_planner::binder::{Binder, Relation};

use super::expression::Expression;
use super::points::{Series, within};
use super::query::MetricQuery;

/// A plan for each query and subquery of `expression`, from left to right.
pub(crate) fn inputs(expression: &Expression, binder: &Binder) -> Result<Vec<LogicalPlan>> {
    match expression {
        Expression::Query(query) => Ok(vec![plan(query, metrics(binder)?)?]),
        Expression::Subquery(subquery) => Ok(vec![subquery.plan.clone()]),
        Expression::Call(_, arguments) => {
            let each = arguments.iter().map(|argument| inputs(argument, binder));
            Ok(each.collect::<Result<Vec<_>>>()?.concat())
        }
    }
}

/// The table `public.metrics`, if the user may read it.
pub(super) fn metrics(binder: &Binder) -> Result<Relation> {
    binder.relation(&["public".into(), "metrics".into()])
}

/// The plan that reads a query. It yields tags and buckets if the query is downsampled in slices,
/// and otherwise time, value and tags.
fn plan(query: &MetricQuery, metrics: Relation) -> Result<LogicalPlan> {
    let column = |name: &str, ty: PgType| -> Result<Expr> {
        let Some(position) = metrics.columns.iter().position(|c| c.name == name && c.ty == ty)
        else {
            bail!(UndefinedColumn, "metrics must have a column {name} of type {}", ty.name());
        };
        Ok(metrics.values().swap_remove(position).expr)
    };
    let (time, metric) = (column("ts", PgType::Timestamptz)?, column("metric", PgType::Text)?);
    let (tags, value) = (column("tags", PgType::Jsonb)?, column("value", PgType::Float8)?);

    let instant = |time| lit(ScalarValue::TimestampMicrosecond(Some(time), Some("UTC".into())));
    let mut wanted = (metric.eq(lit(ScalarValue::Utf8View(Some(query.metric.clone())))))
        .and(time.clone().gt_eq(instant(query.times().start)))
        .and(time.clone().lt(instant(query.times().end)))
        .and(value.clone().is_not_null());
    if query.selection != TagSelection::default() {
        wanted = wanted.and(query.selection.predicate(tags.clone()));
    }
    let points = LogicalPlanBuilder::from(metrics.plan).filter(wanted)?;
    let read = match query.sliced() {
        Some(how) => {
            points.aggregate([tags], [downsample(how.buckets, how.reduction, time, value)])?
        }
        None => points.project([time, value, tags])?,
    };
    Ok(read.build()?)
}

/// The series that a query's plan yields, in the order of their tags.
pub(super) async fn query_series(
    query: &MetricQuery,
    mut input: SendableRecordBatchStream,
) -> Result<Vec<Series>> {
    if query.sliced().is_none() {
        return series_from_rows(input, Some(&query.metric), query.needs_only_nearest()).await;
    }
    let mut members = Vec::new();
    while let Some(batch) = input.try_next().await? {
        let (tags, buckets) =
            (batch.column(0).as_string_view(), batch.column(1).as_binary::<i64>());
        for (tags, buckets) in tags.iter().zip(buckets) {
            let points = downsample::points(buckets.unwrap_or_default()).collect();
            let (metric, tags) = (query.metric.clone(), parse_tags(tags.unwrap_or("{}"))?);
            members.push(Series::new(metric, tags, points, query.range));
        }
    }
    members.sort_by(|a, b| a.tags.cmp(&b.tags));
    Ok(members)
}

/// Collects series from rows of time, value, tags and, unless `name` is given, name. The series are
/// sorted by name and tags, since the order of rows is not defined. Points far beyond the range
/// `near` are dropped as they come, so that they take no memory.
pub(super) async fn series_from_rows(
    mut input: SendableRecordBatchStream,
    name: Option<&str>,
    near: Option<Range>,
) -> Result<Vec<Series>> {
    let mut by_label = HashMap::<String, HashMap<String, Vec<Point>>>::new();
    let (mut count, mut run) = (0, Vec::new());
    while let Some(batch) = input.try_next().await? {
        let times = batch.column(0).as_primitive::<TimestampMicrosecondType>();
        if times.null_count() > 0 {
            bail!(NullValueNotAllowed, "a point of a series must have a time");
        }
        let (values, tags) =
            (batch.column(1).as_primitive::<Float64Type>(), batch.column(2).as_string_view());
        let names = name.is_none().then(|| batch.column(3).as_string_view());
        let label = |row: usize| {
            let own = names.filter(|names| names.is_valid(row)).map(|names| names.value(row));
            (
                name.or(own).unwrap_or_default(),
                if tags.is_valid(row) { tags.value(row) } else { "{}" },
            )
        };
        let rows = Vec::from_iter(0..batch.num_rows());
        for same_series in rows.chunk_by(|a, b| label(*a) == label(*b)) {
            let (name, tags) = label(same_series[0]);
            let points = by_label.entry_ref(name).or_default().entry_ref(tags).or_default();
            run.clear();
            for &row in same_series {
                let value = if values.is_valid(row) { values.value(row) } else { NULL };
                run.push(Point { time: check_horizon(times.value(row))?, value });
            }
            let near = near.filter(|_| run.is_sorted_by_key(|point| point.time));
            let kept = near.map_or(0..run.len(), |range| within(&run, range, 2, 1));
            count += kept.len();
            check_size(count)?;
            points.extend(&run[kept]);
        }
    }

    // Tags that differ only in spelling are one series.
    let mut all = BTreeMap::<(String, Tags), Vec<Point>>::new();
    for (name, by_tags) in by_label {
        for (tags, mut points) in by_tags {
            all.entry((name.clone(), parse_tags(&tags)?)).or_default().append(&mut points);
        }
    }
    if let Some(name) = name.filter(|_| all.is_empty()) {
        all.insert((name.into(), Tags::new()), Vec::new());
    }
    all.into_iter().map(|((metric, tags), points)| sorted_series(metric, tags, points)).collect()
}

fn sorted_series(metric: String, tags: Tags, mut points: Vec<Point>) -> Result<Series> {
    points.sort_by_key(|point| point.time);
    if let Some([point, _]) = points.array_windows().find(|[a, b]| a.time == b.time) {
        let (time, tags) = (chrono::DateTime::from_timestamp_micros(point.time), tags_text(&tags)?);
        bail!(
            CardinalityViolation,
            "series {metric} {tags} has more than one value at {}: group its rows by time",
            time.unwrap_or_default()
        );
    }
    Ok(Series::new(metric, tags, points, Range::ALL))
}
