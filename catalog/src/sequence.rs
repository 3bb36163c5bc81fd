//! Sequences.
//!
//! A sequence's position is kept apart from its definition, and each draw is a commit of its own.
//! So no rollback, crash or other process makes a value come twice, and none is skipped.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Catalog, Change, ColumnId, ColumnType, Conflict, Name, Result, Snapshot, TableId};

/// The identity of a sequence's position. `RESTART` takes a new one, and so can be rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SequenceId(Uuid);

impl SequenceId {
    pub fn fresh() -> Self {
        Self(Uuid::new_v4())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequenceDef {
    pub id: SequenceId,
    pub name: Name,
    pub owner: String,
    #[serde(rename = "type")]
    pub value_type: ColumnType,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
    /// Only shown: no value is drawn ahead.
    pub cache: i64,
    /// The position until the log has another.
    pub initial: Position,
    /// The column with which it is dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owned_by: Option<(TableId, ColumnId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub value: i64,
    /// Whether `value` has been given out. Otherwise it is the next.
    pub is_called: bool,
}

/// A request for values. A commit that takes it leaves the position that they follow in `from`.
#[derive(Debug)]
pub struct Draw {
    pub(crate) sequence: Arc<SequenceDef>,
    count: usize,
    from: Mutex<Position>,
}

impl SequenceDef {
    /// The values that follow a position, up to the last that there is.
    fn values(&self, from: Position) -> impl Iterator<Item = i64> {
        let next = |value: &i64| {
            let restart = if self.increment > 0 { self.min } else { self.max };
            let next = value.checked_add(self.increment);
            next.filter(|next| (self.min..=self.max).contains(next))
                .or(self.cycles.then_some(restart))
        };
        std::iter::successors(Some(from.value), next).skip(from.is_called.into())
    }
}

impl Draw {
    /// The sequence's position after these values have been drawn in `view`.
    pub(crate) fn advance(&self, view: &Snapshot) -> Result<Position, Conflict> {
        let from = view.position(&self.sequence);
        *self.from.lock() = from;
        let last = self.sequence.values(from).nth(self.count - 1);
        let value = last.ok_or_else(|| Conflict::Exhausted(self.sequence.name.clone()))?;
        Ok(Position { value, is_called: true })
    }
}

impl Snapshot {
    pub fn position(&self, sequence: &SequenceDef) -> Position {
        self.positions.get(&sequence.id).copied().unwrap_or(sequence.initial)
    }
}

impl Catalog {
    /// Draws the next `count` values. The sequence's own transaction need not have committed.
    pub async fn draw(&self, sequence: &Arc<SequenceDef>, count: usize) -> Result<Vec<i64>> {
        let draw =
            Arc::new(Draw { sequence: sequence.clone(), count, from: sequence.initial.into() });
        if count > 0 {
            self.commit(vec![Change::Draw(draw.clone())]).await?;
        }
        Ok(sequence.values(*draw.from.lock()).take(count).collect())
    }
}
