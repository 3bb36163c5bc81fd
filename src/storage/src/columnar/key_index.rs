//! Rows in the order of a key's hash.
//!
//! In that order a key's rows lie together, a few keys are found by binary search, and the rows of
//! any number of segments divide into the same partitions without being moved. Rows with one key
//! keep their stored order. Different keys may share a hash: whatever chooses rows by hash takes them
//! all, and they are told apart by value.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, error};

use super::codes::Codes;
use super::column::{Column, compact};
use super::frame::Frame;
use super::lookup::hashes;
use super::positions::{Positions, run_numbers};
use super::simd::count_below;

/// A range of the 32-bit hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HashRange {
    start: u64,
    end: u64,
}

impl HashRange {
    pub const ALL: Self = Self { start: 0, end: 1 << 32 };

    /// Ranges of about equal width that make up this one.
    pub fn split(self, count: usize) -> impl Iterator<Item = Self> {
        let cut = move |at: usize| self.start + (self.end - self.start) * at as u64 / count as u64;
        (0..count).map(move |at| Self { start: cut(at), end: cut(at + 1) })
    }

    /// The part of all hashes that are in this range.
    pub fn share(self) -> f64 {
        (self.end - self.start) as f64 / Self::ALL.end as f64
    }
}

/// Each distinct key of some rows, as an entry with its hash and its range of rows.
#[derive(Clone)]
pub struct KeyIndex {
    pub(super) hashes: ScalarBuffer<u32>,
    pub(super) keys: ArrayRef,
    /// The first row of each entry, and then the number of rows. No entry is empty.
    pub(super) starts: ScalarBuffer<u32>,
}

impl KeyIndex {
    /// The index of a column of `len` rows, and what puts those rows in its order.
    pub(crate) fn build(key: &Column, len: usize) -> Result<(Self, KeyOrder)> {
        let (values, codes, mut next) = key.counted(len)?;
        let hashes = hashes(std::slice::from_ref(&values))?;
        let held = (0..values.len()).filter(|&code| next[code] > 0);
        let entries =
            sorted_by_hash(held.map(|code| hashes[code] >> 32 << 32 | code as u64).collect());

        let (mut starts, mut rows) = (Vec::with_capacity(entries.len() + 1), 0);
        for &entry in &entries {
            starts.push(rows);
            rows += std::mem::replace(&mut next[entry as u32 as usize], rows);
        }
        starts.push(rows);
        let held = Positions::List(entries.iter().map(|&entry| entry as u32).collect());
        let hashes = entries.iter().map(|&entry| (entry >> 32) as u32).collect();
        let keys = Column::plain(values).take(&held)?;
        // Text is copied into this order too, so that a partition reads a short range of it.
        let keys = keys.as_string_view_opt().map_or(keys.clone(), |text| Arc::new(text.gc()));
        let index = Self { hashes, keys, starts: starts.into() };
        Ok((index, KeyOrder { codes, starts: next, len }))
    }

    pub fn hashes(&self) -> &[u32] {
        &self.hashes
    }

    pub fn bytes(&self) -> usize {
        self.hashes.inner().capacity()
            + self.keys.get_array_memory_size()
            + self.starts.inner().capacity()
    }

    /// The key of each row.
    pub fn column(&self) -> Column {
        Column {
            values: self.keys.clone(),
            codes: Some(Codes::U32(run_numbers(&self.starts).into())),
        }
    }

    /// The entries whose hashes are in `range`.
    pub fn entries_in(&self, range: HashRange) -> Range<usize> {
        let before = |end: u64| self.hashes.partition_point(|&hash| u64::from(hash) < end);
        before(range.start)..before(range.end)
    }

