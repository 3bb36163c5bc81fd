//! The cache keys of slices: everything that a slice's states depend on, and nothing else.
//!
//! A session's time zone is not in the key, because it is part of any function that reads it.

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
use skein_catalog::{ColumnId, ColumnType, LiveRowsId};
use skein_storage::scan::{TimeRange, expression_bytes};

use super::compiled::CompiledFragment;
use super::fragment::FragmentOps;
use super::seams::KeyGroupSubset;
use super::slice::Slice;

/// As in DataFusion.
const MAX_BATCH_ROWS: usize = 8192;

/// The part of the key that all of a fragment's slices share.
pub(super) struct FragmentKey {
    ops: Arc<Hashed<FragmentOps>>,
    conditions: Vec<Arc<Hashed<Expr>>>,
}

impl FragmentKey {
    pub(super) fn new(compiled: &CompiledFragment) -> Self {
        let (ops, conditions) = (&compiled.fragment.ops, &compiled.fragment.filter.conditions);
        Self {
            ops: Hashed::new(ops.clone(), ops.exprs(), compiled),
            conditions: conditions.iter().map(|c| Hashed::new(c.clone(), [c], compiled)).collect(),
        }
    }

    /// Whether a literal is a time with a fraction of a second, as `now()` leaves behind.
    pub(super) fn has_instant(&self) -> bool {
        let is_instant = |expr: &Expr| {
            Ok(
                matches!(expr.as_literal(), Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) if micros % 1_000_000 != 0),
            )
        };
        let mut exprs =
            self.ops.value.exprs().chain(self.conditions.iter().map(|condition| &condition.value));
        exprs.any(|expr| expr.exists(is_instant).unwrap_or(true))
    }
}

/// A value made of expressions, hashed once.
#[derive(PartialEq, Eq)]
struct Hashed<T> {
    hash: u64,
    value: T,
    /// The columns that the names in `value` refer to. The id of a column whose addition was rolled
    /// back is used again, perhaps with another type.
    columns: Vec<(String, ColumnId, ColumnType)>,
    /// The expressions as text. Literals that compare equal can differ in time zone or sign, which
    /// their text shows.
    text: String,
    bytes: usize,
}

impl<T: Hash> Hashed<T> {
    fn new<'a>(
        value: T,
        exprs: impl IntoIterator<Item = &'a Expr>,
        compiled: &CompiledFragment,
    ) -> Arc<Self> {
        let exprs = exprs.into_iter().collect_vec();
        let is_read =
            |name: &str| exprs.iter().flat_map(|expr| expr.column_refs()).any(|c| c.name == name);
        let columns = compiled.columns.iter().filter(|column| is_read(&column.name));
        let columns =
            columns.map(|column| (column.name.clone(), column.id, column.column_type.clone()));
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
    ops: Arc<Hashed<FragmentOps>>,
    /// The filter's conditions that some row of the slice may fail, in an order that does not
    /// depend on how they were written.
    conditions: Vec<Arc<Hashed<Expr>>>,
    parts: Vec<(LiveRowsId, KeyGroupSubset)>,
    range: TimeRange,
}

impl SliceKey {
    pub(super) fn new(
        fragment_key: &FragmentKey,
        compiled: &CompiledFragment,
        slice: &Slice,
    ) -> Self {
        let conditions = compiled
            .undecided_conditions(slice)
            .map(|index| fragment_key.conditions[index].clone());
        Self {
            ops: fragment_key.ops.clone(),
            conditions: conditions.sorted_by_key(|condition| condition.hash).collect(),
            parts: slice
                .parts
                .iter()
                .map(|(segment, subset)| (segment.live_rows_id(), subset.clone()))
                .collect(),
            range: slice.range,
        }
    }

    fn own_bytes(&self) -> usize {
        let parts: usize = self.parts.iter().map(|part| size_of_val(part) + part.1.bytes()).sum();
        size_of::<Self>() + parts
    }

    fn expression_bytes(&self) -> usize {
        self.ops.bytes + self.conditions.iter().map(|condition| condition.bytes).sum::<usize>()
    }
}

impl CacheKey for SliceKey {
    type Value = States;
    const KIND: CacheKind = CacheKind::Slice;

    fn bytes(&self, states: &States) -> usize {
        self.own_bytes() + self.expression_bytes() + states.bytes()
    }
}

/// The key of a run: the merged states of several slices.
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

/// The group keys and aggregate states of a slice or run. Columns go by position, since their names
/// carry one query's aliases.
#[derive(Default)]
pub(super) struct States(Vec<Vec<ArrayRef>>);

impl States {
    pub(super) fn new(batches: Vec<RecordBatch>) -> Self {
        Self(batches.into_iter().map(|batch| batch.into_parts().1).collect())
    }

    /// The states in batches small enough that merging one takes little more memory.
    pub(super) fn batches(&self, schema: &SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> {
        self.0.iter().flat_map(move |columns| {
            let len = columns.first().map_or(0, |column| column.len());
            (0..len).step_by(MAX_BATCH_ROWS).map(move |start| {
                let rows = MAX_BATCH_ROWS.min(len - start);
                let columns = columns.iter().map(|column| column.slice(start, rows));
                Ok(RecordBatch::try_new(schema.clone(), columns.collect())?)
            })
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}
