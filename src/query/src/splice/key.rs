//! What a slice's states are kept under: everything that they depend on, and nothing else.
//!
//! A session's time zone is not named here because it is part of any function that reads it.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::error::Result;
use skein_catalog::{ColumnId, LiveRowsId};
use skein_storage::scan::{TimeRange, expression_bytes};

use super::fragment::Steps;
use super::program::Program;
use super::seams::Pick;
use super::slice::Slice;

/// The part of the key that all of a fragment's slices share.
pub(super) struct Identity {
    steps: Arc<Hashed<Steps>>,
    conditions: Vec<Arc<Hashed<Expr>>>,
}

impl Identity {
    pub(super) fn new(program: &Program) -> Self {
        let (steps, conditions) = (&program.fragment.steps, &program.fragment.filter.conditions);
        Self {
            steps: Hashed::new(steps.clone(), steps.exprs(), program),
            conditions: conditions.iter().map(|c| Hashed::new(c.clone(), [c], program)).collect(),
        }
    }

    /// Whether a literal is a time with a fraction of a second, as `now()` leaves behind.
    pub(super) fn has_instant(&self) -> bool {
        let is_instant = |expr: &Expr| {
            Ok(
                matches!(expr.as_literal(), Some(ScalarValue::TimestampMicrosecond(Some(at), _)) if at % 1_000_000 != 0),
            )
        };
        let mut exprs = self
            .steps
            .value
            .exprs()
            .chain(self.conditions.iter().map(|condition| &condition.value));
        exprs.any(|expr| expr.exists(is_instant).unwrap_or(true))
    }
}

/// A value made of expressions, hashed once.
#[derive(PartialEq, Eq)]
struct Hashed<T> {
    hash: u64,
    value: T,
    /// The columns that its names stand for.
    columns: Vec<(String, ColumnId)>,
    /// Literals that compare equal can differ in their time zone or sign, which their text shows.
    text: String,
    bytes: usize,
}

impl<T: Hash> Hashed<T> {
    fn new<'a>(
        value: T,
        exprs: impl IntoIterator<Item = &'a Expr>,
        program: &Program,
    ) -> Arc<Self> {
        let exprs = exprs.into_iter().collect_vec();
        let is_read =
            |name: &str| exprs.iter().flat_map(|expr| expr.column_refs()).any(|c| c.name == name);
        let columns = program.columns.iter().filter(|column| is_read(&column.name));
        let columns = columns.map(|column| (column.name.clone(), column.id));
        let text = exprs.iter().join(", ");
        let bytes = text.len() + exprs.iter().copied().map(expression_bytes).sum::<usize>();
        let hash = foldhash::quality::FixedState::default().hash_one(&value);
        Arc::new(Self { hash, value, columns: columns.collect(), text, bytes })
    }
}

impl<T> Hash for Hashed<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SliceKey {
    steps: Arc<Hashed<Steps>>,
    /// Those that some row may fail, in an order that does not depend on how they were written.
    conditions: Vec<Arc<Hashed<Expr>>>,
    parts: Vec<(LiveRowsId, Pick)>,
    range: TimeRange,
}

impl SliceKey {
    pub(super) fn new(identity: &Identity, program: &Program, slice: &Slice) -> Self {
        let conditions = program.undecided(slice).map(|index| identity.conditions[index].clone());
        Self {
            steps: identity.steps.clone(),
            conditions: conditions.sorted_by_key(|condition| condition.hash).collect(),
            parts: slice
                .parts
                .iter()
                .map(|(segment, pick)| (segment.live_rows_id(), pick.clone()))
                .collect(),
            range: slice.range,
        }
    }

    fn own_bytes(&self) -> usize {
        let parts: usize = self.parts.iter().map(|part| size_of_val(part) + part.1.bytes()).sum();
        size_of::<Self>() + parts
    }

    fn expression_bytes(&self) -> usize {
        self.steps.bytes + self.conditions.iter().map(|condition| condition.bytes).sum::<usize>()
    }
}

impl CacheKey for SliceKey {
    type Value = States;
    const KIND: CacheKind = CacheKind::Slice;

    fn bytes(&self, states: &States) -> usize {
        self.own_bytes() + self.expression_bytes() + states.bytes()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunKey(pub(super) Arc<[SliceKey]>);

impl CacheKey for RunKey {
    type Value = States;
    const KIND: CacheKind = CacheKind::Run;

    fn bytes(&self, states: &States) -> usize {
        let shared = self.0.iter().map(SliceKey::expression_bytes).max().unwrap_or(0);
        shared + self.0.iter().map(SliceKey::own_bytes).sum::<usize>() + states.bytes()
    }
}

/// Group keys and aggregate states, by position: their names carry one query's aliases.
#[derive(Default)]
pub(super) struct States(Vec<Vec<ArrayRef>>);

impl States {
    pub(super) fn new(batches: Vec<RecordBatch>) -> Self {
        Self(batches.into_iter().map(|batch| batch.into_parts().1).collect())
    }

    pub(super) fn batches(&self, schema: &SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        self.0.iter().map(|columns| Ok(RecordBatch::try_new(schema.clone(), columns.clone())?))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}
