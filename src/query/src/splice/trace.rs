//! Traces the rows of a logical plan back to tables, as the steps of a fragment.
//!
//! This only tells whether the operators can run on frames. Whether the rows can be divided so that
//! they give the right result is for `division` to say.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::expr::{self, AggregateFunction, WindowFunctionDefinition};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, LogicalPlan, Operator, Window, WindowFrameBound,
    WindowFrameUnits, cast, ident,
};
use itertools::Itertools;
use skein_base::exec::SecurityBarrier;
use skein_storage::columnar::{JoinKind, WindowFunction, is_exact_key};
use skein_storage::scan::{SegmentTable, expression_bytes, is_immutable};

use super::aggregate_filter::unguard_arguments;
use super::input::Input;
use super::ops::{Grouping, Operation, RightSide, SortKey, Step, internal_name};

/// Bounds an inlined expression, since inlining can double its size at each projection.
const MAX_EXPRESSION_BYTES: usize = 32 << 20;

/// The rows that a plan node yields.
pub(super) struct Trace {
    /// Each table with its conditions. The steps start from the first.
    tables: Vec<(SegmentTable, Vec<Expr>)>,
    pub(super) steps: Vec<Step>,
    /// Each of the node's columns, over the outputs of the steps.
    columns: Vec<Expr>,
    pub(super) has_barrier: bool,
}

