//! The part of a plan that can be computed slice by slice.
//!
//! A fragment is an aggregate over filters and projections of one table. Projections are inlined
//! and aliases dropped, so queries that differ only in such spelling share their slices.
//!
//! Between the table and the aggregate may stand one *regrouping*: an inner aggregate or a window
//! whose groups can each be kept within a slice. Counting distinct visits by referrer then keeps a
//! count per referrer, where splicing the inner aggregate would keep a row per visit.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionDefinition};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Window, ident};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use skein_base::exec::SecurityBarrier;
use skein_base::types::data_type;
use skein_catalog::{ColumnDef, ColumnType, Segment};
use skein_functions::depends_only_on_utc_day;
use skein_storage::columnar::WindowOutput;
use skein_storage::scan::{ScanFilter, SegmentTable, TimeRange, expression_bytes, is_immutable};

use super::barrier::{all_parts, is_leakproof};
use super::slice::{SliceBoundary, distinguishes_days};

/// A virtual column that holds the start of the segment's day, under a name that SQL cannot spell.
/// Functions of the day read it in place of the time, and so are evaluated once per segment.
pub(super) const DAY_START: &str = "";

/// Bounds an inlined expression, since inlining can double its size at each projection.
const MAX_EXPRESSION_BYTES: usize = 32 << 20;

pub(super) struct Fragment {
    pub(super) source: SegmentTable,
    pub(super) filter: ScanFilter,
    /// The segments that `filter` does not prune.
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) boundary: SliceBoundary,
    pub(super) ops: FragmentOps,
    /// Whether a security barrier stands between the table and the aggregate.
    pub(super) has_barrier: bool,
}

/// The operations that a fragment applies to the rows that pass its filter. `E` is the form of its
/// expressions: logical, or serialized for a worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FragmentOps<E = Expr> {
    pub(super) regrouping: Option<Regrouping<E>>,
    /// The aggregate, over the regrouping's outputs if there is one, else over the table's columns.
    pub(super) grouping: Grouping<E>,
}

/// The group keys and aggregate calls of one aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Grouping<E = Expr> {
    pub(super) keys: Vec<E>,
    pub(super) measures: Vec<E>,
}

/// An inner aggregate or window between the table and the fragment's aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Regrouping<E = Expr> {
    pub(super) operation: RegroupingOp<E>,
    /// The operation's outputs, each named by its position.
    #[serde(with = "skein_base::types::portable_fields")]
    pub(super) fields: Vec<FieldRef>,
    /// Filters on the operation's outputs.
    pub(super) conditions: Vec<E>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum RegroupingOp<E = Expr> {
    Aggregate(Grouping<E>),
    /// A window that is partitioned and ordered by plain columns, ascending with NULLs last.
    Window {
        partition_by: Vec<E>,
        order_by: Vec<E>,
        outputs: Vec<WindowOutput<E>>,
    },
}

impl Fragment {
    /// The fragment that computes `aggregate`, or `None` if it cannot be computed slice by slice.
    pub(super) fn of(aggregate: &Aggregate) -> Option<Self> {
        let input = FragmentInput::of(&aggregate.input)?;
        let grouping = input.grouping(aggregate)?;
        let (filter, segments) = input.pruned();
        let (boundary, regrouping) = input.regrouping.unzip();
        let mut ops = FragmentOps { regrouping, grouping };
        ops.drop_unread_outputs();
        Some(Self {
            source: input.source,
            filter,
            segments,
            boundary: boundary.unwrap_or(SliceBoundary::Anywhere),
            ops,
            has_barrier: input.has_barrier,
        })
    }

    /// The stored columns that the fragment reads.
    pub(super) fn columns(&self) -> Vec<ColumnDef> {
        self.source.columns_of(self.inputs())
    }

    /// Whether the regrouping is a window whose order a segment's rows are already stored in.
    pub(super) fn is_in_stored_order(&self) -> bool {
        let Some(RegroupingOp::Window { partition_by, order_by, .. }) = self.ops.operation() else {
            return false;
        };
        let def = &self.source.table.def;
        let ids = |columns: &[Expr]| -> Option<Vec<_>> {
            columns.iter().map(|column| Some(def.column(&column.try_as_col()?.name)?.id)).collect()
        };
        ids(partition_by).is_some_and(|ids| ids.iter().all(|id| def.cluster_by.contains(id)))
            && ids(order_by).is_some_and(|ids| def.order_by.starts_with(&ids))
    }

