//! Correlated subqueries and LATERAL, as joins.
//!
//! DataFusion can do this only for a few shapes. The method here works for any, after Neumann and
//! Kemper, "Unnesting Arbitrary Queries" (2015). The *domain* is the distinct values of the outer
//! columns that the subquery reads. It is joined in at the bottom of the subquery and carried to
//! the top, as an extra key of every grouping, window and limit on the way. The subquery has then
//! been answered for every outer row at once, and an ordinary join hands each row its answer:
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
    SkipType, Unnest, Window, lit,
};
use skein_base::error::{Result, bail, error};
use skein_functions::row_key;

use super::context::RELATION_COST;
use super::grouping::becoming;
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
    /// Joins each correlated subquery in `exprs` to the plan, and leaves its column in its place.
    pub(super) fn join_subqueries(
        &self,
        plan: LogicalPlan,
        exprs: &mut [Expr],
    ) -> Result<LogicalPlan> {
        let mut joined = plan.clone();
        for expr in exprs.iter_mut().filter(|expr| correlated_columns(expr).is_some()) {
            nodes::replace(expr, &mut |part| match part {
                Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty() => {
                    let answer = nodes::columns(&subquery.subquery).remove(0);
                    let name = self.context.fresh_name("subquery");
                    let inner = (*subquery.subquery).clone();
                    let inner = nodes::project(inner, vec![answer.alias(&name)])?;
                    let (answers, matches) = self.answer_for_all(&plan, inner)?;
                    joined = nodes::join(joined.clone(), answers, JoinType::Left, matches)?;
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
            let plan = graft(left, &right)?;
            return condition.into_iter().try_fold(plan, |plan, c| self.filter(plan, c));
        }
        if condition.as_ref().and_then(correlated_columns).is_some() {
            bail!(
                FeatureNotSupported,
                "a LATERAL join's condition cannot have a correlated subquery"
            );
        }
        let (answers, matches) = self.answer_for_all(&left, right)?;
        nodes::join(left, answers, kind, matches.into_iter().chain(condition).reduce(Expr::and))
    }

    /// `inner`'s rows for every row of `outer`, and the condition that pairs the two.
    fn answer_for_all(
        &self,
        outer: &LogicalPlan,
        inner: LogicalPlan,
    ) -> Result<(LogicalPlan, Option<Expr>)> {
        let mut columns = outer_columns(&inner);
        columns.retain(|column| outer.schema().has_column(column));
        if columns.is_empty() {
            return Ok((inner, None));
        }
        let (mut size, mut is_volatile) = (0, false);
        each_expression(outer, &mut |expr| {
            size += 1;
            is_volatile |= expr.is_volatile_node();
        });
        if is_volatile {
            bail!(FeatureNotSupported, "a subquery cannot be correlated with a volatile query");
        }
        let cost = RELATION_COST + 20 * size;
        let domain = Domain { binder: self, outer, columns, cost, working: Vec::new() };
        let Carried { plan, keys } = domain.carry(&inner)?;
        let outer_keys = domain.columns.into_iter().map(Expr::Column).collect();
        Ok((plan, Some(row_key(outer_keys).eq(row_key(keys)))))
    }
}

/// Whether a plan reads no table and only computes, like a function in FROM.
fn is_row_by_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(_) | LogicalPlan::Unnest(_) | LogicalPlan::Filter(_) => {
            is_row_by_row(plan.inputs()[0])
        }
        _ => false,
    }
}

/// Runs such a plan on each row of `left`, which needs no join at all.
fn graft(left: LogicalPlan, right: &LogicalPlan) -> Result<LogicalPlan> {
    let Some(input) = right.inputs().pop() else { return Ok(left) };
    let (kept, columns) = (nodes::columns(&left), left.schema().columns());
    let input = graft(left, input)?;
    rebuild(right, input, &columns, &kept)
}

/// A projection, filter or unnest over a new input, with each of `columns` read from `keys`, which
/// are also passed on.
fn rebuild(
    node: &LogicalPlan,
    input: LogicalPlan,
    columns: &[Column],
    keys: &[Expr],
) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Projection(projection) => {
            let exprs = restate_all(&projection.expr, node, 0, columns, keys)?;
            nodes::project(input, exprs.into_iter().chain(keys.iter().cloned()).collect())
        }
        LogicalPlan::Filter(filter) => {
            nodes::filter(input, restate(&filter.predicate, columns, keys)?)
        }
        LogicalPlan::Unnest(Unnest { exec_columns, options, .. }) => {
            let unnest = Unnest::try_new(Arc::new(input), exec_columns.clone(), options.clone())?;
            Ok(LogicalPlan::Unnest(unnest))
        }
        _ => {
            bail!(FeatureNotSupported, "this kind of subquery cannot read an outer query's columns")
        }
    }
}

