//! What a table knows of each of its segments, and of several together.

use std::iter::Sum;
use std::ops::{AddAssign, RangeInclusive, SubAssign};
use std::sync::Arc;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::Segment;

/// A UTC day, or `None` for the one partition of an unpartitioned table.
pub type Day = Option<NaiveDate>;
pub type Days = RangeInclusive<Day>;

pub const ALL_DAYS: Days = None..=Some(NaiveDate::MAX);

/// A segment in a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub segment: Arc<Segment>,
    /// The version from which on the segment has been as it is. A merged segment takes the least of
    /// its inputs', and its file tells which rows came later.
    pub since: u64,
    /// None of its rows came after this version.
    pub(crate) added: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub segments: u64,
    /// The rows of the files, including those that are `deleted`.
    pub rows: u64,
    pub deleted: u64,
    pub bytes: u64,
    pub inline_bytes: u64,
}

impl Totals {
    pub fn of(segment: &Segment) -> Self {
        let Segment { rows, bytes, .. } = *segment;
        let inline_bytes = if segment.is_inline() { bytes } else { 0 };
        Self { segments: 1, rows, deleted: segment.deleted.len(), bytes, inline_bytes }
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deleted
    }

    fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.segments = operation(self.segments, other.segments);
        self.rows = operation(self.rows, other.rows);
        self.deleted = operation(self.deleted, other.deleted);
        self.bytes = operation(self.bytes, other.bytes);
        self.inline_bytes = operation(self.inline_bytes, other.inline_bytes);
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, u64::wrapping_add);
    }
}

impl SubAssign for Totals {
    fn sub_assign(&mut self, other: Self) {
        self.combine(other, u64::wrapping_sub);
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|totals| sum += totals);
        sum
    }
}
