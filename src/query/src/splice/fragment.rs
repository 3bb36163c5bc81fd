//! The part of a plan that can be computed piece by piece.
//!
//! A fragment is an aggregate over the rows of a table, with any number of steps between: inner
//! aggregates, windows, and joins in which a row finds one other at most. Counting distinct visits by
//! referrer then keeps a count per referrer, where splicing the inner aggregate would keep a row per
//! visit.

use datafusion::logical_expr::{Aggregate, Expr, ident};
use skein_base::error::Result;
use skein_base::types::data_type;
use skein_catalog::ColumnDef;
use skein_functions::series::{ByTime, DistinctTags};
use skein_storage::scan::{RowsNeeded, series_key};

use super::input::Input;
use super::ops::{FragmentOps, Operation, SortKey, Step};
use super::slice::SliceBoundary;
use super::thresholds;
use super::trace::{Trace, is_mergeable};

#[derive(Clone)]
pub(super) struct Fragment {
    /// The table that the steps start from, and then those on the right of joins.
    pub(super) inputs: Vec<Input>,
    pub(super) ops: FragmentOps,
    /// The times that the operations compare the first input's with.
    pub(super) thresholds: Vec<i64>,
    pub(super) boundary: SliceBoundary,
    /// Whether a security barrier stands between a table and the aggregate.
    pub(super) has_barrier: bool,
    /// The lowest memory limit of the nodes that may compute it.
    pub(super) memory_limit: usize,
}

impl Fragment {
    /// The fragment that computes `aggregate`, if there is one. If it has steps, it is yet to be
    /// [divided](Self::divided).
    pub(super) async fn of(aggregate: &Aggregate) -> Result<Option<Self>> {
        let Some(mut fragment) = Self::without_segments(aggregate)? else { return Ok(None) };
        for input in &mut fragment.inputs {
            input.segments = input.filter.segments(&input.source.table).await?;
        }
        Ok(Some(fragment))
    }

    /// Like [`Self::of`], but over no segments, so that no manifest is read.
    pub(super) fn without_segments(aggregate: &Aggregate) -> Result<Option<Self>> {
        let Some(trace) = Trace::of(&aggregate.input) else { return Ok(None) };
        let grouping =
            trace.grouping(aggregate).filter(|own| own.measures.iter().all(is_mergeable));
        let Some(grouping) = grouping else { return Ok(None) };
        let (inputs, has_barrier) = (trace.inputs(), trace.has_barrier);
        let boundary =
            if trace.steps.is_empty() { SliceBoundary::Anywhere } else { SliceBoundary::Nowhere };
        let mut ops = FragmentOps { steps: trace.steps, grouping };
        let thresholds = thresholds::extract(&mut ops, inputs[0].def())?;
        let memory_limit = inputs[0].source.reader.memory().limit();
        Ok(Some(Self { inputs, ops, thresholds, boundary, has_barrier, memory_limit }))
    }

    /// The table that the steps start from.
    pub(super) fn main(&self) -> &Input {
        &self.inputs[0]
    }

    /// About how many rows of all its tables are in range.
    pub(super) fn rows(&self) -> usize {
        self.inputs.iter().map(Input::rows).sum()
    }

    /// The least that the aggregate needs of each series of the main table.
    pub(super) fn rows_needed(&self) -> RowsNeeded {
        let (def, FragmentOps { steps, grouping }) = (self.main().def(), &self.ops);
        let id = |name: &str| def.column(name).map(|column| column.id);
        let reads_only_key = |expr: &Expr| {
            let mut columns = expr.column_refs().into_iter();
            columns.all(|column| id(&column.name).is_some_and(|id| series_key(def).contains(&id)))
        };
        if !steps.is_empty() || !grouping.keys.iter().all(reads_only_key) {
            return RowsNeeded::All;
        }
        let mut needed = RowsNeeded::Any;
        for measure in &grouping.measures {
            let Expr::AggregateFunction(call) = measure else { return RowsNeeded::All };
            let (function, params) = (call.func.inner(), &call.params);
            let is_time =
                |arg: &Expr| arg.try_as_col().and_then(|own| id(&own.name)) == def.partition_by;
            let is_latest = match (function.downcast_ref(), function.name(), &params.args[..]) {
                (Some(ByTime::Last), _, [_, time]) | (_, "max", [time]) => is_time(time),
                _ => false,
            };
            let ignores_repeats =
                matches!(function.name(), "min" | "max") || function.is::<DistinctTags>();
            if is_latest && params.filter.is_none() {
                needed = RowsNeeded::Latest;
            } else if !(ignores_repeats && reads_only_key(measure)) {
                return RowsNeeded::All;
            }
        }
        needed
    }

    /// Whether the step is a window for which the rows of key groups are stored as they are needed.
    pub(super) fn is_in_stored_order(&self, step: &Step) -> bool {
        let Operation::Window { partition_by, order_by, .. } = &step.operation else {
            return false;
        };
        let def = self.main().def();
        let id = |column: &Expr| Some(def.column(&column.try_as_col()?.name)?.id);
        let ascending =
            |key: &SortKey| id(&key.expr).filter(|_| !key.descending && !key.nulls_first);
        let order: Option<Vec<_>> = order_by.iter().map(ascending).collect();
        matches!(self.boundary, SliceBoundary::BetweenKeyGroups(_))
            && self.ops.steps.first() == Some(step)
            && partition_by.iter().all(|key| id(key).is_some_and(|id| def.cluster_by.contains(&id)))
            && order.is_some_and(|order| def.order_by.starts_with(&order))
    }

    /// Whether `column` need not be decoded, because the layout of a segment's rows shows all that
    /// the steps learn from it: which rows form one key group, or which row comes first.
    pub(super) fn is_implied_by_layout(&self, column: &ColumnDef) -> bool {
        let (def, name) = (self.main().def(), ident(&column.name));
        let is_key = def.cluster_by.contains(&column.id);
        let reads = |expr: &&Expr| expr.column_refs().iter().any(|read| read.name == column.name);
        let is_implied_in = |step: &Step| {
            let as_key = step.group_keys().is_some_and(|keys| is_key && keys.contains(&name));
            let as_order = matches!(&step.operation, Operation::Window { order_by, functions, .. }
                if !is_key && order_by.iter().any(|key| key.expr == name)
                    && self.is_in_stored_order(step)
                    && !functions.iter().any(|function| function.reads_peers()));
            step.exprs().into_iter().filter(reads).count() == usize::from(as_key || as_order)
        };
        // -0 and 0 are one SQL group but two key groups.
        let mut key = def.columns.iter().filter(|column| def.cluster_by.contains(&column.id));
        matches!(self.boundary, SliceBoundary::BetweenKeyGroups(_))
            && !(is_key && key.any(|column| data_type(&column.column_type).is_floating()))
            && self.ops.steps.iter().all(is_implied_in)
            && !self
                .ops
                .grouping
                .exprs()
                .chain(&self.main().filter.conditions)
                .any(|expr| reads(&expr))
    }
}
