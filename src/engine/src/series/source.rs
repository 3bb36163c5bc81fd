//! Where points are read from: the table `metrics`, and for its expired days its rollups.
//!
//! A *rollup* here is a materialized view that keeps expired days, and groups all of `metrics` by a
//! bucket of time, the metric and the tags. Each of its groups stands for one point.
//! Every day is read from one place: the table, or else the finest rollup that can answer.

use std::ops;
use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_catalog::{Bound, Table};
use skein_functions::series::ByTime;
use skein_functions::series::aggregator::Reduction;
use skein_functions::series::filter::Selector;
use skein_planner::binder::{Binder, Relation};

use super::rollup::RollupColumns;
use super::step_cache::CacheScope;
use crate::blocking::wait_for;

/// What reading series needs of name resolution, beyond what a binder gives.
pub(crate) trait SeriesResolver {
    /// The archives of `metrics` that the user may read, and that have a day from `since` on.
    fn archives(&self, since: NaiveDate, binder: &Binder) -> Result<Vec<Archive>>;

    /// `None` if steps that are computed here may not be kept. Otherwise the user may read `metrics`.
    fn cache_scope(&self, binder: &Binder) -> Result<Option<CacheScope>>;
}

/// The groups that a materialized view has kept.
pub(crate) struct Archive {
    pub(crate) table: Arc<Table>,
    /// A scan of all the table's columns.
    pub(crate) rows: Relation,
    /// The query that gives those rows, without their day.
    pub(crate) query: LogicalPlan,
}

/// The chosen rows of the table or of a rollup.
pub(super) struct Source {
    pub(super) rows: LogicalPlanBuilder,
    pub(super) time: Expr,
    pub(super) metric: Expr,
    pub(super) tags: Expr,
    pub(super) value: Expr,
    /// For a rollup, what each value is of its bucket's points.
    pub(super) summary: Option<Summary>,
}

pub(super) struct Summary {
    pub(super) reduction: Reduction,
    /// For a mean the value is a sum, of this many points.
    pub(super) count: Option<Expr>,
    day: Expr,
}

#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) binder: &'a Binder<'a>,
    pub(crate) resolver: &'a dyn SeriesResolver,
}

impl Sources<'_> {
    /// All rows of `public.metrics`, if the user may read it.
    pub(super) fn table(self) -> Result<Source> {
        let metrics = self.binder.relation(&["public".into(), "metrics".into()])?;
        let values = metrics.values();
        let column = |name: &str, ty: PgType| -> Result<Expr> {
            match metrics.columns.iter().position(|own| own.name == name && own.ty == ty) {
                Some(position) => Ok(values[position].expr.clone()),
                None => bail!(
                    UndefinedColumn,
                    "metrics must have a column {name} of type {}",
                    ty.name()
                ),
            }
        };
        Ok(Source {
            time: column("ts", PgType::Timestamptz)?,
            metric: column("metric", PgType::Text)?,
            tags: column("tags", PgType::Jsonb)?,
            value: column("value", PgType::Float8)?,
            rows: metrics.plan.into(),
            summary: None,
        })
    }

    /// The sources of the series that any of the `selectors` picks, within `times`. A rollup gives the
    /// first that it has of the `reductions`. It is an error that none can, unless that leaves out only
    /// points beyond the `needed` times.
    pub(super) fn of(
        self,
        selectors: &[Selector],
        [times, needed]: [ops::Range<i64>; 2],
        reductions: &[Reduction],
    ) -> Result<Vec<Source>> {
        let since = chrono::DateTime::from_timestamp_micros(times.start);
        let since = since.map_or(NaiveDate::MIN, |since| since.date_naive());
        let mut sources = vec![self.table()?];
        let archives = self.resolver.archives(since, self.binder)?.into_iter();
        let rollups =
            archives.filter_map(|archive| Some((RollupColumns::of(&archive.query)?, archive)));
        let (mut before, mut unable) = (NaiveDate::MAX, Vec::new());
        for (columns, archive) in rollups.sorted_by_key(|(columns, _)| columns.width) {
            let Some(source) =
                reductions.iter().find_map(|own| archive.source(&columns, *own, before))
            else {
                unable.push((columns, archive));
                continue;
            };
            if archive.has_buckets(&columns, &times, before)? {
                sources.push(source?);
            }
            let first = archive.table.days().and_then(|days| *days.start());
            before = first.map_or(before, |first| first.min(before));
        }
        for (columns, archive) in &unable {
            if archive.has_buckets(columns, &needed, before)? {
                bail!(
                    FeatureNotSupported,
                    "some points of the range have expired, and the rollup {} has no aggregate to \
                     stand for them in this query: start later, or downsample by one that it has",
                    archive.table.def.name
                );
            }
        }
        sources.into_iter().map(|source| source.filtered(selectors, &times)).collect()
    }
}

