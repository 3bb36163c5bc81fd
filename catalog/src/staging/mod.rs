//! Checks a transaction's changes against a snapshot, and turns them into actions.

mod definitions;
mod segments;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::NaiveDate;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use crate::action::Action;
use crate::undo::Undo;
use crate::{
    ALL_DAYS, Author, Change, Conflict, Days, Definition, Name, ObjectName, Result, Rewrite,
    SegmentId, Snapshot, TableId, is_temporary_schema,
};
use segments::same_rows;

/// Mostly a [`Conflict`], but a manifest may also fail to be read.
type Checked<T = ()> = Result<T>;

impl Snapshot {
    pub(crate) fn stage<'a>(
        &'a self,
        changes: &'a [Change],
    ) -> BoxFuture<'a, Checked<Staging<'a>>> {
        let (actions, undo, role, own, changed_tables, touched) = Default::default();
        let view = self.clone();
        let mut staging =
            Staging { base: self, view, actions, undo, role, own, changed_tables, touched };
        let stage = async move {
            for change in changes {
                staging.change(change.clone()).await?;
            }
            Ok(staging)
        };
        stage.boxed()
    }
}

/// One transaction's changes being checked: `view` is `base` with the `actions` so far.
pub(crate) struct Staging<'a> {
    base: &'a Snapshot,
    pub(crate) view: Snapshot,
    pub(crate) actions: Vec<Action>,
    /// What the actions replace.
    pub(crate) undo: Vec<Undo>,
    role: Option<String>,
    /// The segments of this transaction, whose keys its later inserts have already checked.
    own: HashSet<SegmentId>,
    /// The tables whose segments this transaction replaces, even if it removes and adds none.
    changed_tables: BTreeSet<TableId>,
    /// The tables whose rows or definitions the actions change.
    touched: BTreeMap<TableId, Name>,
}

