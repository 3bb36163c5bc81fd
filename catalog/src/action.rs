//! The lines of a log record. Unlike a [`Change`](crate::Change), an action has no conditions: they
//! were checked before it was written, and replaying it gives the same snapshot everywhere.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::batches::Batch;
use crate::{
    Day, Definition, DeletionVector, Grant, Load, Lock, Manifest, ObjectName, Position, Segment,
    SegmentId, SequenceId, TableId,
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
        /// In a checkpoint, the versions of the segment's [`Entry`](crate::Entry).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        added: Option<u64>,
    },
    /// From now on a manifest lists the segments that its days had at its version.
    AddManifest {
        table: TableId,
        manifest: Arc<Manifest>,
    },
    /// From now on the log lists the segments of the manifest that has this day.
    RemoveManifest {
        table: TableId,
        day: Day,
    },
    /// No later record adds a manifest of a lower version, so those that no table has are garbage.
    FenceManifests {
        before: u64,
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
    /// The action that adds a segment as of its own record.
    pub(crate) fn add_segment(table: TableId, segment: Arc<Segment>) -> Self {
        Self::AddSegment { table, segment, since: None, added: None }
    }

    /// The action that gives a table these batch names, unless there are none.
    pub(crate) fn add_batches(table: TableId, all: impl Iterator<Item = Batch>) -> Option<Self> {
        let (names, versions): (Vec<_>, _) = all.unzip();
        (!names.is_empty()).then_some(Self::AddBatches { table, names, versions })
    }
}