    /// The entries that have one of `hashes`, which are in ascending order.
    pub fn find(&self, hashes: &[u32]) -> Vec<u32> {
        let (own, mut found) = (self.hashes.as_ref(), Vec::new());
        let (mut at, mut last_hash) = (0, 0);
        for &hash in hashes {
            // Hashes are spread evenly, so the next is about this far on.
            let guess = at + ((u64::from(hash - last_hash) * own.len() as u64) >> 32) as usize;
            at = lower_bound_near(own, guess, hash);
            found.extend(
                (at..own.len()).take_while(|&entry| own[entry] == hash).map(|at| at as u32),
            );
            last_hash = hash;
        }
        found
    }

    /// How many rows the entries have.
    pub fn count_rows(&self, entries: &[u32]) -> usize {
        entries.iter().map(|&entry| self.rows_of(entry).len()).sum()
    }

    fn rows_of(&self, entry: u32) -> Range<u32> {
        self.starts[entry as usize]..self.starts[entry as usize + 1]
    }

    /// The index of some entries alone, and their rows.
    pub fn select(&self, entries: &Positions) -> Result<(Self, Positions)> {
        if entries.len() == self.hashes.len() {
            let rows = 0..self.starts[self.hashes.len()] as usize;
            return Ok((self.clone(), Positions::Range(rows)));
        }
        // The entries are fetched in a loop of their own, in which the loads overlap.
        let ranges: Vec<_> = entries.iter().map(|entry| self.rows_of(entry)).collect();
        let mut starts = vec![0; ranges.len() + 1];
        (0..ranges.len()).for_each(|at| starts[at + 1] = starts[at] + ranges[at].len() as u32);
        let mut rows = run_numbers(&starts);
        for (row, at) in rows.iter_mut().zip(0..) {
            *row = ranges[*row as usize].start + (at - starts[*row as usize]);
        }
        // Copies and not slices, so that the rest can be freed.
        let index = self.with_entries(entries.iter().collect(), starts)?;
        Ok((index, Positions::List(rows)))
    }

    /// The index of the given rows alone, which are in ascending order.
    pub fn retain(&self, rows: &Positions) -> Result<Self> {
        let len = self.starts[self.hashes.len()] as usize;
        if rows.len() == len {
            return Ok(self.clone());
        }
        let rows = match rows {
            Positions::List(rows) => Cow::Borrowed(rows),
            Positions::Range(_) => Cow::Owned(rows.iter().collect()),
        };
        if rows.len() < self.hashes.len() / 8 {
            return self.retain_few(&rows);
        }
        let ends = count_below(&rows, &self.starts[1..]);
        let (mut entries, mut starts) = (vec![0; ends.len() + 1], vec![0; ends.len() + 2]);
        let (mut count, mut last) = (0, 0);
        for (entry, end) in (0..).zip(ends) {
            // Written whether or not the entry is kept, since a branch would be mispredicted.
            (entries[count], starts[count + 1]) = (entry, end);
            (count, last) = (count + usize::from(end > last), end);
        }
        entries.truncate(count);
        self.with_entries(entries, starts[..=count].to_vec())
    }

    fn retain_few(&self, rows: &[u32]) -> Result<Self> {
        let (mut entries, mut starts, mut next) = (Vec::new(), Vec::new(), 0);
        let entries_per_row = self.hashes.len() as f32 / self.starts[self.hashes.len()] as f32;
        for (&row, at) in rows.iter().zip(0..) {
            if row >= self.starts[next] {
                let guess = next + ((row - self.starts[next]) as f32 * entries_per_row) as usize;
                next = lower_bound_near(&self.starts, guess, row + 1);
                entries.push(next as u32 - 1);
                starts.push(at);
            }
        }
        starts.push(rows.len() as u32);
        self.with_entries(entries, starts)
    }

    fn with_entries(&self, entries: Vec<u32>, starts: Vec<u32>) -> Result<Self> {
        let entries = Positions::List(entries);
        let keys = Column::plain(self.keys.clone()).take(&entries)?;
        Ok(Self { hashes: entries.select(&self.hashes), keys, starts: starts.into() })
    }
}

