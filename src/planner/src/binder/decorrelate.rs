//! Correlated subqueries and LATERAL, as joins.
//!
//! DataFusion decorrelates only a few plan shapes. The method here works for any, after Neumann and
//! Kemper, "Unnesting Arbitrary Queries" (2015). The *domain* is the distinct values of the outer
//! columns that the subquery reads. It is joined in at the bottom of the subquery and passed to the
//! top, as an extra key of every grouping, window and limit on the way. The subquery is then
//! evaluated for every outer row at once, and an ordinary join gives each row its result:
//!
//! ```text
//! SELECT (SELECT max(v) FROM u WHERE u.id < t.id) FROM t
//!
//! t LEFT JOIN (SELECT d.id, max(v) FROM (SELECT DISTINCT id FROM t) d, u
//!              WHERE u.id < d.id GROUP BY d.id) USING (id)
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::coalesce;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder, RecursiveQuery,
    SkipType, Window, lit,
};
use skein_base::error::{Result, bail, error};
use skein_base::exec::ProjectSet;
use skein_functions::row_key;

use super::context::RELATION_COST;
use super::grouping::alias_as;
use super::set_operation::union_of;
use super::{Binder, nodes};

/// The columns of enclosing queries that a plan reads.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut columns = Vec::new();
    each_expression(plan, &mut |expr| {
        if let Expr::OuterReferenceColumn(_, column) = expr
            && !columns.contains(column)
        {
            columns.push(column.clone());
        }
    });
    columns
}

fn each_expression(plan: &LogicalPlan, visitor: &mut dyn FnMut(&Expr)) {
    let _never_fails = plan.apply(|node| {
        node.apply_expressions(|expr| {
            nodes::visit(expr, &mut |part| {
                visitor(part);
                true
            });
            Ok(TreeNodeRecursion::Continue)
        })
    });
}

/// The outer columns that the subqueries in an expression read, if there are any.
pub(super) fn correlated_columns(expr: &Expr) -> Option<Vec<Column>> {
    let mut columns = Vec::new();
    nodes::visit(expr, &mut |part| {
        if let Expr::ScalarSubquery(subquery) = part {
            columns.extend(subquery.outer_ref_columns.iter().filter_map(Expr::try_as_col).cloned());
        }
        true
    });
    (!columns.is_empty()).then_some(columns)
}

impl Binder<'_> {
    /// Joins each correlated subquery in `exprs` to the plan, and replaces it by its result column.
    pub(super) fn join_subqueries(
        &self,
        plan: LogicalPlan,
        exprs: &mut [Expr],
    ) -> Result<LogicalPlan> {
        let mut joined = plan.clone();
        for expr in exprs.iter_mut().filter(|expr| correlated_columns(expr).is_some()) {
            nodes::replace(expr, &mut |part| match part {
                Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty() => {
                    let value = nodes::columns(&subquery.subquery).remove(0);
                    let name = self.context.fresh_name("subquery");
                    let inner = (*subquery.subquery).clone();
                    let inner = nodes::project(inner, vec![value.alias(&name)])?;
                    joined =
                        self.decorrelate(&plan, joined.clone(), inner, JoinType::Left, None)?;
                    Ok(Some(nodes::named(&name)))
                }
                _ => Ok(None),
            })?;
        }
        Ok(joined)
    }

    pub(super) fn join_lateral(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        condition: Option<Expr>,
    ) -> Result<LogicalPlan> {
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            bail!(
                InvalidColumnReference,
                "the join type must be INNER or LEFT for a LATERAL reference"
            );
        }
        if kind == JoinType::Inner && is_row_by_row(&right) {
            let plan = apply_per_row(left, &right)?;
            return condition.into_iter().try_fold(plan, |plan, c| self.filter(plan, c));
        }
        if condition.as_ref().and_then(correlated_columns).is_some() {
            bail!(
                FeatureNotSupported,
                "a LATERAL join's condition cannot have a correlated subquery"
            );
        }
        self.decorrelate(&left, left.clone(), right, kind, condition)
    }

    /// Joins each row of `left` to the rows that `inner` has for it. `outer` has the same rows as
    /// `left`, and perhaps fewer columns.
    fn decorrelate(
        &self,
        outer: &LogicalPlan,
        mut left: LogicalPlan,
        inner: LogicalPlan,
        kind: JoinType,
        condition: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let mut columns = outer_columns(&inner);
        columns.retain(|column| outer.schema().has_column(column));
        if columns.is_empty() {
            return nodes::join(left, inner, kind, condition);
        } else if is_volatile(outer) {
            bail!(FeatureNotSupported, "a subquery cannot be correlated with a volatile query");
        }
        let mut cost = RELATION_COST;
        each_expression(outer, &mut |_| cost += 20);
        let (mut outer, mut outer_keys) =
            (outer.clone(), columns.iter().cloned().map(Expr::Column).collect::<Vec<_>>());
        if is_volatile(&inner) {
            // Each row gets a result of its own, so rows with equal columns are told apart by number.
            let numbered = |plan| {
                self.number_rows(plan, row_number_udwf(), vec![row_key(outer_keys.clone())], vec![])
            };
            let (in_domain, in_left);
            ((outer, in_domain), (left, in_left)) = (numbered(outer)?, numbered(left)?);
            columns.extend(in_domain.try_as_col().cloned());
            outer_keys.push(in_left);
        }
        let domain = Domain { binder: self, outer: &outer, columns, cost, work_tables: Vec::new() };
        let KeyedPlan { plan, keys } = domain.push_down(&inner)?;
        let matches = row_key(outer_keys).eq(row_key(keys));
        nodes::join(left, plan, kind, Some(condition.into_iter().fold(matches, Expr::and)))
    }
}

