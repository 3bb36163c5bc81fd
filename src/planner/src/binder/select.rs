//! SELECT, whose clauses become nodes in logical order: FROM, WHERE, GROUP BY, HAVING, windows, QUALIFY,
//! set-returning functions, DISTINCT, ORDER BY.

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNode;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{self, SelectItem};
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::{Column, PgType};

use super::decorrelate::correlated_columns;
use super::from::BoundFrom;
use super::grouping::Clause;
use super::keys::{group_member, needs_equality_key, normalize_zero};
use super::referenced_names::{ReferencedNames, names_system_column};
use super::scope::{Scope, ScopeItem};
use super::set_function::has_sets;
use super::{Binder, Coercion, Relation, Typed, nodes};
use crate::parser::{identifier, qualified_name};

/// The select list, followed by whatever else ORDER BY and DISTINCT ON need.
pub(super) struct TargetList {
    pub(super) values: Vec<(String, Typed)>,
    /// How many of the values are in the select list.
    visible: usize,
}

impl TargetList {
    pub(super) fn selected(&self) -> &[(String, Typed)] {
        &self.values[..self.visible]
    }

    /// The column that `1` or a bare name in a later clause stands for.
    pub(super) fn referred_to(&self, key: &ast::Expr, clause: &str) -> Result<Option<usize>> {
        let visible = self.selected();
        match key {
            ast::Expr::Nested(inner) => self.referred_to(inner, clause),
            ast::Expr::Identifier(name) => {
                let name = identifier(name);
                let Some(first) = visible.iter().position(|(n, _)| *n == name) else {
                    return Ok(None);
                };
                if visible
                    .iter()
                    .any(|(n, value)| *n == name && value.expr != visible[first].1.expr)
                {
                    bail!(AmbiguousColumn, "{clause} \"{name}\" is ambiguous");
                }
                Ok(Some(first))
            }
            ast::Expr::Value(value) => match &value.value {
                ast::Value::Number(text, _) => match text.parse::<usize>() {
                    Ok(position) if (1..=visible.len()).contains(&position) => {
                        Ok(Some(position - 1))
                    }
                    _ => bail!(
                        InvalidColumnReference,
                        "{clause} position {text} is not in select list"
                    ),
                },
                ast::Value::Placeholder(_) => Ok(None),
                _ => bail!(SyntaxError, "non-integer constant in {clause}"),
            },
            _ => Ok(None),
        }
    }

    fn find_or_add(&mut self, key: &ast::Expr, clause: &str, binder: &Binder) -> Result<usize> {
        if let Some(index) = self.referred_to(key, clause)? {
            return Ok(index);
        }
        let value = binder.resolve_unknown(binder.expression(key)?)?;
        Ok(self.values.iter().position(|(_, v)| v.expr == value.expr).unwrap_or_else(|| {
            self.values.push((binder.column_name(key), value));
            self.values.len() - 1
        }))
    }

    fn sort_indexes(&mut self, order: &[ast::OrderByExpr], binder: &Binder) -> Result<Vec<usize>> {
        order.iter().map(|key| self.find_or_add(&key.expr, "ORDER BY", binder)).collect()
    }
}

/// Whether an expression calls `nextval`, and reads no column.
fn only_draws(expr: &Expr) -> bool {
    let draws =
        |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "nextval"));
    expr.exists(draws).unwrap_or(false) && !expr.any_column_refs() && !expr.contains_outer()
}

