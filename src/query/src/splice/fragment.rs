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
use skein_base::types::data_type;
use skein_catalog::{ColumnDef, ColumnType, Segment};
use skein_functions::depends_only_on_utc_day;
use skein_storage::columnar::WindowOutput;
use skein_storage::scan::{ScanFilter, SegmentTable, TimeRange, expression_bytes, is_immutable};

use super::slice::{Cut, distinguishes_days};

/// A column that holds the start of the segment's day, under a name that SQL cannot give. Functions
/// of the day read it in place of the time, and so are evaluated once per segment.
pub(super) const MIDNIGHT: &str = "";

/// Inlining can double an expression at each projection.
const LARGEST_EXPRESSION: usize = 32 << 20;

pub(super) struct Fragment {
    pub(super) source: SegmentTable,
    pub(super) filter: ScanFilter,
    /// Those that the filter leaves.
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) cut: Cut,
    pub(super) steps: Steps,
}

/// What is done with the rows that pass the filter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Steps<E = Expr> {
    pub(super) regrouping: Option<Regrouping<E>>,
    /// Over the regrouping's outputs if there is one, else over the table's columns.
    pub(super) grouping: Grouping<E>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Grouping<E = Expr> {
    pub(super) keys: Vec<E>,
    pub(super) measures: Vec<E>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Regrouping<E = Expr> {
    pub(super) operation: Operation<E>,
    /// Its outputs, each named by its position.
    #[serde(with = "skein_base::types::portable_fields")]
    pub(super) fields: Vec<FieldRef>,
    /// Conditions on its outputs.
    pub(super) conditions: Vec<E>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Operation<E = Expr> {
    Aggregate(Grouping<E>),
    /// Partitioned and ordered by plain columns, upwards with NULLs last.
    Window {
        partition_by: Vec<E>,
        order_by: Vec<E>,
        outputs: Vec<WindowOutput<E>>,
    },
}

impl Fragment {
    pub(super) fn of(aggregate: &Aggregate) -> Option<Self> {
        let rows = Rows::of(&aggregate.input)?;
        let grouping = rows.grouping(aggregate)?;
        let (filter, segments) = rows.pruned();
        let (cut, regrouping) = rows.regrouping.unzip();
        let mut steps = Steps { regrouping, grouping };
        steps.drop_unread_outputs();
        Some(Self {
            source: rows.source,
            filter,
            segments,
            cut: cut.unwrap_or(Cut::Anywhere),
            steps,
        })
    }

    /// The stored columns that it reads.
    pub(super) fn columns(&self) -> Vec<ColumnDef> {
        self.source.columns_of(self.inputs())
    }

    /// Whether a window finds the rows of one segment in its order.
    pub(super) fn is_in_stored_order(&self) -> bool {
        let Some(Operation::Window { partition_by, order_by, .. }) = self.steps.operation() else {
            return false;
        };
        let def = &self.source.table.def;
        let ids = |columns: &[Expr]| -> Option<Vec<_>> {
            columns.iter().map(|column| Some(def.column(&column.try_as_col()?.name)?.id)).collect()
        };
        ids(partition_by).is_some_and(|ids| ids.iter().all(|id| def.cluster_by.contains(id)))
            && ids(order_by).is_some_and(|ids| def.order_by.starts_with(&ids))
    }

    /// Whether all that the regrouping learns from `column` is shown by where a segment's rows
    /// lie: that they are of one cluster, or which comes first.
    pub(super) fn is_shown_by_layout(&self, column: &ColumnDef) -> bool {
        let (Cut::BetweenKeyGroups(_), Some(regrouping)) = (&self.cut, &self.steps.regrouping)
        else {
            return false;
        };
        let (def, name) = (&self.source.table.def, ident(&column.name));
        let key = || def.columns.iter().filter(|column| def.cluster_by.contains(&column.id));
        // -0 and 0 are one group and two clusters.
        let is_key = key().contains(column)
            && !key().any(|column| data_type(&column.column_type).is_floating());
        let is_shown = match &regrouping.operation {
            Operation::Aggregate(inner) => {
                let mut keys = inner.keys.iter().zip(&regrouping.fields);
                let is_unread = |field: &FieldRef| readers(self.steps.outputs(), field.name()) == 0;
                is_key && keys.any(|(key, field)| *key == name && is_unread(field))
            }
            Operation::Window { partition_by, order_by, .. } => {
                match partition_by.contains(&name) {
                    true => is_key,
                    false => order_by.contains(&name) && self.is_in_stored_order(),
                }
            }
        };
        is_shown && readers(self.inputs(), &column.name) == 1
    }

    fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.filter.conditions.iter().chain(self.steps.inputs())
    }
}

/// How many of `exprs` read the column.
fn readers<'a>(exprs: impl Iterator<Item = &'a Expr>, column: &str) -> usize {
    exprs.filter(|expr| expr.column_refs().iter().any(|read| read.name == column)).count()
}

impl Steps {
    fn operation(&self) -> Option<&Operation> {
        self.regrouping.as_ref().map(|regrouping| &regrouping.operation)
    }

