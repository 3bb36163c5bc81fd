//! Which segments are worth merging.
//!
//! A *sorted run* is what one write or merge made of a day: a segment, or several that it was cut
//! into. Neighbouring sorted runs are merged, but an older one joins only if it is at most twice
//! the size of the newer ones together. So a row is rewritten a logarithmic number of times, and a
//! few late rows never cost a finished day its large segments, nor the cache what it has of them.
//! An inline segment that has no neighbour to merge with is written to a file by itself.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use itertools::Itertools;
use skein_catalog::{Segment, Snapshot, Table, TableDef};

use super::cuts::{MAX_TEXT_BYTES, MIN_CUT_ROWS, cut_column};
use super::days::Day;
use super::deletion;

/// The limits of one merge: rows, values and bytes of files. Its text is limited to one segment's.
const MAX_ROWS: u64 = 4 << 20;
const MAX_VALUES: u64 = 32 << 20;
const MAX_BYTES: u64 = 64 << 20;

/// How many sorted runs a day that is being written gathers before they are merged.
const FAN_IN: usize = 8;
/// A day that has had no new segment for this long is compacted as far as the tiers allow.
const QUIET_TIME: TimeDelta = TimeDelta::minutes(1);
/// So many sorted runs of a day may be passed over for their deleted rows.
const MAX_DEFERRED_RUNS: usize = 32;
/// Sorted runs with fewer rows are all of one tier, since their cost lies in their number.
const SMALL_ROWS: u64 = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum CompactionEffort {
    /// Waits for enough sorted runs to gather.
    Background,
    /// Treats every day as quiet.
    Now,
    /// Merges whatever fits together, whatever the sizes.
    Full,
}

/// The sorted runs to merge, of one day and origin, oldest first.
pub struct Merge(pub(super) Vec<SortedRun>);

impl Merge {
    pub fn day(&self) -> Day {
        self.0.iter().flatten().next()?.day
    }

    pub(super) fn has_inline(&self) -> bool {
        self.0.iter().flatten().any(|segment| segment.is_inline())
    }
}

pub(super) type SortedRun = Vec<Arc<Segment>>;

/// The merges that are due. They share no segment, and each leaves fewer sorted runs or fewer inline
/// segments than it found.
pub fn due_merges(
    snapshot: &Snapshot,
    table: &Table,
    effort: CompactionEffort,
    now: DateTime<Utc>,
) -> Vec<Merge> {
    let mut merges = Vec::new();
    for (_, day) in &table.segments().chunk_by(|segment| segment.day) {
        // A resent delivery replaces the segments of its origin, so origins are never mixed.
        for segments in day.cloned().into_group_map_by(|s| s.origin.clone()).into_values() {
            let newest = segments.iter().filter_map(|segment| segment.id.time()).max();
            let is_busy = newest.is_some_and(|newest| (now - newest).abs() < QUIET_TIME);
            let min_runs =
                if effort == CompactionEffort::Background && is_busy { FAN_IN } else { 2 };
            let runs = segments.chunk_by(|a, b| is_cut_between(&table.def, a, b));
            let mut runs: Vec<SortedRun> = runs.map(<[_]>::to_vec).collect();
            if effort != CompactionEffort::Full {
                runs.retain(|run| {
                    run[0].is_inline() || share(&table.def, run) < 1.0 / FAN_IN as f64
                });
            }
            let is_deferred = |run: &SortedRun| {
                !run.iter().all(|own| deletion::may_rewrite(snapshot, table, own))
            };
            if effort == CompactionEffort::Background
                && runs.iter().filter(|run| is_deferred(run)).count() <= MAX_DEFERRED_RUNS
            {
                runs.retain(|run| !is_deferred(run));
            }
            while !runs.is_empty() {
                match mergeable_tail(&table.def, &runs, effort) {
                    count if count < min_runs => {
                        let alone = Merge(runs.split_off(runs.len() - 1));
                        merges.extend((min_runs == 2 && alone.has_inline()).then_some(alone));
                    }
                    count => merges.push(Merge(runs.split_off(runs.len() - count))),
                }
            }
        }
    }
    merges
}

/// How many of the newest sorted runs can be merged together.
fn mergeable_tail(def: &TableDef, runs: &[SortedRun], effort: CompactionEffort) -> usize {
    let (mut newer_rows, mut filled) = (0, 0.0);
    let joins = |run: &&SortedRun| {
        let rows: u64 = run.iter().map(|segment| segment.rows).sum();
        let is_in_tier = newer_rows == 0 || rows <= 2 * newer_rows.max(SMALL_ROWS);
        (newer_rows, filled) = (newer_rows + rows, filled + share(def, run));
        filled <= 1.0 && (is_in_tier || effort == CompactionEffort::Full)
    };
    runs.iter().rev().take_while(joins).count()
}

/// The fraction of one merge's limits that a sorted run takes up.
fn share(def: &TableDef, run: &SortedRun) -> f64 {
    // Of a wider table, most columns are empty.
    let max_rows = MAX_ROWS.min(MAX_VALUES / def.columns.len().clamp(1, 64) as u64);
    let share = |segment: &Arc<Segment>| {
        (segment.rows as f64 / max_rows as f64)
            .max(segment.bytes as f64 / MAX_BYTES as f64)
            .max(segment.text_bytes as f64 / MAX_TEXT_BYTES as f64)
    };
    run.iter().map(share).sum()
}

/// Whether merging two neighbours could only lead to the same cut again.
fn is_cut_between(def: &TableDef, first: &Segment, second: &Segment) -> bool {
    let Some(column) = cut_column(def) else { return false };
    if first.is_inline() || second.is_inline() {
        return false;
    }
    let ranges = first.range(column).zip(second.range(column));
    first.rows.max(second.rows) >= MIN_CUT_ROWS as u64
        && ranges.is_none_or(|(first, second)| first.1 < second.0)
}
