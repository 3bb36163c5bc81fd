//! The plan node that yields a table's rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::exec::Leaf;
use skein_base::types::field;
use skein_catalog::{ColumnDef, ColumnId, Segment, TableDef};

use super::bloom::IndexLookup;
use super::derived::ScanColumn;
use super::filter::{Condition, ScanFilter};
use super::reader::schema_of;
use super::row_id::RowIdAppender;
use super::series::{RowsNeeded, rows_read};
use super::table::SegmentTable;
use crate::columnar::{CHUNK_ROWS, Column, Frame, Positions, Selection, TopRows};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Fewer rows are read by one partition, so that a small table comes out in stored order.
const ROWS_PER_PARTITION: usize = 1 << 17;

/// A scan of some segments of one table, with its filter and projection.
#[derive(Clone)]
pub struct Scan {
    pub source: SegmentTable,
    pub segments: Vec<Arc<Segment>>,
    partitions: usize,
    /// The columns to output.
    pub wanted: Vec<ColumnDef>,
    pub(super) row_ids: Option<Arc<RowIdAppender>>,
    pub filter: ScanFilter,
    /// The filter's conditions, over the `reads`.
    conditions: Vec<Condition>,
    /// Those of them that an index can answer.
    lookups: Vec<IndexLookup>,
    /// The key of the source's first rows, also over the `reads`.
    sort_key: Option<PhysicalSortExpr>,
    /// The columns that the filter's conditions and the sort key read.
    pub tested: Vec<ColumnDef>,
    /// Those, and then each path into JSON that is read in place of its column.
    reads: Vec<ScanColumn>,
    read_schema: SchemaRef,
    /// No more rows than this are needed. A limit above this node enforces it.
    pub limit: Option<usize>,
}

impl Scan {
    /// A scan with one partition.
    pub fn new(
        source: SegmentTable,
        filter: ScanFilter,
        segments: Vec<Arc<Segment>>,
        wanted: Vec<ColumnDef>,
        limit: Option<usize>,
        state: &dyn Session,
    ) -> Result<Self> {
        let key = source.first_rows.as_ref().map(|first| &first.key);
        let tested = source.columns_of(filter.conditions.iter().chain(key.map(|key| &key.expr)));
        let mut reads = tested.iter().map(|own| (field(own), own.clone().into())).collect_vec();
        let conditions = filter.conditions.iter();
        let conditions = conditions.map(|own| with_paths_read(own, &source.table.def, &mut reads));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let (fields, reads): (Vec<_>, _) = reads.into_iter().unzip();
        let read_schema = Arc::new(Schema::new(fields));
        let schema = DFSchema::try_from(read_schema.clone())?;
        let conditions = conditions.into_iter().map(|condition| {
            state.create_physical_expr(condition, &schema).map(|expr| Condition::new(expr, false))
        });
        let sort_key = key.map(|key| {
            let options = SortOptions::new(!key.asc, key.nulls_first);
            state
                .create_physical_expr(key.expr.clone(), &schema)
                .map(|key| PhysicalSortExpr::new(key, options))
        });
        let sort_key = sort_key.transpose()?;
        let (conditions, partitions, row_ids) = (conditions.try_collect()?, 1, None);
        let lookups =
            filter.conditions.iter().filter_map(|own| IndexLookup::of(own, &source.table.def));
        Ok(Self {
            // The first rows are picked from the frame, which a segment that is spared lacks.
            lookups: lookups.filter(|_| sort_key.is_none()).collect(),
            source,
            segments,
            partitions,
            wanted,
            row_ids,
            filter,
            conditions,
            sort_key,
            tested,
            reads,
            read_schema,
            limit,
        })
    }

    pub fn with_partitions(self, partitions: usize) -> Self {
        Self { partitions, ..self }
    }

    pub fn with_segments(self, segments: Vec<Arc<Segment>>) -> Self {
        Self { segments, ..self }
    }

    /// How many partitions are worth using. With one, the rows come in stored order.
    pub(super) fn useful_partitions(&self) -> usize {
        let rows = self.segments.iter().map(|segment| segment.rows as usize).sum();
        let rows = rows_read(rows, &self.source.table.def, &self.filter);
        match self.limit {
            // A limit that the first rows satisfy should always get the same ones.
            Some(_) => 1,
            // The first segment or two will do.
            None if self
                .sorted_column()
                .is_some_and(|id| Some(id) == self.source.table.def.partition_by) =>
            {
                1
            }
            None => self.segments.len().min(rows / ROWS_PER_PARTITION).max(1),
        }
    }

    pub fn has_row_ids(&self) -> bool {
        self.row_ids.is_some()
    }

    fn segments_of(&self, partition: usize) -> Vec<Arc<Segment>> {
        self.segments.iter().skip(partition).step_by(self.partitions).cloned().collect()
    }

