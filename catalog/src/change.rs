//! What a transaction asks for.
//!
//! A change carries what its author relied on: the definition it read, the segments it rewrote, the
//! version up to which it checked keys. If another commit has made that untrue, the whole list
//! fails with a [`Conflict`](crate::Conflict). Changes that do not touch, such as two appends, never
//! conflict.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};

use crate::{
    ALL_DAYS, ColumnId, Definition, DeletionVector, Draw, Entry, Grant, LiveRowsId, Load, Lock,
    Manifest, ObjectName, Position, Result, Segment, SegmentId, SequenceId, Snapshot, Table,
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
    /// Changes nothing, but fails unless the table has just these archives.
    RequireArchives {
        table: TableId,
        archives: Vec<TableId>,
    },
    /// Changes nothing, but fails unless the table's days before this one are just these segments.
    RequireExpiring {
        table: TableId,
        before: NaiveDate,
        segments: Vec<LiveRowsId>,
    },
    /// Changes nothing, but fails unless the table's [`Table::rows_id`] is still this.
    RequireRows {
        table: TableId,
        rows_id: u64,
    },
    /// Names the role that makes the other changes, for the history.
    Author(String),
    /// Creates an object. Its name must be free, and its schema must exist.
    Create(Definition),
    /// Creates an object that was dropped, under the oid that it had.
    Recreate {
        oid: u32,
        definition: Definition,
    },
    /// Redefines an object. `old` must still be the definition, and `new` the same object. Grants,
    /// comments and the objects that depend on it follow a new name.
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
    /// Deletes rows, and adds others with no new keys: a delete or an update.
    Rewrite(Rewrite),
    /// Exchanges segments of one day, which must be as they were at version `read_at`, for others
    /// with the same rows.
    Merge {
        table: TableId,
        read_at: u64,
        remove: Vec<Arc<Segment>>,
        add: Vec<Arc<Segment>>,
    },
    /// Removes whatever the table has of earlier days at the moment of the commit.
    Expire {
        table: TableId,
        before: NaiveDate,
    },
    /// Gives a table the contents that it had at a version which the history must still have. Those
    /// of the segments that the history has not `retained` must still be live.
    Restore {
        version: u64,
        past: Arc<Table>,
        retained: HashSet<SegmentId>,
    },
    /// Removes every row and forgets every load and batch. The table's archives must be empty.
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
    /// Moves a sequence on.
    Draw(Arc<Draw>),
    SetPosition(SequenceId, Position),
    /// Refuses, from now on, every segment with a lower id.
    Fence {
        before: SegmentId,
    },
    /// Adds those of the manifests that are still true, and refuses all older ones from now on.
    AddManifests(Vec<NewManifest>),
    /// Sets the period of the history.
    KeepHistory {
        seconds: u64,
    },
    /// Gives up the history before this version, which has this time.
    ForgetHistory {
        oldest: u64,
        time: DateTime<Utc>,
    },
    /// Keeps every transaction from changing the table but the one that unlocks it.
    Lock(TableId, Lock),
    /// Releases this lock, if the table still has it.
    Unlock(TableId, Lock),
}

impl Change {
    /// The table whose rows or definition this changes.
    pub fn table(&self) -> Option<TableId> {
        match self {
            Self::Insert(Insert { table, .. })
            | Self::Rewrite(Rewrite { table, .. })
            | Self::Merge { table, .. }
            | Self::Expire { table, .. }
            | Self::RemoveOrigin { table, .. }
            | Self::Truncate(table)
            | Self::Unmatched(Unmatched { table, .. }) => Some(*table),
            Self::Restore { past, .. } => Some(past.def.id),
            Self::Alter { old, .. } => old.stored_table().map(|table| table.id),
            _ => None,
        }
    }
}

/// A manifest that is stored and not yet committed.
#[derive(Clone, Debug)]
pub struct NewManifest {
    pub(crate) table: TableId,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) entries: Arc<[Entry]>,
}

/// What a delete or an update does to a table's segments.
#[derive(Clone, Debug)]
pub struct Rewrite {
    pub table: TableId,
    /// Segments that go whole. No other row of them may have been deleted meanwhile.
    pub remove: Vec<Arc<Segment>>,
    /// Rows for the deletion vectors of segments that stay. They must all still be live.
    pub delete: Vec<(Arc<Segment>, DeletionVector)>,
    pub add: Vec<Arc<Segment>>,
}

impl Rewrite {
    /// A rewrite that changes nothing.
    pub fn of(table: TableId) -> Self {
        Self { table, remove: Vec::new(), delete: Vec::new(), add: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.delete.is_empty() && self.add.is_empty()
    }
}

/// New rows, and the old rows that their keys displace.
#[derive(Clone, Debug)]
pub struct Insert {
    pub table: TableId,
    pub segments: Vec<Arc<Segment>>,
    /// The version against which keys were checked. Later segments must not be able to hold them.
    pub checked_at: u64,
    /// Deletes the rows that held the same keys.
    pub displaced: Rewrite,
}

impl Insert {
    /// An insert that displaces no rows.
    pub fn new(table: TableId, segments: Vec<Arc<Segment>>, checked_at: u64) -> Self {
        Self { table, segments, checked_at, displaced: Rewrite::of(table) }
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
    pub async fn possible_matches(&self, latest: &Snapshot) -> Result<Vec<Arc<Segment>>> {
        let Some(table) = latest.table_by_id(self.table) else { return Ok(Vec::new()) };
        let mut added = table.added_after(ALL_DAYS, self.checked_at).await?;
        added.retain(|new| {
            let overlaps = |own: &Arc<Segment>| own.overlaps(new, &table.def, &self.columns);
            self.columns.is_empty() || self.rows.iter().any(overlaps)
        });
        Ok(added)
    }
}