    /// Whether `column` need not be decoded, because the layout of a segment's rows shows all that
    /// the regrouping learns from it: which rows form one key group, or which row comes first.
    pub(super) fn is_implied_by_layout(&self, column: &ColumnDef) -> bool {
        let (SliceBoundary::BetweenKeyGroups(_), Some(regrouping)) =
            (&self.boundary, &self.ops.regrouping)
        else {
            return false;
        };
        let (def, name) = (&self.source.table.def, ident(&column.name));
        let key = || def.columns.iter().filter(|column| def.cluster_by.contains(&column.id));
        // -0 and 0 are one SQL group but two key groups.
        let is_key = key().contains(column)
            && !key().any(|column| data_type(&column.column_type).is_floating());
        let is_implied = match &regrouping.operation {
            RegroupingOp::Aggregate(inner) => {
                let mut keys = inner.keys.iter().zip(&regrouping.fields);
                let is_unread =
                    |field: &FieldRef| count_readers(self.ops.outputs(), field.name()) == 0;
                is_key && keys.any(|(key, field)| *key == name && is_unread(field))
            }
            RegroupingOp::Window { partition_by, order_by, .. } => {
                match partition_by.contains(&name) {
                    true => is_key,
                    false => order_by.contains(&name) && self.is_in_stored_order(),
                }
            }
        };
        is_implied && count_readers(self.inputs(), &column.name) == 1
    }

    fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.filter.conditions.iter().chain(self.ops.inputs())
    }
}

/// How many of `exprs` read the column.
fn count_readers<'a>(exprs: impl Iterator<Item = &'a Expr>, column: &str) -> usize {
    exprs.filter(|expr| expr.column_refs().iter().any(|read| read.name == column)).count()
}

impl FragmentOps {
    fn operation(&self) -> Option<&RegroupingOp> {
        self.regrouping.as_ref().map(|regrouping| &regrouping.operation)
    }

    /// The expressions over the table's columns.
    pub(super) fn inputs(&self) -> Vec<&Expr> {
        match self.operation() {
            None => self.grouping.exprs().collect(),
            Some(RegroupingOp::Aggregate(inner)) => inner.exprs().collect(),
            Some(RegroupingOp::Window { partition_by, order_by, outputs }) => {
                let values = outputs.iter().filter_map(|output| match output {
                    WindowOutput::Shifted(value, _) => Some(value),
                    WindowOutput::RowNumber => None,
                });
                partition_by.iter().chain(order_by).chain(values).collect()
            }
        }
    }

    /// The expressions over the regrouping's outputs.
    fn outputs(&self) -> impl Iterator<Item = &Expr> {
        self.regrouping
            .iter()
            .flat_map(|regrouping| regrouping.conditions.iter().chain(self.grouping.exprs()))
    }

    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.inputs().into_iter().chain(self.outputs())
    }

    /// Drops the window outputs that nothing reads. A window passes on all its input's columns, and
    /// each costs a copy.
    fn drop_unread_outputs(&mut self) {
        let read: Vec<String> =
            self.outputs().flat_map(Expr::column_refs).map(|c| c.name.clone()).collect();
        if let Some(Regrouping {
            operation: RegroupingOp::Window { outputs, .. }, fields, ..
        }) = &mut self.regrouping
        {
            let all = fields.drain(..).zip(outputs.drain(..));
            (*fields, *outputs) = all.filter(|(field, _)| read.contains(field.name())).unzip();
        }
    }
}

impl Grouping {
    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().chain(&self.measures)
    }
}

/// The rows that a plan node yields, traced back to a table.
struct FragmentInput {
    source: SegmentTable,
    conjuncts: Vec<Expr>,
    regrouping: Option<(SliceBoundary, Regrouping)>,
    /// Each of the node's columns, over the regrouping's outputs or else the table's columns.
    columns: Vec<Expr>,
    has_barrier: bool,
}