impl Archive {
    /// Its days `before` one, if it has what `reduction` needs.
    fn source(
        &self,
        columns: &RollupColumns,
        reduction: Reduction,
        before: NaiveDate,
    ) -> Option<Result<Source>> {
        let values = self.rows.values();
        let column = |at: usize| values[1 + at].expr.clone();
        let (value, count) = match reduction {
            Reduction::Mean => {
                (columns.value(Reduction::Sum)?, Some(columns.value(Reduction::Count)?))
            }
            _ => (columns.value(reduction)?, None),
        };
        // The point that is picked may be a staleness marker. A counter's extreme is the one next to it.
        let next_best = match reduction {
            Reduction::First => columns.value(Reduction::Min),
            Reduction::Last => columns.value(Reduction::Max),
            _ => None,
        };
        let value =
            next_best.map_or(column(value), |next| coalesce(vec![column(value), column(next)]));
        let (day, before) =
            (values[0].expr.clone(), ScalarValue::Date32(Some(before.to_epoch_days())));
        let rows = LogicalPlanBuilder::from(self.rows.plan.clone());
        let rows = rows.filter(day.clone().lt(lit(before)).and(value.clone().is_not_null()));
        Some(rows.map_err(Into::into).map(|rows| Source {
            rows,
            time: column(columns.time_of(reduction)),
            metric: column(columns.metric),
            tags: column(columns.tags),
            value: cast(value, DataType::Float64),
            summary: Some(Summary { reduction, count: count.map(column), day }),
        }))
    }

    /// Whether a bucket of a day `before` one may overlap `times`.
    fn has_buckets(
        &self,
        columns: &RollupColumns,
        times: &ops::Range<i64>,
        before: NaiveDate,
    ) -> Result<bool> {
        let time = self.table.def.columns[1 + columns.time].id;
        let earlier = wait_for(self.table.segments(None..=before.pred_opt()))?;
        Ok(earlier.iter().any(|segment| {
            segment.range(time).is_none_or(|(first, last)| {
                *first < Bound::Integer(times.end)
                    && *last >= Bound::Integer(times.start.saturating_sub(columns.width - 1))
            })
        }))
    }
}

impl Source {
    pub(super) fn filtered(self, selectors: &[Selector], times: &ops::Range<i64>) -> Result<Self> {
        let instant = |time| lit(ScalarValue::TimestampMicrosecond(Some(time), Some("UTC".into())));
        let is_picked = |own: &Selector| conjunction(own.conditions(&self.metric, &self.tags));
        let is_picked: Option<Vec<_>> = selectors.iter().map(is_picked).collect();
        let in_range = [
            self.time.clone().gt_eq(instant(times.start)),
            self.time.clone().lt(instant(times.end)),
        ];
        let conditions =
            in_range.into_iter().chain(is_picked.into_iter().flatten().reduce(Expr::or));
        Ok(Self { rows: self.rows.filter(conjunction(conditions).unwrap_or(lit(true)))?, ..self })
    }

    /// A row for each point: time, value, tags and, if `with_metric`, the metric.
    pub(super) fn points(self, with_metric: bool) -> Result<LogicalPlan> {
        let Self { mut rows, time, metric, tags, mut value, summary } = self;
        // A bucket has a row for each day that it reaches into.
        if let Some(Summary { reduction, count, day }) = summary {
            let merged = match reduction {
                Reduction::Min => min(value),
                Reduction::Max => max(value),
                Reduction::First => AggregateUDF::from(ByTime::First).call(vec![value, day]),
                Reduction::Last => AggregateUDF::from(ByTime::Last).call(vec![value, day]),
                _ => sum(value),
            };
            let calls = [merged.alias("merged")].into_iter();
            let calls = calls.chain(count.clone().map(|count| sum(count).alias("points")));
            rows = rows.aggregate([time.clone(), metric.clone(), tags.clone()], calls)?;
            value = Expr::Column("merged".into());
            if count.is_some() {
                value = value / cast(Expr::Column("points".into()), DataType::Float64);
            }
        }
        let columns = [time, value, tags].into_iter().chain(with_metric.then_some(metric));
        Ok(rows.project(columns)?.build()?)
    }
}

/// The rows of all the plans that `each` makes of some sources.
pub(super) fn union(
    sources: Vec<Source>,
    each: impl FnMut(Source) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut plans = sources.into_iter().map(each);
    let first = plans.next().expect("the table is always a source")?;
    let all = plans
        .try_fold(LogicalPlanBuilder::from(first), |all, plan| Result::<_>::Ok(all.union(plan?)?));
    Ok(all?.build()?)
}
