//! The lines of a log record. Unlike a [`Change`](crate::Change), an action has no conditions: they
//! were checked before it was written, and replaying it gives the same snapshot everywhere.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::batches::Batch;
use crate::{
    Definition, DeletionVector, Grant, Load, Lock, ObjectName, Position, Segment, SegmentId,
    SequenceId, TableId,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    /// Makes an object, or gives the object with this oid a new definition.
    Define {
        oid: u32,
        definition: Definition,
    },
    /// Removes an object, and a table's contents with it.
    Undefine {
        oid: u32,
    },
    Grant {
        on: ObjectName,
        grant: Grant,
    },
    Revoke {
        on: ObjectName,
        grant: Grant,
    },
    Comment {
        on: ObjectName,
        column: Option<String>,
        text: Option<String>,
    },
    AddSegment {
        table: TableId,
        segment: Arc<Segment>,
        /// In a checkpoint, the segment's [`Table::since`](crate::Table::since).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<u64>,
    },
    /// Adds rows to a segment's deletion vector.
    DeleteRows {
        table: TableId,
        segment: SegmentId,
        rows: DeletionVector,
    },
    RemoveSegment {
        table: TableId,
        segment: SegmentId,
    },
    /// Replaces segments with others that hold the same rows, at the position of the last one
    /// removed.
    MergeSegments {
        table: TableId,
        remove: Vec<SegmentId>,
        add: Vec<Arc<Segment>>,
    },
    AddLoad {
        table: TableId,
        load: Arc<Load>,
    },
    RemoveLoad {
        table: TableId,
        key: String,
    },
    AddBatches {
        table: TableId,
        names: Vec<Arc<str>>,
        /// The version that stored each, if not this one.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        versions: Vec<u64>,
    },
    ForgetBatches {
        table: TableId,
    },
    SetPosition {
        sequence: SequenceId,
        position: Position,
    },
    /// No later record adds a segment with a lower id, so unlisted files of such ids are garbage.
    Fence {
        before: SegmentId,
    },
    Lock {
        table: TableId,
        lock: Lock,
    },
    Unlock {
        table: TableId,
    },
}

impl Action {
    /// The action that gives a table these batch names, unless there are none.
    pub(crate) fn add_batches(table: TableId, all: impl Iterator<Item = Batch>) -> Option<Self> {
        let (names, versions): (Vec<_>, _) = all.unzip();
        (!names.is_empty()).then_some(Self::AddBatches { table, names, versions })
    }
}
