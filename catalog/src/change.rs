//! What a transaction asks for, and when it must be refused.
//!
//! A change carries what its author relied on: the definition it read, the segments it rewrote, the
//! version up to which it checked keys. If another commit has made that untrue, the whole list
//! fails with a [`Conflict`]. Changes that do not touch, such as two appends, never conflict.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use chrono::NaiveDate;

use crate::action::Action;
use crate::{
    ColumnId, Conflict, Definition, Grant, Load, ObjectName, Segment, SegmentId, Snapshot, Table,
    TableDef, TableId,
};

#[derive(Clone, Debug)]
pub enum Change {
    /// Changes nothing, but fails unless the object is still so defined.
    Require(Definition),
    /// Changes nothing, but fails if a view or function that is not among those `checked` may read
    /// the relation: by its name, or through an object that is not stored.
    RequireDependents {
        of: ObjectName,
        checked: Vec<Definition>,
    },
    /// Changes nothing, but fails unless rows written under this definition still suit the table.
    Conform(Arc<TableDef>),
    /// Changes nothing, but fails if others may have added a row that was found missing.
    Unmatched(Unmatched),
    /// Creates an object. Its name must be free, and its schema must exist.
    Create(Definition),
    /// Redefines an object. `old` must still be the definition, and `new` the same object. Grants
    /// and comments follow a new name.
    Alter {
        old: Definition,
        new: Definition,
    },
    /// Drops an object with its grants, comments and rows. Nothing may still depend on it.
    Drop(ObjectName),
    Grant {
        on: ObjectName,
        grant: Grant,
    },
    Revoke {
        on: ObjectName,
        grant: Grant,
    },
    /// Sets a comment, or removes it if `text` is `None`.
    Comment {
        on: ObjectName,
        column: Option<String>,
        text: Option<String>,
    },
    Insert(Insert),
    /// Exchanges segments that must all still be live for others with no new keys: a delete or an
    /// update.
    Rewrite {
        table: TableId,
        remove: Vec<SegmentId>,
        add: Vec<Arc<Segment>>,
    },
    /// Exchanges segments of one day, which must all still be live, for others with the same rows.
    Merge {
        table: TableId,
        remove: Vec<SegmentId>,
        add: Vec<Arc<Segment>>,
    },
    /// Removes whatever the table has of earlier days at the moment of the commit.
    Expire {
        table: TableId,
        before: NaiveDate,
    },
    /// Removes every row and forgets every load and batch.
    Truncate(TableId),
    /// Removes whatever rows the table has from one delivery at the moment of the commit.
    RemoveOrigin {
        table: TableId,
        origin: String,
    },
    /// Remembers a loaded input. `replaces` must be what the table holds under the load's key, so
    /// that of two writers with one input only the first commits.
    RecordLoad {
        table: TableId,
        load: Arc<Load>,
        replaces: Option<Arc<Load>>,
    },
    /// Forgets a loaded input, which the table must still hold.
    ForgetLoad {
        table: TableId,
        load: Arc<Load>,
    },
    /// Changes nothing, but fails unless the table has exactly `count` loads from `source`. Of two
    /// writers that found one file at different lengths, only the first commits.
    RequireLoads {
        table: TableId,
        source: String,
        count: usize,
    },
    /// Gives a batch name to the changes before it. Fails if a table whose rows they change already
    /// has that name.
    NameBatch(Arc<str>),
    /// Refuses, from now on, every segment with a lower id.
    Fence {
        before: SegmentId,
    },
}

/// New rows, and the old rows that their keys displace.
#[derive(Clone, Debug)]
pub struct Insert {
    pub table: TableId,
    pub segments: Vec<Arc<Segment>>,
    /// The version against which keys were checked. Later segments must not be able to hold them.
    pub checked_at: u64,
    /// Segments that held some of the same keys.
    pub displaced: Vec<SegmentId>,
    /// The rows of the `displaced` segments that stay, as new segments.
    pub remnants: Vec<Arc<Segment>>,
}

impl Insert {
    /// An insert that displaces no rows.
    pub fn new(table: TableId, segments: Vec<Arc<Segment>>, checked_at: u64) -> Self {
        Self { table, segments, checked_at, displaced: Vec::new(), remnants: Vec::new() }
    }
}

/// The claim that a table had no row equal in `columns` to one of `rows`. With no columns, any new
/// row breaks the claim.
#[derive(Clone, Debug)]
pub struct Unmatched {
    pub table: TableId,
    pub checked_at: u64,
    pub rows: Vec<Arc<Segment>>,
    pub columns: Vec<ColumnId>,
}

