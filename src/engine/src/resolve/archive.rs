//! The query of a materialized view that keeps the groups of expired days.
//!
//! Its aggregate is split in two. The first half gives plain values that can be added up again, which
//! are also what the view's *archive*, an ordinary table, holds for each expired day:
//!
//! ```text
//! Aggregate: by page: count(*), avg(ms)         Aggregate: by key_1: sum(count_1), sum(sum_2) / sum(count_3)
//!   TableScan: hits                       =>      Union
//!                                                   Aggregate: by page: count(*), sum(ms), count(ms)
//!                                                     TableScan: hits
//!                                                   TableScan: the archive
//! ```
//!
//! The archive's columns are stored format, which `docs/materialized-views.md` describes. They are
//! matched by name and type, so a query that no longer gives them fails and is never misread.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions::core::expr_fn::{coalesce, nullif};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident,
    lit, when,
};
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::{ColumnType, ObjectName, Retention, Snapshot, TableDef, ViewDef};
use skein_planner::binder::{Binder, Typed};
use skein_storage::scan::SegmentTable;

use super::table_def::column_type;
use crate::environment::Environment;

fn refusal(reason: impl std::fmt::Display) -> Error {
    error!(FeatureNotSupported, "the view cannot keep the groups of expired days: {reason}")
}

/// The archive that a view needs to have a retention period.
pub(crate) fn define_archive(
    environment: &Arc<Environment>,
    view: &ViewDef,
    retention: Retention,
) -> Result<Arc<TableDef>> {
    let relations = view.depends_on.iter().filter(|name| matches!(name, ObjectName::Relation(_)));
    let source = match relations.exactly_one() {
        Ok(ObjectName::Relation(name)) => environment.snapshot.table(name),
        _ => None,
    };
    let source = &source.ok_or_else(|| refusal("it must read one table, and no view"))?.def;
    // The view outlasts the table's retention, and has a say in which rows the table takes.
    environment
        .rights()
        .require_owner(&ObjectName::Relation(source.name.clone()), &source.owner)?;
    if source.partition_by.is_none() {
        return Err(refusal("its table has no days, as it lacks PARTITION BY RANGE"));
    }
    let mut archive = TableDef::new(view.name.clone(), &view.owner);
    (archive.archive_of, archive.retention) = (Some(source.id), Some(retention));
    let day = archive.add_column("day", ColumnType::Date);
    day.not_null = true;
    archive.partition_by = Some(day.id);

    let draft = ViewDef { archive: Some(archive.clone().into()), ..view.clone() };
    if let Some(rows) = environment.materialized(&draft)?.0.archived {
        for (name, ty) in stored_columns(&rows)? {
            archive.add_column(name, ty);
        }
    }
    Ok(archive.into())
}

/// Fails if a view keeps groups that were computed with this function, directly or through others.
pub(crate) fn require_no_archive_on(snapshot: &Snapshot, function: &ObjectName) -> Result<()> {
    let (mut pending, mut seen) = (vec![function.clone()], HashSet::new());
    while let Some(used) = pending.pop() {
        let definitions = snapshot.definitions().map(|(_, definition)| definition);
        for user in definitions.filter(|other| other.depends_on().contains(&used)) {
            let name = user.name();
            if user.stored_table().is_some_and(|table| table.archive_of.is_some()) {
                bail!(
                    DependentObjectsStillExist,
                    "cannot replace {function} because {name} keeps groups that it has computed"
                );
            }
            pending.extend(seen.insert(name.clone()).then_some(name));
        }
    }
    Ok(())
}

fn stored_columns(rows: &LogicalPlan) -> Result<Vec<(String, ColumnType)>> {
    let fields = rows.schema().fields().iter();
    fields
        .map(|own| Ok((own.name().clone(), column_type(PgType::of(own)).map_err(refusal)?)))
        .collect()
}

