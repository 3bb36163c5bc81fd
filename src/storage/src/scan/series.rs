//! A segment's index of series, by which rows are found without reading the others.
//!
//! Where `order_by` lists other columns before the time, as in `metric, tags, ts`, the rows that
//! agree in them are a *series*, and lie together in order of time. A condition on those columns, or
//! on a path into one, is then tested once for each series, and a range of time is a binary search.
//!
//! The index is read off the rows when it is first needed. So it is no part of the stored format, and
//! holds for a segment in any order.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use datafusion::common::Column as ColumnRef;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, ColumnId, Segment, SegmentId, TableDef};

use super::derived::ScanColumn;
use super::filter::{Condition, ScanFilter};
use super::reader::{ColumnKey, SegmentReader};
use super::time_range::TimeRange;
use super::zones::without_deleted;
use crate::columnar::{Column, Frame, Positions, Selection, Times};

/// With fewer rows to a series, testing the rows is as quick as testing the series.
const MIN_ROWS_PER_SERIES: usize = 3;

/// The columns that tell a table's series apart. There are none unless it is stored by series.
pub fn series_key(table: &TableDef) -> &[ColumnId] {
    let time = TimeRange::column(table).filter(|_| table.cluster_by.is_empty());
    let position = time.and_then(|time| table.order_by.iter().position(|id| *id == time.id));
    &table.order_by[..position.unwrap_or(0)]
}

/// About how many of a segment's `rows` are read, if each equality on a series' key leaves an eighth. One
/// on the key's first column does not count, since it has already pruned the segments.
pub fn rows_read(rows: usize, table: &TableDef, filter: &ScanFilter) -> usize {
    let Some((_, key)) = series_key(table).split_first() else { return rows };
    let is_in_key =
        |own: &&ColumnRef| table.column(&own.name).is_some_and(|own| key.contains(&own.id));
    let narrows = |condition: &&Expr| {
        matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }))
            && condition.column_refs().iter().all(is_in_key)
    };
    rows >> (3 * filter.conditions.iter().filter(narrows).count().min(2))
}

/// Which of each series' rows in range a query needs.
#[derive(Clone, Copy, PartialEq)]
pub enum RowsNeeded {
    All,
    /// Those at its latest time.
    Latest,
    /// Any one, of which only the series' key is read.
    Any,
}

struct SeriesIndex {
    /// The first row of each series, and then the number of rows.
    starts: Vec<u32>,
    extents: Vec<TimeRange>,
}

impl SeriesIndex {
    /// `None` if the series are too short to be worth it.
    fn of(key: &[Column], time: &Column, len: usize) -> Result<Option<Self>> {
        let all = Positions::Range(0..len);
        let times = time.take(&all)?;
        let times = times.as_primitive::<TimestampMicrosecondType>().values();
        let mut is_start = vec![true];
        is_start.extend(times.array_windows().map(|[before, time]| time < before));
        for column in key {
            let Some(codes) = &column.codes else { return Ok(None) };
            let codes = codes.map(&all, |code| code);
            let rows = is_start[1..].iter_mut().zip(codes.array_windows());
            rows.for_each(|(is_start, [before, code])| *is_start |= code != before);
        }
        let starts = is_start.into_iter().positions(|is_start| is_start).chain([len]);
        let starts = starts.map(|row| row as u32).collect_vec();
        let extent = |&[start, end]: &[u32; 2]| {
            TimeRange::spanning(times[start as usize], times[end as usize - 1])
        };
        Ok(((starts.len() - 1) * MIN_ROWS_PER_SERIES <= len)
            .then(|| Self { extents: starts.array_windows().map(extent).collect(), starts }))
    }
}

/// Some of a segment's series.
pub struct FoundSeries<'a> {
    reader: &'a SegmentReader,
    table: &'a TableDef,
    segment: &'a Segment,
    index: Arc<SeriesIndex>,
    /// Over a frame with a row for each series.
    selected: Selection,
}

impl SegmentReader {
    /// The series that pass those of the `conditions` which their keys decide, unless the index is of
    /// no use. Those conditions are taken off the list. `column` is what each field of their `schema`
    /// reads.
    pub async fn find_series<'a, 'c>(
        &'a self,
        table: &'a TableDef,
        segment: &'a Segment,
        conditions: &mut Vec<&Condition>,
        (schema, column): (&SchemaRef, impl Fn(usize) -> Option<&'c ScanColumn>),
        needed: RowsNeeded,
    ) -> Result<Option<FoundSeries<'a>>> {
        let key = series_key(table);
        let of_key = |at| column(at).filter(|column| key.contains(&column.stored.id));
        let is_on_key = |condition: &Condition| {
            !condition.is_isolated && condition.columns.iter().all(|at| of_key(*at).is_some())
        };
        if key.is_empty() || needed == RowsNeeded::All && !conditions.iter().any(|c| is_on_key(c)) {
            return Ok(None);
        }
        let Some(index) = self.series_index(table, segment).await? else { return Ok(None) };
        let columns = vec![Column::blank(); schema.fields().len()];
        let frame = Frame { schema: schema.clone(), columns, len: index.extents.len() };
        let selected = Selection::all(frame);
        let mut found = FoundSeries { reader: self, table, segment, index, selected };
        for condition in std::mem::take(conditions) {
            let mut is_decided = found.selected.is_empty();
            if !is_decided && is_on_key(condition) {
                for &at in &condition.columns {
                    let Some(column) = of_key(at) else { continue };
                    found.selected.frame.columns[at] = found.column(column).await?;
                }
                is_decided = found.selected.filter_by_codes(&condition.expr)?;
            }
            conditions.extend((!is_decided).then_some(condition));
        }
        Ok(Some(found))
    }