impl Unmatched {
    /// The claim that no row at all has been added since `checked_at`.
    pub fn any(table: TableId, checked_at: u64) -> Self {
        Self { table, checked_at, rows: Vec::new(), columns: Vec::new() }
    }

    /// The segments added since the check that may hold a matching row.
    pub fn possible_matches<'a>(
        &'a self,
        latest: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Arc<Segment>> {
        let table = latest.table_by_id(self.table).into_iter();
        table.flat_map(|table| {
            table.newer_than(self.checked_at).filter(|new| {
                let overlaps = |own: &Arc<Segment>| own.overlaps(new, &table.def, &self.columns);
                self.columns.is_empty() || self.rows.iter().any(overlaps)
            })
        })
    }
}

type Checked<T = ()> = Result<T, Conflict>;

impl Snapshot {
    /// Checks one transaction's changes, and gives their outcome and the actions that lead to it.
    pub(crate) fn stage(&self, changes: &[Change]) -> Checked<(Snapshot, Vec<Action>)> {
        let (actions, own, changed_tables) = Default::default();
        let mut staging = Staging { base: self, view: self.clone(), actions, own, changed_tables };
        changes.iter().try_for_each(|change| staging.change(change.clone()))?;
        Ok((staging.view, staging.actions))
    }
}

/// One transaction's changes being checked: `view` is `base` with the `actions` so far.
struct Staging<'a> {
    base: &'a Snapshot,
    view: Snapshot,
    actions: Vec<Action>,
    /// The segments of this transaction, whose keys its later inserts have already checked.
    own: HashSet<SegmentId>,
    /// The tables whose segments this transaction replaces, even if it removes and adds none.
    changed_tables: BTreeSet<TableId>,
}

