//! Which segments are worth merging.
//!
//! A *sorted run* is what one write or merge made of a day: a segment, or several that it was cut
//! into. Neighbouring sorted runs are merged, but an older one joins only if it is at most twice
//! the size of the newer ones together. So a row is rewritten a logarithmic number of times, and a
//! few late rows never cost a finished day its large segments, nor the cache what it has of them.
//! An inline segment that has no neighbour to merge with is written to a file by itself.
//!
//! In the background, a round looks only at the days of logged segments, and at one manifest that
//! may have work.

use std::collections::{BTreeSet, HashMap};

use chrono::{TimeDelta, Utc};
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{
    ALL_DAYS, Day, Entry, Manifest, ManifestId, Segment, Snapshot, Table, TableDef,
};

use super::cuts::{MAX_TEXT_BYTES, MIN_CUT_ROWS, cut_column};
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
        self.0.iter().flatten().next()?.segment.day
    }

    pub(super) fn has_inline(&self) -> bool {
        self.0.iter().flatten().any(|entry| entry.segment.is_inline())
    }
}

pub(super) type SortedRun = Vec<Entry>;

/// Finds one table's merges round after round, and remembers where there can be none.
#[derive(Default)]
pub struct MergeFinder {
    /// The table's `data_id` when the days of its logged segments were found to need no merge.
    settled_at: Option<u64>,
    /// When each manifest was last looked at, or `None` if its days need no merge.
    examined: HashMap<ManifestId, Option<u64>>,
    round: u64,
}

impl MergeFinder {
    /// The merges that are due. They share no segment, and each leaves fewer sorted runs or fewer
    /// inline segments than it found.
    pub async fn due_merges(
        &mut self,
        snapshot: &Snapshot,
        table: &Table,
        effort: CompactionEffort,
    ) -> Result<Vec<Merge>> {
        let mut merges = Vec::new();
        // Returns whether no merge can become due by waiting.
        let mut examine = |entries: &[Entry]| {
            let found = due_merges(snapshot, &table.def, entries, effort);
            let is_settled = found.is_empty()
                && due_merges(snapshot, &table.def, entries, CompactionEffort::Now).is_empty();
            merges.extend(found);
            is_settled
        };
        let logged: BTreeSet<_> = table.logged(ALL_DAYS).map(|entry| entry.segment.day).collect();
        if self.settled_at != Some(table.data_id()) {
            let mut is_settled = true;
            for &day in &logged {
                is_settled &= examine(&table.entries(day..=day).await?);
            }
            self.settled_at = is_settled.then(|| table.data_id());
        }
        for manifest in self.next_manifests(table, effort) {
            let mut entries = manifest.entries().await?.to_vec();
            entries.retain(|entry| !logged.contains(&entry.segment.day));
            if examine(&entries) {
                self.examined.insert(manifest.id, None);
            }
        }
        Ok(merges)
    }

    fn next_manifests<'a>(
        &mut self,
        table: &'a Table,
        effort: CompactionEffort,
    ) -> Vec<&'a Manifest> {
        let may_merge = |manifest: &&Manifest| {
            let is_small = |rows| rows <= max_rows(&table.def) / FAN_IN as u64;
            manifest.totals.inline_bytes > 0
                || manifest
                    .smallest_pair
                    .is_some_and(|rows| is_small(rows) || effort == CompactionEffort::Full)
        };
        let manifests = table.manifests(ALL_DAYS).map(|own| &**own).filter(may_merge).collect_vec();
        if effort != CompactionEffort::Background {
            return manifests;
        }
        let last_look = |own: &&Manifest| (own.id, *self.examined.get(&own.id).unwrap_or(&Some(0)));
        self.examined = manifests.iter().map(last_look).collect();
        // Of those that have waited longest, the one with the latest days.
        let waiting =
            manifests.into_iter().rev().filter_map(|own| Some((self.examined[&own.id]?, own)));
        let next = waiting.min_by_key(|(round, _)| *round).map(|(_, manifest)| manifest);
        self.round += 1;
        self.examined.extend(next.map(|manifest| (manifest.id, Some(self.round))));
        Vec::from_iter(next)
    }
}

/// The merges that are due among `entries`, which are whole days in the table's order.
fn due_merges(
    snapshot: &Snapshot,
    def: &TableDef,
    entries: &[Entry],
    effort: CompactionEffort,
) -> Vec<Merge> {
    let (mut merges, now) = (Vec::new(), Utc::now());
    for day in entries.chunk_by(|a, b| a.segment.day == b.segment.day) {
        // A resent delivery replaces the segments of its origin, so origins are never mixed.
        for entries in
            day.iter().cloned().into_group_map_by(|own| own.segment.origin.clone()).into_values()
        {
            let newest = entries.iter().filter_map(|entry| entry.segment.id.time()).max();
            let is_busy = newest.is_some_and(|newest| (now - newest).abs() < QUIET_TIME);
            let min_runs =
                if effort == CompactionEffort::Background && is_busy { FAN_IN } else { 2 };
            let runs = entries.chunk_by(|a, b| is_cut_between(def, &a.segment, &b.segment));
            let mut runs: Vec<SortedRun> = runs.map(<[_]>::to_vec).collect();
            if effort != CompactionEffort::Full {
                runs.retain(|run| {
                    run[0].segment.is_inline() || share(def, run) < 1.0 / FAN_IN as f64
                });
            }
            let is_deferred =
                |run: &SortedRun| !run.iter().all(|own| deletion::may_rewrite(snapshot, own));
            if effort == CompactionEffort::Background
                && runs.iter().filter(|run| is_deferred(run)).count() <= MAX_DEFERRED_RUNS
            {
                runs.retain(|run| !is_deferred(run));
            }
            while !runs.is_empty() {
                match mergeable_tail(def, &runs, effort) {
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
        let rows: u64 = run.iter().map(|entry| entry.segment.rows).sum();
        let is_in_tier = newer_rows == 0 || rows <= 2 * newer_rows.max(SMALL_ROWS);
        (newer_rows, filled) = (newer_rows + rows, filled + share(def, run));
        filled <= 1.0 && (is_in_tier || effort == CompactionEffort::Full)
    };
    runs.iter().rev().take_while(joins).count()
}

/// The fraction of one merge's limits that a sorted run takes up.
fn share(def: &TableDef, run: &SortedRun) -> f64 {
    let share = |Entry { segment, .. }: &Entry| {
        (segment.rows as f64 / max_rows(def) as f64)
            .max(segment.bytes as f64 / MAX_BYTES as f64)
            .max(segment.text_bytes as f64 / MAX_TEXT_BYTES as f64)
    };
    run.iter().map(share).sum()
}

fn max_rows(def: &TableDef) -> u64 {
    // Of a wider table, most columns are empty.
    MAX_ROWS.min(MAX_VALUES / def.columns.len().clamp(1, 64) as u64)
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