fn restate(expr: &Expr, columns: &[Column], keys: &[Expr]) -> Result<Expr> {
    let mut expr = expr.clone();
    nodes::replace(&mut expr, &mut |part| {
        let Expr::OuterReferenceColumn(_, column) = part else { return Ok(None) };
        Ok(columns.iter().position(|c| c == column).map(|index| keys[index].clone()))
    })?;
    Ok(expr)
}

/// Restates the expressions that give `node` its columns from `first` on, keeping their names.
fn restate_all(
    exprs: &[Expr],
    node: &LogicalPlan,
    first: usize,
    columns: &[Column],
    keys: &[Expr],
) -> Result<Vec<Expr>> {
    let named = exprs.iter().zip(nodes::columns(node).into_iter().skip(first));
    named.map(|(expr, name)| Ok(becoming(restate(expr, columns, keys)?, &name))).collect()
}

#[derive(Clone)]
struct Domain<'a> {
    binder: &'a Binder<'a>,
    outer: &'a LogicalPlan,
    columns: Vec<Column>,
    /// What each further copy of `outer` adds to the statement.
    cost: usize,
    /// The work tables of the recursive queries on the way here, which have been given keys.
    working: Vec<(String, Carried)>,
}

/// A plan's rows for every value of the domain, and the columns that say which value.
#[derive(Clone)]
struct Carried {
    plan: LogicalPlan,
    keys: Vec<Expr>,
}

