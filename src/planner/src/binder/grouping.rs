//! GROUP BY and HAVING.
//!
//! The select list is first bound as if over single rows, with aggregate calls left in place. Here
//! the calls and the keys are gathered into an `Aggregate`, and each is replaced by its column:
//!
//! ```text
//! SELECT upper(page), sum(n) / count(*) .. GROUP BY page
//!
//! Projection: upper(page), "sum(n)" / "count(1)"
//!   Aggregate: by page: sum(n), count(1)
//! ```

use datafusion::logical_expr::{Expr, ExprSchemable, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType;

use super::decorrelate::correlated_columns;
use super::scope::find;
use super::select::TargetList;
use super::{Binder, Typed, nodes};
use crate::parser::identifier;

const MAX_GROUPING_SETS: usize = 4096;

/// A clause, by the kinds of call that it allows. The string names it in error messages.
#[derive(Clone, Copy)]
pub(super) enum Clause<'a> {
    /// Allows no aggregate, window or set-returning call.
    Row(&'a str),
    /// Allows aggregates, but no window or set-returning call.
    Group(&'a str),
}

impl Clause<'_> {
    pub(super) fn check(self, expr: &Expr) -> Result<()> {
        let (Self::Row(name) | Self::Group(name)) = self;
        let mut violation = None;
        nodes::visit(expr, &mut |expr| {
            match (expr, self) {
                (Expr::AggregateFunction(_), Self::Row(_)) => {
                    violation = Some(error!(
                        GroupingError,
                        "aggregate functions are not allowed in {name}"
                    ));
                }
                (Expr::WindowFunction(_), _) => {
                    violation =
                        Some(error!(WindowingError, "window functions are not allowed in {name}"));
                }
                (Expr::Unnest(_), _) => {
                    let what = "set-returning functions";
                    violation =
                        Some(error!(FeatureNotSupported, "{what} are not allowed in {name}"));
                }
                _ => {}
            }
            violation.is_none()
        });
        violation.map_or(Ok(()), Err)
    }
}

/// Expressions that one node computes, each with the column that it becomes.
#[derive(Default)]
pub(super) struct ComputedColumns {
    pub(super) entries: Vec<(Expr, Expr)>,
}

impl ComputedColumns {
    /// Adds the distinct outermost parts of `exprs` that pass `test`.
    pub(super) fn gather(&mut self, exprs: &[Expr], test: fn(&Expr) -> bool, binder: &Binder) {
        for expr in exprs {
            nodes::visit(expr, &mut |part| {
                let is_wanted = test(part);
                if is_wanted {
                    self.add(part, binder);
                }
                !is_wanted
            });
        }
    }

    /// Adds an expression under its own name where that is unique, because some of DataFusion's
    /// rules skip an aliased call. Casts and subqueries do not show in such names, so they get
    /// fresh ones.
    fn add(&mut self, expr: &Expr, binder: &Binder) {
        if self.column_for(expr).is_some() {
            return;
        }
        let column = match expr {
            Expr::Column(_) => expr.clone(),
            Expr::Cast(_) | Expr::ScalarSubquery(_) => {
                nodes::named(&binder.context.fresh_name("key"))
            }
            _ => Some(nodes::named(&expr.schema_name().to_string()))
                .filter(|column| self.entries.iter().all(|(_, taken)| taken != column))
                .unwrap_or_else(|| nodes::named(&binder.context.fresh_name("value"))),
        };
        self.entries.push((expr.clone(), column));
    }

    pub(super) fn column_for(&self, expr: &Expr) -> Option<Expr> {
        self.entries.iter().find(|(computed, _)| computed == expr).map(|(_, column)| column.clone())
    }

    fn exprs(&self) -> Vec<Expr> {
        self.entries.iter().map(|(expr, _)| expr.clone()).collect()
    }
}

/// `expr`, aliased if need be so that it becomes `column`.
pub(super) fn alias_as(expr: Expr, column: &Expr) -> Expr {
    match column {
        Expr::Column(c) if expr != *column && expr.schema_name().to_string() != c.name => {
            expr.alias_qualified(c.relation.clone(), &c.name)
        }
        _ => expr,
    }
}

impl Binder<'_> {
    /// Groups the rows, if the query asks for that, and rewrites `exprs` to read the groups.
    pub(super) fn group(
        &self,
        mut plan: LogicalPlan,
        select: &ast::Select,
        outputs: &TargetList,
        exprs: &mut Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let mut sets = self.grouping_sets(&select.group_by, outputs)?;
        if let Some(having) = &select.having {
            let having = self.condition(having, "HAVING")?;
            Clause::Group("HAVING").check(&having)?;
            exprs.push(having);
        }
        if let Some([keys]) = sets.as_deref_mut() {
            self.group_intervals_by_length(keys, exprs)?;
        }
        let mut computed = ComputedColumns::default();
        for key in sets.iter().flatten().flatten() {
            computed.add(key, self);
        }
        let keys = computed.entries.len();
        computed.gather(exprs, |expr| matches!(expr, Expr::AggregateFunction(_)), self);
        if sets.is_none() && select.having.is_none() && computed.entries.is_empty() {
            return Ok(plan);
        }

        plan = self.aggregate(plan, &computed, keys, sets.as_deref().unwrap_or_default())?;
        let scope = self.scope.map_or(&[][..], |scope| &scope.items);
        for expr in exprs.iter_mut() {
            nodes::replace(expr, &mut |part| match (computed.column_for(part), part) {
                (_, Expr::Literal(..)) => Ok(None),
                (Some(column), _) => Ok(Some(column)),
                (None, Expr::Column(column)) => Err(self.ungrouped_error(column)),
                (None, Expr::ScalarSubquery(_)) => {
                    let mut read = correlated_columns(part).into_iter().flatten();
                    let is_ours = |c: &_| scope.iter().any(|item| item.column == *c);
                    match read.find(|c| is_ours(c) && !plan.schema().has_column(c)) {
                        Some(column) => Err(self.ungrouped_error(&column)),
                        None => Ok(None),
                    }
                }
                (None, _) => Ok(None),
            })?;
        }
        match exprs.pop_if(|_| select.having.is_some()) {
            Some(having) => self.filter(plan, having),
            None => Ok(plan),
        }
    }

    /// Makes `1 day` and `24 hours` one group, whose key is output as its first member.
    fn group_intervals_by_length(&self, keys: &mut [Expr], exprs: &mut [Expr]) -> Result<()> {
        let ty = PgType::Interval;
        let is_interval = |key: &&mut Expr| {
            self.scope.and_then(|scope| key.get_type(scope).ok()) == Some(ty.data_type())
        };
        for key in keys.iter_mut().filter(is_interval) {
            for expr in exprs.iter_mut() {
                nodes::replace(expr, &mut |part| match part {
                    Expr::AggregateFunction(_) | Expr::Literal(..) => Ok(Some(part.clone())),
                    _ => Ok((part == key).then(|| nodes::first_value(part.clone(), vec![]))),
                })?;
            }
            *key = self.equality_key(Typed { expr: key.clone(), ty })?;
        }
        Ok(())
    }

    /// The node that computes `computed`, of which the first `keys` are keys.
    fn aggregate(
        &self,
        plan: LogicalPlan,
        computed: &ComputedColumns,
        keys: usize,
        sets: &[Vec<Expr>],
    ) -> Result<LogicalPlan> {
        let mut exprs = computed.exprs();
        let plan = super::aggregate::keep_input_order(plan, &mut exprs)?;
        let mut plan = self.join_subqueries(plan, &mut exprs)?;
        let named = exprs.into_iter().zip(&computed.entries);
        let mut key_exprs: Vec<_> =
            named.map(|(expr, (_, column))| alias_as(expr, column)).collect();
        let mut calls = key_exprs.split_off(keys);
        let mut has_grouping = false;
        for call in &mut calls {
            has_grouping |= self.rewrite_grouping_call(call, computed)?;
        }
        if sets.len() > 1 || has_grouping {
            // DataFusion identifies grouping set keys by name, so they must be columns.
            key_exprs.retain(|key| !matches!(key, Expr::Column(_)));
            plan = nodes::extend(plan, key_exprs)?;
            let columns =
                |set: &Vec<Expr>| set.iter().filter_map(|k| computed.column_for(k)).collect();
            let sets = GroupingSet::GroupingSets(sets.iter().map(columns).collect());
            key_exprs = vec![Expr::GroupingSet(sets)];
        }
        if calls.is_empty() && sets.iter().any(Vec::is_empty) || calls.is_empty() && keys == 0 {
            calls.push(nodes::count_rows());
        }
        nodes::aggregate(plan, key_exprs, calls)
    }

    /// If `call` is `grouping()`, replaces its arguments by their keys' columns and returns true.
    fn rewrite_grouping_call(&self, call: &mut Expr, computed: &ComputedColumns) -> Result<bool> {
        let Expr::AggregateFunction(mut inner) = call.clone().unalias() else { return Ok(false) };
        if inner.func.name() != "grouping" {
            return Ok(false);
        }
        for arg in &mut inner.params.args {
            *arg = computed.column_for(arg).ok_or_else(|| {
                error!(GroupingError, "arguments to GROUPING must be grouping expressions")
            })?;
        }
        *call = alias_as(Expr::AggregateFunction(inner), &nodes::named(&call.qualified_name().1));
        Ok(true)
    }

    fn ungrouped_error(&self, column: &datafusion::common::Column) -> Error {
        let item = self.scope.and_then(|scope| scope.items.iter().find(|i| i.column == *column));
        let name = item.map_or_else(
            || column.name.clone(),
            |item| item.table.as_deref().into_iter().chain([item.name.as_str()]).join("."),
        );
        error!(
            GroupingError,
            "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate \
             function"
        )
    }

    /// The keys of each grouping set. A plain GROUP BY is one set.
    fn grouping_sets(
        &self,
        group_by: &ast::GroupByExpr,
        outputs: &TargetList,
    ) -> Result<Option<Vec<Vec<Expr>>>> {
        let ast::GroupByExpr::Expressions(elements, _) = group_by else {
            bail!(SyntaxError, "syntax error at or near \"ALL\"");
        };
        let keys = |keys: &Vec<ast::Expr>| -> Result<Vec<Expr>> {
            keys.iter().map(|key| self.group_key(key, outputs)).collect()
        };
        let lists = |lists: &[Vec<ast::Expr>]| lists.iter().map(keys).collect::<Result<Vec<_>>>();
        let mut sets = vec![vec![]];
        for element in elements {
            let choices: Vec<Vec<Expr>> = match element {
                ast::Expr::GroupingSets(sets) => lists(sets)?,
                ast::Expr::Rollup(parts) => {
                    let parts = lists(parts)?;
                    (0..=parts.len()).rev().map(|length| parts[..length].concat()).collect()
                }
                ast::Expr::Cube(parts) => {
                    let subsets = lists(parts)?.into_iter().powerset();
                    subsets.take(MAX_GROUPING_SETS + 1).map(|subset| subset.concat()).collect()
                }
                ast::Expr::Tuple(parts) => vec![keys(parts)?],
                key => vec![vec![self.group_key(key, outputs)?]],
            };
            if sets.len() * choices.len() > MAX_GROUPING_SETS {
                bail!(StatementTooComplex, "too many grouping sets (maximum {MAX_GROUPING_SETS})");
            }
            let pairs = sets.iter().cartesian_product(&choices);
            sets = pairs
                .map(|(set, more)| set.iter().chain(more).unique().cloned().collect())
                .collect();
        }
        Ok((!elements.is_empty()).then_some(sets))
    }

    /// Binds a GROUP BY key. Unlike in ORDER BY, an input column takes precedence over an output
    /// column of the same name.
    fn group_key(&self, key: &ast::Expr, outputs: &TargetList) -> Result<Expr> {
        let is_input = match (key, self.scope) {
            (ast::Expr::Identifier(name), Some(scope)) => {
                find(&scope.items, None, &identifier(name))?.is_some()
            }
            _ => false,
        };
        let output = if is_input { None } else { outputs.referred_to(key, "GROUP BY")? };
        let key = match output {
            Some(index) => outputs.values[index].1.clone(),
            None => self.resolve_unknown(self.expression(key)?)?,
        };
        Clause::Row("GROUP BY").check(&key.expr)?;
        Ok(key.expr)
    }
}