fn is_volatile(plan: &LogicalPlan) -> bool {
    let mut found = false;
    each_expression(plan, &mut |expr| found |= expr.is_volatile_node());
    found
}

/// Whether a plan reads no table and only computes, like a function in FROM.
fn is_row_by_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => is_row_by_row(plan.inputs()[0]),
        _ => ProjectSet::of(plan).is_some() && is_row_by_row(plan.inputs()[0]),
    }
}

/// Runs a plan that [`is_row_by_row`] on each row of `left`, which needs no join.
fn apply_per_row(left: LogicalPlan, right: &LogicalPlan) -> Result<LogicalPlan> {
    let Some(input) = right.inputs().pop() else { return Ok(left) };
    let (kept, columns) = (nodes::columns(&left), left.schema().columns());
    let input = apply_per_row(left, input)?;
    rebuild(right, input, &columns, &kept)
}

/// Rebuilds a projection, filter or set over a new input. Outer references to `columns` are read
/// from `keys`, which are also passed on.
fn rebuild(
    node: &LogicalPlan,
    input: LogicalPlan,
    columns: &[Column],
    keys: &[Expr],
) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Projection(projection) => {
            let exprs = rewrite_outputs(&projection.expr, node, 0, columns, keys)?;
            nodes::project(input, exprs.into_iter().chain(keys.iter().cloned()).collect())
        }
        LogicalPlan::Filter(filter) => {
            nodes::filter(input, rewrite_outer_refs(&filter.predicate, columns, keys)?)
        }
        _ if ProjectSet::of(node).is_some() => Ok(node.with_new_exprs(vec![], vec![input])?),
        _ => {
            bail!(FeatureNotSupported, "this kind of subquery cannot read an outer query's columns")
        }
    }
}

fn rewrite_outer_refs(expr: &Expr, columns: &[Column], keys: &[Expr]) -> Result<Expr> {
    let mut expr = expr.clone();
    nodes::replace(&mut expr, &mut |part| {
        let Expr::OuterReferenceColumn(_, column) = part else { return Ok(None) };
        Ok(columns.iter().position(|c| c == column).map(|index| keys[index].clone()))
    })?;
    Ok(expr)
}

/// Rewrites the outer references in `exprs`, which give `node` its columns from `first` on, keeping
/// the columns' names.
fn rewrite_outputs(
    exprs: &[Expr],
    node: &LogicalPlan,
    first: usize,
    columns: &[Column],
    keys: &[Expr],
) -> Result<Vec<Expr>> {
    let named = exprs.iter().zip(nodes::columns(node).into_iter().skip(first));
    named
        .map(|(expr, name)| Ok(alias_as(rewrite_outer_refs(expr, columns, keys)?, &name)))
        .collect()
}

/// The distinct values of the outer `columns` that a subquery reads.
#[derive(Clone)]
struct Domain<'a> {
    binder: &'a Binder<'a>,
    outer: &'a LogicalPlan,
    columns: Vec<Column>,
    /// What each further copy of `outer` adds to the statement.
    cost: usize,
    /// The work tables of the enclosing recursive queries, already extended with keys.
    work_tables: Vec<(String, KeyedPlan)>,
}

