//! One aggregate of a materialized view, as a table whose rows are merged from stored states.
//!
//! The optimiser cannot see into a rollup, so whatever a query selects or filters, the fragment
//! stays the one whose states are stored. A condition on the group keys still prunes segments, and
//! is applied to the states before they are merged.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as PlanResult};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, ident,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::stream::{self, StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::path::Path;
use skein_base::admission::cores;
use skein_base::error::Result;
use skein_catalog::{ALL_DAYS, Days, Segment, TableId};
use skein_storage::scan::{ScanFilter, pushed_down};

use super::compiled::CompiledFragment;
use super::fragment::Fragment;
use super::slice::Granularity;
use super::state_store::StateStore;
use super::{SpliceOptions, exec};

pub struct Rollup {
    aggregate: Aggregate,
    /// The aggregate's fields, each named by its position.
    schema: SchemaRef,
    /// Over no segments. Each use compiles it again, over those that it needs.
    compiled: Arc<CompiledFragment>,
    state_store: Arc<StateStore>,
}

impl Rollup {
    /// `None` unless each segment's states depend on that segment alone.
    pub(super) fn new(aggregate: &Aggregate, definition: &str) -> Result<Option<Arc<Self>>> {
        let fragment =
            Fragment::without_segments(aggregate)?.filter(|found| found.ops.steps.is_empty());
        let Some(fragment) = fragment else { return Ok(None) };
        let fields = aggregate.schema.fields().iter().enumerate();
        let fields =
            fields.map(|(index, field)| field.as_ref().clone().with_name(format!("#{index}")));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let compiled = compile(fragment, &schema)?;
        let state_store = Arc::new(StateStore::new(definition, &compiled));
        Ok(Some(Arc::new(Self { aggregate: aggregate.clone(), schema, compiled, state_store })))
    }

    /// The logical node that replaces the aggregate: a scan of this rollup.
    pub(super) fn plan(self: &Arc<Self>) -> PlanResult<LogicalPlan> {
        let names = self.schema.fields().iter().zip(self.aggregate.schema.columns());
        let columns = names.map(|(own, original)| {
            ident(own.name()).alias_qualified(original.relation, original.name)
        });
        let scan = LogicalPlanBuilder::scan("rollup", provider_as_source(self.clone()), None)?;
        scan.project(columns)?.build()
    }

    pub fn table(&self) -> TableId {
        self.compiled.fragment.main().def().id
    }

    /// The segments of some days that the rollup aggregates.
    pub async fn segments(&self, days: Days) -> Result<Vec<Arc<Segment>>> {
        let input = self.compiled.fragment.main();
        let own = input.filter.days(input.def());
        let days = *days.start().max(own.start())..=*days.end().min(own.end());
        let may_pass = |segment: &Segment| input.filter.may_pass(segment, input.def());
        Ok(input.source.table.segments_where(days, may_pass).await?)
    }

    /// Where a segment's states are stored.
    pub fn file(&self, segment: &Segment) -> Path {
        self.state_store.path(segment)
    }

    /// Computes and stores the states of some of its [segments](Self::segments). Those of an inline
    /// segment are only computed, which shows that they can be.
    pub async fn store(&self, segments: Vec<Arc<Segment>>) -> Result<()> {
        if segments.is_empty() {
            return Ok(());
        }
        let compiled = self.over(segments)?;
        let slices = compiled.fragment.slices(Granularity::Whole, None).await?;
        let cores_each = (cores() / slices.len().max(1)).max(1);
        let spawn = |slice| {
            let (compiled, state_store) = (compiled.clone(), self.state_store.clone());
            let task = SpawnedTask::spawn(async move {
                let states = compiled.compute(&slice, cores_each).await?;
                match slice.segment() {
                    inline if inline.is_inline() => Ok(()),
                    file => state_store.put(file, &compiled.states, &states).await,
                }
            });
            async { task.await? }
        };
        stream::iter(slices).map(spawn).buffer_unordered(cores()).try_collect().await
    }

    /// The expression, over the table's columns, that one of the keys stands for.
    fn key(&self, name: &str) -> Option<&Expr> {
        self.compiled.fragment.ops.grouping.keys.get(self.schema.index_of(name).ok()?)
    }

    fn over(&self, segments: Vec<Arc<Segment>>) -> Result<Arc<CompiledFragment>> {
        let mut fragment = self.compiled.fragment.clone();
        fragment.inputs[0].segments = segments;
        compile(fragment, &self.schema)
    }

    /// The segments that may have a key for which `condition` holds.
    async fn pruned(&self, condition: &Expr) -> Result<Vec<Arc<Segment>>> {
        let input = self.compiled.fragment.main();
        let over_rows = substitute(condition.clone(), |name| self.key(name))?;
        let schema = Arc::new(DFSchema::try_from(input.source.schema())?);
        // A key may read a threshold, which is no column of the table.
        if over_rows.column_refs().iter().any(|column| !schema.has_column(column)) {
            return self.segments(ALL_DAYS).await;
        }
        // Simplifying turns a comparison of days into one of times, which a segment's bounds can
        // decide.
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(schema).build());
        let def = &input.source.table.def;
        let filter = ScanFilter::new(def, [simplifier.simplify(over_rows)?]);
        let mut segments = self.segments(filter.days(def)).await?;
        segments.retain(|segment| filter.may_pass(segment, def));
        Ok(segments)
    }
}

fn compile(fragment: Fragment, schema: &Schema) -> Result<Arc<CompiledFragment>> {
    CompiledFragment::new(fragment, schema.fields(), SpliceOptions::STORED, &ExecutionProps::new())
}

fn substitute<'a>(expr: Expr, value: impl Fn(&str) -> Option<&'a Expr>) -> PlanResult<Expr> {
    let substituted = expr.transform_up(|part| {
        Ok(match part.try_as_col().and_then(|column| value(&column.name)) {
            Some(value) => Transformed::yes(value.clone()),
            None => Transformed::no(part),
        })
    });
    Ok(substituted?.data)
}

#[async_trait]
impl TableProvider for Rollup {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let is_key = |name: &str| self.key(name).is_some();
        Ok(pushed_down(filters, |filter| filter.column_refs().iter().all(|c| is_key(&c.name))))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let condition = conjunction(filters.iter().cloned());
        let compiled = self.over(match &condition {
            Some(condition) => self.pruned(condition).await?,
            None => self.segments(ALL_DAYS).await?,
        })?;
        let mut states = exec::states(&compiled, Some(self.state_store.clone()))?;
        if let Some(condition) = condition {
            let test = state.create_physical_expr(condition, &states.schema().try_into()?)?;
            states = Arc::new(FilterExec::try_new(test, states)?);
        }
        let merged = exec::merged(&compiled, states)?;
        let Some(positions) = projection else { return Ok(merged) };
        let column = |&index: &usize| {
            let name = self.schema.field(index).name();
            (Arc::new(Column::new(name, index)) as _, name.clone())
        };
        let columns: Vec<(_, String)> = positions.iter().map(column).collect();
        Ok(Arc::new(ProjectionExec::try_new(columns, merged)?))
    }
}

impl fmt::Debug for Rollup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Rollup").field(&self.compiled.fragment.main().source).finish()
    }
}
