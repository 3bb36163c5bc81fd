//! The cache keys of a fragment's results: everything that they depend on, and nothing else.
//!
//! A session's time zone is not in a key, because it is part of any function that reads it.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use hashbrown::HashSet;
use itertools::Itertools;
use skein_base::cache::{CacheKey, CacheKind};
use skein_catalog::{ColumnDef, ColumnId, ColumnType, LiveRowsId, TableId};
use skein_storage::columnar::{IndexedStates, LookupTable};
use skein_storage::scan::{TimeRange, expression_bytes};

use super::fragment::Fragment;
use super::input::CompiledInput;
use super::ops::FragmentOps;
use super::seams::KeyGroupSubset;
use super::slice::Slice;
use super::states::States;
use super::thresholds;

/// The part of the key that all of a fragment's results share.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct FragmentKey {
    ops: Arc<Hashed<Operations>>,
    /// The first input's.
    conditions: Vec<Arc<Hashed<Expr>>>,
    table: TableId,
    partitioned_by: Option<ColumnId>,
}

#[derive(PartialEq, Eq, Hash)]
struct Operations {
    ops: FragmentOps,
    joined: Vec<JoinedInput>,
}

/// An input on the right of a join.
#[derive(PartialEq, Eq, Hash)]
struct JoinedInput {
    table: TableId,
    columns: Vec<ColumnIdentity>,
    conditions: Vec<Expr>,
    rows: JoinedRows,
}

#[derive(PartialEq, Eq, Hash)]
enum JoinedRows {
    /// A change to a lookup table changes every key, and so reaches every result.
    Lookup(TimeRange, Vec<LiveRowsId>),
    PartitionedBy(ColumnId),
}

/// What a name refers to. The id of a column whose addition was rolled back is used again, perhaps
/// with another type.
type ColumnIdentity = (String, ColumnId, ColumnType);

fn identity(column: &ColumnDef) -> ColumnIdentity {
    (column.name.clone(), column.id, column.column_type.clone())
}

impl FragmentKey {
    pub(super) fn new(ops: &FragmentOps, main: &CompiledInput, others: &[&CompiledInput]) -> Self {
        let joined = others.iter().map(|compiled| {
            let input = &compiled.input;
            let segments = || input.segments.iter().map(|segment| segment.live_rows_id()).collect();
            JoinedInput {
                table: input.def().id,
                columns: compiled.stored_columns().iter().map(identity).collect(),
                conditions: input.filter.conditions.clone(),
                rows: match &input.key {
                    Some(key) => JoinedRows::PartitionedBy(key.id),
                    None => JoinedRows::Lookup(input.filter.range, segments()),
                },
            }
        });
        let operations = Operations { ops: ops.clone(), joined: joined.collect() };
        let (main, columns) = (&main.input, main.stored_columns());
        let condition =
            |condition: &Expr| Hashed::new(condition.clone(), |own| vec![own], &columns);
        Self {
            ops: Hashed::new(operations, Operations::exprs, &columns),
            conditions: main.filter.conditions.iter().map(condition).collect(),
            table: main.def().id,
            partitioned_by: main.key.as_ref().map(|key| key.id),
        }
    }

    /// Whether a constant is a time with a fraction of a second, as `now()` leaves behind.
    pub(super) fn has_instant(&self) -> bool {
        let is_instant =
            |micros: i64| micros % 1_000_000 != 0 && micros != i64::MIN && micros != i64::MAX;
        let is_literal = |expr: &Expr| {
            Ok(
                matches!(expr.as_literal(), Some(&ScalarValue::TimestampMicrosecond(Some(at), _)) if is_instant(at)),
            )
        };
        let conditions = self.conditions.iter().map(|condition| &condition.value);
        self.ops.value.exprs().into_iter().chain(conditions).any(|expr| expr.exists(is_literal).unwrap_or(true))
            || self.ops.value.joined.iter().any(|input| {
                matches!(input.rows, JoinedRows::Lookup(range, _) if is_instant(range.start) || is_instant(range.end))
            })
    }

    pub(super) fn bytes(&self) -> usize {
        self.ops.bytes + self.conditions.iter().map(|condition| condition.bytes).sum::<usize>()
    }
}

impl Operations {
    fn exprs(&self) -> Vec<&Expr> {
        self.ops
            .all_exprs()
            .into_iter()
            .chain(self.joined.iter().flat_map(|input| &input.conditions))
            .collect()
    }
}

