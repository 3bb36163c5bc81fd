//! A segment's rows in the order of a key's hash, as a [`KeyIndex`] has them.
//!
//! The index and the reordered columns follow from the stored columns and know nothing of any query.
//! They are built when first needed, which keeps them out of the stored format and spares the user
//! from declaring a key.

use std::slice;
use std::sync::Arc;

use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment};
use tokio::sync::OnceCell;

use super::derived::ScanColumn;
use super::reader::{ColumnKey, SegmentReader, StoredColumns, in_turns, known_column};
use crate::columnar::{Column, KeyIndex, Positions};

/// How many rows share a value of a column in one segment.
#[derive(Clone, Copy)]
pub struct KeyStatistics {
    /// Half of the rows that are not NULL have a value that no more rows than this have.
    pub typical_rows: u32,
    /// The rows of the most frequent value other than NULL.
    pub most_rows: u32,
    pub nulls: u32,
}

impl SegmentReader {
    pub async fn key_index(&self, segment: &Segment, key: &ColumnDef) -> Result<Arc<KeyIndex>> {
        let name = ColumnKey::new(segment, &key.clone().into());
        let build = async {
            let (index, order) = self.build_key_index(segment, key).await?;
            self.cache.insert(OrderKey(name.clone()), Arc::new(Positions::List(order))).await;
            Ok(index)
        };
        self.cache.get_or_compute(IndexKey(name.clone()), build).await
    }

    pub fn has_key_index(&self, segment: &Segment, key: &ColumnDef) -> bool {
        self.cache.has(IndexKey(ColumnKey::new(segment, &key.clone().into())))
    }

    /// The given columns of all the segment's rows, in the order of its index of `key`.
    pub async fn columns_by_key(
        &self,
        segment: &Segment,
        key: &ColumnDef,
        columns: &[ScanColumn],
    ) -> Result<Vec<Column>> {
        let name = &ColumnKey::new(segment, &key.clone().into());
        let (stored, order) = (&StoredColumns::new(self, segment, columns), &OnceCell::new());
        let reads = columns.iter().map(|column| async move {
            if let Some(constant) = known_column(segment, column)? {
                return Ok(constant);
            }
            let reorder = async {
                let order = order.get_or_try_init(|| {
                    let build =
                        async { Ok(Positions::List(self.build_key_index(segment, key).await?.1)) };
                    self.cache.get_or_compute(OrderKey(name.clone()), build)
                });
                let order = order.await?;
                match self.cached(segment, column).await? {
                    Some(cached) => cached.select(order),
                    None => stored.derive(column).await?.select(order),
                }
            };
            let key = ReorderedKey { column: ColumnKey::new(segment, column), by: name.clone() };
            Ok(Column::clone(&*self.cache.get_or_compute(key, reorder).await?))
        });
        in_turns(reads.collect()).await
    }

    async fn build_key_index(
        &self,
        segment: &Segment,
        key: &ColumnDef,
    ) -> Result<(KeyIndex, Vec<u32>)> {
        let key = ScanColumn::from(key.clone());
        let column = StoredColumns::new(self, segment, slice::from_ref(&key)).derive(&key).await?;
        KeyIndex::build(&column, segment.rows as usize)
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

/// The index, the order and the reordered columns are cached with the columns, being as large.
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
struct OrderKey(ColumnKey);

impl CacheKey for OrderKey {
    type Value = Positions;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, order: &Positions) -> usize {
        order.len() * size_of::<u32>()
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
struct StatisticsKey(ColumnKey);

impl CacheKey for StatisticsKey {
    type Value = KeyStatistics;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, _: &KeyStatistics) -> usize {
        size_of::<KeyStatistics>()
    }
}
