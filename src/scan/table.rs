//! A table as DataFusion sees it, and the scan that yields its rows.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result as PlanResult};
use datafusion::datasource::{DefaultTableSource, TableType};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, Volatility};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_catalog::{ColumnDef, Segment, Table};

use super::filter::Filter;
use super::leaf::{Leaf, LeafExec};
use super::reader::{Reader, schema_of};
use super::row_id::{Numbering, RowId};
use super::time_range::TimeRange;
use crate::columnar::{Rows, Selection};
use crate::error::Result;
use crate::types::field;

/// Fewer rows are read by one partition, so that a small table comes out in stored order.
const ROWS_PER_PARTITION: u64 = 1 << 17;

/// One table in one snapshot.
#[derive(Clone)]
pub(crate) struct SegmentTable {
    pub(crate) table: Arc<Table>,
    pub(crate) reader: Arc<Reader>,
    /// Where each of the schema's columns stands in the table.
    positions: Arc<[usize]>,
    schema: SchemaRef,
}

impl SegmentTable {
    /// Shows a plan only the columns that are `wanted`.
    pub(crate) fn new(
        table: Arc<Table>,
        reader: Arc<Reader>,
        wanted: impl Fn(&ColumnDef) -> bool,
    ) -> Self {
        let columns = &table.def.columns;
        let positions: Arc<[usize]> = columns.iter().positions(wanted).collect();
        let fields: Fields = positions.iter().map(|&at| field(&columns[at])).collect();
        Self { schema: Arc::new(Schema::new(fields)), positions, table, reader }
    }

    /// The stored column behind each of the schema's.
    pub(crate) fn column(&self, index: usize) -> &ColumnDef {
        &self.table.def.columns[self.positions[index]]
    }