impl Trace {
    pub(super) fn of(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                let conjunct =
                    |filter: &Expr| unnormalize_col(filter.clone().unalias_nested().data);
                let conjuncts = scan.filters.iter().map(conjunct).collect();
                let source = SegmentTable::of(scan).filter(|source| !source.has_row_ids())?;
                let columns =
                    scan.projected_schema.fields().iter().map(|field| ident(field.name()));
                let tables = vec![(source.clone(), conjuncts)];
                Some(Self {
                    tables,
                    steps: Vec::new(),
                    columns: columns.collect(),
                    has_barrier: false,
                })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            // The binder gives whatever depends on a subquery's order its own copy of the keys.
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => Self::of(&sort.input),
            LogicalPlan::Projection(projection) => {
                let input = Self::of(&projection.input)?;
                let columns = input.inline(&projection.expr, projection.input.schema())?;
                Some(Self { columns, ..input })
            }
            LogicalPlan::Filter(filter) => {
                Self::of(&filter.input)?.filtered(&filter.predicate, filter.input.schema())
            }
            LogicalPlan::Aggregate(aggregate) => Self::of(&aggregate.input)?.aggregated(aggregate),
            LogicalPlan::Window(window) => Self::of(&window.input)?.windowed(window),
            LogicalPlan::Join(join) => Self::joined(join),
            // The conditions stay in order, so those above it see only the view's rows.
            _ => Some(Self { has_barrier: true, ..Self::of(&SecurityBarrier::of(plan)?.input)? }),
        }
    }

    pub(super) fn inputs(&self) -> Vec<Input> {
        self.tables
            .iter()
            .map(|(source, conjuncts)| Input::new(source.clone(), conjuncts.clone()))
            .collect()
    }

    /// Rewrites `exprs`, which are over this node's `schema`, by substituting the definition of
    /// each column. `None` if a result is not immutable, or is too large.
    pub(super) fn inline<'a>(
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

    /// The keys and calls of an aggregate over these rows, unless it has grouping sets.
    pub(super) fn grouping(&self, aggregate: &Aggregate) -> Option<Grouping> {
        let schema = aggregate.input.schema();
        let keys = self.inline(&aggregate.group_expr, schema)?;
        let has_sets = keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
        let mut measures = self.inline(&aggregate.aggr_expr, schema)?;
        measures.iter_mut().for_each(unguard_arguments);
        Some(Grouping { keys, measures }).filter(|_| !has_sets)
    }

    /// Whether `column`, which is inlined, is one of the first table's that no row has NULL in.
    pub(super) fn is_never_null(&self, column: &Expr) -> bool {
        let (source, conjuncts) = &self.tables[0];
        let stored = column.try_as_col().and_then(|column| source.table.def.column(&column.name));
        stored.is_some_and(|stored| {
            stored.not_null
                || conjuncts.contains(&column.clone().is_not_null())
                || source.table.has_no_nulls(stored.id)
        })
    }

    fn filtered(mut self, predicate: &Expr, schema: &DFSchema) -> Option<Self> {
        let conjuncts = self.inline(split_conjunction(predicate), schema)?;
        if self.steps.is_empty() {
            self.tables[0].1.extend(conjuncts);
        } else {
            let step =
                |condition| Step { operation: Operation::Filter(condition), fields: Vec::new() };
            self.steps.extend(conjuncts.into_iter().map(step));
        }
        Some(self)
    }

    fn aggregated(mut self, aggregate: &Aggregate) -> Option<Self> {
        let grouping = self.grouping(aggregate)?;
        let is_supported = |measure| is_mergeable(measure) || is_first_value(measure);
        if grouping.keys.is_empty() || !grouping.measures.iter().all(is_supported) {
            return None;
        }
        let mut fields = self.new_fields(aggregate.schema.fields());
        for (at, key) in grouping.keys.iter().enumerate() {
            if let Some(column) = key.try_as_col().filter(|_| !grouping.keys[..at].contains(key)) {
                fields[at] = Arc::new(fields[at].as_ref().clone().with_name(&column.name));
            }
        }
        self.columns = self.push(Operation::Aggregate(grouping), fields);
        Some(self)
    }

    fn windowed(mut self, window: &Window) -> Option<Self> {
        let schema = window.input.schema();
        let calls = self.inline(&window.window_expr, schema)?.into_iter().map(|call| match call {
            Expr::WindowFunction(call) => Some(call),
            _ => None,
        });
        let calls: Vec<_> = calls.collect::<Option<_>>()?;
        let fields = self.new_fields(&window.schema.fields()[schema.fields().len()..]);
        let functions = calls.iter().zip(&fields).map(|(call, field)| window_function(call, field));
        let functions = functions.collect::<Option<_>>()?;
        let layouts = calls.iter().map(|call| (&call.params.partition_by, &call.params.order_by));
        let (partition_by, order_by) = layouts.dedup().exactly_one().ok()?;
        let order_by = order_by.iter().map(|key| SortKey {
            expr: key.expr.clone(),
            descending: !key.asc,
            nulls_first: key.nulls_first,
        });
        let (partition_by, order_by) = (partition_by.clone(), order_by.collect());
        let outputs = self.push(Operation::Window { partition_by, order_by, functions }, fields);
        self.columns.extend(outputs);
        Some(self)
    }

    fn joined(join: &Join) -> Option<Self> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().map(|(a, b)| (a, b)).unzip();
        let mut left = JoinInput::of(&join.left, left_keys)?;
        let mut right = JoinInput::of(&join.right, right_keys)?;
        let (kind, is_swapped) = match join.join_type {
            JoinType::Inner => {
                let rank =
                    |side: &JoinInput| (side.trace.is_unique_by(&side.keys), !side.trace.rows());
                (JoinKind::Inner, rank(&left) > rank(&right))
            }
            JoinType::Left | JoinType::Right => (JoinKind::Left, join.join_type == JoinType::Right),
            JoinType::LeftSemi | JoinType::RightSemi => {
                (JoinKind::Semi, join.join_type == JoinType::RightSemi)
            }
            JoinType::LeftAnti | JoinType::RightAnti => {
                (JoinKind::Anti, join.join_type == JoinType::RightAnti)
            }
            _ => return None,
        };
        // Without NULLs, `NOT IN` is a plain anti-join.
        let has_no_nulls =
            |side: &JoinInput| side.keys.iter().all(|key| side.trace.is_never_null(key));
        if join.on.is_empty()
            || left.types != right.types
            || join.filter.is_some() && kind != JoinKind::Inner
            || join.null_aware && !(has_no_nulls(&left) && has_no_nulls(&right))
        {
            return None;
        }
        if is_swapped {
            std::mem::swap(&mut left, &mut right);
        }
        let matches_null = join.null_equality == NullEquality::NullEqualsNull;
        let (mut joined, outputs) = left.trace.join(kind, left.keys, right, matches_null);
        let at = if is_swapped { 0 } else { joined.columns.len() };
        joined.columns.splice(at..at, outputs);
        match &join.filter {
            Some(predicate) => joined.filtered(predicate, &join.schema),
            None => Some(joined),
        }
    }

    /// Adds a join, and returns the right side's columns too.
    fn join(
        mut self,
        kind: JoinKind,
        keys: Vec<Expr>,
        right: JoinInput,
        matches_null: bool,
    ) -> (Self, Vec<Expr>) {
        let has_outputs = matches!(kind, JoinKind::Inner | JoinKind::Left);
        let may_repeat = has_outputs && !right.trace.is_unique_by(&right.keys);
        let Self { tables, mut steps, columns, has_barrier } = right.trace;
        let (values, fields) = match has_outputs {
            true => (columns, self.new_fields(right.plan.schema().fields())),
            false => Default::default(),
        };
        // The right side's key is the left side's, by which later steps can be told to group.
        let same_as = |value: &Expr| {
            let at = right.keys.iter().position(|key| key == value && kind == JoinKind::Inner)?;
            Some(keys[at].clone())
        };
        let same_as = values.iter().map(same_as).collect_vec();

        let input = self.tables.len();
        shift_inputs(&mut steps, input);
        self.tables.extend(tables);
        self.has_barrier |= has_barrier;
        let right = Box::new(RightSide {
            input,
            steps,
            keys: right.keys,
            values,
            matches_null,
            may_repeat,
        });
        let outputs = self.push(Operation::Join { kind, keys, right }, fields);
        (self, same_as.into_iter().zip(outputs).map(|(key, own)| key.unwrap_or(own)).collect())
    }

    /// Fields like these for the next step's outputs.
    fn new_fields(&self, like: &[FieldRef]) -> Vec<FieldRef> {
        let field = |(at, field): (usize, &FieldRef)| {
            let name = internal_name(format_args!("{}.{at}", self.steps.len()));
            Arc::new(field.as_ref().clone().with_name(name).with_nullable(true))
        };
        like.iter().enumerate().map(field).collect()
    }

    /// Adds a step, and returns its outputs.
    fn push(&mut self, operation: Operation, fields: Vec<FieldRef>) -> Vec<Expr> {
        let step = self.steps.push_mut(Step { operation, fields });
        step.fields.iter().map(|field| ident(field.name())).collect()
    }

    fn rows(&self) -> u64 {
        self.tables[0].0.table.totals().rows
    }

    /// Whether the plan shows that no two rows agree in all of `keys`. No step repeats a row.
    fn is_unique_by(&self, keys: &[Expr]) -> bool {
        let is_key = |name: &str| keys.contains(&ident(name));
        for (at, step) in self.steps.iter().enumerate().rev() {
            match &step.operation {
                Operation::Aggregate(grouping) => {
                    return step.fields[..grouping.keys.len()].iter().all(|key| is_key(key.name()));
                }
                Operation::Window { partition_by, functions, .. }
                    if partition_by.iter().all(|key| keys.contains(key)) =>
                {
                    let outputs = functions.iter().zip(&step.fields);
                    let mut numbers = outputs.filter(|(f, _)| **f == WindowFunction::RowNumber);
                    if numbers.any(|(_, number)| {
                        self.steps[at..].iter().any(|later| fixes(later, number))
                    }) {
                        return true;
                    }
                }
                _ => {}
            }
        }
        let def = &self.tables[0].0.table.def;
        let mut key = def.columns.iter().filter(|column| def.primary_key.contains(&column.id));
        !def.primary_key.is_empty() && key.all(|column| is_key(&column.name))
    }
}

