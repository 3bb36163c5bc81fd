//! Checks a transaction's changes against a snapshot, and turns them into actions.
//!
//! Only logged segments can change. So a change first removes the manifests that list its segments,
//! and reads no other manifest unless it must check something there.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chrono::NaiveDate;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use crate::action::Action;
use crate::undo::Undo;
use crate::{
    ALL_DAYS, Author, Change, Conflict, Days, Defaults, DefaultsKind, Definition, DeletionVector,
    Entry, Grant, Index, Insert, Manifest, Name, NewManifest, ObjectName, Result, Rewrite, Segment,
    SegmentId, Snapshot, Table, TableId, is_temporary_schema,
};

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

    fn table(&self, id: TableId) -> Checked<Arc<Table>> {
        Ok(self.view.table_by_id(id).ok_or(Conflict::TableDropped)?.clone())
    }

    /// Removes the manifests that reach into some days, and returns the table as it is then.
    async fn log_days(&mut self, table: TableId, days: Days) -> Checked<Arc<Table>> {
        let manifests = self.table(table)?.manifests(days).cloned().collect_vec();
        Manifest::pin_for_removal(manifests.clone()).await?;
        for manifest in manifests {
            self.push_action(Action::RemoveManifest { table, day: manifest.first_day })?;
        }
        self.table(table)
    }

    /// Removes the manifests that may list these segments, and returns the table as it is then.
    async fn log_segments(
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

    async fn remove_days(&mut self, table: TableId, days: Days) -> Checked {
        let old = self.log_days(table, days.clone()).await?;
        self.replace_segments(table, old.logged(days).map(|entry| entry.segment.id), [])
    }

    async fn add_manifests(&mut self, manifests: Vec<NewManifest>) -> Checked {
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

    /// The object's oid, if the object is still so defined.
    fn require(&self, definition: &Definition) -> Checked<u32> {
        let name = definition.name();
        let unchanged = self.view.definition(&name) == Some(definition);
        Ok(self.view.oid(&name).filter(|_| unchanged).ok_or(Conflict::Altered(name))?)
    }

    fn require_dependents(&self, of: &ObjectName, checked: &[Definition]) -> Checked {
        let may_read = |name: &ObjectName| name == of || self.view.oid(name).is_none();
        let mut definitions = self.view.definitions().map(|(_, definition)| definition);
        definitions
            .find(|other| other.depends_on().iter().any(may_read) && !checked.contains(other))
            .map_or(Ok(()), |unchecked| Err(Conflict::Altered(unchecked.name()).into()))
    }

    fn create(&mut self, oid: u32, definition: Definition) -> Checked {
        self.claim_name(&definition)?;
        self.push_action(Action::Define { oid, definition })
    }

    /// Gives a new object the grants of `ALTER DEFAULT PRIVILEGES`.
    fn grant_defaults(&mut self, new: &Definition) -> Checked {
        let kind = match new {
            _ if new.is_temporary() => return Ok(()),
            Definition::Table(_) | Definition::View(_) => DefaultsKind::Tables,
            Definition::Sequence(_) => DefaultsKind::Sequences,
            Definition::Schema(_) => DefaultsKind::Schemas,
            Definition::Role(_) | Definition::Function(_) => return Ok(()),
        };
        for schema in BTreeSet::from([None, new.schema().map(String::from)]) {
            let creator = new.owner().unwrap_or_default().into();
            let defaults = ObjectName::Defaults(Box::new(Defaults { creator, schema, kind }));
            for grant in self.view.grants.get(&defaults).cloned().unwrap_or_default() {
                self.push_action(Action::Grant { on: new.name(), grant })?;
            }
        }
        Ok(())
    }

    fn alter(&mut self, old: &Definition, new: Definition) -> Checked {
        let oid = self.require(old)?;
        let (old_name, new_name) = (old.name(), new.name());
        if new_name != old_name {
            let before = self.view.clone();
            for (oid, other) in
                before.definitions().filter(|(_, o)| o.depends_on().contains(&old_name))
            {
                let definition = other.following(&old_name, &new_name);
                self.push_action(Action::Define { oid, definition })?;
            }
            self.check_unused(&old_name)?;
            self.claim_name(&new)?;
            self.move_annotations(&old_name, Some(&new_name))?;
        }
        self.push_action(Action::Define { oid, definition: new })
    }

    fn drop(&mut self, name: ObjectName) -> Checked {
        let oid = self.view.oid(&name).ok_or_else(|| Conflict::Missing(name.clone()))?;
        self.check_unused(&name)?;
        self.undo.extend(self.view.undo_of_drop(oid));
        self.move_annotations(&name, None)?;
        if let ObjectName::Role(_) | ObjectName::Schema(_) = name {
            let before = self.view.clone();
            for (on, grant) in before.all_grants().filter(|(on, grant)| mentions(on, grant, &name))
            {
                self.push_action(Action::Revoke { on: on.clone(), grant: grant.clone() })?;
            }
        }
        self.push_action(Action::Undefine { oid })
    }

    fn claim_name(&mut self, definition: &Definition) -> Checked {
        let name = definition.name();
        if self.view.oid(&name).is_some() {
            return Err(Conflict::Exists(name).into());
        }
        if let Some(schema) = definition.schema().filter(|name| self.view.schema(name).is_none()) {
            return Err(Conflict::Missing(ObjectName::Schema(schema.into())).into());
        }
        // A grant that raced with the dropping of an earlier object must not pass to this one.
        self.move_annotations(&name, None)
    }

    fn check_unused(&self, name: &ObjectName) -> Checked {
        let uses = |other: &Definition| match (name, other) {
            (ObjectName::Role(role), Definition::Role(other)) => other.member_of.contains(role),
            (ObjectName::Role(role), Definition::Table(table)) => {
                let mut policies = table.row_security.policies.iter();
                table.owner == *role || policies.any(|policy| policy.roles.contains(role))
            }
            (ObjectName::Role(role), _) => other.owner() == Some(role),
            (ObjectName::Schema(schema), _) => other.schema() == Some(schema),
            _ => other.depends_on().contains(name),
        };
        match self.view.definitions().find(|(_, other)| uses(other)) {
            Some((_, other)) => Err(Conflict::InUse(Box::new((name.clone(), other.name()))).into()),
            None => Ok(()),
        }
    }

    /// Takes the grants and comments off one name, and puts them on another if there is one.
    fn move_annotations(&mut self, from: &ObjectName, to: Option<&ObjectName>) -> Checked {
        for grant in self.view.grants.get(from).cloned().unwrap_or_default() {
            self.push_action(Action::Revoke { on: from.clone(), grant: grant.clone() })?;
            if let Some(to) = to {
                self.push_action(Action::Grant { on: to.clone(), grant })?;
            }
        }
        for (column, text) in self.view.comments.get(from).cloned().unwrap_or_default() {
            self.push_action(Action::Comment {
                on: from.clone(),
                column: column.clone(),
                text: None,
            })?;
            if let Some(to) = to {
                self.push_action(Action::Comment { on: to.clone(), column, text: Some(text) })?;
            }
        }
        Ok(())
    }

    async fn insert(&mut self, insert: Insert) -> Checked {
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

    async fn rewrite(&mut self, Rewrite { table, remove, delete, add }: Rewrite) -> Checked {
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

    async fn restore(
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

    fn name_batch(&mut self, name: Arc<str>) -> Checked {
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

    fn check_fence(&self, segment: &Segment) -> Checked {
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

/// Whether a grant goes with a role or a schema that is dropped.
fn mentions(on: &ObjectName, grant: &Grant, dropped: &ObjectName) -> bool {
    match (dropped, on) {
        (ObjectName::Role(role), ObjectName::Defaults(own)) if own.creator == *role => true,
        (ObjectName::Role(role), _) => grant.role == *role,
        (ObjectName::Schema(schema), ObjectName::Defaults(own)) => {
            own.schema.as_ref() == Some(schema)
        }
        _ => false,
    }
}

/// Fails unless the rows that a change relies on are as it found them.
fn same_rows(are_same: bool) -> Checked {
    if are_same { Ok(()) } else { Err(Conflict::Rows.into()) }
}

/// The `segments` that are not among the `others` with the same rows deleted.
fn without(segments: &[Arc<Segment>], others: &[Arc<Segment>]) -> Vec<Arc<Segment>> {
    let others: HashSet<_> = others.iter().map(|segment| segment.live_rows_id()).collect();
    segments.iter().filter(|own| !others.contains(&own.live_rows_id())).cloned().collect()
}

fn days_before(before: NaiveDate) -> Days {
    Some(NaiveDate::MIN)..=before.pred_opt()
}