/// A plan's rows for every value of the domain, and the columns that say which value.
#[derive(Clone)]
struct KeyedPlan {
    plan: LogicalPlan,
    keys: Vec<Expr>,
}

impl Domain<'_> {
    fn fresh_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| self.binder.context.fresh_name(&column.name)).collect()
    }

    fn values(&self) -> Result<KeyedPlan> {
        self.binder.context.charge(self.cost)?;
        let names = self.columns.iter().zip(self.fresh_names());
        let exprs = names.map(|(column, name)| Expr::Column(column.clone()).alias(name)).collect();
        let plan = nodes::distinct(nodes::project(self.outer.clone(), exprs)?)?;
        Ok(KeyedPlan { keys: nodes::columns(&plan), plan })
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.columns.contains(column))
            || plan.exists(|node| Ok(self.work_table(node).is_some())).unwrap_or(false)
    }

    fn work_table(&self, node: &LogicalPlan) -> Option<&KeyedPlan> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        self.work_tables
            .iter()
            .find(|(name, _)| name == scan.table_name.table())
            .map(|(_, rows)| rows)
    }

    /// Rewrites `node` to give its rows for every value of the domain.
    fn push_down(&self, node: &LogicalPlan) -> Result<KeyedPlan> {
        if !self.is_read_by(node) {
            let KeyedPlan { plan, keys } = self.values()?;
            return Ok(KeyedPlan {
                plan: nodes::join(node.clone(), plan, JoinType::Inner, None)?,
                keys,
            });
        }
        self.binder.context.descend(1, || match node {
            LogicalPlan::Aggregate(aggregate) => self.aggregate(node, aggregate),
            LogicalPlan::Window(window) => self.window(node, window),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(node, &union.inputs),
            LogicalPlan::RecursiveQuery(query) => self.recursive(query),
            _ if let Some(rows) = self.work_table(node) => Ok(rows.clone()),
            // The sort can be dropped: whatever depends on its order has its own copy of the keys.
            LogicalPlan::Sort(sort) => self.push_down(&sort.input),
            _ => {
                let input = node.inputs().pop().ok_or_else(|| error!(InternalError, "no input"))?;
                let KeyedPlan { plan, keys } = self.push_down(input)?;
                Ok(KeyedPlan { plan: rebuild(node, plan, &self.columns, &keys)?, keys })
            }
        })
    }

    fn aggregate(&self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<KeyedPlan> {
        let Aggregate { group_expr, aggr_expr, input, .. } = aggregate;
        if matches!(group_expr[..], [Expr::GroupingSet(_)]) {
            bail!(FeatureNotSupported, "a correlated subquery cannot have grouping sets");
        }
        let KeyedPlan { plan, keys } = self.push_down(input)?;
        let mut groups = rewrite_outputs(group_expr, node, 0, &self.columns, &keys)?;
        let calls = rewrite_outputs(aggr_expr, node, groups.len(), &self.columns, &keys)?;
        groups.extend(keys.iter().cloned());
        let plan = nodes::aggregate(plan, groups, calls)?;
        if !group_expr.is_empty() {
            return Ok(KeyedPlan { plan, keys });
        }
        // Without GROUP BY there is a row even where there was no input, and its counts are zero.
        let all = self.values()?;
        let matches = row_key(all.keys.clone()).eq(row_key(keys));
        let plan = nodes::join(all.plan, plan, JoinType::Left, Some(matches))?;
        let results = aggr_expr.iter().zip(nodes::columns(node)).map(|(call, column)| {
            match call.clone().unalias() {
                Expr::AggregateFunction(call) if call.func.name() == "count" => {
                    alias_as(coalesce().call(vec![column.clone(), lit(0_i64)]), &column)
                }
                _ => column,
            }
        });
        let exprs = results.chain(all.keys.iter().cloned()).collect();
        Ok(KeyedPlan { plan: nodes::project(plan, exprs)?, keys: all.keys })
    }

    fn window(&self, node: &LogicalPlan, window: &Window) -> Result<KeyedPlan> {
        let KeyedPlan { plan, keys } = self.push_down(&window.input)?;
        let mut calls = Vec::new();
        for call in &window.window_expr {
            let mut call = call.clone().unalias();
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by.extend(keys.iter().cloned());
            }
            calls.push(call);
        }
        let first = window.input.schema().fields().len();
        let calls = rewrite_outputs(&calls, node, first, &self.columns, &keys)?;
        Ok(KeyedPlan { plan: LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?), keys })
    }

    fn limit(&self, limit: &Limit) -> Result<KeyedPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            bail!(FeatureNotSupported, "LIMIT must be a constant");
        };
        let (input, order) = nodes::expose_order((*limit.input).clone())?;
        let KeyedPlan { plan, keys } = self.push_down(&input)?;
        let (plan, number) =
            self.binder.number_rows(plan, row_number_udwf(), keys.clone(), order)?;
        let last = fetch.map_or(u64::MAX, |fetch| (skip as u64).saturating_add(fetch as u64));
        let within = number.clone().gt(lit(skip as u64)).and(number.lt_eq(lit(last)));
        Ok(KeyedPlan { plan: nodes::filter(plan, within)?, keys })
    }

    fn join(&self, join: &Join) -> Result<KeyedPlan> {
        let Join { left, right, join_type, filter, .. } = join;
        let (left, right, keys, matches) = match join_type {
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
                if !self.is_read_by(right) =>
            {
                let left = self.push_down(left)?;
                (left.plan, (**right).clone(), left.keys, None)
            }
            JoinType::Full => {
                bail!(FeatureNotSupported, "a correlated subquery cannot have FULL JOIN")
            }
            _ => {
                let (left, right) = (self.push_down(left)?, self.push_down(right)?);
                let matches = row_key(left.keys.clone()).eq(row_key(right.keys.clone()));
                let keys = if *join_type == JoinType::Right { right.keys } else { left.keys };
                (left.plan, right.plan, keys, Some(matches))
            }
        };
        let filter =
            filter.as_ref().map(|f| rewrite_outer_refs(f, &self.columns, &keys)).transpose()?;
        let on = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = on.chain(matches).chain(filter).reduce(Expr::and);
        Ok(KeyedPlan { plan: nodes::join(left, right, *join_type, condition)?, keys })
    }

    /// Pushes the domain into a recursive query. The keys become extra columns of the work table.
    fn recursive(&self, query: &RecursiveQuery) -> Result<KeyedPlan> {
        let RecursiveQuery { name, static_term, recursive_term, is_distinct, .. } = query;
        let names = self.fresh_names();
        let first = self.push_down_as(static_term, nodes::columns(static_term), &names)?;
        let fields = first.schema().fields().iter().map(|f| Field::clone(f).with_nullable(true));
        let table = CteWorkTable::new(name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let source = provider_as_source(Arc::new(table));
        let plan =
            LogicalPlanBuilder::scan(TableReference::bare(name.as_str()), source, None)?.build()?;
        let keys = nodes::columns(&plan).split_off(static_term.schema().fields().len());
        let mut inside = self.clone();
        inside.work_tables.push((name.clone(), KeyedPlan { plan, keys }));
        let next = inside.push_down_as(recursive_term, nodes::columns(recursive_term), &names)?;
        let query = RecursiveQuery::try_new(name.clone(), first.into(), next.into(), *is_distinct)?;
        let keys = names.iter().map(|name| nodes::named(name)).collect();
        Ok(KeyedPlan { plan: LogicalPlan::RecursiveQuery(query), keys })
    }

    /// Pushes the domain into `node`, and projects `columns` followed by the keys under `names`.
    fn push_down_as(
        &self,
        node: &LogicalPlan,
        columns: Vec<Expr>,
        names: &[String],
    ) -> Result<LogicalPlan> {
        let KeyedPlan { plan, keys } = self.push_down(node)?;
        let keys = keys.into_iter().zip(names).map(|(key, name)| key.alias(name));
        nodes::project(plan, columns.into_iter().chain(keys).collect())
    }

    fn union(&self, node: &LogicalPlan, inputs: &[Arc<LogicalPlan>]) -> Result<KeyedPlan> {
        let names = self.fresh_names();
        let inputs =
            inputs.iter().map(|input| self.push_down_as(input, nodes::columns(node), &names));
        let plan = union_of(inputs.collect::<Result<_>>()?)?;
        Ok(KeyedPlan { plan, keys: names.iter().map(|name| nodes::named(name)).collect() })
    }
}