/// A view's `body` with the rows of its `archive` added in, and the query that gives such rows. The
/// archive is `None` while it is being defined.
pub(super) fn with_archive(
    body: LogicalPlan,
    archive: Option<SegmentTable>,
    binder: &Binder,
) -> Result<(LogicalPlan, LogicalPlan)> {
    let aggregate = only_aggregate(&body)?;
    let mut split = Split { binder, keys: Vec::new(), calls: Vec::new(), merges: Vec::new() };
    let keys = aggregate.group_expr.iter().map(|key| split.key("key", key.clone().unalias()));
    let keys = keys.collect_vec();
    let calls = aggregate.aggr_expr.iter().map(|call| split.call(call.clone().unalias()));
    let results = [keys.clone(), calls.collect::<Result<_>>()?].concat();

    let partial = split.partial(aggregate.input.clone())?;
    let mut rows = LogicalPlanBuilder::from(partial.clone());
    if let Some(archive) = archive {
        rows = rows.union(archive_rows(archive, &partial, binder)?)?;
    }
    let merges = split.merges.into_iter().enumerate().map(|(at, call)| call.alias(merged_name(at)));
    let merged = rows.aggregate(keys, merges)?;
    let outputs =
        results.into_iter().zip(aggregate.schema.iter()).map(|(result, (table, field))| {
            Ok(result
                .cast_to(field.data_type(), merged.schema())?
                .alias_qualified(table.cloned(), field.name()))
        });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let whole = merged.project(outputs)?.build()?;

    let body = body.transform_down(|node| {
        Ok(match node {
            LogicalPlan::Aggregate(_) if node == LogicalPlan::Aggregate(aggregate.clone()) => {
                Transformed::new(whole.clone(), true, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(node),
        })
    })?;
    Ok((body.data, partial))
}

/// The aggregate that all the plan's rows go through, with only filters and expressions below it.
fn only_aggregate(body: &LogicalPlan) -> Result<Aggregate> {
    let (mut lowest, mut scans) = (None, 0);
    body.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Aggregate(aggregate) => lowest = Some(aggregate.clone()),
            LogicalPlan::TableScan(_) => scans += 1,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            }
            _ => lowest = None,
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_plain = |key: &Expr| !matches!(key, Expr::GroupingSet(_));
    lowest.filter(|aggregate| scans == 1 && aggregate.group_expr.iter().all(is_plain)).ok_or_else(
        || refusal("it must read its table once, through filters and expressions into a GROUP BY"),
    )
}

/// The archive's rows, with the columns of `partial`.
fn archive_rows(
    archive: SegmentTable,
    partial: &LogicalPlan,
    binder: &Binder,
) -> Result<LogicalPlan> {
    let def = archive.table.def.clone();
    let stored = def.columns[1..].iter().map(|own| (own.name.clone(), own.column_type.clone()));
    if !stored.eq(stored_columns(partial)?) {
        bail!(
            ObjectNotInPrerequisiteState,
            "the query of materialized view {} no longer gives the groups that it has kept",
            def.name
        );
    }
    let scan = binder.scan(&def.name.name, Arc::new(archive))?;
    let columns = scan.values().into_iter().skip(1).zip(partial.schema().fields());
    let columns = columns.map(|(value, field)| {
        Ok(value.expr.cast_to(field.data_type(), scan.plan.schema())?.alias(field.name()))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(LogicalPlanBuilder::from(scan.plan).project(columns)?.build()?)
}

/// The two halves of an aggregate.
struct Split<'a> {
    binder: &'a Binder<'a>,
    /// The archive's columns that rows are grouped by, with their names.
    keys: Vec<(String, Expr)>,
    /// Its other columns.
    calls: Vec<StoredCall>,
    /// The calls of the second half, over the archive's columns.
    merges: Vec<Expr>,
}

struct StoredCall {
    name: String,
    call: Expr,
    /// The value that is stored, given the call's result under `name`.
    value: Expr,
}

impl Split<'_> {
    fn key(&mut self, kind: &str, key: Expr) -> Expr {
        if let Some((name, _)) = self.keys.iter().find(|(_, known)| *known == key) {
            return ident(name);
        }
        ident(&self.keys.push_mut((format!("{kind}_{}", self.keys.len() + 1), key)).0)
    }

    /// Splits one call, and returns its result over the second half.
    fn call(&mut self, call: Expr) -> Result<Expr> {
        let Expr::AggregateFunction(call) = call else { return Err(refusal(call)) };
        let AggregateFunction { func, params } = &call;
        let name = func.name();
        let argument = match &params.args[..] {
            [_, time] if matches!(name, "first" | "last") && !params.distinct => {
                return Ok(self.by_time(call.clone(), time.clone()));
            }
            [argument] if params.order_by.is_empty() => argument.clone(),
            _ => return Err(unsupported(name)),
        };
        let with = |func: Arc<AggregateUDF>| AggregateFunction { func, params: params.clone() };
        Ok(match name {
            // Each distinct value is a key of the archive.
            "count" | "sum" | "avg" if params.distinct => {
                let value = match &params.filter {
                    Some(filter) => when(Expr::clone(filter), argument).end()?,
                    None => argument,
                };
                let values = vec![self.key("distinct", value)];
                let call =
                    AggregateFunction::new_udf(func.clone(), values, true, None, vec![], None);
                self.merge(Expr::AggregateFunction(call))
            }
            "count" => self.count(call),
            "avg" => {
                let sum =
                    skein_functions::float_statistic("sum", 1).ok_or_else(|| unsupported(name))?;
                let (sum, count) = (self.again(with(sum)), self.count(with(count_udaf())));
                sum / cast(nullif(count, lit(0_i64)), DataType::Float64)
            }
            "min" | "max" => match &argument {
                Expr::ScalarFunction(rank) if rank.name() == "ranked float" => {
                    self.of_floats(call)?
                }
                Expr::ScalarFunction(rank) if rank.name() == "ranked interval" => {
                    return Err(unsupported(&format!("{name} of intervals")));
                }
                _ => self.again(call),
            },
            "sum" | "bool_and" | "bool_or" | "bit_and" | "bit_or" => self.again(call),
            _ => return Err(unsupported(name)),
        })
    }

    /// Stores a call's result, and returns that column.
    fn store(&mut self, call: AggregateFunction) -> Expr {
        let name = format!("{}_{}", call.func.name(), self.calls.len() + 1);
        let (call, value) = (Expr::AggregateFunction(call), ident(&name));
        self.calls.push_mut(StoredCall { name, call, value }).value.clone()
    }

    fn merge(&mut self, call: Expr) -> Expr {
        self.merges.push(call);
        ident(merged_name(self.merges.len() - 1))
    }

    /// A call whose results are merged by the same function.
    fn again(&mut self, call: AggregateFunction) -> Expr {
        let (function, stored) = (call.func.clone(), self.store(call));
        self.merge(function.call(vec![stored]))
    }

    fn count(&mut self, call: AggregateFunction) -> Expr {
        let stored = self.store(call);
        coalesce(vec![self.merge(sum_udaf().call(vec![stored])), lit(0_i64)])
    }

    /// `first` or `last`. The archive also has the time of the row that it picks.
    fn by_time(&mut self, call: AggregateFunction, time: Expr) -> Expr {
        let mut of_time = call.clone();
        of_time.params.args[0] = time;
        let (function, stored) = (call.func.clone(), vec![self.store(call), self.store(of_time)]);
        self.merge(function.call(stored))
    }

    /// `min` or `max`, which compares floats by their ranks. The archive has the floats.
    fn of_floats(&mut self, call: AggregateFunction) -> Result<Expr> {
        let (function, stored) = (call.func.clone(), self.store(call));
        let convert = |name, ty| {
            Ok::<_, Error>(
                self.binder.builtin(name, vec![Typed { expr: stored.clone(), ty }])?.expr,
            )
        };
        let (float, rank) =
            (convert("unranked float", PgType::Int8)?, convert("ranked float", PgType::Float8)?);
        self.calls.last_mut().into_iter().for_each(|own| own.value = float.clone());
        Ok(self.merge(function.call(vec![rank])))
    }

    /// The first half, over `input`.
    fn partial(&self, input: Arc<LogicalPlan>) -> Result<LogicalPlan> {
        let keys = self.keys.iter().map(|(name, key)| key.clone().alias(name));
        let calls = self.calls.iter().map(|own| own.call.clone().alias(&own.name));
        let groups = Aggregate::try_new(input, keys.collect(), calls.collect())?;
        let values = self.calls.iter().map(|own| own.value.clone().alias(&own.name));
        let columns = self.keys.iter().map(|(name, _)| ident(name)).chain(values);
        Ok(LogicalPlanBuilder::from(LogicalPlan::Aggregate(groups)).project(columns)?.build()?)
    }
}

fn merged_name(position: usize) -> String {
    format!("merged_{position}")
}

fn unsupported(function: &str) -> Error {
    refusal(format_args!(
        "{function} cannot be stored as a plain value; counts, sums, averages, min, max, first and last can"
    ))
}