impl Binder<'_> {
    pub(super) fn select(
        &self,
        select: &ast::Select,
        order: &[ast::OrderByExpr],
        targets: &[PgType],
    ) -> Result<Relation> {
        if select.into.is_some() {
            bail!(FeatureNotSupported, "SELECT INTO is not supported here: use CREATE TABLE AS");
        }
        let referenced = ReferencedNames::of(select, order);
        let reads_system_columns = names_system_column(select, order, referenced.as_ref());
        let from = Binder { referenced: referenced.as_ref(), reads_system_columns, ..*self };
        let BoundFrom { mut plan, items } = from.bind_from(&select.from)?;
        let (windows, aggregates) = (&select.named_window, Some(Default::default()));
        let scope = Scope { windows, aggregates, ..self.scope_of(items) };
        let binder = self.with_scope(&scope);
        if let Some(condition) = &select.selection {
            let condition = binder.where_condition(condition)?;
            scope.check_no_aggregate(&condition, "WHERE")?;
            plan = self.filter(plan, condition)?;
        }

        let mut outputs = binder.select_list(select, targets)?;
        let sorted = outputs.sort_indexes(order, &binder)?;
        let mut distinct_on = match &select.distinct {
            Some(ast::Distinct::On(keys)) => {
                keys.iter().map(|key| outputs.find_or_add(key, "DISTINCT ON", &binder)).collect()
            }
            _ => Ok(Vec::new()),
        }?;

        let mut exprs: Vec<_> = outputs.values.iter().map(|(_, v)| v.expr.clone()).collect();
        if let Some(condition) = &select.qualify {
            exprs.push(binder.qualify(condition, &outputs)?);
        }
        plan = binder.group(plan, select, &outputs, &mut exprs)?;
        plan = self.join_subqueries(plan, &mut exprs)?;
        plan = self.add_windows(plan, &mut exprs)?;
        if let Some(condition) = exprs.pop_if(|_| select.qualify.is_some()) {
            plan = self.filter(plan, condition)?;
        }
        let key =
            |index: &usize| Typed { expr: exprs[*index].clone(), ty: outputs.values[*index].1.ty };
        let [sort_values, distinct_values] =
            [&sorted, &distinct_on].map(|on| on.iter().map(key).collect_vec());
        let is_set = |value: &Typed| has_sets(std::slice::from_ref(&value.expr));
        let mut tiebreaks = Vec::new();
        // As in PostgreSQL, sets that ORDER BY and DISTINCT do not read are expanded after them.
        if has_sets(&exprs)
            && !order.is_empty()
            && select.distinct != Some(ast::Distinct::Distinct)
            && !sort_values.iter().chain(&distinct_values).any(is_set)
        {
            leading_keys(&std::mem::take(&mut distinct_on), &sorted)?;
            let keys = sort_values.into_iter().zip(order);
            let keys: Vec<_> =
                keys.map(|(value, key)| self.sort_key(value, &key.options)).try_collect()?;
            plan = self.keep_first_rows(plan, distinct_values, &keys)?;
            (plan, tiebreaks) = self.expand_sets_in_order(plan, &mut exprs, keys)?;
        }
        plan = self.expand_sets(plan, &mut exprs)?;
        outputs.values.iter_mut().zip(exprs).for_each(|((_, value), expr)| value.expr = expr);
        // As in PostgreSQL, a sequence numbers the rows in their final order.
        let mut postponed = Vec::new();
        for (at, (_, value)) in outputs.values.iter_mut().enumerate() {
            if select.distinct.is_none()
                && !order.is_empty()
                && !sorted.contains(&at)
                && only_draws(&value.expr)
            {
                postponed.push((at, std::mem::replace(value, Typed::from(0))));
            }
        }
        let hidden = |expr: &Expr| (String::new(), Typed { expr: expr.clone(), ty: PgType::Int8 });
        outputs.values.extend(tiebreaks.iter().map(hidden));
        let mut relation = self.project(plan, outputs.values)?;

        if select.distinct == Some(ast::Distinct::Distinct) {
            if relation.columns.len() > outputs.visible {
                bail!(
                    InvalidColumnReference,
                    "for SELECT DISTINCT, ORDER BY expressions must appear in select list"
                );
            }
            relation = self.distinct(relation)?;
        } else if !distinct_on.is_empty() {
            let leading = leading_keys(&distinct_on, &sorted)?;
            let mut keys = self.sort_keys(&relation, &sorted[leading..], &order[leading..])?;
            let input_order;
            (relation.plan, input_order) = nodes::expose_order(relation.plan)?;
            keys.extend(input_order);
            relation = self.first_row_per_group(relation, &distinct_on, &keys)?;
        }
        let mut keys = self.sort_keys(&relation, &sorted, order)?;
        keys.extend(tiebreaks.into_iter().map(|column| column.sort(true, false)));
        let relation = sorted_and_trimmed(relation, keys, outputs.visible)?;
        if postponed.is_empty() {
            return Ok(relation);
        }
        let mut values = relation.values();
        postponed.into_iter().for_each(|(at, value)| values[at] = value);
        self.project(
            relation.plan,
            relation.columns.into_iter().map(|own| own.name).zip(values).collect(),
        )
    }

    /// Binds QUALIFY, in which a name that no input column has may be that of an output column.
    fn qualify(&self, condition: &ast::Expr, outputs: &TargetList) -> Result<Expr> {
        let Some(scope) = self.scope else { return self.condition(condition, "QUALIFY") };
        let (mut items, mut aliased) = (scope.items.clone(), Vec::new());
        for (name, value) in outputs.selected() {
            if scope.items.iter().all(|item| item.name != *name) {
                let item = ScopeItem::hidden(value.ty.field(self.context.fresh_name(name)));
                aliased.push((item.value().expr, &value.expr));
                items.push(ScopeItem { name: name.clone(), merged: false, ..item });
            }
        }
        let scope = Scope { items, windows: scope.windows, outer: scope.outer, aggregates: None };
        let mut condition = self.with_scope(&scope).condition(condition, "QUALIFY")?;
        nodes::replace(&mut condition, &mut |part| {
            Ok(aliased.iter().find(|(alias, _)| alias == part).map(|(_, value)| Expr::clone(value)))
        })?;
        Clause::Conditional("QUALIFY").check(&condition).map(|()| condition)
    }

    /// Of each group of rows that are equal in `on`, keeps the first in the given order.
    fn keep_first_rows(
        &self,
        plan: LogicalPlan,
        on: Vec<Typed>,
        order: &[SortExpr],
    ) -> Result<LogicalPlan> {
        if on.is_empty() {
            return Ok(plan);
        }
        let keys =
            on.into_iter().map(|value| self.equality_key(normalize_zero(value))).try_collect()?;
        let (plan, number) = self.number_rows(plan, row_number_udwf(), keys, order.to_vec())?;
        nodes::filter(plan, number.eq(lit(1_u64)))
    }

    /// ORDER BY over the result of VALUES or a set operation.
    pub(super) fn sort_relation(
        &self,
        relation: Relation,
        order: &[ast::OrderByExpr],
    ) -> Result<Relation> {
        let scope = self.scope_of(ScopeItem::all(&relation, None));
        let binder = self.with_scope(&scope);
        let mut outputs =
            TargetList { values: binder.wildcard(None)?, visible: relation.columns.len() };
        let sorted = outputs.sort_indexes(order, &binder)?;
        let relation = self.project(relation.plan, outputs.values)?;
        let keys = self.sort_keys(&relation, &sorted, order)?;
        sorted_and_trimmed(relation, keys, outputs.visible)
    }

    fn select_list(&self, select: &ast::Select, targets: &[PgType]) -> Result<TargetList> {
        let values = self.select_items(&select.projection, !select.from.is_empty(), targets)?;
        Ok(TargetList { visible: values.len(), values })
    }

    pub(super) fn select_items(
        &self,
        items: &[SelectItem],
        has_tables: bool,
        targets: &[PgType],
    ) -> Result<Vec<(String, Typed)>> {
        let mut values = Vec::new();
        for item in items {
            let (name, expr) = match item {
                SelectItem::UnnamedExpr(expr) if let Some(fields) = self.all_fields(expr)? => {
                    values.extend(fields);
                    continue;
                }
                SelectItem::UnnamedExpr(expr) => (self.column_name(expr), expr),
                SelectItem::ExprWithAlias { expr, alias } if alias.quote_style != Some('\'') => {
                    (identifier(alias), expr)
                }
                SelectItem::Wildcard(_) if has_tables => {
                    values.extend(self.wildcard(None)?);
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(t),
                    _,
                ) => {
                    values.extend(self.wildcard(qualified_name(t)?.last().map(String::as_str))?);
                    continue;
                }
                _ => bail!(SyntaxError, "SELECT {item} is not valid here"),
            };
            let value = self.expression(expr)?;
            let value = match targets.get(values.len()) {
                Some(ty) if value.ty == PgType::Unknown => {
                    self.cast(value, *ty, Coercion::Assignment)?
                }
                // A quoted literal may still take its type from the other side of a UNION.
                _ if value.as_literal().is_some() => value,
                _ => self.resolve_unknown(value)?,
            };
            values.push((name, value));
        }
        Ok(values)
    }

    /// Filters by `condition`. Correlated subqueries run only for rows that pass the other terms.
    pub(super) fn filter(&self, mut plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (mut late, plain): (Vec<_>, _) = split_conjunction_owned(condition)
            .into_iter()
            .partition(|term| term.is_volatile() || correlated_columns(term).is_some());
        if let Some(plain) = nodes::balanced(plain, Expr::and) {
            plan = nodes::filter(plan, plain)?;
        }
        for term in std::mem::take(&mut late) {
            match self.semi_join(&plan, &term)? {
                Some(joined) => plan = joined,
                None => late.push(term),
            }
        }
        plan = self.join_subqueries(plan, &mut late)?;
        match nodes::balanced(late, Expr::and) {
            // DataFusion would push `random() < 0.1` below a join, a set or an aggregate, where
            // there are other rows. It pushes nothing below a volatile column.
            Some(late) if late.is_volatile() => {
                let name = self.context.fresh_name("condition");
                nodes::filter(nodes::extend(plan, vec![late.alias(&name)])?, nodes::named(&name))
            }
            Some(late) => nodes::filter(plan, late),
            None => Ok(plan),
        }
    }

    /// Projects `values`. A column whose name is already unique passes through unchanged.
    pub(super) fn project(
        &self,
        plan: LogicalPlan,
        values: Vec<(String, Typed)>,
    ) -> Result<Relation> {
        let mut passed = HashSet::new();
        let (exprs, columns): (Vec<_>, Vec<_>) = values
            .into_iter()
            .map(|(name, Typed { expr, ty })| {
                let passes = expr.try_as_col().is_some_and(|column| {
                    (column.relation.is_some() || is_fresh(&column.name))
                        && passed.insert(column.clone())
                });
                let expr = if passes { expr } else { self.context.define_column(&name, expr)? };
                Ok((expr, Column { name, ty }))
            })
            .collect::<Result<_>>()?;
        let is_same = exprs.len() == plan.schema().fields().len() && exprs == nodes::columns(&plan);
        Ok(Relation { plan: if is_same { plan } else { nodes::project(plan, exprs)? }, columns })
    }

    fn sort_keys(
        &self,
        relation: &Relation,
        indexes: &[usize],
        order: &[ast::OrderByExpr],
    ) -> Result<Vec<SortExpr>> {
        let values = if indexes.is_empty() { vec![] } else { relation.values() };
        let keys = indexes.iter().zip(order);
        keys.map(|(index, key)| self.sort_key(values[*index].clone(), &key.options)).collect()
    }

    pub(super) fn sort_key(&self, value: Typed, options: &ast::OrderByOptions) -> Result<SortExpr> {
        let ascending = options.asc.unwrap_or(true);
        let key = self.ordering_key(normalize_zero(self.resolve_unknown(value)?))?;
        Ok(SortExpr::new(key, ascending, options.nulls_first.unwrap_or(!ascending)))
    }

    pub(super) fn distinct(&self, relation: Relation) -> Result<Relation> {
        if !relation.columns.iter().any(|column| needs_equality_key(column.ty)) {
            return Ok(Relation { plan: nodes::distinct(relation.plan)?, ..relation });
        }
        let all: Vec<_> = (0..relation.columns.len()).collect();
        self.first_row_per_group(relation, &all, &[])
    }

    /// The first row, in the given order, of each group of rows equal in the columns `on`.
    fn first_row_per_group(
        &self,
        relation: Relation,
        on: &[usize],
        order: &[SortExpr],
    ) -> Result<Relation> {
        let (mut groups, mut firsts, mut visible) = (Vec::new(), Vec::new(), Vec::new());
        for (index, value) in relation.values().into_iter().enumerate() {
            if on.contains(&index) {
                let key = self.equality_key(value.clone())?;
                groups.push(key.clone());
                if key == value.expr {
                    visible.push(key);
                    continue;
                }
            }
            let name = self.context.fresh_name(&relation.columns[index].name);
            visible.push(nodes::named(&name));
            let first = match order.is_empty() && on.contains(&index) {
                true => group_member(value),
                false => nodes::first_value(value.expr, order.to_vec()),
            };
            firsts.push(first.alias(name));
        }
        let plan = nodes::project(nodes::aggregate(relation.plan, groups, firsts)?, visible)?;
        Ok(Relation { plan, columns: relation.columns })
    }
}

/// How many of ORDER BY's keys are those of DISTINCT ON, which must come first.
fn leading_keys(on: &[usize], sorted: &[usize]) -> Result<usize> {
    let leading = sorted.iter().take_while(|index| on.contains(index)).count();
    if leading < sorted.len() && !on.iter().all(|index| sorted[..leading].contains(index)) {
        bail!(
            InvalidColumnReference,
            "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
        );
    }
    Ok(leading)
}

fn is_fresh(name: &str) -> bool {
    name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<usize>().is_ok())
}

fn sorted_and_trimmed(relation: Relation, keys: Vec<SortExpr>, visible: usize) -> Result<Relation> {
    let Relation { plan, mut columns } = relation;
    let mut plan = nodes::sort(plan, keys);
    if columns.len() > visible {
        columns.truncate(visible);
        let exprs = nodes::columns(&plan).into_iter().take(visible).collect();
        plan = nodes::project(plan, exprs)?;
    }
    Ok(Relation { plan, columns })
}