/// One side of a logical join.
struct JoinInput<'a> {
    plan: &'a LogicalPlan,
    trace: Trace,
    keys: Vec<Expr>,
    types: Vec<DataType>,
}

impl<'a> JoinInput<'a> {
    fn of(plan: &'a LogicalPlan, keys: Vec<&Expr>) -> Option<Self> {
        let types = keys.iter().map(|key| key.get_type(plan.schema()).ok().filter(is_exact_key));
        let (types, trace) = (types.collect::<Option<_>>()?, Trace::of(plan)?);
        Some(Self { plan, keys: trace.inline(keys, plan.schema())?, trace, types })
    }
}

fn shift_inputs(steps: &mut [Step], by: usize) {
    for step in steps {
        if let Operation::Join { right, .. } = &mut step.operation {
            right.input += by;
            shift_inputs(&mut right.steps, by);
        }
    }
}

/// Whether the step is a filter `column = constant`.
fn fixes(step: &Step, column: &FieldRef) -> bool {
    matches!(&step.operation, Operation::Filter(Expr::BinaryExpr(test))
        if test.op == Operator::Eq && *test.left == ident(column.name()) && test.right.as_literal().is_some())
}

/// Whether an aggregate's result is the same however its rows are divided and ordered.
pub(super) fn is_mergeable(measure: &Expr) -> bool {
    let Expr::AggregateFunction(call) = measure else { return false };
    call.params.order_by.is_empty() && skein_functions::is_mergeable(&call.func)
}

