//! What a record replaces, from which earlier snapshots are rebuilt.
//!
//! Adding a segment leaves no entry, since the segment knows its own version. Nor does a merge,
//! whose output tells the version of each row. So a history of appends keeps no file and no row.
//! Roles leave none either: the past is read under today's rights.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::batches::Batch;
use crate::{
    ALL_DAYS, Definition, Entry, Grant, Load, RowSecurity, Segment, Snapshot, Table, TableId,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Undo {
    /// The table had the segment like this from version `since` until this record.
    Segment {
        table: TableId,
        since: u64,
        segment: Arc<Segment>,
    },
    Object {
        oid: u32,
        was: Option<Definition>,
    },
    Dropped {
        oid: u32,
        annotations: Annotations,
    },
    Load {
        table: TableId,
        key: String,
        was: Option<Arc<Load>>,
    },
    Batches {
        table: TableId,
        names: Vec<Batch>,
    },
}

impl Undo {
    pub(crate) fn segment(&self) -> Option<(TableId, &Arc<Segment>)> {
        match self {
            Self::Segment { table, segment, .. } => Some((*table, segment)),
            _ => None,
        }
    }

    /// The stored file that the entry needs.
    pub(crate) fn file(&self) -> Option<&Arc<Segment>> {
        Some(self.segment()?.1).filter(|segment| !segment.is_inline())
    }
}

/// An object's owner, grants, policies and comments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Annotations {
    /// A role with this oid or a higher one came later, and has only the name of one that is meant.
    pub(crate) next_oid: u32,
    pub owner: String,
    pub grants: Vec<Grant>,
    /// Each with its column, if it is not on the object itself.
    pub comments: Vec<(Option<String>, String)>,
    #[serde(default, skip_serializing_if = "RowSecurity::is_unused")]
    pub(crate) row_security: RowSecurity,
}

impl Snapshot {
    /// What `action` would replace in this snapshot, in which the segments that it changes are logged.
    pub(crate) fn undo_of(&self, action: &Action) -> Vec<Undo> {
        let mut undo = Vec::new();
        match action {
            Action::RemoveSegment { table, segment }
            | Action::DeleteRows { table, segment, .. } => {
                let table = self.table_by_id(*table);
                undo.extend(table.and_then(|table| self.was(table, table.logged_entry(*segment)?)));
            }
            Action::AddLoad { table, load } => undo.push(self.load_was(*table, &load.key)),
            Action::RemoveLoad { table, key } => undo.push(self.load_was(*table, key)),
            Action::ForgetBatches { table } => {
                undo.extend(self.table_by_id(*table).map(|table| batches_were(table)));
            }
            Action::Define { oid, definition } => {
                undo.extend(self.object_was(*oid, definition));
                if let Some(new) = definition.stored_table()
                    && let Some(old) = self.table_by_id(new.id)
                    && !old.def.can_read_merges_of(new)
                {
                    undo.extend(old.logged(ALL_DAYS).filter_map(|entry| self.was(old, entry)));
                }
            }
            Action::Undefine { oid } if let Some(definition) = self.definition_by_oid(*oid) => {
                undo.extend(self.object_was(*oid, definition));
                if let Some(old) = definition.stored_table().and_then(|t| self.table_by_id(t.id)) {
                    undo.extend(old.logged(ALL_DAYS).filter_map(|entry| self.was(old, entry)));
                    undo.extend(old.loads().map(|load| self.load_was(old.def.id, &load.key)));
                    undo.push(batches_were(old));
                }
            }
            _ => {}
        }
        undo
    }

    pub(crate) fn undo_of_drop(&self, oid: u32) -> Option<Undo> {
        Some(Undo::Dropped { oid, annotations: self.annotations(oid)? })
    }

    /// `None` for a role.
    pub(crate) fn annotations(&self, oid: u32) -> Option<Annotations> {
        let definition = self.definition_by_oid(oid)?;
        let name = definition.name();
        Some(Annotations {
            next_oid: self.next_oid,
            owner: definition.owner()?.into(),
            row_security: definition
                .stored_table()
                .map(|own| own.row_security.clone())
                .unwrap_or_default(),
            grants: self.grants(&name).cloned().collect(),
            comments: self.comments.get(&name).cloned().into_iter().flatten().collect(),
        })
    }

    /// `None` if the segment became as it is in this very record, so that no snapshot has it.
    fn was(&self, table: &Table, entry: &Entry) -> Option<Undo> {
        let (table, Entry { since, segment, .. }) = (table.def.id, entry.clone());
        (since <= self.version).then_some(Undo::Segment { table, since, segment })
    }

    fn object_was(&self, oid: u32, like: &Definition) -> Option<Undo> {
        let mut was = self.definition_by_oid(oid).cloned();
        // A sequence that is restored goes on from where it was.
        if let Some(Definition::Sequence(sequence)) = &mut was {
            Arc::make_mut(sequence).initial = self.position(sequence);
        }
        let is_kept = !matches!(like, Definition::Role(_)) && !like.is_temporary();
        is_kept.then_some(Undo::Object { oid, was })
    }

    fn load_was(&self, table: TableId, key: &str) -> Undo {
        let was = self.table_by_id(table).and_then(|table| table.load(key)).cloned();
        Undo::Load { table, key: key.into(), was }
    }
}

fn batches_were(table: &Table) -> Undo {
    let names = table.batches.oldest_first.iter().cloned().collect();
    Undo::Batches { table: table.def.id, names }
}
