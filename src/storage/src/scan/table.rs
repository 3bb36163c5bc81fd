//! A table as DataFusion sees it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::{DefaultTableSource, TableType};
use datafusion::logical_expr::{
    Expr, SortExpr, TableProviderFilterPushDown, TableScan, Volatility,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;
use skein_base::exec::{LeafExec, projected};
use skein_base::types::field;
use skein_catalog::{ColumnDef, Table};

use super::exec::Scan;
use super::filter::ScanFilter;
use super::reader::SegmentReader;
use super::row_id::{RowId, RowIdAppender};
use super::time_range::TimeRange;

/// One table in one snapshot.
#[derive(Clone)]
pub struct SegmentTable {
    pub table: Arc<Table>,
    pub reader: Arc<SegmentReader>,
    /// The position in the table of each of the schema's columns.
    positions: Arc<[usize]>,
    schema: SchemaRef,
    /// Set if a scan's rows are sorted above it, and only the first are kept.
    pub first_rows: Option<FirstRows>,
}

/// An `ORDER BY` with a `LIMIT`, as far as a scan can use it. The scan yields at least the first
/// `count` rows by `key` and all that tie with them, in no order.
#[derive(Clone)]
pub struct FirstRows {
    /// The first sort key, over the table's columns.
    pub key: SortExpr,
    pub count: usize,
    /// Whether each segment's first rows are looked up and stored.
    pub use_cache: bool,
}

impl SegmentTable {
    /// Shows a plan only the columns that are `wanted`.
    pub fn new(
        table: Arc<Table>,
        reader: Arc<SegmentReader>,
        wanted: impl Fn(&ColumnDef) -> bool,
    ) -> Self {
        let columns = &table.def.columns;
        let positions: Arc<[usize]> = columns.iter().positions(wanted).collect();
        let fields: Fields = positions.iter().map(|&at| field(&columns[at])).collect();
        Self { schema: Arc::new(Schema::new(fields)), positions, table, reader, first_rows: None }
    }

    /// The stored column at `index` of the schema.
    pub fn column(&self, index: usize) -> &ColumnDef {
        &self.table.def.columns[self.positions[index]]
    }

    /// All the table's columns, and then each row's [`RowId`].
    pub fn with_row_ids(table: Arc<Table>, reader: Arc<SegmentReader>) -> Self {
        let plain = Self::new(table, reader, |_| true);
        let fields = plain.schema.fields().iter().cloned().chain([Arc::new(RowId::field())]);
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..plain }
    }

    pub fn has_row_ids(&self) -> bool {
        self.schema.fields().len() > self.positions.len()
    }

    /// The table that a scan reads, if it is a `SegmentTable`.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The columns that the expressions read, in the table's order.
    pub fn columns_of<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<ColumnDef> {
        let columns = exprs.into_iter().flat_map(Expr::column_refs);
        let names: HashSet<&str> = columns.map(|column| column.name.as_str()).collect();
        self.table
            .def
            .columns
            .iter()
            .filter(|column| names.contains(column.name.as_str()))
            .cloned()
            .collect()
    }

    /// Writes for `EXPLAIN` the table, its `filter`, and that `kept` of its segments survived
    /// pruning.
    pub fn describe(
        &self,
        filter: &ScanFilter,
        kept: usize,
        f: &mut fmt::Formatter,
    ) -> fmt::Result {
        write!(
            f,
            "table={}, segments={kept} of {}",
            self.table.def.name.name,
            self.table.totals().segments
        )?;
        if filter.range != TimeRange::ALL {
            write!(f, ", range={}", filter.range)?;
        }
        if let Some(FirstRows { key, count, .. }) = &self.first_rows {
            write!(f, ", first {count} by {key}")?;
        }
        if !filter.conditions.is_empty() {
            write!(
                f,
                ", filter={}",
                filter.conditions.iter().map(Expr::human_display).join(" AND ")
            )?;
        }
        Ok(())
    }

    /// The `EXPLAIN ANALYZE` counter of pruned segments, given that `kept` were not pruned.
    pub fn pruned(&self, kept: usize) -> (&'static str, Count) {
        let pruned = Count::new();
        pruned.add((self.table.totals().segments as usize).saturating_sub(kept));
        ("slices_pruned", pruned)
    }
}

/// Whether the same input always gives the same result. Only then may an expression be evaluated
/// once per distinct value, or its result be kept.
pub fn is_immutable(expr: &Expr) -> bool {
    let varies = expr.exists(|expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
            Expr::AggregateFunction(call) => {
                call.func.signature().volatility != Volatility::Immutable
            }
            Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_) => true,
            Expr::OuterReferenceColumn(..) | Expr::Placeholder(_) | Expr::ScalarVariable(..) => {
                true
            }
            other => other.is_volatile_node(),
        })
    });
    matches!(varies, Ok(false))
}

/// `supports_filters_pushdown` for a provider that applies exactly the immutable filters that `can`
/// accepts.
pub fn pushed_down(
    filters: &[&Expr],
    can: impl Fn(&Expr) -> bool,
) -> Vec<TableProviderFilterPushDown> {
    let support = |filter: &&Expr| match is_immutable(filter) && can(filter) {
        true => TableProviderFilterPushDown::Exact,
        false => TableProviderFilterPushDown::Unsupported,
    };
    filters.iter().map(support).collect()
}

#[async_trait]
impl TableProvider for SegmentTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(pushed_down(filters, |filter| !RowId::is_read_by(filter)))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let def = &self.table.def;
        let filter = ScanFilter::new(def, filters.iter().cloned());
        let (segments, days) = (filter.segments(&self.table).await?, filter.days(def));
        let indexes = projected(projection, &self.schema);
        let stored = indexes.iter().filter_map(|&at| self.positions.get(at));
        let wanted = stored.map(|&position| def.columns[position].clone()).collect();
        let mut scan = Scan::new(self.clone(), filter, segments, wanted, limit, state)?;
        scan.row_ids =
            RowIdAppender::new(&self.table, days, self.schema.project(&indexes)?).await?;
        let partitions = scan.useful_partitions().min(state.config().target_partitions());
        Ok(LeafExec::plan(scan.with_partitions(partitions)))
    }
}

impl fmt::Debug for SegmentTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SegmentTable").field(&self.table.def.name).finish()
    }
}
