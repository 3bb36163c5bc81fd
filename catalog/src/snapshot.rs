//! The store at one moment.
//!
//! Every collection is persistent, so a snapshot is cloned in constant time and the next one costs
//! only what changed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use imbl::{OrdMap, OrdSet, Vector};
use itertools::Itertools;
use uuid::Uuid;

use crate::action::Action;
use crate::{
    ALL_DAYS, Change, Conflict, Day, Definition, Entry, FunctionDef, Grant, HistoryWindow, Lock,
    Manifest, Name, ObjectName, Position, Result, RoleDef, SchemaDef, Segment, SegmentId,
    SequenceDef, SequenceId, Table, TableDef, TableId, Totals, ViewDef,
};

/// PostgreSQL's first oid for objects that users make.
const FIRST_OID: u32 = 16_384;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) version: u64,
    /// When the last record was written, by its writer's clock.
    pub(crate) time: Option<DateTime<Utc>>,
    pub(crate) next_oid: u32,
    /// Tells this store and its backups from others. A store of format 1 has none.
    pub(crate) store_id: Option<Uuid>,
    /// Whether this is a backup that nothing has been committed to.
    pub(crate) is_backup: bool,
    pub(crate) history: HistoryWindow,
    pub(crate) locks: OrdMap<TableId, Lock>,
    pub(crate) positions: OrdMap<SequenceId, Position>,
    definitions_id: u64,
    objects: OrdMap<u32, Definition>,
    oids: OrdMap<ObjectName, u32>,
    tables: OrdMap<TableId, Arc<Table>>,
    /// Grants and comments go by name, so that objects built into the server can have them too.
    pub(crate) grants: OrdMap<ObjectName, OrdSet<Grant>>,
    pub(crate) comments: OrdMap<ObjectName, OrdMap<Option<String>, String>>,
    /// The highest fence in the log.
    logged_fence: Option<SegmentId>,
    /// This process may commit no segment with a lower id.
    pub(crate) fence: Option<SegmentId>,
    /// No later record adds a manifest of a lower version.
    pub(crate) manifest_fence: u64,
    /// Rises with each record that this process reads or writes, by the lines that it counts as.
    pub(crate) log_lines: u64,
    /// The segments that were removed since the last snapshot that the catalog gave out.
    pub(crate) retired: Vector<(SegmentId, Weak<Segment>)>,
}

pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The store before its first commit.
impl Default for Snapshot {
    fn default() -> Self {
        let (objects, oids, tables, grants, comments, fence, retired) = Default::default();
        let (next_oid, definitions_id) = (FIRST_OID, fresh_id());
        Self {
            version: 0,
            time: None,
            next_oid,
            store_id: None,
            is_backup: false,
            history: HistoryWindow::default(),
            locks: OrdMap::new(),
            positions: OrdMap::new(),
            definitions_id,
            objects,
            oids,
            tables,
            grants,
            comments,
            logged_fence: None,
            fence,
            manifest_fence: 0,
            log_lines: 0,
            retired,
        }
    }
}

