//! The plan node that yields a table's rows.
//!
//! A partition yields the same rows in the same order in any process, so one can take over from
//! another.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::exec::Leaf;
use skein_catalog::{ColumnDef, Segment};

use super::filter::ScanFilter;
use super::reader::schema_of;
use super::row_id::RowIdAppender;
use super::table::SegmentTable;
use crate::columnar::{Positions, Selection};

/// Fewer rows are read by one partition, so that a small table comes out in stored order.
const ROWS_PER_PARTITION: u64 = 1 << 17;

/// A scan of some segments of one table, with its filter and projection.
pub struct Scan {
    pub source: SegmentTable,
    pub segments: Vec<Arc<Segment>>,
    partitions: usize,
    /// The columns to output.
    pub wanted: Vec<ColumnDef>,
    pub(super) row_ids: Option<Arc<RowIdAppender>>,
    pub filter: ScanFilter,
    /// The filter's conditions, over the `tested` columns.
    conditions: Vec<PhysicalExprRef>,
    /// The columns that the filter's conditions read.
    pub tested: Vec<ColumnDef>,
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
        let tested = source.columns_of(&filter.conditions);
        let schema = DFSchema::try_from(schema_of(&tested))?;
        let conditions = filter.conditions.iter().cloned();
        let conditions = conditions.map(|condition| state.create_physical_expr(condition, &schema));
        let (conditions, partitions, row_ids) = (conditions.try_collect()?, 1, None);
        Ok(Self {
            source,
            segments,
            partitions,
            wanted,
            row_ids,
            filter,
            conditions,
            tested,
            limit,
        })
    }

    pub(super) fn with_partitions(self, max_partitions: usize) -> Self {
        Self { partitions: max_partitions.min(self.useful_partitions()), ..self }
    }

    /// How many partitions are worth using. With one, the rows come in stored order.
    pub fn useful_partitions(&self) -> usize {
        let rows: u64 = self.segments.iter().map(|segment| segment.rows).sum();
        match self.limit {
            // A limit that the first rows satisfy should always get the same ones.
            Some(_) => 1,
            None => self.segments.len().min((rows / ROWS_PER_PARTITION) as usize).max(1),
        }
    }

    pub fn has_row_ids(&self) -> bool {
        self.row_ids.is_some()
    }

    pub fn segments_of(&self, partition: usize) -> Vec<Arc<Segment>> {
        self.segments.iter().skip(partition).step_by(self.partitions).cloned().collect()
    }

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
        let chunks = Positions::coalesce(chunks);
        let Some(last) = chunks.last() else { return Ok(stream::empty().boxed()) };
        let frame = match last.span().end {
            end if needed == 0 && end <= passing.frame.len / 16 => {
                reader.head(segment, &self.wanted, end).await?
            }
            _ => reader.frame(segment, &self.wanted).await?,
        };
        let (row_ids, segment) = (self.row_ids.clone(), segment.id);
        let batch = move |rows| match &row_ids {
            Some(row_ids) => row_ids.add(frame.batch(&rows)?, segment, &rows),
            None => frame.batch(&rows),
        };
        Ok(stream::iter(chunks).map(batch).boxed())
    }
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
        self.limit.unwrap_or(usize::MAX).min(in_range)
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        vec![self.source.pruned(self.segments.len())]
    }

    fn read(self: Arc<Self>, partition: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let segments = self.segments_of(partition);
        let read = move |segment: Arc<Segment>| {
            let scan = self.clone();
            async move { scan.batches(&segment).await }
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