impl Domain<'_> {
    fn fresh_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| self.binder.context.fresh_name(&column.name)).collect()
    }

    fn values(&self) -> Result<Carried> {
        self.binder.context.spend(self.cost)?;
        let names = self.columns.iter().zip(self.fresh_names());
        let exprs = names.map(|(column, name)| Expr::Column(column.clone()).alias(name)).collect();
        let plan = nodes::distinct(nodes::project(self.outer.clone(), exprs)?)?;
        Ok(Carried { keys: nodes::columns(&plan), plan })
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        outer_columns(plan).iter().any(|column| self.columns.contains(column))
            || plan.exists(|node| Ok(self.work_table(node).is_some())).unwrap_or(false)
    }

    fn work_table(&self, node: &LogicalPlan) -> Option<&Carried> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        self.working.iter().find(|(name, _)| name == scan.table_name.table()).map(|(_, rows)| rows)
    }

    fn carry(&self, node: &LogicalPlan) -> Result<Carried> {
        if !self.is_read_by(node) {
            let Carried { plan, keys } = self.values()?;
            return Ok(Carried {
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
            // Whatever depends on this order has taken a copy of it.
            LogicalPlan::Sort(sort) => self.carry(&sort.input),
            _ => {
                let input = node.inputs().pop().ok_or_else(|| error!(InternalError, "no input"))?;
                let Carried { plan, keys } = self.carry(input)?;
                Ok(Carried { plan: rebuild(node, plan, &self.columns, &keys)?, keys })
            }
        })
    }

    fn aggregate(&self, node: &LogicalPlan, aggregate: &Aggregate) -> Result<Carried> {
        let Aggregate { group_expr, aggr_expr, input, .. } = aggregate;
        if matches!(group_expr[..], [Expr::GroupingSet(_)]) {
            bail!(FeatureNotSupported, "a correlated subquery cannot have grouping sets");
        }
        let Carried { plan, keys } = self.carry(input)?;
        let mut groups = restate_all(group_expr, node, 0, &self.columns, &keys)?;
        let calls = restate_all(aggr_expr, node, groups.len(), &self.columns, &keys)?;
        groups.extend(keys.iter().cloned());
        let plan = nodes::aggregate(plan, groups, calls)?;
        if !group_expr.is_empty() {
            return Ok(Carried { plan, keys });
        }
        // Without GROUP BY there is a row even where there was no input, and its counts are zero.
        let all = self.values()?;
        let matches = row_key(all.keys.clone()).eq(row_key(keys));
        let plan = nodes::join(all.plan, plan, JoinType::Left, Some(matches))?;
        let results = aggr_expr.iter().zip(nodes::columns(node)).map(|(call, column)| {
            match call.clone().unalias() {
                Expr::AggregateFunction(call) if call.func.name() == "count" => {
                    becoming(coalesce().call(vec![column.clone(), lit(0_i64)]), &column)
                }
                _ => column,
            }
        });
        let exprs = results.chain(all.keys.iter().cloned()).collect();
        Ok(Carried { plan: nodes::project(plan, exprs)?, keys: all.keys })
    }

    fn window(&self, node: &LogicalPlan, window: &Window) -> Result<Carried> {
        let Carried { plan, keys } = self.carry(&window.input)?;
        let mut calls = Vec::new();
        for call in &window.window_expr {
            let mut call = call.clone().unalias();
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by.extend(keys.iter().cloned());
            }
            calls.push(call);
        }
        let first = window.input.schema().fields().len();
        let calls = restate_all(&calls, node, first, &self.columns, &keys)?;
        Ok(Carried { plan: LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?), keys })
    }

    fn limit(&self, limit: &Limit) -> Result<Carried> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            bail!(FeatureNotSupported, "LIMIT must be a constant");
        };
        let (input, order) = nodes::expose_order((*limit.input).clone())?;
        let Carried { plan, keys } = self.carry(&input)?;
        let (plan, number) =
            self.binder.number_rows(plan, row_number_udwf(), keys.clone(), order)?;
        let last = fetch.map_or(u64::MAX, |fetch| (skip as u64).saturating_add(fetch as u64));
        let within = number.clone().gt(lit(skip as u64)).and(number.lt_eq(lit(last)));
        Ok(Carried { plan: nodes::filter(plan, within)?, keys })
    }

    fn join(&self, join: &Join) -> Result<Carried> {
        let Join { left, right, join_type, filter, .. } = join;
        let (left, right, keys, matches) = match join_type {
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
                if !self.is_read_by(right) =>
            {
                let left = self.carry(left)?;
                (left.plan, (**right).clone(), left.keys, None)
            }
            JoinType::Full => {
                bail!(FeatureNotSupported, "a correlated subquery cannot have FULL JOIN")
            }
            _ => {
                let (left, right) = (self.carry(left)?, self.carry(right)?);
                let matches = row_key(left.keys.clone()).eq(row_key(right.keys.clone()));
                let keys = if *join_type == JoinType::Right { right.keys } else { left.keys };
                (left.plan, right.plan, keys, Some(matches))
            }
        };
        let filter = filter.as_ref().map(|f| restate(f, &self.columns, &keys)).transpose()?;
        let on = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = on.chain(matches).chain(filter).reduce(Expr::and);
        Ok(Carried { plan: nodes::join(left, right, *join_type, condition)?, keys })
    }

    /// The keys go round with the rows, as more columns of the work table.
    fn recursive(&self, query: &RecursiveQuery) -> Result<Carried> {
        let RecursiveQuery { name, static_term, recursive_term, is_distinct, .. } = query;
        let names = self.fresh_names();
        let first = self.carry_as(static_term, nodes::columns(static_term), &names)?;
        let fields = first.schema().fields().iter().map(|f| Field::clone(f).with_nullable(true));
        let table = CteWorkTable::new(name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let source = provider_as_source(Arc::new(table));
        let plan =
            LogicalPlanBuilder::scan(TableReference::bare(name.as_str()), source, None)?.build()?;
        let keys = nodes::columns(&plan).split_off(static_term.schema().fields().len());
        let mut inside = self.clone();
        inside.working.push((name.clone(), Carried { plan, keys }));
        let next = inside.carry_as(recursive_term, nodes::columns(recursive_term), &names)?;
        let query = RecursiveQuery::try_new(name.clone(), first.into(), next.into(), *is_distinct)?;
        let keys = names.iter().map(|name| nodes::named(name)).collect();
        Ok(Carried { plan: LogicalPlan::RecursiveQuery(query), keys })
    }

    /// `columns` of a carried plan, and then its keys under `names`.
    fn carry_as(
        &self,
        node: &LogicalPlan,
        columns: Vec<Expr>,
        names: &[String],
    ) -> Result<LogicalPlan> {
        let Carried { plan, keys } = self.carry(node)?;
        let keys = keys.into_iter().zip(names).map(|(key, name)| key.alias(name));
        nodes::project(plan, columns.into_iter().chain(keys).collect())
    }

    fn union(&self, node: &LogicalPlan, inputs: &[Arc<LogicalPlan>]) -> Result<Carried> {
        let names = self.fresh_names();
        let inputs = inputs.iter().map(|input| self.carry_as(input, nodes::columns(node), &names));
        let plan = union_of(inputs.collect::<Result<_>>()?)?;
        Ok(Carried { plan, keys: names.iter().map(|name| nodes::named(name)).collect() })
    }
}