impl Staging<'_> {
    fn change(&mut self, change: Change) -> Checked {
        match change {
            Change::Require(definition) => self.require(&definition).map(drop),
            Change::RequireDependents { of, checked } => self.require_dependents(&of, &checked),
            Change::Conform(def) => match self.table(def.id)?.def.admits_rows_of(&def) {
                true => Ok(()),
                false => Err(Conflict::Altered(ObjectName::Relation(def.name.clone()))),
            },
            Change::Unmatched(rows) => {
                rows.possible_matches(self.base).next().map_or(Ok(()), |_| Err(Conflict::Rows))
            }
            Change::Create(definition) => self.create(definition),
            Change::Alter { old, new } => self.alter(&old, new),
            Change::Drop(name) => self.drop(name),
            Change::Grant { on, grant } => self.push_action(Action::Grant { on, grant }),
            Change::Revoke { on, grant } => self.push_action(Action::Revoke { on, grant }),
            Change::Comment { on, column, text } => {
                self.push_action(Action::Comment { on, column, text })
            }
            Change::Insert(insert) => self.insert(insert),
            Change::Rewrite { table, remove, add } => self.replace_segments(table, remove, add),
            Change::Merge { table, remove, add } => {
                add.iter().try_for_each(|segment| self.check_fence(segment))?;
                self.push_action(Action::MergeSegments { table, remove, add })
            }
            Change::Expire { table, before } => {
                let old = self.table(table)?;
                let expired = old.segments().take_while(|s| s.day.is_some_and(|day| day < before));
                self.replace_segments(table, expired.map(|segment| segment.id), [])
            }
            Change::NameBatch(name) => self.name_batch(name),
            Change::Fence { before } => self.push_action(Action::Fence { before }),
            Change::Truncate(table) => {
                let old = self.table(table)?;
                if !old.batches.oldest_first.is_empty() {
                    self.push_action(Action::ForgetBatches { table })?;
                }
                for load in old.loads() {
                    self.push_action(Action::RemoveLoad { table, key: load.key.clone() })?;
                }
                self.replace_segments(table, old.segments().map(|segment| segment.id), [])
            }
            Change::RemoveOrigin { table, origin } => {
                let old = self.table(table)?;
                let delivered = old.segments().filter(|s| s.origin.as_ref() == Some(&origin));
                self.replace_segments(table, delivered.map(|segment| segment.id), [])
            }
            Change::RequireLoads { table, source, count } => {
                let found = self.table(table)?.loads().filter(|load| load.source == source).count();
                if found == count { Ok(()) } else { Err(Conflict::Load(source)) }
            }
            Change::RecordLoad { table, load, replaces } => {
                if self.table(table)?.load(&load.key) != replaces.as_ref() {
                    return Err(Conflict::Load(load.source.clone()));
                }
                self.push_action(Action::AddLoad { table, load })
            }
            Change::ForgetLoad { table, load } => {
                if self.table(table)?.load(&load.key) != Some(&load) {
                    return Err(Conflict::Load(load.source.clone()));
                }
                self.push_action(Action::RemoveLoad { table, key: load.key.clone() })
            }
        }
    }

    fn push_action(&mut self, action: Action) -> Checked {
        self.actions.push(action.clone());
        self.view.replay(action)
    }

    fn table(&self, id: TableId) -> Checked<Arc<Table>> {
        self.view.table_by_id(id).cloned().ok_or(Conflict::TableDropped)
    }

    /// The object's oid, if the object is still so defined.
    fn require(&self, definition: &Definition) -> Checked<u32> {
        let name = definition.name();
        let unchanged = self.view.definition(&name) == Some(definition);
        self.view.oid(&name).filter(|_| unchanged).ok_or(Conflict::Altered(name))
    }

    fn require_dependents(&self, of: &ObjectName, checked: &[Definition]) -> Checked {
        let may_read = |name: &ObjectName| name == of || self.view.oid(name).is_none();
        let mut definitions = self.view.definitions().map(|(_, definition)| definition);
        definitions
            .find(|other| other.depends_on().iter().any(may_read) && !checked.contains(other))
            .map_or(Ok(()), |unchecked| Err(Conflict::Altered(unchecked.name())))
    }

    fn create(&mut self, definition: Definition) -> Checked {
        self.claim_name(&definition)?;
        self.push_action(Action::Define { oid: self.view.next_oid, definition })
    }

    fn alter(&mut self, old: &Definition, new: Definition) -> Checked {
        let oid = self.require(old)?;
        let (old_name, new_name) = (old.name(), new.name());
        if new_name != old_name {
            self.check_unused(&old_name)?;
            self.claim_name(&new)?;
            self.move_annotations(&old_name, Some(&new_name))?;
        }
        self.push_action(Action::Define { oid, definition: new })
    }

    fn drop(&mut self, name: ObjectName) -> Checked {
        let oid = self.view.oid(&name).ok_or_else(|| Conflict::Missing(name.clone()))?;
        self.check_unused(&name)?;
        self.move_annotations(&name, None)?;
        if let ObjectName::Role(role) = &name {
            let before = self.view.clone();
            for (on, grant) in before.all_grants().filter(|(_, grant)| grant.role == *role) {
                self.push_action(Action::Revoke { on: on.clone(), grant: grant.clone() })?;
            }
        }
        self.push_action(Action::Undefine { oid })
    }

    fn claim_name(&mut self, definition: &Definition) -> Checked {
        let name = definition.name();
        if self.view.oid(&name).is_some() {
            return Err(Conflict::Exists(name));
        }
        if let Some(schema) = definition.schema().filter(|name| self.view.schema(name).is_none()) {
            return Err(Conflict::Missing(ObjectName::Schema(schema.into())));
        }
        // A grant that raced with the dropping of an earlier object must not pass to this one.
        self.move_annotations(&name, None)
    }

    fn check_unused(&self, name: &ObjectName) -> Checked {
        let uses = |other: &Definition| match (name, other) {
            (ObjectName::Role(role), Definition::Role(other)) => other.member_of.contains(role),
            (ObjectName::Role(role), _) => other.owner() == Some(role),
            (ObjectName::Schema(schema), _) => other.schema() == Some(schema),
            _ => other.depends_on().contains(name),
        };
        match self.view.definitions().find(|(_, other)| uses(other)) {
            Some((_, other)) => Err(Conflict::InUse(Box::new((name.clone(), other.name())))),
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

    fn insert(&mut self, insert: Insert) -> Checked {
        let Insert { table, segments, checked_at, displaced, remnants } = insert;
        let old = self.table(table)?;
        let races = |new: &Arc<Segment>| {
            let mut unchecked = old.added_after(new.day, checked_at);
            unchecked
                .any(|other| !self.own.contains(&other.id) && other.may_share_key(new, &old.def))
        };
        if !old.def.primary_key.is_empty() && segments.iter().any(races) {
            return Err(Conflict::Rows);
        }
        self.replace_segments(table, displaced, remnants.into_iter().chain(segments))
    }

    fn name_batch(&mut self, name: Arc<str>) -> Checked {
        for table in self.changed_tables.clone() {
            if self.base.table_by_id(table).is_some_and(|table| table.has_batch(&name)) {
                return Err(Conflict::Batch);
            }
            if self.view.table_by_id(table).is_some() {
                self.push_action(Action::AddBatches { table, names: vec![name.clone()] })?;
            }
        }
        Ok(())
    }

    fn check_fence(&self, segment: &Segment) -> Checked {
        if Some(segment.id) < self.view.fence { Err(Conflict::Swept) } else { Ok(()) }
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
            self.push_action(Action::AddSegment { table, segment })?;
        }
        Ok(())
    }
}
