//! Stages the changes to a table's segments and manifests.
//!
//! Only logged segments can change. So a change first removes the manifests that list its segments,
//! and reads no other manifest unless it must check something there.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::{Checked, Staging};
use crate::action::Action;
use crate::{
    ALL_DAYS, Conflict, Days, DeletionVector, Entry, Index, Insert, Manifest, NewManifest, Rewrite,
    Segment, SegmentId, Table, TableId,
};

impl Staging<'_> {
    pub(super) fn table(&self, id: TableId) -> Checked<Arc<Table>> {
        Ok(self.view.table_by_id(id).ok_or(Conflict::TableDropped)?.clone())
    }

    /// Removes the manifests that reach into some days, and returns the table as it is then.
    pub(super) async fn log_days(&mut self, table: TableId, days: Days) -> Checked<Arc<Table>> {
        let manifests = self.table(table)?.manifests(days).cloned().collect_vec();
        Manifest::pin_for_removal(manifests.clone()).await?;
        for manifest in manifests {
            self.push_action(Action::RemoveManifest { table, day: manifest.first_day })?;
        }
        self.table(table)
    }

    /// Removes the manifests that may list these segments, and returns the table as it is then.
    pub(super) async fn log_segments(
        &mut self,
        table: TableId,
        segments: &[Arc<Segment>],
    ) -> Checked<Arc<Table>> {
        for segment in segments {
            if self.table(table)?.logged_entry(segment.id).is_none() {
                self.log_days(table, segment.day..=segment.day).await?;
            }
        }
        self.table(table)
    }

    pub(super) async fn remove_days(&mut self, table: TableId, days: Days) -> Checked {
        let old = self.log_days(table, days.clone()).await?;
        self.replace_segments(table, old.logged(days).map(|entry| entry.segment.id), [])
    }

    pub(super) async fn add_manifests(&mut self, manifests: Vec<NewManifest>) -> Checked {
        // Another process has added its own, and a sweep may have taken these.
        if manifests.iter().any(|new| new.manifest.id.version < self.view.manifest_fence) {
            return Ok(());
        }
        for NewManifest { table, manifest, entries } in manifests {
            let Ok(old) = self.table(table) else { continue };
            let was_there = |entry: &Entry| entry.added <= manifest.id.version;
            if old.entries_where(manifest.days(), |_| true, was_there).await? == *entries {
                self.log_days(table, manifest.days()).await?;
                self.push_action(Action::AddManifest { table, manifest })?;
            }
        }
        self.push_action(Action::FenceManifests { before: self.view.version + 1 })
    }

    pub(super) async fn insert(&mut self, insert: Insert) -> Checked {
        let Insert { table, segments, checked_at, displaced } = insert;
        let old = self.table(table)?;
        let has_key = old.def.all_indexes().any(|index| index.is_unique);
        if has_key {
            let indexes = old.def.unique_indexes().map(Index::columns).collect_vec();
            let days = match segments.iter().map(|new| new.day).minmax().into_option() {
                Some((first, last)) if indexes.is_empty() => first..=last,
                _ => ALL_DAYS,
            };
            let mut unchecked = old.added_after(days, checked_at).await?;
            unchecked.retain(|other| !self.own.contains(&other.id));
            let races = |(new, other): (&Arc<Segment>, &Arc<Segment>)| {
                !old.def.primary_key.is_empty() && other.may_share_key(new, &old.def)
                    || indexes.iter().any(|columns| new.overlaps(other, &old.def, columns))
            };
            same_rows(!segments.iter().cartesian_product(&unchecked).any(races))?;
        }
        for new in &segments {
            // The rows that these could repeat, or replace, are gone.
            if has_key || new.origin.is_some() {
                self.view.check_unarchived(table, new.day).await?;
            }
        }
        self.rewrite(displaced).await?;
        self.replace_segments(table, [], segments)
    }

    pub(super) async fn rewrite(
        &mut self,
        Rewrite { table, remove, delete, add }: Rewrite,
    ) -> Checked {
        let changed =
            delete.iter().map(|(segment, _)| segment).chain(&remove).cloned().collect_vec();
        let old = self.log_segments(table, &changed).await?;
        same_rows(remove.iter().all(|segment| {
            old.logged_entry(segment.id).is_some_and(|own| own.segment.deleted == segment.deleted)
        }))?;
        for (segment, rows) in delete {
            self.delete_rows(&old, segment.id, rows)?;
        }
        self.replace_segments(table, remove.iter().map(|segment| segment.id), add)
    }

    fn delete_rows(&mut self, old: &Table, segment: SegmentId, rows: DeletionVector) -> Checked {
        let are_live = |stored: &&Entry| stored.segment.deleted.rows().is_disjoint(rows.rows());
        let (table, stored) = (old.def.id, old.logged_entry(segment).filter(are_live));
        self.push_action(match rows.len() < stored.ok_or(Conflict::Rows)?.segment.live_rows() {
            true => Action::DeleteRows { table, segment, rows },
            false => Action::RemoveSegment { table, segment },
        })
    }

    pub(super) async fn restore(
        &mut self,
        version: u64,
        past: &Table,
        retained: &HashSet<SegmentId>,
    ) -> Checked {
        let (table, now) = (past.def.id, self.table(past.def.id)?);
        let (wanted, present) = (past.segments(ALL_DAYS).await?, now.segments(ALL_DAYS).await?);
        let committed = match self.base.table_by_id(table) {
            Some(committed) => committed.segments(ALL_DAYS).await?,
            None => Vec::new(),
        };
        let live: HashSet<_> = committed.iter().map(|segment| segment.id).collect();
        let has_file = |own: &Arc<Segment>| retained.contains(&own.id) || live.contains(&own.id);
        same_rows(version >= self.view.history.oldest && wanted.iter().all(has_file))?;
        self.rewrite(Rewrite { remove: without(&present, &wanted), ..Rewrite::of(table) }).await?;
        // No sweep can have taken these files, so the fence does not concern them.
        for segment in without(&wanted, &present) {
            self.own.insert(segment.id);
            self.push_action(Action::add_segment(table, segment))?;
        }
        for load in now.loads().filter(|load| past.load(&load.key).is_none()) {
            self.push_action(Action::RemoveLoad { table, key: load.key.clone() })?;
        }
        for load in past.loads().filter(|load| now.load(&load.key) != Some(load)) {
            self.push_action(Action::AddLoad { table, load: load.clone() })?;
        }
        if past.batches.oldest_first != now.batches.oldest_first {
            self.push_action(Action::ForgetBatches { table })?;
            let batches = Action::add_batches(table, past.batches.oldest_first.iter().cloned());
            batches.map_or(Ok(()), |batches| self.push_action(batches))?;
        }
        // A retry finds nothing to do, and needs a record to make the first attempt durable.
        if self.actions.is_empty() {
            self.push_action(Action::Fence { before: SegmentId::NIL })?;
        }
        Ok(())
    }

    pub(super) fn name_batch(&mut self, name: Arc<str>) -> Checked {
        for table in self.changed_tables.clone() {
            if self.base.table_by_id(table).is_some_and(|table| table.has_batch(&name)) {
                return Err(Conflict::Batch.into());
            }
            if self.view.table_by_id(table).is_some() {
                let (names, versions) = (vec![name.clone()], Vec::new());
                self.push_action(Action::AddBatches { table, names, versions })?;
            }
        }
        Ok(())
    }

    pub(super) fn check_fence(&self, segment: &Segment) -> Checked {
        let is_swept = !segment.is_inline() && Some(segment.id) < self.view.fence;
        if is_swept { Err(Conflict::Swept.into()) } else { Ok(()) }
    }

    fn replace_segments(
        &mut self,
        table: TableId,
        remove: impl IntoIterator<Item = SegmentId>,
        add: impl IntoIterator<Item = Arc<Segment>>,
    ) -> Checked {
        self.changed_tables.insert(table);
        for segment in remove {
            self.push_action(Action::RemoveSegment { table, segment })?;
        }
        for segment in add {
            self.check_fence(&segment)?;
            self.own.insert(segment.id);
            self.push_action(Action::add_segment(table, segment))?;
        }
        Ok(())
    }
}

/// Fails unless the rows that a change relies on are as it found them.
pub(super) fn same_rows(are_same: bool) -> Checked {
    if are_same { Ok(()) } else { Err(Conflict::Rows.into()) }
}

/// The `segments` that are not among the `others` with the same rows deleted.
fn without(segments: &[Arc<Segment>], others: &[Arc<Segment>]) -> Vec<Arc<Segment>> {
    let others: HashSet<_> = others.iter().map(|segment| segment.live_rows_id()).collect();
    segments.iter().filter(|own| !others.contains(&own.live_rows_id())).cloned().collect()
}
