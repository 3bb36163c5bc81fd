//! Positions of rows in a frame.

use std::ops::Range;

use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::ArrowNativeType;
use itertools::{Either, Itertools};

use super::simd;

/// Rows handled at a time: few enough that their codes stay in the processor's nearest cache.
pub const CHUNK_ROWS: usize = 4096;

/// A chunk of fewer rows is joined to others, since each has a fixed cost.
const SMALL: usize = CHUNK_ROWS / 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Positions {
    Range(Range<usize>),
    List(Vec<u32>),
}

impl Positions {
    pub fn chunks(range: Range<usize>) -> impl Iterator<Item = Self> {
        let end = range.end;
        range.step_by(CHUNK_ROWS).map(move |start| Self::Range(start..end.min(start + CHUNK_ROWS)))
    }

    /// These rows in chunks.
    pub fn split(&self) -> Vec<Self> {
        match self {
            Self::Range(range) => Self::chunks(range.clone()).collect(),
            Self::List(rows) => {
                rows.chunks(CHUNK_ROWS).map(|rows| Self::List(rows.into())).collect()
            }
        }
    }

    /// The rows of ascending `ranges`, in chunks.
    pub(crate) fn of_ranges(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Self> {
        let ranges = ranges.filter(|rows| !rows.is_empty());
        let joined =
            ranges.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) });
        Self::coalesce(joined.flat_map(Self::chunks))
    }

    /// The same rows with small chunks joined and empty ones gone.
    pub fn coalesce(chunks: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for chunk in chunks.into_iter().filter(|chunk| !chunk.is_empty()) {
            match joined.last_mut() {
                Some(Self::List(last)) if chunk.len() < SMALL && last.len() < CHUNK_ROWS => {
                    chunk.append_to(last)
                }
                _ if chunk.len() < SMALL => joined.push(Self::List(chunk.iter().collect())),
                _ => joined.push(chunk),
            }
        }
        joined
    }

    /// One chunk of all the rows, which is a range if theirs lie end to end.
    pub fn concat(chunks: &[Self]) -> Self {
        let spans = chunks.iter().map(Self::span);
        if chunks.iter().all(|chunk| matches!(chunk, Self::Range(_)))
            && spans.clone().tuple_windows().all(|(a, b)| a.end == b.start)
        {
            return Self::Range(spans.reduce(|a, b| a.start..b.end).unwrap_or_default());
        }
        let mut all = Vec::with_capacity(chunks.iter().map(Self::len).sum());
        chunks.iter().for_each(|chunk| chunk.append_to(&mut all));
        Self::List(all)
    }

    pub(super) fn append_to(&self, list: &mut Vec<u32>) {
        match self {
            Self::Range(range) => list.extend(range.start as u32..range.end as u32),
            Self::List(rows) => list.extend_from_slice(rows),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, position: usize) -> u32 {
        match self {
            Self::Range(range) => (range.start + position) as u32,
            Self::List(rows) => rows[position],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        match self {
            Self::Range(range) => Either::Left(range.start as u32..range.end as u32),
            Self::List(rows) => Either::Right(rows.iter().copied()),
        }
    }

    /// From the first row to the last.
    pub fn span(&self) -> Range<usize> {
        match self {
            Self::Range(range) => range.clone(),
            Self::List(rows) => match (rows.first(), rows.last()) {
                (Some(&first), Some(&last)) => first as usize..last as usize + 1,
                _ => 0..0,
            },
        }
    }

    /// The rows whose bit is set.
    pub fn filter(&self, mask: &BooleanBuffer) -> Self {
        let passing = mask.count_set_bits();
        if passing == self.len() {
            return self.clone();
        }
        Self::List(match self {
            Self::Range(range) => simd::set_positions(mask, passing, range.start as u32),
            Self::List(rows) => {
                let mut positions = simd::set_positions(mask, passing, 0);
                positions.iter_mut().for_each(|at| *at = rows[*at as usize]);
                positions
            }
        })
    }

    /// Which of these rows' items pass `test`.
    pub(super) fn mask<T: Copy>(&self, items: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
        match self {
            Self::Range(range) => simd::mask(&items[range.clone()], test),
            Self::List(rows) => simd::mask(rows, |row| test(items[row as usize])),
        }
    }

    /// `f` of each of these rows' items.
    #[inline]
    pub(super) fn map<T: Copy, U>(&self, items: &[T], f: impl Fn(T) -> U) -> Vec<U> {
        let mut mapped = Vec::with_capacity(self.len());
        self.extend(&mut mapped, items, f);
        mapped
    }

    /// Appends `f` of each of these rows' items.
    #[inline]
    pub(super) fn extend<T: Copy, U>(&self, to: &mut Vec<U>, items: &[T], f: impl Fn(T) -> U) {
        match self {
            Self::Range(range) => to.extend(items[range.clone()].iter().map(|&item| f(item))),
            Self::List(rows) => to.extend(rows.iter().map(|&row| f(items[row as usize]))),
        }
    }

    /// These rows' items. A range of them is not copied.
    pub(super) fn select<T: ArrowNativeType>(&self, items: &ScalarBuffer<T>) -> ScalarBuffer<T> {
        match self {
            Self::Range(range) => items.slice(range.start, range.len()),
            Self::List(_) => self.map(items, |item| item).into(),
        }
    }
}

/// For each row, the number of the run that it is in. `starts` has the first row of each run, and
/// then the number of rows.
pub(crate) fn run_numbers(starts: &[u32]) -> Vec<u32> {
    let mut numbers = vec![0; starts.last().map_or(0, |&len| len as usize) + 1];
    // Marking and summing has no branch to mispredict, as filling each short run would.
    starts.iter().skip(1).for_each(|&start| numbers[start as usize] += 1);
    numbers.pop();
    let mut sum = 0;
    for number in &mut numbers {
        sum += *number;
        *number = sum;
    }
    numbers
}