/// Where an index has the rows of each of its key's codes.
pub(crate) struct KeyOrder {
    codes: Codes,
    starts: Vec<u32>,
    len: usize,
}

impl KeyOrder {
    /// The stored position of each row, in the index's order.
    pub(crate) fn positions(&self) -> Positions {
        let (mut next, mut order) = (self.starts.clone(), vec![0; self.len]);
        for chunk in Positions::chunks(0..self.len) {
            for (code, row) in self.codes.map(&chunk, |code| code).into_iter().zip(chunk.get(0)..) {
                let place = &mut next[code as usize];
                order[*place as usize] = row;
                *place += 1;
            }
        }
        Positions::List(order)
    }
}

/// Rows in the order of their index.
pub struct KeyedRows {
    pub index: KeyIndex,
    pub frame: Frame,
}

impl KeyedRows {
    /// The rows whose keys' hashes are in `range`. They keep little of the others alive.
    pub fn within(&self, range: HashRange) -> Result<Self> {
        if range == HashRange::ALL {
            return Ok(Self { index: self.index.clone(), frame: self.frame.clone() });
        }
        let (mut index, rows) =
            self.index.select(&Positions::Range(self.index.entries_in(range)))?;
        index.keys = compact(index.keys);
        let mut frame = self.frame.select(&rows)?;
        for column in &mut frame.columns {
            *column = column.compacted(frame.len)?;
        }
        Ok(Self { index, frame })
    }

    /// One row for each key, if the others are sure to be equal to it.
    pub fn without_repeats(mut self) -> Self {
        if self.frame.columns.iter().all(Column::is_constant) {
            self.frame.len = self.index.hashes.len();
            self.index.starts = (0..=self.frame.len as u32).collect();
        }
        self
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.frame.columns.iter().map(Column::bytes).sum::<usize>()
    }
}

impl Column {
    /// The distinct values, each row's code, and how many of the `len` rows have each value.
    pub(crate) fn counted(&self, len: usize) -> Result<(ArrayRef, Codes, Vec<u32>)> {
        let coded = match self.codes {
            Some(_) => self.clone(),
            None => Self::encode_all(&self.values)?,
        };
        let Self { values, codes: Some(codes) } = coded else {
            return Err(error!(InternalError, "{} cannot be a key", self.values.data_type()));
        };
        let mut counts = vec![0; values.len()];
        for rows in Positions::chunks(0..len) {
            codes.map(&rows, |code| code).iter().for_each(|&code| counts[code as usize] += 1);
        }
        Ok((values, codes, counts))
    }
}

/// Sorts by the high half, in three stable passes over 11 bits each.
fn sorted_by_hash(mut entries: Vec<u64>) -> Vec<u64> {
    const BUCKETS: usize = 1 << 11;
    if entries.len() < BUCKETS {
        entries.sort_unstable();
        return entries;
    }
    let mut spare = vec![0; entries.len()];
    for shift in [32, 43, 54] {
        let bucket = |entry: u64| (entry >> shift) as usize % BUCKETS;
        let (mut next, mut before) = ([0_u32; BUCKETS], 0);
        entries.iter().for_each(|&entry| next[bucket(entry)] += 1);
        next.iter_mut().for_each(|place| before += std::mem::replace(place, before));
        for &entry in &entries {
            let place = &mut next[bucket(entry)];
            spare[*place as usize] = entry;
            *place += 1;
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    entries
}

/// The first position of `sorted` whose item is not below `item`, sought outwards from `guess`.
fn lower_bound_near(sorted: &[u32], guess: usize, item: u32) -> usize {
    let mut reach = 16;
    loop {
        let end = (guess + reach).min(sorted.len());
        let start = guess.saturating_sub(reach).min(end);
        if (start == 0 || sorted[start - 1] < item) && sorted.get(end).is_none_or(|&at| at >= item)
        {
            return start + sorted[start..end].partition_point(|&at| at < item);
        }
        reach *= 4;
    }
}