    /// All the table's columns, and then each row's [`RowId`].
    pub(crate) fn with_row_ids(table: Arc<Table>, reader: Arc<Reader>) -> Self {
        let plain = Self::new(table, reader, |_| true);
        let fields = plain.schema.fields().iter().cloned().chain([Arc::new(RowId::field())]);
        Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..plain }
    }

    /// The table that a scan reads, if it is one of these.
    pub(crate) fn of(scan: &TableScan) -> Option<&Self> {
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The columns that the expressions read, in the table's order.
    pub(crate) fn columns_of<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<ColumnDef> {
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

    /// For `EXPLAIN`: how `filter` left `kept` of the segments.
    pub(crate) fn describe(
        &self,
        filter: &Filter,
        kept: usize,
        f: &mut fmt::Formatter,
    ) -> fmt::Result {
        write!(
            f,
            "table={}, segments={kept} of {}",
            self.table.def.name.name,
            self.table.segments().count()
        )?;
        if filter.range != TimeRange::ALL {
            write!(f, ", range={}", filter.range)?;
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

    /// The counter of segments that were ruled out, when `kept` were not.
    pub(crate) fn pruned(&self, kept: usize) -> (&'static str, Count) {
        let pruned = Count::new();
        pruned.add(self.table.segments().count() - kept);
        ("slices_pruned", pruned)
    }
}

/// Whether the same input always gives the same result. Only then may an expression be evaluated
/// once per distinct value, or its result be kept.
pub(crate) fn is_immutable(expr: &Expr) -> bool {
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
        let support = |filter: &&Expr| match is_immutable(filter) && !RowId::is_read_by(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let def = &self.table.def;
        let filter = Filter::new(def, filters.iter().cloned());
        let tested = self.columns_of(&filter.conditions);
        let tested_schema = DFSchema::try_from(schema_of(&tested))?;
        let conditions = filter.conditions.iter().cloned();
        let conditions =
            conditions.map(|condition| state.create_physical_expr(condition, &tested_schema));
        let segments: Vec<_> = filter.segments(&self.table).cloned().collect();
        let rows: u64 = segments.iter().map(|segment| segment.rows).sum();
        let most_partitions = state.config().target_partitions().min(segments.len());
        let indexes =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let stored = indexes.iter().filter_map(|&at| self.positions.get(at));
        Ok(LeafExec::plan(Scan {
            source: self.clone(),
            wanted: stored.map(|&position| def.columns[position].clone()).collect(),
            numbering: Numbering::new(&self.table, self.schema.project(&indexes)?),
            conditions: conditions.try_collect()?,
            // A limit that the first rows satisfy should always get the same ones.
            partitions: match limit {
                Some(_) => 1,
                None => most_partitions.min((rows / ROWS_PER_PARTITION) as usize).max(1),
            },
            tested,
            filter,
            segments,
            limit,
        }))
    }
}

impl fmt::Debug for SegmentTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SegmentTable").field(&self.table.def.name).finish()
    }
}

struct Scan {
    source: SegmentTable,
    segments: Vec<Arc<Segment>>,
    partitions: usize,
    wanted: Vec<ColumnDef>,
    numbering: Option<Arc<Numbering>>,
    filter: Filter,
    /// The filter's conditions, over the `tested` columns.
    conditions: Vec<PhysicalExprRef>,
    tested: Vec<ColumnDef>,
    /// No more rows than this are needed. A limit above this node enforces it.
    limit: Option<usize>,
}

impl Scan {
    /// Decodes the wanted columns only if some row passes, and under a limit only as far as needed.
    async fn batches(&self, segment: &Segment) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (reader, def) = (&self.source.reader, &self.source.table.def);
        let mut passing = Selection::all(reader.frame(segment, &self.tested).await?);
        passing.chunks = reader.restrict(def, segment, passing.chunks, self.filter.range).await?;
        for (index, condition) in self.conditions.iter().enumerate() {
            if !self.filter.holds(index, segment) {
                passing.filter(condition).await?;
            }
        }
        let mut needed = self.limit.unwrap_or(usize::MAX);
        let chunks = passing.chunks.into_iter().take_while(|rows| {
            let before = needed;
            needed = needed.saturating_sub(rows.len());
            before > 0
        });
        let chunks = Rows::coalesce(chunks);
        let Some(last) = chunks.last() else { return Ok(stream::empty().boxed()) };
        let frame = match last.span().end {
            end if needed == 0 && end <= passing.frame.len / 16 => {
                reader.head(segment, &self.wanted, end).await?
            }
            _ => reader.frame(segment, &self.wanted).await?,
        };
        let (numbering, segment) = (self.numbering.clone(), segment.id);
        let batch = move |rows| match &numbering {
            Some(numbering) => numbering.add(frame.batch(&rows)?, segment, &rows),
            None => frame.batch(&rows),
        };
        Ok(stream::iter(chunks).map(batch).boxed())
    }
}

impl Leaf for Scan {
    const NAME: &str = "ScanExec";

    fn schema(&self) -> SchemaRef {
        self.numbering.as_ref().map_or_else(|| schema_of(&self.wanted), |ids| ids.schema.clone())
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn rows(&self) -> usize {
        let (range, def) = (self.filter.range, &self.source.table.def);
        let in_range = self.segments.iter().map(|segment| range.rows_of(segment, def)).sum();
        self.limit.unwrap_or(usize::MAX).min(in_range)
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        vec![self.source.pruned(self.segments.len())]
    }

    fn read(self: Arc<Self>, partition: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let segments = (partition..self.segments.len()).step_by(self.partitions);
        let read = move |at: usize| {
            let scan = self.clone();
            async move { scan.batches(&scan.segments[at]).await }
        };
        stream::iter(segments).then(read).try_flatten().boxed()
    }
}

impl fmt::Display for Scan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.source.describe(&self.filter, self.segments.len(), f)?;
        write!(f, ", columns=[{}]", self.wanted.iter().map(|column| &column.name).join(", "))
    }
}