impl FragmentInput {
    fn of(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => Some(Self {
                source: SegmentTable::of(scan)?.clone(),
                conjuncts: scan
                    .filters
                    .iter()
                    .map(|f| unnormalize_col(f.clone().unalias_nested().data))
                    .collect(),
                regrouping: None,
                has_barrier: false,
                columns: scan
                    .projected_schema
                    .fields()
                    .iter()
                    .map(|field| ident(field.name()))
                    .collect(),
            }),
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = Self::of(&projection.input)?;
                Some(Self {
                    columns: input.inline(&projection.expr, projection.input.schema())?,
                    ..input
                })
            }
            LogicalPlan::Filter(filter) => {
                let mut input = Self::of(&filter.input)?;
                let conjuncts =
                    input.inline(split_conjunction(&filter.predicate), filter.input.schema())?;
                match &mut input.regrouping {
                    Some((_, regrouping)) => regrouping.conditions.extend(conjuncts),
                    None => input.conjuncts.extend(conjuncts),
                }
                Some(input)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let input =
                    Self::of(&aggregate.input).filter(|input| input.regrouping.is_none())?;
                let grouping = input.grouping(aggregate)?;
                let boundary = input
                    .key_group_boundary(&grouping.keys)
                    .or_else(|| input.day_boundary(&grouping.keys))?;
                Some(input.regrouped(boundary, RegroupingOp::Aggregate(grouping), plan.schema()))
            }
            LogicalPlan::Window(window) => {
                let input = Self::of(&window.input).filter(|input| input.regrouping.is_none())?;
                let (boundary, operation) = input.window(window)?;
                Some(input.regrouped(boundary, operation, plan.schema()))
            }
            // The conditions stay in order, so those above it see only the view's rows.
            _ => Some(Self { has_barrier: true, ..Self::of(&SecurityBarrier::of(plan)?.input)? }),
        }
    }

    /// Rewrites `exprs`, which are over this node's `schema`, by substituting the definition of
    /// each column. `None` if a result is not immutable, or is too large.
    fn inline<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
        schema: &DFSchema,
    ) -> Option<Vec<Expr>> {
        let inline = |expr: &Expr| {
            let inlined = expr.clone().unalias_nested().data.transform_up(|expr| match &expr {
                Expr::Column(column) => {
                    Ok(Transformed::yes(self.columns[schema.index_of_column(column)?].clone()))
                }
                _ => Ok(Transformed::no(expr)),
            });
            let inlined = inlined.ok()?.data;
            (is_immutable(&inlined) && expression_bytes(&inlined) < MAX_EXPRESSION_BYTES)
                .then_some(inlined)
        };
        exprs.into_iter().map(inline).collect()
    }

    fn grouping(&self, aggregate: &Aggregate) -> Option<Grouping> {
        let schema = aggregate.input.schema();
        let keys = self.inline(&aggregate.group_expr, schema)?;
        let measures = self.inline(&aggregate.aggr_expr, schema)?;
        let has_sets = keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
        if has_sets || !measures.iter().all(is_mergeable) {
            return None;
        }
        Some(Grouping {
            keys: keys.into_iter().map(|key| self.with_day_start(key)).collect::<Option<_>>()?,
            measures,
        })
    }

    /// Rewrites the functions of the day in `key` to read [`DAY_START`].
    fn with_day_start(&self, key: Expr) -> Option<Expr> {
        let time = TimeRange::column(&self.source.table.def).filter(|_| self.regrouping.is_none());
        let Some(time) = time.map(|time| ident(&time.name)) else { return Some(key) };
        let rewritten = key.transform_up(|expr| match expr {
            Expr::ScalarFunction(mut call) if depends_only_on_utc_day(&call) => {
                call.args
                    .iter_mut()
                    .filter(|arg| **arg == time)
                    .for_each(|arg| *arg = ident(DAY_START));
                Ok(Transformed::yes(Expr::ScalarFunction(call)))
            }
            other => Ok(Transformed::no(other)),
        });
        Some(rewritten.ok()?.data)
    }

    fn window(&self, window: &Window) -> Option<(SliceBoundary, RegroupingOp)> {
        let schema = window.input.schema();
        let mut outputs: Vec<_> =
            self.columns.iter().map(|own| WindowOutput::Shifted(own.clone(), 0)).collect();
        let mut layout = None;
        for expr in self.inline(&window.window_expr, schema)? {
            let Expr::WindowFunction(call) = expr else { return None };
            outputs.push(window_output(&call)?);
            let own = (call.params.partition_by, call.params.order_by);
            if *layout.get_or_insert_with(|| own.clone()) != own {
                return None;
            }
        }
        let (partition_by, sorts) = layout?;
        let order_by =
            sorts.into_iter().map(|sort| (sort.asc && !sort.nulls_first).then_some(sort.expr));
        let order_by: Vec<Expr> = order_by.collect::<Option<_>>()?;
        let is_plain = |expr: &Expr| {
            let column =
                expr.try_as_col().and_then(|column| self.source.table.def.column(&column.name));
            column.is_some_and(|column| !matches!(column.column_type, ColumnType::Array(_)))
        };
        let boundary = self
            .key_group_boundary(&partition_by)
            .filter(|_| partition_by.iter().chain(&order_by).all(is_plain))?;
        Some((boundary, RegroupingOp::Window { partition_by, order_by, outputs }))
    }

    /// The boundary between key groups, if each group of `keys` lies within one key group.
    fn key_group_boundary(&self, keys: &[Expr]) -> Option<SliceBoundary> {
        let def = &self.source.table.def;
        let is_key = |&id| {
            def.position(id).is_some_and(|index| keys.contains(&ident(&def.columns[index].name)))
        };
        let time = TimeRange::column(def)?;
        (!def.cluster_by.is_empty() && def.cluster_by.iter().all(is_key))
            .then(|| SliceBoundary::BetweenKeyGroups(time.clone()))
    }

    /// The boundary between days, if each group of `keys` lies within one day.
    fn day_boundary(&self, keys: &[Expr]) -> Option<SliceBoundary> {
        let (_, segments) = self.pruned();
        // A key is tried on what the bounds tell of each segment, even of one that a view hides.
        let is_harmless = |part: &Expr| match part {
            Expr::ScalarFunction(call) => depends_only_on_utc_day(call),
            _ => is_leakproof(part),
        };
        keys.iter()
            .filter(|key| !self.has_barrier || all_parts(key, is_harmless))
            .any(|key| distinguishes_days(key, &self.source, &segments))
            .then_some(SliceBoundary::BetweenDays)
    }

    fn regrouped(
        self,
        boundary: SliceBoundary,
        operation: RegroupingOp,
        schema: &DFSchema,
    ) -> Self {
        let fields = schema.fields().iter().enumerate();
        let fields = fields
            .map(|(index, field)| Arc::new(field.as_ref().clone().with_name(format!("#{index}"))));
        let fields: Vec<FieldRef> = fields.collect();
        let columns = fields.iter().map(|field| ident(field.name())).collect();
        Self {
            regrouping: Some((boundary, Regrouping { operation, fields, conditions: Vec::new() })),
            columns,
            ..self
        }
    }

    fn pruned(&self) -> (ScanFilter, Vec<Arc<Segment>>) {
        let table = &self.source.table;
        let filter = ScanFilter::new(&table.def, self.conjuncts.iter().cloned());
        let segments = filter.segments(table).cloned().collect();
        (filter, segments)
    }
}