impl Staging<'_> {
    /// What the history lists of the transaction. It leaves out upkeep that changes no row.
    pub(crate) fn author(&self) -> Option<Author> {
        let mut tables: Vec<_> = self.touched.clone().into_iter().collect();
        tables.retain(|(_, name)| !is_temporary_schema(&name.schema));
        (!tables.is_empty() || self.role.is_some() && !self.actions.is_empty())
            .then(|| Author { role: self.role.clone(), tables })
    }

    /// Fails if another transaction has locked a table that this one changes. Only a commit asks:
    /// until then the lock may be released.
    pub(crate) fn check_locks(&self) -> Checked {
        let merged = self.actions.iter().filter_map(|action| match action {
            Action::MergeSegments { table, .. } => Some(table),
            _ => None,
        });
        let mut changed = self.touched.keys().chain(merged);
        let locked = changed.find(|table| self.view.locks.contains_key(*table));
        locked.map_or(Ok(()), |table| Err(Conflict::Locked(*table).into()))
    }

    async fn change(&mut self, change: Change) -> Checked {
        match change {
            Change::Require(definition) => self.require(&definition).map(drop),
            Change::RequireDependents { of, checked } => self.require_dependents(&of, &checked),
            Change::Conform(def) => match self.table(def.id)?.def.admits_rows_of(&def) {
                true => Ok(()),
                false => Err(Conflict::Altered(ObjectName::Relation(def.name.clone())).into()),
            },
            Change::Unmatched(rows) => {
                same_rows(rows.possible_matches(self.base).await?.is_empty())
            }
            Change::RequireArchives { table, archives } => {
                let found = self.view.archives_of(table).map(|archive| archive.def.id);
                same_rows(found.eq(archives))
            }
            Change::RequireExpiring { table, before, segments } => {
                let expiring = self.table(table)?.segments(days_before(before)).await?;
                same_rows(expiring.iter().map(|segment| segment.live_rows_id()).eq(segments))
            }
            Change::RequireRows { table, rows_id } => {
                same_rows(self.table(table)?.rows_id() == rows_id)
            }
            Change::Draw(draw) => {
                let (sequence, position) = (draw.sequence.id, draw.advance(&self.view)?);
                self.push_action(Action::SetPosition { sequence, position })
            }
            Change::SetPosition(sequence, position) => {
                self.push_action(Action::SetPosition { sequence, position })
            }
            Change::Author(role) => {
                self.role = Some(role);
                Ok(())
            }
            Change::Create(definition) => {
                self.create(self.view.next_oid, definition.clone())?;
                self.grant_defaults(&definition)
            }
            Change::Recreate { oid, definition } => match self.view.definition_by_oid(oid) {
                Some(_) => Err(Conflict::Altered(definition.name()).into()),
                None => self.create(oid, definition),
            },
            Change::Alter { old, new } => {
                if let Some(new) = new.stored_table()
                    && self.table(new.id).is_ok_and(|old| !old.def.can_read_merges_of(new))
                {
                    self.log_days(new.id, ALL_DAYS).await?;
                }
                self.alter(&old, new)
            }
            Change::Drop(name) => {
                let table = self.view.definition(&name).and_then(Definition::stored_table);
                if let Some(table) = table.map(|table| table.id) {
                    self.log_days(table, ALL_DAYS).await?;
                }
                self.drop(name)
            }
            Change::Grant { on, grant } => self.push_action(Action::Grant { on, grant }),
            Change::Revoke { on, grant } => self.push_action(Action::Revoke { on, grant }),
            Change::Comment { on, column, text } => {
                self.push_action(Action::Comment { on, column, text })
            }
            Change::Insert(insert) => self.insert(insert).await,
            Change::Rewrite(rewrite) => self.rewrite(rewrite).await,
            Change::Restore { version, past, retained } => {
                self.restore(version, &past, &retained).await
            }
            Change::Merge { table, read_at, remove, add } => {
                let old = self.log_segments(table, &remove).await?;
                let remove = remove.iter().map(|segment| segment.id).collect_vec();
                let is_as_read = |id| old.logged_entry(id).is_some_and(|own| own.since <= read_at);
                same_rows(remove.iter().copied().all(is_as_read))?;
                add.iter().try_for_each(|segment| self.check_fence(segment))?;
                self.push_action(Action::MergeSegments { table, remove, add })
            }
            Change::Expire { table, before } => self.remove_days(table, days_before(before)).await,
            Change::AddManifests(manifests) => self.add_manifests(manifests).await,
            Change::NameBatch(name) => self.name_batch(name),
            Change::Fence { before } => self.push_action(Action::Fence { before }),
            Change::KeepHistory { seconds } => {
                self.view.history.seconds = seconds;
                Ok(())
            }
            Change::ForgetHistory { oldest, time } => {
                self.view.history.forget_before(oldest, time);
                Ok(())
            }
            Change::Lock(table, lock) => match self.view.locks.contains_key(&table) {
                true => Err(Conflict::Locked(table).into()),
                false => self.push_action(Action::Lock { table, lock }),
            },
            Change::Unlock(table, lock) => match self.view.locks.get(&table) == Some(&lock) {
                true => self.push_action(Action::Unlock { table }),
                false => Ok(()),
            },
            Change::Truncate(table) => {
                let old = self.table(table)?;
                same_rows(self.view.archives_of(table).all(|archive| archive.is_empty()))?;
                if !old.batches.oldest_first.is_empty() {
                    self.push_action(Action::ForgetBatches { table })?;
                }
                for load in old.loads() {
                    self.push_action(Action::RemoveLoad { table, key: load.key.clone() })?;
                }
                self.remove_days(table, ALL_DAYS).await
            }
            Change::RemoveOrigin { table, origin } => {
                let delivered = self.table(table)?.segments_from(&origin).await?;
                self.rewrite(Rewrite { remove: delivered, ..Rewrite::of(table) }).await
            }
            Change::RequireLoads { table, source, count } => {
                let found = self.table(table)?.loads().filter(|load| load.source == source).count();
                if found == count { Ok(()) } else { Err(Conflict::Load(source).into()) }
            }
            Change::RecordLoad { table, load, replaces } => {
                if self.table(table)?.load(&load.key) != replaces.as_ref() {
                    return Err(Conflict::Load(load.source.clone()).into());
                }
                self.push_action(Action::AddLoad { table, load })
            }
            Change::ForgetLoad { table, load } => {
                if self.table(table)?.load(&load.key) != Some(&load) {
                    return Err(Conflict::Load(load.source.clone()).into());
                }
                self.push_action(Action::RemoveLoad { table, key: load.key.clone() })
            }
        }
    }

    fn push_action(&mut self, action: Action) -> Checked {
        let by_id = |table| self.view.table_by_id(table).map(|table| &table.def);
        let touched = match &action {
            Action::AddSegment { table, .. }
            | Action::DeleteRows { table, .. }
            | Action::RemoveSegment { table, .. } => by_id(*table),
            Action::Define { definition, .. } => definition.stored_table(),
            Action::Undefine { oid } => {
                self.view.definition_by_oid(*oid).and_then(Definition::stored_table)
            }
            _ => None,
        };
        self.touched.extend(touched.map(|table| (table.id, table.name.clone())));
        if !touched.is_some_and(|table| is_temporary_schema(&table.name.schema)) {
            self.undo.extend(self.view.undo_of(&action));
        }
        self.actions.push(action.clone());
        Ok(self.view.replay(action)?)
    }
}

fn days_before(before: NaiveDate) -> Days {
    Some(NaiveDate::MIN)..=before.pred_opt()
}