pub(super) fn is_first_value(measure: &Expr) -> bool {
    matches!(measure, Expr::AggregateFunction(call)
        if call.func.name() == "first_value" && call.params.null_treatment.is_none())
}

fn window_function(call: &expr::WindowFunction, output: &FieldRef) -> Option<WindowFunction<Expr>> {
    let (params, frame) = (&call.params, &call.params.window_frame);
    let is_from_start = frame.start_bound.is_unbounded();
    let is_to_row = frame.end_bound == WindowFrameBound::CurrentRow;
    let peers = frame.units != WindowFrameUnits::Rows;
    let is_to_end =
        frame.end_bound.is_unbounded() || is_to_row && peers && params.order_by.is_empty();
    let distance = |expr: &Expr| match expr.as_literal()? {
        ScalarValue::Int32(rows) => rows.map(i64::from),
        ScalarValue::Int64(rows) => rows.filter(|&rows| rows != i64::MIN),
        _ => None,
    };
    if params.null_treatment.is_some() || params.distinct {
        return None;
    }
    if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun
        && is_from_start
        && is_to_end
    {
        let (args, filter) = (params.args.clone(), params.filter.clone());
        let total = AggregateFunction::new_udf(function.clone(), args, false, filter, vec![], None);
        return Some(Expr::AggregateFunction(total))
            .filter(is_mergeable)
            .map(WindowFunction::Total);
    }
    let is_running = is_from_start && is_to_row && *output.data_type() == DataType::Int64;
    Some(match (call.fun.name(), params.args.as_slice()) {
        _ if params.filter.is_some() => return None,
        ("row_number", []) => WindowFunction::RowNumber,
        ("rank", []) => WindowFunction::Rank,
        ("dense_rank", []) => WindowFunction::DenseRank,
        ("lag", [value]) => WindowFunction::Shifted(value.clone(), 1),
        ("lead", [value]) => WindowFunction::Shifted(value.clone(), -1),
        ("lag", [value, rows]) => WindowFunction::Shifted(value.clone(), distance(rows)?),
        ("lead", [value, rows]) => WindowFunction::Shifted(value.clone(), -distance(rows)?),
        ("first_value", [value]) if is_from_start && (is_to_row || is_to_end) => {
            WindowFunction::FirstValue(value.clone())
        }
        ("sum", [value]) if is_running => {
            WindowFunction::RunningSum { value: value.clone(), peers }
        }
        ("count", [value]) if is_running => {
            let value = cast(value.clone().is_not_null(), DataType::Int64);
            WindowFunction::RunningSum { value, peers }
        }
        _ => return None,
    })
}