    /// The rows of a segment that pass the filter.
    pub(super) async fn passing(&self, segment: &Segment) -> Result<Selection> {
        let (reader, def) = (&self.source.reader, &self.source.table.def);
        for lookup in &self.lookups {
            if !lookup.may_pass(reader, segment).await? {
                return Ok(Selection {
                    frame: reader.frame(segment, &[]).await?,
                    chunks: Vec::new(),
                });
            }
        }
        let (range, len) = (self.filter.range, segment.rows as usize);
        let mut conditions = self.filter.undecided(&self.conditions, segment);
        let (reads, needed) = ((&self.read_schema, |at| self.reads.get(at)), RowsNeeded::All);
        let chunks = match reader.find_series(def, segment, &mut conditions, reads, needed).await? {
            Some(series) => series.rows(range, needed).await?,
            None => {
                reader.restrict(def, segment, Positions::chunks(0..len).collect(), range).await?
            }
        };

        let key = self.sort_key.as_ref().map(|key| Condition::new(key.expr.clone(), false));
        let used = conditions.iter().copied().chain(&key).flat_map(|own| own.columns.clone());
        let used = used.unique().collect_vec();
        let reads = used.iter().map(|at| self.reads[*at].clone()).collect_vec();
        let mut columns = vec![Column::blank(); self.reads.len()];
        for (at, column) in used.into_iter().zip(reader.columns(segment, &reads).await?) {
            columns[at] = column;
        }
        let frame = Frame { schema: self.read_schema.clone(), columns, len };
        let mut passing = Selection { frame, chunks };
        for condition in conditions {
            passing.filter(&condition.expr).await?;
        }
        Ok(passing)
    }

    /// Decodes the wanted columns only if some row passes, and for a few rows only their pages.
    pub(super) async fn batches(
        &self,
        segment: &Arc<Segment>,
        passing: Vec<Positions>,
    ) -> Result<Batches> {
        let mut needed = self.limit.unwrap_or(usize::MAX);
        let chunks = passing.into_iter().take_while(|rows| {
            let before = needed;
            needed = needed.saturating_sub(rows.len());
            before > 0
        });
        let (reader, chunks) = (&self.source.reader, Positions::coalesce(chunks));
        let (row_ids, id) = (self.row_ids.clone(), segment.id);
        let with_ids = move |batch, rows: &Positions| match &row_ids {
            Some(row_ids) => row_ids.add(batch, id, rows),
            None => Ok(batch),
        };
        if chunks.is_empty() {
            return Ok(stream::empty().boxed());
        } else if is_sparse(&chunks, segment) {
            let rows = Positions::concat(&chunks);
            let frame = reader
                .sparse_frame(segment, &self.wanted, rows.clone(), self.limit.is_some())
                .await?;
            let batch = with_ids(frame.into_batch()?, &rows);
            return Ok(stream::iter([batch]).boxed());
        }
        let frame = reader.frame(segment, &self.wanted).await?;
        Ok(stream::iter(chunks).map(move |rows| with_ids(frame.batch(&rows)?, &rows)).boxed())
    }

    pub(super) fn sorted_column(&self) -> Option<ColumnId> {
        let name = &self.source.first_rows.as_ref()?.key.expr.try_as_col()?.name;
        Some(self.source.table.def.column(name)?.id)
    }
}

/// `condition` with each path into JSON replaced by a column, which is added to `reads`.
fn with_paths_read(
    condition: &Expr,
    table: &TableDef,
    reads: &mut Vec<(Field, ScanColumn)>,
) -> Result<Expr> {
    let rewritten = condition.clone().transform_down(|part| {
        let Some((field, column)) = ScanColumn::of_json_path(&part, table)? else {
            return Ok(Transformed::no(part));
        };
        let at = reads.iter().position(|(_, known)| *known == column).unwrap_or_else(|| {
            // SQL cannot spell this name.
            reads.push((field.with_name(format!("\0{}", reads.len())), column));
            reads.len() - 1
        });
        Ok(Transformed::new(ident(reads[at].0.name()), true, TreeNodeRecursion::Jump))
    });
    Ok(rewritten?.data)
}

/// Whether the rows are few, and lie in few of the segment's pages.
fn is_sparse(chunks: &[Positions], segment: &Segment) -> bool {
    let rows: usize = chunks.iter().map(Positions::len).sum();
    let places = || chunks.iter().flat_map(Positions::iter).map(|row| row as usize / CHUNK_ROWS);
    rows <= CHUNK_ROWS && places().dedup().count() * CHUNK_ROWS * 16 <= segment.rows as usize
}

impl Leaf for Scan {
    const NAME: &str = "ScanExec";

    fn schema(&self) -> SchemaRef {
        self.row_ids.as_ref().map_or_else(|| schema_of(&self.wanted), |ids| ids.schema.clone())
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn rows(&self) -> usize {
        let (range, def) = (self.filter.range, &self.source.table.def);
        let in_range = self.segments.iter().map(|segment| range.rows_of(segment, def)).sum();
        self.limit.unwrap_or(usize::MAX).min(rows_read(in_range, def, &self.filter))
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        vec![self.source.pruned(self.segments.len())]
    }

    fn read(self: Arc<Self>, partition: usize, _: &TaskContext) -> Batches {
        let segments = self.segments_of(partition);
        if let Some((key, first)) = self.sort_key.clone().zip(self.source.first_rows.as_ref()) {
            let top = TopRows::new(key, first.count);
            return self.first_batches(segments, top);
        }
        let read = move |segment: Arc<Segment>| {
            let scan = self.clone();
            async move { scan.batches(&segment, scan.passing(&segment).await?.chunks).await }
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