    /// The expressions over the table's columns.
    fn inputs(&self) -> Vec<&Expr> {
        match self.operation() {
            None => self.grouping.exprs().collect(),
            Some(Operation::Aggregate(inner)) => inner.exprs().collect(),
            Some(Operation::Window { partition_by, order_by, outputs }) => {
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

    /// A window passes on all its input's columns, and copying one that nothing reads is waste.
    fn drop_unread_outputs(&mut self) {
        let read: Vec<String> =
            self.outputs().flat_map(Expr::column_refs).map(|c| c.name.clone()).collect();
        if let Some(Regrouping { operation: Operation::Window { outputs, .. }, fields, .. }) =
            &mut self.regrouping
        {
            let all = fields.drain(..).zip(outputs.drain(..));
            (*fields, *outputs) = all.filter(|(field, _)| read.contains(field.name())).unzip();
        }
    }
}

impl Grouping {
    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().chain(&self.measures)
    }
}

/// The rows that a plan node yields, traced back to a table.
struct Rows {
    source: SegmentTable,
    conjuncts: Vec<Expr>,
    regrouping: Option<(Cut, Regrouping)>,
    /// Each of the node's columns, over the regrouping's outputs or else the table's columns.
    columns: Vec<Expr>,
}

impl Rows {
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
                columns: scan
                    .projected_schema
                    .fields()
                    .iter()
                    .map(|field| ident(field.name()))
                    .collect(),
            }),
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Projection(projection) => {
                let rows = Self::of(&projection.input)?;
                Some(Self {
                    columns: rows.inline(&projection.expr, projection.input.schema())?,
                    ..rows
                })
            }
            LogicalPlan::Filter(filter) => {
                let mut rows = Self::of(&filter.input)?;
                let conjuncts =
                    rows.inline(split_conjunction(&filter.predicate), filter.input.schema())?;
                match &mut rows.regrouping {
                    Some((_, regrouping)) => regrouping.conditions.extend(conjuncts),
                    None => rows.conjuncts.extend(conjuncts),
                }
                Some(rows)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let rows = Self::of(&aggregate.input).filter(|rows| rows.regrouping.is_none())?;
                let grouping = rows.grouping(aggregate)?;
                let cut = rows
                    .cut_between_key_groups(&grouping.keys)
                    .or_else(|| rows.cut_between_days(&grouping.keys))?;
                Some(rows.regrouped(cut, Operation::Aggregate(grouping), plan.schema()))
            }
            LogicalPlan::Window(window) => {
                let rows = Self::of(&window.input).filter(|rows| rows.regrouping.is_none())?;
                let (cut, operation) = rows.window(window)?;
                Some(rows.regrouped(cut, operation, plan.schema()))
            }
            _ => None,
        }
    }

    /// Rewrites expressions over `schema`, this node's, in terms of what its columns are.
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
            (is_immutable(&inlined) && expression_bytes(&inlined) < LARGEST_EXPRESSION)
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
            keys: keys.into_iter().map(|key| self.by_midnight(key)).collect::<Option<_>>()?,
            measures,
        })
    }

    /// Has functions of the day read [`MIDNIGHT`].
    fn by_midnight(&self, key: Expr) -> Option<Expr> {
        let time = TimeRange::column(&self.source.table.def).filter(|_| self.regrouping.is_none());
        let Some(time) = time.map(|time| ident(&time.name)) else { return Some(key) };
        let rewritten = key.transform_up(|expr| match expr {
            Expr::ScalarFunction(mut call) if depends_only_on_utc_day(&call) => {
                call.args
                    .iter_mut()
                    .filter(|arg| **arg == time)
                    .for_each(|arg| *arg = ident(MIDNIGHT));
                Ok(Transformed::yes(Expr::ScalarFunction(call)))
            }
            other => Ok(Transformed::no(other)),
        });
        Some(rewritten.ok()?.data)
    }

    fn window(&self, window: &Window) -> Option<(Cut, Operation)> {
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
        let cut = self
            .cut_between_key_groups(&partition_by)
            .filter(|_| partition_by.iter().chain(&order_by).all(is_plain))?;
        Some((cut, Operation::Window { partition_by, order_by, outputs }))
    }

    /// Groups that lie within clusters.
    fn cut_between_key_groups(&self, keys: &[Expr]) -> Option<Cut> {
        let def = &self.source.table.def;
        let is_key =
            |&id| def.position(id).is_some_and(|at| keys.contains(&ident(&def.columns[at].name)));
        let time = TimeRange::column(def)?;
        (!def.cluster_by.is_empty() && def.cluster_by.iter().all(is_key))
            .then(|| Cut::BetweenKeyGroups(time.clone()))
    }

    /// Groups that lie within days.
    fn cut_between_days(&self, keys: &[Expr]) -> Option<Cut> {
        let (_, segments) = self.pruned();
        keys.iter()
            .any(|key| distinguishes_days(key, &self.source, &segments))
            .then_some(Cut::BetweenDays)
    }

    fn regrouped(self, cut: Cut, operation: Operation, schema: &DFSchema) -> Self {
        let fields = schema.fields().iter().enumerate();
        let fields =
            fields.map(|(at, field)| Arc::new(field.as_ref().clone().with_name(format!("#{at}"))));
        let fields: Vec<FieldRef> = fields.collect();
        let columns = fields.iter().map(|field| ident(field.name())).collect();
        Self {
            regrouping: Some((cut, Regrouping { operation, fields, conditions: Vec::new() })),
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