impl Snapshot {
    /// The number of the last log record applied; 0 in a new store.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_backup(&self) -> bool {
        self.is_backup
    }

    pub fn history(&self) -> HistoryWindow {
        self.history
    }

    /// An id that changes with any definition, grant or comment but not with data. It never repeats
    /// within this process, even for changes that are not committed.
    pub fn definitions_id(&self) -> u64 {
        self.definitions_id
    }

    /// The store as a transaction sees it, with changes that it has yet to commit.
    pub async fn apply(&self, changes: &[Change]) -> Result<Snapshot> {
        Ok(self.stage(changes).await?.view)
    }

    /// This snapshot with a table's segments as they are `later`, if merges are all that has
    /// happened to it since.
    pub fn with_merges(&self, table: TableId, later: &Snapshot) -> Option<Snapshot> {
        let (old, new) = (self.table_by_id(table)?, later.table_by_id(table)?);
        let is_merged = old.data_id() != new.data_id() && old.rows_id() == new.rows_id();
        (is_merged && old.def == new.def)
            .then(|| Self { tables: self.tables.update(table, new.clone()), ..self.clone() })
    }

    /// This snapshot with only some entries of a table.
    pub fn with_only(&self, table: &Table, entries: Vec<Entry>) -> Snapshot {
        let mut narrowed = Table::new(table.def.clone());
        entries.into_iter().for_each(|entry| narrowed.add(entry));
        Self { tables: self.tables.update(table.def.id, narrowed.into()), ..self.clone() }
    }

    /// Every object with its oid, oldest first. An oid survives renaming and is never reused.
    pub fn definitions(&self) -> impl Iterator<Item = (u32, &Definition)> {
        self.objects.iter().map(|(oid, definition)| (*oid, definition))
    }

    pub fn definition(&self, name: &ObjectName) -> Option<&Definition> {
        self.objects.get(&self.oid(name)?)
    }

    pub fn definition_by_oid(&self, oid: u32) -> Option<&Definition> {
        self.objects.get(&oid)
    }

    pub fn oid(&self, name: &ObjectName) -> Option<u32> {
        self.oids.get(name).copied()
    }

    pub fn role(&self, name: &str) -> Option<&Arc<RoleDef>> {
        match self.definition(&ObjectName::Role(name.into()))? {
            Definition::Role(role) => Some(role),
            _ => None,
        }
    }

    pub fn schema(&self, name: &str) -> Option<&Arc<SchemaDef>> {
        match self.definition(&ObjectName::Schema(name.into()))? {
            Definition::Schema(schema) => Some(schema),
            _ => None,
        }
    }

    pub fn view(&self, name: &Name) -> Option<&Arc<ViewDef>> {
        match self.definition(&ObjectName::Relation(name.clone()))? {
            Definition::View(view) => Some(view),
            _ => None,
        }
    }

    pub fn sequence(&self, name: &Name) -> Option<&Arc<SequenceDef>> {
        match self.definition(&ObjectName::Relation(name.clone()))? {
            Definition::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    /// The sequences that belong to a table's columns.
    pub fn sequences_of(&self, table: TableId) -> impl Iterator<Item = &Arc<SequenceDef>> {
        self.objects.values().filter_map(move |definition| match definition {
            Definition::Sequence(own) if own.owned_by?.0 == table => Some(own),
            _ => None,
        })
    }

    /// The table that a sequence belongs to, and the position of its column there.
    pub fn owning_column(&self, sequence: &SequenceDef) -> Option<(&Arc<TableDef>, usize)> {
        let (table, column) = sequence.owned_by?;
        let table = &self.table_by_id(table)?.def;
        Some((table, table.position(column)?))
    }

    pub fn function(&self, name: &Name) -> Option<&Arc<FunctionDef>> {
        match self.definition(&ObjectName::Function(name.clone()))? {
            Definition::Function(function) => Some(function),
            _ => None,
        }
    }

    pub fn table(&self, name: &Name) -> Option<&Arc<Table>> {
        match self.definition(&ObjectName::Relation(name.clone()))? {
            Definition::Table(table) => self.table_by_id(table.id),
            _ => None,
        }
    }

    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id)
    }

    /// The tables, and the archives of views.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// The archives of the views that keep a table's expired days.
    pub fn archives_of(&self, table: TableId) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(move |archive| archive.def.archive_of == Some(table))
    }

    /// Fails if a view keeps groups of this day of the table.
    pub async fn check_unarchived(&self, table: TableId, day: Day) -> Result<()> {
        let Some(date) = day else { return Ok(()) };
        for archive in self.archives_of(table).collect_vec() {
            if !archive.segments(day..=day).await?.is_empty() {
                return Err(Conflict::Archived(archive.def.name.clone(), date).into());
            }
        }
        Ok(())
    }

    /// The totals of all tables together.
    pub fn totals(&self) -> Totals {
        self.tables().map(|table| table.totals()).sum()
    }

    /// The manifests of every table.
    pub(crate) fn manifests(&self) -> impl Iterator<Item = &Arc<Manifest>> {
        self.tables().flat_map(|table| table.manifests(ALL_DAYS))
    }

    /// The segments of every table that are in no manifest.
    pub(crate) fn logged(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.tables().flat_map(|table| table.logged(ALL_DAYS)).map(|entry| &entry.segment)
    }

    /// The segments of every table. No manifest is cached for them.
    pub async fn all_segments(&self) -> Result<Vec<Arc<Segment>>> {
        let mut segments = Vec::new();
        for manifest in self.manifests().collect_vec() {
            segments.extend(manifest.entries_once().await?.iter().map(|own| own.segment.clone()));
        }
        segments.extend(self.logged().cloned());
        Ok(segments)
    }

    pub fn grants(&self, on: &ObjectName) -> impl Iterator<Item = &Grant> + use<'_> {
        self.grants.get(on).into_iter().flatten()
    }

    pub fn all_grants(&self) -> impl Iterator<Item = (&ObjectName, &Grant)> {
        self.grants.iter().flat_map(|(on, grants)| grants.iter().map(move |grant| (on, grant)))
    }

    /// The comment on an object, or on one of its columns.
    pub fn comment(&self, on: &ObjectName, column: Option<&str>) -> Option<&str> {
        self.comments.get(on)?.get(&column.map(String::from)).map(String::as_str)
    }

    /// Carries out one action of the record after `self.version`. It fails only if the action names
    /// something that is not there, or removes a manifest that has not been pinned.
    pub(crate) fn replay(&mut self, action: Action) -> Result<(), Conflict> {
        let version = self.version + 1;
        match action {
            Action::AddSegment { table, segment, since, added } => {
                let (since, added) = (since.unwrap_or(version), added.unwrap_or(version));
                self.table_mut(table)?.add(Entry { segment, since, added });
            }
            Action::AddManifest { table, manifest } => {
                self.table_mut(table)?.add_manifest(manifest).ok_or(Conflict::Rows)?;
            }
            Action::RemoveManifest { table, day } => {
                self.table_mut(table)?.remove_manifest(day).ok_or(Conflict::Rows)?;
            }
            Action::FenceManifests { before } => self.manifest_fence = before,
            Action::DeleteRows { table, segment, rows } => {
                let old = self.table_mut(table)?.delete_rows(segment, &rows, version);
                self.retire([&old.ok_or(Conflict::Rows)?]);
            }
            Action::RemoveSegment { table, segment } => {
                let removed = self.table_mut(table)?.remove(segment).ok_or(Conflict::Rows)?;
                self.retire([&removed]);
            }
            Action::MergeSegments { table, remove, add } => {
                let removed = self.table_mut(table)?.merge(&remove, add).ok_or(Conflict::Rows)?;
                self.retire(&removed);
            }
            Action::AddBatches { table, names, versions } => {
                let batches = &mut self.table_mut(table)?.batches;
                for (at, name) in names.into_iter().enumerate() {
                    batches.add(name, versions.get(at).copied().unwrap_or(version));
                }
            }
            Action::ForgetBatches { table } => self.table_mut(table)?.batches = Default::default(),
            // A file that we write after seeing the fence cannot have been marked as garbage under
            // it, so a clock that was once ahead does not stop all writing. That holds only for
            // this process, so a checkpoint keeps the fence as it was logged.
            Action::Fence { before } => {
                self.logged_fence = self.logged_fence.max(Some(before));
                self.fence = self.fence.max(Some(before.min(SegmentId::fresh())));
            }
            Action::SetPosition { sequence, position } => {
                self.positions.insert(sequence, position);
            }
            Action::Lock { table, lock } => drop(self.locks.insert(table, lock)),
            Action::Unlock { table } => drop(self.locks.remove(&table)),
            Action::AddLoad { table, load } => {
                self.table_mut(table)?.loads.insert(load.key.clone(), load);
            }
            Action::RemoveLoad { table, key } => {
                self.table_mut(table)?.loads.remove(&key);
            }
            Action::Define { oid, definition } => self.redefine().define(oid, definition),
            Action::Undefine { oid } => self.redefine().undefine(oid),
            Action::Grant { on, grant } => {
                self.redefine().grants.entry(on).or_default().insert(grant);
            }
            Action::Revoke { on, grant } => {
                self.redefine().grants.entry(on).or_default().remove(&grant);
            }
            Action::Comment { on, column, text } => {
                let comments = self.redefine().comments.entry(on).or_default();
                *comments = comments.alter(|_| text, column);
            }
        }
        Ok(())
    }

    /// The actions that build this snapshot from nothing.
    pub(crate) fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        for (oid, definition) in self.definitions() {
            actions.push(Action::Define { oid, definition: definition.clone() });
        }
        for (on, grant) in self.all_grants() {
            actions.push(Action::Grant { on: on.clone(), grant: grant.clone() });
        }
        for (on, comments) in &self.comments {
            actions.extend(comments.clone().into_iter().map(|(column, text)| Action::Comment {
                on: on.clone(),
                column,
                text: Some(text),
            }));
        }
        for (&table, contents) in &self.tables {
            let manifests = contents.manifests(ALL_DAYS).cloned();
            actions.extend(manifests.map(|manifest| Action::AddManifest { table, manifest }));
            actions.extend(contents.logged(ALL_DAYS).cloned().map(|entry| Action::AddSegment {
                table,
                segment: entry.segment,
                since: Some(entry.since),
                added: Some(entry.added),
            }));
            actions.extend(contents.loads().cloned().map(|load| Action::AddLoad { table, load }));
            actions
                .extend(Action::add_batches(table, contents.batches.oldest_first.iter().cloned()));
        }
        let positions = self.positions.iter();
        actions.extend(
            positions.map(|(&sequence, &position)| Action::SetPosition { sequence, position }),
        );
        actions.extend(self.locks.iter().map(|(&table, &lock)| Action::Lock { table, lock }));
        actions.extend(self.logged_fence.map(|before| Action::Fence { before }));
        let before = self.manifest_fence;
        actions.extend((before > 0).then_some(Action::FenceManifests { before }));
        actions
    }

    pub(crate) fn retire<'a>(&mut self, segments: impl IntoIterator<Item = &'a Arc<Segment>>) {
        let stored = segments.into_iter().filter(|gone| !gone.is_inline());
        self.retired.extend(stored.map(|gone| (gone.id, Arc::downgrade(gone))));
    }

    fn table_mut(&mut self, id: TableId) -> Result<&mut Table, Conflict> {
        self.tables.get_mut(&id).map(Arc::make_mut).ok_or(Conflict::TableDropped)
    }

    fn redefine(&mut self) -> &mut Self {
        self.definitions_id = fresh_id();
        self
    }

    fn define(&mut self, oid: u32, definition: Definition) {
        if let Some(def) = definition.stored_table() {
            let table = self.tables.entry(def.id).or_insert_with(|| Table::new(def.clone()).into());
            Arc::make_mut(table).redefine(def.clone(), self.version + 1);
        }
        let name = definition.name();
        if let Some(old) = self.objects.insert(oid, definition) {
            self.oids.remove(&old.name());
            if let Definition::Sequence(old) = &old
                && !matches!(&self.objects[&oid], Definition::Sequence(new) if new.id == old.id)
            {
                self.positions.remove(&old.id);
            }
        }
        self.oids.insert(name, oid);
        self.next_oid = self.next_oid.max(oid.saturating_add(1));
    }

    fn undefine(&mut self, oid: u32) {
        let Some(old) = self.objects.remove(&oid) else { return };
        self.oids.remove(&old.name());
        if let Definition::Sequence(sequence) = &old {
            self.positions.remove(&sequence.id);
        }
        if let Some(def) = old.stored_table()
            && let Some(table) = self.tables.remove(&def.id)
        {
            self.retire(table.logged(ALL_DAYS).map(|entry| &entry.segment));
        }
    }
}
