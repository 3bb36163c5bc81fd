//! Which segments are worth merging.
//!
//! A *run* is what one write or merge made of a day: a segment, or several that it was cut into.
//! Neighbouring runs are merged, but an older one joins only if it is at most twice the size of the
//! newer ones together. So a row is rewritten a logarithmic number of times, and a few late rows
//! never cost a settled day its large segments, nor the cache what it has of them.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use itertools::Itertools;
use skein_catalog::{Segment, Table, TableDef};

use super::cuts::{MOST_TEXT_BYTES, WORTH_A_SEGMENT, cut_column};
use super::days::Day;

/// One merge takes at most so many rows, values, and bytes of files, and the text of one segment.
const MOST_ROWS: u64 = 4 << 20;
const MOST_VALUES: u64 = 32 << 20;
const MOST_BYTES: u64 = 64 << 20;

/// How many runs a day that is being written gathers before they are merged.
const FAN_IN: usize = 8;
/// A day that has had no new segment for this long is tidied as far as the tiers allow.
const QUIET: TimeDelta = TimeDelta::minutes(1);
/// Smaller runs are all of one tier: their cost is in their number.
const SMALL_ROWS: u64 = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum CompactionEffort {
    /// Waits for enough runs to gather.
    Background,
    /// Treats every day as quiet.
    Now,
    /// Merges whatever fits together, whatever the sizes.
    Full,
}

/// Runs of one day and origin, oldest first.
pub struct Merge(pub(super) Vec<Run>);

impl Merge {
    pub fn day(&self) -> Day {
        self.0.iter().flatten().next()?.day
    }
}

pub(super) type Run = Vec<Arc<Segment>>;

/// Merges that have no segment in common. Each leaves fewer runs than it found.
pub fn due_merges(table: &Table, effort: CompactionEffort, now: DateTime<Utc>) -> Vec<Merge> {
    let mut merges = Vec::new();
    for (_, day) in &table.segments().chunk_by(|segment| segment.day) {
        // A resent delivery replaces the segments of its origin, so origins are never mixed.
        for segments in day.cloned().into_group_map_by(|s| s.origin.clone()).into_values() {
            let newest = segments.iter().filter_map(|segment| segment.id.time()).max();
            let is_busy = newest.is_some_and(|newest| (now - newest).abs() < QUIET);
            let fewest = if effort == CompactionEffort::Background && is_busy { FAN_IN } else { 2 };
            let runs = segments.chunk_by(|a, b| is_cut_between(&table.def, a, b));
            let mut runs: Vec<Run> = runs.map(<[_]>::to_vec).collect();
            if effort != CompactionEffort::Full {
                runs.retain(|run| share(&table.def, run) < 1.0 / FAN_IN as f64);
            }
            while !runs.is_empty() {
                match mergeable_tail(&table.def, &runs, effort) {
                    count if count < fewest => runs.truncate(runs.len() - 1),
                    count => merges.push(Merge(runs.split_off(runs.len() - count))),
                }
            }
        }
    }
    merges
}

/// How many of the last runs go together.
fn mergeable_tail(def: &TableDef, runs: &[Run], effort: CompactionEffort) -> usize {
    let (mut newer_rows, mut filled) = (0, 0.0);
    let joins = |run: &&Run| {
        let rows: u64 = run.iter().map(|segment| segment.rows).sum();
        let is_in_tier = newer_rows == 0 || rows <= 2 * newer_rows.max(SMALL_ROWS);
        (newer_rows, filled) = (newer_rows + rows, filled + share(def, run));
        filled <= 1.0 && (is_in_tier || effort == CompactionEffort::Full)
    };
    runs.iter().rev().take_while(joins).count()
}

/// How much of one merge a run takes up.
fn share(def: &TableDef, run: &Run) -> f64 {
    // Of a wider table, most columns are empty.
    let most_rows = MOST_ROWS.min(MOST_VALUES / def.columns.len().clamp(1, 64) as u64);
    let share = |segment: &Arc<Segment>| {
        (segment.rows as f64 / most_rows as f64)
            .max(segment.bytes as f64 / MOST_BYTES as f64)
            .max(segment.text_bytes as f64 / MOST_TEXT_BYTES as f64)
    };
    run.iter().map(share).sum()
}

/// Whether merging two neighbours could only lead to the same cut again.
fn is_cut_between(def: &TableDef, first: &Segment, second: &Segment) -> bool {
    let Some(column) = cut_column(def) else { return false };
    let ranges = first.range(column).zip(second.range(column));
    first.rows.max(second.rows) >= WORTH_A_SEGMENT as u64
        && ranges.is_none_or(|(first, second)| first.1 < second.0)
}