/// Whether an aggregate's result is the same however its rows are divided and ordered.
pub(super) fn is_mergeable(measure: &Expr) -> bool {
    let Expr::AggregateFunction(call) = measure else { return false };
    call.params.order_by.is_empty() && skein_functions::is_mergeable(&call.func)
}

fn window_output(call: &WindowFunction) -> Option<WindowOutput<Expr>> {
    let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
    let distance = |expr: &Expr| match expr.as_literal()? {
        ScalarValue::Int32(rows) => rows.map(i64::from),
        ScalarValue::Int64(rows) => rows.filter(|&rows| rows != i64::MIN),
        _ => None,
    };
    match (function.name(), call.params.args.as_slice()) {
        _ if call.params.null_treatment.is_some() || call.params.filter.is_some() => None,
        ("row_number", []) => Some(WindowOutput::RowNumber),
        ("lag", [value]) => Some(WindowOutput::Shifted(value.clone(), 1)),
        ("lead", [value]) => Some(WindowOutput::Shifted(value.clone(), -1)),
        ("lag", [value, rows]) => Some(WindowOutput::Shifted(value.clone(), distance(rows)?)),
        ("lead", [value, rows]) => Some(WindowOutput::Shifted(value.clone(), -distance(rows)?)),
        _ => None,
    }
}
