//! A materialized view: a query whose aggregates over tables are [`Rollup`]s.
//!
//! The view holds no rows. Like any query it reads one snapshot's segments, and so is always
//! current; the difference is that it finds their states in the state store. Its body is optimised
//! alone, which makes its fragments the same in every statement.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{DefaultTableSource, TableType};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan,
    Volatility, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use skein_base::error::{Error, Result, bail};
use skein_base::exec::ProjectSet;
use skein_storage::scan::{SegmentTable, pushed_down};

use super::barrier::{self, Redaction};
use super::rollup::Rollup;
use super::trace::is_mergeable;
use super::{SpliceOptions, session_state};

#[derive(Debug)]
pub struct MaterializedView {
    /// The view's query, whose columns have distinct names.
    pub body: LogicalPlan,
    /// All the SQL that `body` was planned from, and the settings that it was read under.
    pub definition: String,
    /// If the view has an archive, the query that gives its rows for a day, without the day.
    pub archived: Option<LogicalPlan>,
    pub volatility: Volatility,
    pub use_cache: bool,
}

impl MaterializedView {
    /// The materialized view that `scan` reads, if any.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The view's rollups. Fails with the reason if the view would still have to read raw rows.
    pub fn rollups(&self, state: &SessionState) -> Result<Vec<Arc<Rollup>>> {
        let (rest, rollups) = self.rolled_up(state)?;
        let reason = match self.volatility {
            Volatility::Immutable => raw_rows_reason(&rest),
            _ => Some("it reads the clock, the session, a file or a random value"),
        };
        match reason.or(rollups.is_empty().then_some("it aggregates no table")) {
            Some(reason) => bail!(FeatureNotSupported, "the view cannot be materialized: {reason}"),
            None => Ok(rollups),
        }
    }

    /// An error of the view's rollups, as the role that planned the view may be told it.
    pub fn redact(&self, error: Error) -> Error {
        Redaction::of(&self.body).iter().fold(error, |error, redaction| redaction.apply(error))
    }

    /// The optimised body with each eligible aggregate replaced by a rollup, and those rollups.
    fn rolled_up(&self, state: &SessionState) -> Result<(LogicalPlan, Vec<Arc<Rollup>>)> {
        let mut rollups = Vec::new();
        let plan =
            barrier::optimize(&self.body, state)?.transform_down_with_subqueries(|node| {
                let LogicalPlan::Aggregate(aggregate) = &node else {
                    return Ok(Transformed::no(node));
                };
                // Aggregates that print alike can differ, as in a time zone, so each gets its index as
                // well.
                let definition = format!("{} {}", rollups.len(), self.definition);
                Ok(match Rollup::new(aggregate, &definition)? {
                    Some(rollup) => Transformed::new(
                        rollups.push_mut(rollup).plan()?,
                        true,
                        TreeNodeRecursion::Jump,
                    ),
                    None => Transformed::no(node),
                })
            })?;
        Ok((plan.data, rollups))
    }
}

/// Why `plan` still reads raw rows, judged by the operator nearest to the scan. `None` if it reads
/// none.
fn raw_rows_reason(plan: &LogicalPlan) -> Option<&'static str> {
    let mut reason = None;
    let mut reads_rows = false;
    let _never_fails = plan.clone().transform_up_with_subqueries(|node| {
        reason = match &node {
            LogicalPlan::TableScan(scan) => {
                reads_rows |=
                    SegmentTable::of(scan).is_some_and(|own| own.table.def.archive_of.is_none());
                None
            }
            _ if !reads_rows => None,
            LogicalPlan::Aggregate(aggregate) => Some(unmergeable_reason(aggregate)),
            LogicalPlan::Join(_) | LogicalPlan::Subquery(_) => Some(
                "it joins a table's rows, or filters them by a subquery; aggregate each table \
                 first, and join in a plain view",
            ),
            LogicalPlan::Window(_) => Some("it has a window function over a table's rows"),
            LogicalPlan::Union(_) => Some("it has a UNION of rows; aggregate each side"),
            _ if ProjectSet::of(&node).is_some() => Some("it has a function that returns a set"),
            _ => None,
        };
        let next =
            if reason.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(node, false, next))
    });
    reason.or(reads_rows.then_some("it gives a table's rows without an aggregate"))
}

fn unmergeable_reason(aggregate: &Aggregate) -> &'static str {
    if aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        "it has grouping sets; put ROLLUP or CUBE in a plain view over it"
    } else if aggregate.aggr_expr.iter().all(|measure| is_mergeable(&measure.clone().unalias())) {
        "only filters and expressions may stand between a table and its aggregate"
    } else {
        "an aggregate collects rows or depends on their order, as string_agg and mode do"
    }
}

#[async_trait]
impl TableProvider for MaterializedView {
    fn schema(&self) -> SchemaRef {
        // Every column is nullable, since optimising the body may change its nullability.
        let fields = self.body.schema().fields().iter();
        let fields: Fields =
            fields.map(|field| field.as_ref().clone().with_nullable(true)).collect();
        Arc::new(Schema::new(fields))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(pushed_down(filters, |_| true))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let state = session_state(state)?;
        // A function that the view calls may have been replaced by one that reads the clock.
        let reads_clock = self.volatility != Volatility::Immutable;
        let mut plan = LogicalPlanBuilder::from(match self.use_cache && !reads_clock {
            true => self.rolled_up(state)?.0,
            false => self.body.clone(),
        });
        if let Some(condition) = conjunction(filters.iter().cloned()) {
            plan = plan.filter(condition)?;
        }
        if let Some(positions) = projection {
            let schema = self.schema();
            plan =
                plan.project(positions.iter().map(|&index| ident(schema.field(index).name())))?;
        }
        let options =
            SpliceOptions { use_cache: self.use_cache, reads_clock, ..SpliceOptions::STORED };
        Ok(Box::pin(super::plan(plan.build()?, state, options)).await?.plan)
    }
}
