//! The FROM clause: tables, subqueries and functions, joined.

use std::sync::Arc;

use datafusion::common::{JoinType, ScalarValue};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};
use skein_base::error::{Result, bail, error};
use skein_base::types::{Column, PgType};

use super::decorrelate::{correlated_columns, outer_columns};
use super::scope::{ScopeItem, find};
use super::set_function::TableCall;
use super::{Binder, Coercion, NamedRelation, Relation, RelationUse, nodes};
use crate::parser::{identifier, qualified_name};

/// The depth charged for each table, because join ordering slows quickly as tables are added.
const LEVELS_PER_JOIN: usize = 3;

/// A bound FROM clause or part of one: a plan, and those of its columns that SQL can name.
pub(super) struct BoundFrom {
    pub(super) plan: LogicalPlan,
    pub(super) items: Vec<ScopeItem>,
}

impl Binder<'_> {
    pub(super) fn bind_from(&self, from: &[ast::TableWithJoins]) -> Result<BoundFrom> {
        let tables: usize = from.iter().map(|table| 1 + table.joins.len()).sum();
        self.context.descend(tables * LEVELS_PER_JOIN, || {
            let mut all: Option<BoundFrom> = None;
            for table in from {
                let next =
                    self.table_with_joins(table, all.as_ref().map_or(&[], |all| &all.items))?;
                all = Some(match all {
                    Some(all) => self.join(all, next, JoinType::Inner, &JoinConstraint::None)?,
                    None => next,
                });
            }
            Ok(all.unwrap_or_else(|| BoundFrom { plan: nodes::one_row(), items: vec![] }))
        })
    }

    /// Binds a table and its joins. `before` is the columns to their left, which LATERAL can read.
    fn table_with_joins(
        &self,
        table: &ast::TableWithJoins,
        before: &[ScopeItem],
    ) -> Result<BoundFrom> {
        let bind = |factor, left: &[ScopeItem]| {
            self.table_factor(factor, [before, left]).map_err(|error| self.in_table(error, factor))
        };
        let mut left = bind(&table.relation, &[])?;
        for join in &table.joins {
            let (kind, constraint) = kind_and_constraint(&join.join_operator)?;
            let right = bind(&join.relation, &left.items)?;
            left = self.join(left, right, kind, constraint)?;
        }
        Ok(left)
    }

    fn table_factor(&self, factor: &TableFactor, before: [&[ScopeItem]; 2]) -> Result<BoundFrom> {
        let lateral = || self.scope_of(before.concat());
        let mut is_function_value = false;
        let (mut relation, name, alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample, .. } => {
                let source = self.named_table(&qualified_name(name)?, alias.as_ref())?;
                return sample
                    .iter()
                    .try_fold(source, |source, sample| self.sample(source, sample));
            }
            TableFactor::Derived { .. } if self.locks.iter().any(|lock| lock.of.is_none()) => {
                bail!(FeatureNotSupported, "put FOR UPDATE or FOR SHARE inside the subquery")
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery)?, None, alias)
            }
            TableFactor::Derived { lateral: true, subquery, alias, sample: None } => {
                (self.with_scope(&lateral()).query(subquery)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let before = before.concat();
                let levels = (1 + table_with_joins.joins.len()) * LEVELS_PER_JOIN;
                let source = self
                    .context
                    .descend(levels, || self.table_with_joins(table_with_joins, &before))?;
                if alias.is_none() {
                    return Ok(source);
                }
                let visible = source.items.iter().filter(|item| !item.merged && !item.is_system);
                let visible = visible.map(|item| (item.name.clone(), item.value())).collect();
                (self.project(source.plan, visible)?, None, alias)
            }
            _ => {
                let (call, alias) = TableCall::of(factor)?;
                let relation = self.with_scope(&lateral()).table_call(&call, alias.as_ref())?;
                is_function_value = relation.columns.len() == 1;
                (relation, call.name.last().cloned(), alias)
            }
        };
        if let Some(alias) = alias {
            rename_columns(&mut relation.columns, alias)?;
        }
        let name = alias.as_ref().map(|alias| identifier(&alias.name)).or(name);
        let mut items = ScopeItem::all(&relation, name.as_deref());
        items.iter_mut().for_each(|item| item.is_function_value = is_function_value);
        Ok(BoundFrom { items, plan: relation.plan })
    }

    /// Resolves a relation, with all its columns.
    pub fn relation(&self, name: &[String]) -> Result<Relation> {
        let whole = Binder { referenced: None, ..*self };
        Ok(whole.pruned_relation(name, RelationUse::default())?.rows)
    }

    /// Resolves a relation, with at least the columns that the SELECT references.
    fn pruned_relation(&self, name: &[String], usage: RelationUse) -> Result<NamedRelation> {
        if let [name] = name
            && let Some(relation) = self.with_query(name)?
        {
            return Ok(relation.into());
        }
        self.resolver.relation(name, usage, self)
    }

    fn named_table(&self, name: &[String], alias: Option<&ast::TableAlias>) -> Result<BoundFrom> {
        let called = alias.map(|alias| identifier(&alias.name)).or(name.last().cloned());
        let called = called.unwrap_or_default();
        let is_meant = |of: &ast::ObjectName| qualified_name(of).is_ok_and(|of| of == [&*called]);
        let lock = self.locks.iter().find(|lock| lock.of.as_ref().is_none_or(is_meant));
        let lock = lock.map(|lock| lock.nonblock.is_none());
        let usage = RelationUse { reads_system_columns: self.reads_system_columns, lock };
        // A table's bare name reads the whole row, and an alias renames columns by position.
        let is_whole =
            self.may_read(&called) || alias.is_some_and(|alias| !alias.columns.is_empty());
        let binder = Binder { referenced: self.referenced.filter(|_| !is_whole), ..*self };
        let NamedRelation { mut rows, system_columns, key } =
            binder.pruned_relation(name, usage)?;

        let position = |name: &String| rows.columns.iter().position(|column| column.name == *name);
        let key: Vec<_> = key.iter().map(position).collect::<Option<_>>().unwrap_or_default();
        let own = rows.columns.len() - system_columns;
        alias.map_or(Ok(()), |alias| rename_columns(&mut rows.columns[..own], alias))?;
        let mut items = ScopeItem::all(&rows, Some(&called));
        let key: Arc<[_]> = key.into_iter().map(|at| items[at].column.clone()).collect();
        for (at, item) in items.iter_mut().enumerate() {
            (item.is_system, item.key) = (at >= own, key.clone());
        }
        Ok(BoundFrom { items, plan: rows.plan })
    }

    /// `TABLESAMPLE`. Both methods draw each row by itself.
    fn sample(&self, source: BoundFrom, clause: &ast::TableSampleKind) -> Result<BoundFrom> {
        use ast::TableSampleKind::{AfterTableAlias, BeforeTableAlias};
        use ast::TableSampleMethod::{Bernoulli, System};
        let (AfterTableAlias(sample) | BeforeTableAlias(sample)) = clause;
        let ast::TableSample {
            name: Some(Bernoulli | System),
            quantity: Some(ast::TableSampleQuantity { value, unit: None, .. }),
            seed: None,
            ..
        } = &**sample
        else {
            bail!(
                FeatureNotSupported,
                "TABLESAMPLE takes only BERNOULLI or SYSTEM and a percentage"
            );
        };
        let percent = self.cast(self.expression(value)?, PgType::Float8, Coercion::Implicit)?;
        let share = match self.constant(&percent)? {
            ScalarValue::Float64(Some(percent @ 0.0..=100.0)) => percent / 100.0,
            ScalarValue::Float64(None) if self.context.is_describing() => 1.0,
            _ => bail!(InvalidTablesampleArgument, "sample percentage must be between 0 and 100"),
        };
        let is_drawn = self.builtin("random", Vec::new())?.expr.lt(lit(share));
        Ok(BoundFrom { plan: self.filter(source.plan, is_drawn)?, ..source })
    }

    fn join(
        &self,
        mut left: BoundFrom,
        mut right: BoundFrom,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<BoundFrom> {
        if matches!(kind, JoinType::Right | JoinType::Full) {
            left = self.with_match_marker(left)?;
        }
        if matches!(kind, JoinType::Left | JoinType::Full) {
            right = self.with_match_marker(right)?;
        }
        let using = match constraint {
            JoinConstraint::Using(names) => names
                .iter()
                .map(|name| Ok(qualified_name(name)?.concat()))
                .collect::<Result<_>>()?,
            JoinConstraint::Natural => {
                let shared =
                    |a: &&ScopeItem| right.items.iter().any(|b| !b.merged && a.name == b.name);
                let visible = left.items.iter().filter(|item| !item.merged && !item.is_system);
                visible.filter(shared).map(|item| item.name.clone()).collect()
            }
            _ => Vec::new(),
        };
        if !using.is_empty() {
            return self.join_using(left, right, kind, &using);
        }
        let mut items = left.items;
        items.extend(right.items);
        let scope = self.scope_of(items);
        let condition = match constraint {
            JoinConstraint::On(condition) => {
                Some(self.with_scope(&scope).row_condition(condition, "JOIN conditions")?)
            }
            _ => None,
        };
        let plan = self.join_plans(left.plan, right.plan, kind, condition)?;
        Ok(BoundFrom { plan, items: scope.items })
    }

    /// Prepares the nullable side of an outer join, if the query may read one of its tables as a
    /// whole row. A row of NULLs that matched must then be told from no row.
    fn with_match_marker(&self, mut side: BoundFrom) -> Result<BoundFrom> {
        let needs_marker = |item: &&mut ScopeItem| {
            item.match_marker.is_none() && item.table.as_ref().is_some_and(|t| self.may_read(t))
        };
        let unmarked: Vec<_> = side.items.iter_mut().filter(needs_marker).collect();
        if unmarked.is_empty() {
            return Ok(side);
        }
        let name = self.context.fresh_name("matched");
        let marker = ScopeItem::hidden(PgType::Bool.field(&name));
        unmarked.into_iter().for_each(|item| item.match_marker = Some(marker.column.clone()));
        side.items.push(marker);
        side.plan = nodes::extend(side.plan, vec![lit(true).alias(name)])?;
        Ok(side)
    }

    /// A join with USING. Each pair of columns in `names` becomes one, and the merged columns come
    /// first.
    fn join_using(
        &self,
        left: BoundFrom,
        right: BoundFrom,
        kind: JoinType,
        names: &[String],
    ) -> Result<BoundFrom> {
        let (mut equal, mut outputs) = (Vec::new(), Vec::new());
        for name in names {
            let side = |items| {
                find(items, None, name)?.map(ScopeItem::value).ok_or_else(|| {
                    error!(UndefinedColumn, "column \"{name}\" in USING is not in both tables")
                })
            };
            let (left, right) = (side(&left.items)?, side(&right.items)?);
            equal.push(self.compare(left.clone(), Operator::Eq, right.clone())?);
            let (mut sides, ty) = self.unify(vec![left, right], "JOIN/USING")?;
            let expr = match kind {
                JoinType::Full => coalesce().call(sides),
                JoinType::Right => sides.remove(1),
                _ => sides.remove(0),
            };
            outputs.push((name.clone(), super::Typed { expr, ty }));
        }
        let plan =
            self.join_plans(left.plan, right.plan, kind, nodes::balanced(equal, Expr::and))?;
        // A merged column that is just one side's stays that column, which GROUP BY may then name.
        let mut relation = self.project(plan.clone(), outputs)?;
        if let LogicalPlan::Projection(merged) = &relation.plan {
            let others = nodes::columns(&plan).into_iter().filter(|own| !merged.expr.contains(own));
            relation.plan =
                nodes::project(plan, merged.expr.iter().cloned().chain(others).collect())?;
        }
        let mut items = ScopeItem::all(&relation, None);
        for item in left.items.into_iter().chain(right.items) {
            items.push(ScopeItem { merged: item.merged || names.contains(&item.name), ..item });
        }
        Ok(BoundFrom { plan: relation.plan, items })
    }

    pub(super) fn join_plans(
        &self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        mut condition: Option<Expr>,
    ) -> Result<LogicalPlan> {
        if outer_columns(&right).iter().any(|column| left.schema().has_column(column)) {
            return self.join_lateral(left, right, kind, condition);
        }
        // DataFusion would try a volatile condition on one side's rows, and not on each pair.
        if let Some(expr) = condition.take_if(|on| on.is_volatile()) {
            if kind != JoinType::Inner {
                bail!(FeatureNotSupported, "an outer join's condition cannot be volatile");
            }
            return self.filter(nodes::join(left, right, kind, None)?, expr);
        }
        if let Some(expr) = &mut condition
            && let Some(read) = correlated_columns(expr)
        {
            let reads = |side: &LogicalPlan| read.iter().any(|c| side.schema().has_column(c));
            match (reads(&left), reads(&right)) {
                (_, false) => left = self.join_subqueries(left, std::slice::from_mut(expr))?,
                (false, true) => right = self.join_subqueries(right, std::slice::from_mut(expr))?,
                (true, true) if kind == JoinType::Inner => {
                    return self.filter(nodes::join(left, right, kind, None)?, expr.clone());
                }
                (true, true) => {
                    bail!(FeatureNotSupported, "a subquery cannot read both sides of an outer join")
                }
            }
        }
        nodes::join(left, right, kind, condition)
    }
}

/// Applies the column names of an alias such as `t(a, b)`.
pub(super) fn rename_columns(columns: &mut [Column], alias: &ast::TableAlias) -> Result<()> {
    if alias.columns.len() > columns.len() {
        bail!(
            InvalidColumnReference,
            "table \"{}\" has {} columns available but {} columns specified",
            identifier(&alias.name),
            columns.len(),
            alias.columns.len()
        );
    }
    columns.iter_mut().zip(&alias.columns).for_each(|(c, new)| c.name = identifier(&new.name));
    Ok(())
}

pub(super) fn kind_and_constraint(join: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    Ok(match join {
        CrossJoin(constraint) => (JoinType::Inner, constraint),
        Join(JoinConstraint::None) => bail!(SyntaxError, "JOIN needs ON or USING"),
        Join(constraint) | Inner(constraint) => (JoinType::Inner, constraint),
        Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
        Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
        FullOuter(constraint) => (JoinType::Full, constraint),
        _ => bail!(SyntaxError, "PostgreSQL has no such kind of join"),
    })
}