/// A value made of expressions, hashed once.
#[derive(PartialEq, Eq)]
struct Hashed<T> {
    hash: u64,
    value: T,
    /// The columns of the first input that `value` names.
    columns: Vec<ColumnIdentity>,
    /// The expressions as text. Literals that compare equal can differ in time zone or sign, which
    /// their text shows.
    text: String,
    bytes: usize,
}

impl<T: Hash> Hashed<T> {
    fn new(value: T, exprs: fn(&T) -> Vec<&Expr>, columns: &[ColumnDef]) -> Arc<Self> {
        let exprs = exprs(&value);
        let names = exprs.iter().flat_map(|expr| expr.column_refs()).map(|column| &column.name);
        let names: HashSet<_> = names.collect();
        let columns =
            columns.iter().filter(|column| names.contains(&column.name)).map(identity).collect();
        drop(names);
        let text = exprs.iter().join(", ");
        let bytes = text.len() + exprs.into_iter().map(expression_bytes).sum::<usize>();
        let hash = foldhash::quality::FixedState::default().hash_one(&value);
        Arc::new(Self { hash, value, columns, text, bytes })
    }
}

impl<T> Hash for Hashed<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SliceKey {
    /// With only the conditions that some row of the slice may fail, in an order that does not depend
    /// on how they were written.
    fragment: FragmentKey,
    parts: Vec<(LiveRowsId, KeyGroupSubset)>,
    range: TimeRange,
    thresholds: Vec<i64>,
}

impl SliceKey {
    pub(super) fn new(key: &FragmentKey, fragment: &Fragment, slice: &Slice) -> Self {
        let main = fragment.main();
        let holds = |at| slice.parts.iter().all(|(segment, _)| main.filter.holds(at, segment));
        let conditions = key.conditions.iter().enumerate().filter(|(at, _)| !holds(*at));
        let conditions =
            conditions.map(|(_, own)| own.clone()).sorted_by_key(|own| own.hash).collect();
        let parts =
            slice.parts.iter().map(|(segment, subset)| (segment.live_rows_id(), subset.clone()));
        let extent = slice.extent(main.def());
        Self {
            fragment: FragmentKey { ops: key.ops.clone(), conditions, ..*key },
            parts: parts.collect(),
            range: slice.range,
            thresholds: fragment
                .thresholds
                .iter()
                .map(|&at| thresholds::within(at, extent))
                .collect(),
        }
    }

    /// Whether the slice is asked for again after the query's range has moved.
    pub(super) fn is_aligned(&self) -> bool {
        super::slice::is_aligned(self.range)
            && self.thresholds.iter().all(|&at| at == i64::MIN || at == i64::MAX)
    }

    fn own_bytes(&self) -> usize {
        let parts: usize = self.parts.iter().map(|part| size_of_val(part) + part.1.bytes()).sum();
        size_of::<Self>() + parts
    }
}

impl CacheKey for SliceKey {
    type Value = States;
    const KIND: CacheKind = CacheKind::Slice;

    fn bytes(&self, states: &States) -> usize {
        self.own_bytes() + self.fragment.bytes() + states.bytes()
    }
}

/// The key of a run: the merged states of several slices.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunKey(pub(super) Arc<[SliceKey]>);

impl CacheKey for RunKey {
    type Value = States;
    const KIND: CacheKind = CacheKind::Run;

    fn bytes(&self, states: &States) -> usize {
        self.own_bytes() + states.bytes()
    }
}

impl RunKey {
    fn own_bytes(&self) -> usize {
        let shared = self.0.iter().map(|slice| slice.fragment.bytes()).max().unwrap_or(0);
        shared + self.0.iter().map(SliceKey::own_bytes).sum::<usize>()
    }
}

/// The key of a run that is ready to be probed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct IndexedRunKey(pub(super) RunKey);

impl CacheKey for IndexedRunKey {
    type Value = IndexedStates;
    const KIND: CacheKind = CacheKind::Run;

    fn bytes(&self, states: &IndexedStates) -> usize {
        self.0.own_bytes() + states.bytes()
    }
}

/// The key of the lookup table that one of a fragment's inputs makes.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LookupKey(Arc<Hashed<Operations>>, usize);

impl LookupKey {
    pub(super) fn new(key: &FragmentKey, input: usize) -> Self {
        Self(key.ops.clone(), input)
    }
}

impl CacheKey for LookupKey {
    type Value = LookupTable;
    const KIND: CacheKind = CacheKind::Slice;

    fn bytes(&self, table: &LookupTable) -> usize {
        self.0.bytes + table.bytes()
    }
}