    async fn series_index(
        &self,
        table: &TableDef,
        segment: &Segment,
    ) -> Result<Option<Arc<SeriesIndex>>> {
        let ids = &table.order_by[..=series_key(table).len()];
        let build = async {
            let columns = ids.iter().filter_map(|id| Some(&table.columns[table.position(*id)?]));
            let frame = self.frame(segment, &columns.cloned().collect_vec()).await?;
            let Some((time, key)) = frame.columns.split_last() else { return Ok(None) };
            Ok(SeriesIndex::of(key, time, frame.len)?.map(Arc::new))
        };
        let index = self.cache.get_or_compute(IndexKey(segment.id, ids.into()), build).await?;
        Ok(Option::clone(&index))
    }
}

impl FoundSeries<'_> {
    /// A column of the key, or one derived from it, with a row for each series.
    pub async fn column(&self, column: &ScanColumn) -> Result<Column> {
        let Self { reader, table, segment, index, .. } = self;
        let build = async {
            let first_rows = Positions::List(index.starts[..index.extents.len()].into());
            column
                .derive(&self.stored(&column.stored).await?.select(&first_rows)?, first_rows.len())
        };
        let key = SeriesColumnKey(ColumnKey::new(segment, column), series_key(table).into());
        Ok(Column::clone(&*reader.cache.get_or_compute(key, build).await?))
    }

    /// The length of each [`Self::column`].
    pub fn column_len(&self) -> usize {
        self.index.extents.len()
    }

    /// The series that have a live row in `range`, as positions in each [`Self::column`].
    pub async fn present(&self, range: TimeRange) -> Result<Vec<Positions>> {
        let range = range.relative_to(TimeRange::of(self.segment, self.table));
        let (mut chunks, has_deleted) = (Vec::new(), !self.segment.deleted.rows().is_empty());
        if range == TimeRange::ALL && !has_deleted {
            return Ok(self.selected.chunks.clone());
        }
        let times = self.times().await?;
        let times = times.times();
        let is_present = |series: &u32| {
            let extent = self.index.extents[*series as usize];
            let has_an_end_in_range = range.start <= extent.start || extent.end <= range.end;
            range.overlaps(extent)
                && (has_an_end_in_range && !has_deleted
                    || !self.within(*series, range, &times).is_empty())
        };
        for chunk in &self.selected.chunks {
            chunks.push(Positions::List(chunk.iter().filter(is_present).collect()));
        }
        Ok(chunks)
    }

    /// The series' live rows in `range`, in stored order.
    pub async fn rows(&self, range: TimeRange, needed: RowsNeeded) -> Result<Vec<Positions>> {
        if self.selected.is_empty() {
            return Ok(Vec::new());
        }
        let times = self.times().await?;
        let times = times.times();
        let rows = self.selected.chunks.iter().flat_map(Positions::iter).map(|series| {
            let rows = self.within(series, range, &times);
            match needed == RowsNeeded::All || rows.is_empty() {
                true => rows,
                false => times.first_since(rows.clone(), times.get(rows.end - 1))..rows.end,
            }
        });
        Ok(without_deleted(self.segment, Positions::of_ranges(rows)))
    }

    /// The rows of one series that are in `range`, up to the last that is live.
    #[inline]
    fn within(&self, series: u32, range: TimeRange, times: &Times) -> Range<usize> {
        let SeriesIndex { starts, extents } = &*self.index;
        let (series, deleted) = (series as usize, self.segment.deleted.rows());
        let (mut rows, extent) =
            (starts[series] as usize..starts[series + 1] as usize, extents[series]);
        if !range.overlaps(extent) {
            return 0..0;
        }
        if extent.start < range.start {
            rows.start = times.first_since(rows.clone(), range.start);
        }
        if range.end < extent.end {
            rows.end = times.first_since(rows.clone(), range.end);
        }
        while !deleted.is_empty() && !rows.is_empty() && deleted.contains(rows.end as u32 - 1) {
            rows.end -= 1;
        }
        rows
    }

    async fn times(&self) -> Result<Column> {
        match TimeRange::column(self.table) {
            Some(time) => self.stored(time).await,
            None => Ok(Column::blank()),
        }
    }

    async fn stored(&self, column: &ColumnDef) -> Result<Column> {
        let column = ScanColumn::from(column.clone());
        Ok(self.reader.columns(self.segment, slice::from_ref(&column)).await?.swap_remove(0))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct IndexKey(SegmentId, Box<[ColumnId]>);

impl CacheKey for IndexKey {
    type Value = Option<Arc<SeriesIndex>>;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, index: &Self::Value) -> usize {
        index.as_ref().map_or(0, |own| size_of_val(&*own.starts) + size_of_val(&*own.extents))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SeriesColumnKey(ColumnKey, Box<[ColumnId]>);

impl CacheKey for SeriesColumnKey {
    type Value = Column;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, column: &Column) -> usize {
        column.bytes()
    }
}
