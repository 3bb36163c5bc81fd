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

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};

use super::decorrelate::correlated_columns;
use super::grouping_sets::GroupBy;
use super::keys::{group_member, needs_equality_key};
use super::scope::Scope;
use super::select::TargetList;
use super::{Binder, Typed, nodes};

/// A clause, by the kinds of call that it allows. The string names it in error messages.
#[derive(Clone, Copy)]
pub(super) enum Clause<'a> {
    /// Allows no aggregate, window or set-returning call.
    Row(&'a str),
    /// Allows set-returning calls, but no aggregate or window call.
    Key(&'a str),
    /// Allows aggregates, but no window or set-returning call.
    Group(&'a str),
    /// Allows any call that gives one value, since it may not be evaluated.
    Conditional(&'a str),
}

impl Clause<'_> {
    pub(super) fn check(self, expr: &Expr) -> Result<()> {
        let (Self::Row(name) | Self::Key(name) | Self::Group(name) | Self::Conditional(name)) =
            self;
        let mut violation = None;
        nodes::visit(expr, &mut |expr| {
            match (expr, self) {
                (Expr::AggregateFunction(_), Self::Row(_) | Self::Key(_)) => {
                    violation = Some(error!(
                        GroupingError,
                        "aggregate functions are not allowed in {name}"
                    ));
                }
                (Expr::WindowFunction(_), Self::Row(_) | Self::Key(_) | Self::Group(_)) => {
                    violation =
                        Some(error!(WindowingError, "window functions are not allowed in {name}"));
                }
                (Expr::Unnest(_), Self::Key(_)) => {}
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
                if is_wanted && self.column_for(part).is_none() {
                    self.push(part, binder);
                }
                !is_wanted
            });
        }
    }

    /// Adds an expression under its own name where that is unique, because some of DataFusion's
    /// rules skip an aliased call. Casts and subqueries do not show in such names, so they get
    /// fresh ones.
    fn push(&mut self, expr: &Expr, binder: &Binder) {
        let own = match expr {
            Expr::Column(_) => Some(expr.clone()),
            Expr::Cast(_) | Expr::ScalarSubquery(_) => None,
            _ => Some(nodes::named(&expr.schema_name().to_string())),
        };
        let column = own
            .filter(|column| self.entries.iter().all(|(_, taken)| taken != column))
            .unwrap_or_else(|| nodes::named(&binder.context.fresh_name("value")));
        self.entries.push((expr.clone(), column));
    }

    pub(super) fn column_for(&self, expr: &Expr) -> Option<Expr> {
        self.entries.iter().find(|(computed, _)| computed == expr).map(|(_, column)| column.clone())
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
        let Some(scope) = self.scope else { return Ok(plan) };
        let mut group_by = self.group_by(&select.group_by, outputs)?;
        if let Some(having) = &select.having {
            let having = self.condition(having, "HAVING")?;
            Clause::Group("HAVING").check(&having)?;
            exprs.push(having);
        }
        add_dependent_keys(&mut group_by, exprs, scope);
        let mut computed = ComputedColumns::default();
        group_by.keys.iter().for_each(|key| computed.push(&key.value.expr, self));
        let hoisted = scope.hoisted_aggregates().into_iter();
        computed.entries.extend(hoisted.map(|(call, column)| (call, Expr::Column(column))));
        computed.gather(exprs, |expr| matches!(expr, Expr::AggregateFunction(_)), self);
        if group_by.sets.is_empty() && select.having.is_none() && computed.entries.is_empty() {
            return Ok(plan);
        }
        for (expr, _) in &computed.entries {
            scope.check_no_aggregate(expr, "GROUP BY or an aggregate's arguments")?;
        }

        plan = self.aggregate(plan, &computed, &group_by)?;
        for (index, expr) in exprs.iter_mut().enumerate() {
            if let Some(key) = group_by.key_of_output(index) {
                *expr = computed.entries[key].1.clone();
                continue;
            }
            nodes::replace(expr, &mut |part| match (computed.column_for(part), part) {
                (_, Expr::Literal(..)) => Ok(None),
                (Some(column), _) => Ok(Some(column)),
                (None, Expr::Column(column)) => Err(self.ungrouped_error(column)),
                (None, Expr::ScalarSubquery(_)) => {
                    let mut read = correlated_columns(part).into_iter().flatten();
                    match read.find(|c| scope.item_of(c).is_some() && !plan.schema().has_column(c))
                    {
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

    /// The nodes that compute `computed`, which begins with the keys of `group_by`.
    fn aggregate(
        &self,
        plan: LogicalPlan,
        computed: &ComputedColumns,
        group_by: &GroupBy,
    ) -> Result<LogicalPlan> {
        let (mut exprs, mut columns): (Vec<_>, Vec<_>) = computed.entries.iter().cloned().unzip();
        let plan = super::aggregate::keep_input_order(plan, &mut exprs)?;
        let plan = self.join_subqueries(plan, &mut exprs)?;
        let mut plan = self.expand_sets(plan, &mut exprs[..group_by.keys.len()])?;

        // A value with several forms is grouped by its key, and put back from a member of the group.
        let mut restored = Vec::new();
        for (index, key) in group_by.keys.iter().enumerate() {
            if !needs_equality_key(key.value.ty) {
                continue;
            }
            let [input, normal, member] =
                ["value", "key", "member"].map(|name| nodes::named(&self.context.fresh_name(name)));
            plan = nodes::extend(plan, vec![alias_as(exprs[index].clone(), &input)])?;
            let value = Typed { expr: input, ty: key.value.ty };
            exprs[index] = self.equality_key(value.clone())?;
            exprs.push(group_member(value));
            columns.push(member.clone());
            let shown = nodes::case(vec![(normal.clone().is_not_null(), member)], None);
            restored.push(alias_as(shown, &std::mem::replace(&mut columns[index], normal)));
        }

        let mut keys: Vec<_> =
            exprs.into_iter().zip(&columns).map(|(e, c)| alias_as(e, c)).collect();
        let mut calls = keys.split_off(group_by.keys.len());
        let mut has_grouping = false;
        for call in &mut calls {
            has_grouping |= rewrite_grouping_call(call, group_by, &columns)?;
        }
        if calls.is_empty() && (keys.is_empty() || group_by.sets.iter().any(Vec::is_empty)) {
            calls.push(nodes::count_rows());
        }
        if group_by.sets.len() > 1 || has_grouping {
            // DataFusion identifies grouping set keys by name, so they must be columns.
            keys.retain(|key| !matches!(key, Expr::Column(_)));
            plan = nodes::extend(plan, keys)?;
            let set = |set: &Vec<usize>| set.iter().map(|key| columns[*key].clone()).collect();
            let sets = GroupingSet::GroupingSets(group_by.sets.iter().map(set).collect());
            keys = vec![Expr::GroupingSet(sets)];
        }
        let plan = nodes::aggregate(plan, keys, calls)?;
        if restored.is_empty() {
            Ok(plan)
        } else {
            nodes::project(plan, [columns, restored].concat())
        }
    }

    fn ungrouped_error(&self, column: &Column) -> Error {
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
}

/// Groups also by the columns that `exprs` read of a table whose primary key is among the keys.
fn add_dependent_keys(group_by: &mut GroupBy, exprs: &[Expr], scope: &Scope) {
    let is_key = |column: &Column| group_by.always_has(&Expr::Column(column.clone()));
    let decided =
        scope.items.iter().filter(|item| !item.key.is_empty() && item.key.iter().all(is_key));
    let (decided, mut read) = (decided.collect_vec(), Vec::new());
    for expr in exprs.iter().filter(|_| !decided.is_empty()) {
        nodes::visit(expr, &mut |part| {
            match part {
                Expr::Column(column) => read.push(column.clone()),
                Expr::ScalarSubquery(_) => {
                    read.extend(correlated_columns(part).into_iter().flatten())
                }
                _ => {}
            }
            !matches!(part, Expr::AggregateFunction(_))
        });
    }
    for item in decided.into_iter().filter(|item| read.contains(&item.column)) {
        group_by.add(item.value());
    }
}

/// If `call` is `grouping()`, replaces its arguments by their keys' `columns` and returns true.
fn rewrite_grouping_call(call: &mut Expr, group_by: &GroupBy, columns: &[Expr]) -> Result<bool> {
    let Expr::AggregateFunction(mut inner) = call.clone().unalias() else { return Ok(false) };
    if inner.func.name() != "grouping" {
        return Ok(false);
    }
    for arg in &mut inner.params.args {
        let Some(key) = group_by.keys.iter().position(|key| key.value.expr == *arg) else {
            bail!(GroupingError, "arguments to GROUPING must be grouping expressions");
        };
        *arg = columns[key].clone();
    }
    *call = alias_as(Expr::AggregateFunction(inner), &nodes::named(&call.qualified_name().1));
    Ok(true)
}
