//! Finds the rows that have given texts in a column, without reading a segment that has none of them.
//!
//! The index has a hash for each run of equal values. It is read off the rows when it is first needed,
//! and so is no part of the stored format.

use std::hash::BuildHasher;
use std::ops::Range;
use std::slice;

use datafusion::arrow::array::AsArray;
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnDef, Segment};

use super::derived::ScanColumn;
use super::reader::{ColumnKey, SegmentReader, StoredColumns};
use crate::columnar::Positions;

/// Texts to look for, each with a tag of the caller's.
pub struct TextSet<'a, T>(Vec<(u32, &'a str, T)>);

impl<'a, T> FromIterator<(&'a str, T)> for TextSet<'a, T> {
    fn from_iter<I: IntoIterator<Item = (&'a str, T)>>(texts: I) -> Self {
        let hashed = texts.into_iter().map(|(text, tag)| (hash(text), text, tag));
        Self(hashed.sorted_unstable_by_key(|(hash, ..)| *hash).collect())
    }
}

impl SegmentReader {
    /// The runs of rows whose `column`, which is text, has one of the `wanted` values. Deleted rows are
    /// among them.
    pub async fn lookup<T: Copy>(
        &self,
        segment: &Segment,
        column: &ColumnDef,
        TextSet(wanted): &TextSet<'_, T>,
    ) -> Result<Vec<(T, Range<usize>)>> {
        if wanted.is_empty()
            || segment.bounds.get(&column.id).is_some_and(|own| own.nulls == segment.rows)
        {
            return Ok(Vec::new());
        }
        let column = ScanColumn::from(column.clone());
        let key = RunsKey(ColumnKey::new(segment, &column));
        let runs = self.cache.get_or_compute(key, Box::pin(self.runs(segment, &column))).await?;
        let mut candidates = Vec::new();
        if wanted.len() <= runs.len() {
            for text in wanted {
                candidates.extend(with_hash(&runs, text.0, |run| run.0).map(|run| (text, &run.1)));
            }
        } else {
            for (hash, rows) in runs.iter() {
                candidates.extend(with_hash(wanted, *hash, |text| text.0).map(|text| (text, rows)));
            }
        }
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let starts = Positions::List(candidates.iter().map(|(_, rows)| rows.start).collect());
        let found = self.columns(segment, &[column]).await?[0].take(&starts)?;
        let equal = candidates
            .into_iter()
            .zip(found.as_string_view())
            .filter(|((text, _), found)| *found == Some(text.1));
        Ok(equal
            .map(|((text, rows), _)| (text.2, rows.start as usize..rows.end as usize))
            .collect())
    }

    async fn runs(&self, segment: &Segment, column: &ScanColumn) -> Result<Runs> {
        let stored =
            StoredColumns::new(self, segment, slice::from_ref(column)).derive(column).await?;
        let texts = stored.take(&Positions::Range(0..segment.rows as usize))?;
        let (mut runs, mut start) = (Vec::new(), 0);
        for (length, text) in texts.as_string_view().iter().dedup_with_count() {
            let rows = start..start + length as u32;
            start = rows.end;
            runs.extend(text.map(|text| (hash(text), rows)));
        }
        runs.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(runs.into())
    }
}

fn hash(text: &str) -> u32 {
    foldhash::quality::FixedState::default().hash_one(text) as u32
}

fn with_hash<T>(sorted: &[T], hash: u32, of: fn(&T) -> u32) -> impl Iterator<Item = &T> {
    sorted[sorted.partition_point(|item| of(item) < hash)..]
        .iter()
        .take_while(move |item| of(item) == hash)
}

/// In order of their hashes.
type Runs = Box<[(u32, Range<u32>)]>;

#[derive(PartialEq, Eq, Hash)]
struct RunsKey(ColumnKey);

impl CacheKey for RunsKey {
    type Value = Runs;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, runs: &Runs) -> usize {
        size_of_val(&**runs)
    }
}
