//! A segment's rows in the order of a key's hash, as a [`KeyIndex`] has them.
//!
//! The index and the reordered columns follow from the stored columns and know nothing of any query.
//! They are built when first needed, which keeps them out of the stored format and spares the user
//! from declaring a key.

use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, LiveRowsId, Segment};
use tokio::sync::OnceCell;

use super::derived::ScanColumn;
use super::reader::{ColumnKey, SegmentReader, StoredColumns, in_turns, known_column};
use crate::columnar::{Column, KeyIndex, KeyOrder};

/// How many rows share a value of a column in one segment.
#[derive(Clone, Copy)]
pub struct KeyStatistics {
    /// Half of the rows that are not NULL have a value that no more rows than this have.
    pub typical_rows: u32,
    /// The rows of the most frequent value other than NULL.
    pub most_rows: u32,
    pub nulls: u32,
}

/// One segment by one key. The order of its rows is as large as a column and is needed only to make
/// the reordered ones, so it is not cached: it lasts as long as this does.
pub struct KeyedSegment<'a> {
    reader: &'a SegmentReader,
    segment: &'a Segment,
    key: ScanColumn,
    built: OnceCell<(KeyIndex, KeyOrder)>,
}

impl KeyedSegment<'_> {
    pub fn has_cached_index(&self) -> bool {
        self.reader.cache.has(IndexKey(self.name()))
    }

    pub async fn index(&self) -> Result<Arc<KeyIndex>> {
        let build = async { Ok(self.built().await?.0.clone()) };
        self.reader.cache.get_or_compute(IndexKey(self.name()), build).await
    }

    /// The given columns of all the segment's rows, in the order of the index.
    pub async fn columns(&self, columns: &[ScanColumn]) -> Result<Vec<Column>> {
        let Self { reader, segment, .. } = *self;
        let (stored, order) = (&StoredColumns::new(reader, segment, columns), &OnceCell::new());
        let reads = columns.iter().map(|column| async move {
            if let Some(constant) = known_column(segment, column)? {
                return Ok(constant);
            }
            let reorder = async {
                let positions = || async { Result::<_>::Ok(self.built().await?.1.positions()) };
                let order = order.get_or_try_init(positions).await?;
                match reader.cached(segment, column).await? {
                    Some(cached) => cached.select(order),
                    None => stored.derive(column).await?.select(order),
                }
            };
            let key = ReorderedKey { column: ColumnKey::new(segment, column), by: self.name() };
            Ok(Column::clone(&*reader.cache.get_or_compute(key, reorder).await?))
        });
        in_turns(reads.collect()).await
    }

    /// Whether each row is live, in the order of the index. `None` if all are.
    pub async fn live_rows(&self) -> Result<Option<Column>> {
        let deleted = self.segment.deleted.rows();
        if deleted.is_empty() {
            return Ok(None);
        }
        let reorder = async {
            let order = self.built().await?.1.positions();
            let is_live: Vec<_> = order.iter().map(|row| !deleted.contains(row)).collect();
            Ok(Column::plain(Arc::new(BooleanArray::from(is_live))))
        };
        let key = LiveRowsKey { rows: self.segment.live_rows_id(), by: self.name() };
        Ok(Some(Column::clone(&*self.reader.cache.get_or_compute(key, reorder).await?)))
    }

    /// The same index comes of every build, so it fits columns that were reordered by another.
    async fn built(&self) -> Result<&(KeyIndex, KeyOrder)> {
        let build = || async {
            let stored = StoredColumns::new(self.reader, self.segment, slice::from_ref(&self.key));
            KeyIndex::build(&stored.derive(&self.key).await?, self.segment.rows as usize)
        };
        self.built.get_or_try_init(build).await
    }

    fn name(&self) -> ColumnKey {
        ColumnKey::new(self.segment, &self.key)
    }
}

impl SegmentReader {
    pub fn by_key<'a>(&'a self, segment: &'a Segment, key: &ColumnDef) -> KeyedSegment<'a> {
        KeyedSegment { reader: self, segment, key: key.clone().into(), built: OnceCell::new() }
    }

    pub async fn key_statistics(
        &self,
        segment: &Segment,
        key: &ColumnDef,
    ) -> Result<KeyStatistics> {
        let key = ScanColumn::from(key.clone());
        let measure = async {
            let column = self.columns(segment, slice::from_ref(&key)).await?.swap_remove(0);
            let (values, _, mut counts) = column.counted(segment.rows as usize)?;
            let null = (0..values.len()).find(|&code| values.is_null(code));
            let nulls = null.map_or(0, |null| counts.swap_remove(null));
            counts.sort_unstable();
            let mut missing = (segment.rows as u32 - nulls).div_ceil(2);
            let typical = counts.iter().find(|&&rows| {
                missing = missing.saturating_sub(rows);
                missing == 0
            });
            let [typical_rows, most_rows] =
                [typical, counts.last()].map(|rows| *rows.unwrap_or(&0));
            Ok(KeyStatistics { typical_rows, most_rows, nulls })
        };
        Ok(*self
            .cache
            .get_or_compute(StatisticsKey(ColumnKey::new(segment, &key)), measure)
            .await?)
    }
}

/// The index and the reordered columns are cached with the columns, being as large.
#[derive(PartialEq, Eq, Hash)]
struct IndexKey(ColumnKey);

impl CacheKey for IndexKey {
    type Value = KeyIndex;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, index: &KeyIndex) -> usize {
        index.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ReorderedKey {
    column: ColumnKey,
    by: ColumnKey,
}

impl CacheKey for ReorderedKey {
    type Value = Column;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, column: &Column) -> usize {
        column.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct LiveRowsKey {
    rows: LiveRowsId,
    by: ColumnKey,
}

impl CacheKey for LiveRowsKey {
    type Value = Column;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, column: &Column) -> usize {
        column.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct StatisticsKey(ColumnKey);

impl CacheKey for StatisticsKey {
    type Value = KeyStatistics;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, _: &KeyStatistics) -> usize {
        size_of::<KeyStatistics>()
    }
}
