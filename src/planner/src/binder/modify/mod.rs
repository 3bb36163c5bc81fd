//! Statements that change stored rows, as a query that says what happens to which row.
//!
//! ```text
//! MERGE INTO t USING s ON t.k = s.k               SELECT t.row_id, clause,
//! WHEN MATCHED AND s.gone THEN DELETE        =>          CASE clause WHEN 1 THEN t.n + s.n END,
//! WHEN MATCHED THEN UPDATE SET n = t.n + s.n             s.k, s.n
//! WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.n)  FROM (SELECT *, CASE ... END AS clause
//!                                                       FROM s LEFT JOIN t ON t.k = s.k)
//! ```
//!
//! The whole condition is evaluated as in any query, so no optimisation can widen what is changed.

mod returning;
mod syntax;

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_base::memory::Budget;
use skein_base::types::PgType;
use skein_catalog::{ColumnId, Index, TableDef};

pub(super) use returning::Returning;
pub use syntax::{Action, AssignedValue, MatchKind, Modify, ModifyInput, is_default};

use super::coercion::is_castable;
use super::decorrelate::correlated_columns;
use super::from::BoundFrom;
use super::grouping::Clause;
use super::scope::ScopeItem;
use super::{Binder, Coercion, Relation, Typed, nodes};

/// In place of a clause's number: the row is one that row-level security keeps the clause from.
pub const POLICY_VIOLATION: i32 = -1;

/// The table, rows and values from which a modifying statement is bound.
pub struct ModifyOperands<'a> {
    /// The budget for the rows that `RETURNING` reads.
    pub memory: &'a Arc<Budget>,
    pub table: &'a TableDef,
    /// The table's columns, each row's id, and then the columns that `guards` count from.
    pub stored: Relation,
    /// For each clause, the boolean column that must hold for a stored row that it changes, if any.
    pub guards: Vec<Option<usize>>,
    /// The keys by which `ON CONFLICT` finds stored rows.
    pub arbiters: &'a [Index],
    /// A further scan of the table for each of the `arbiters` but the first.
    pub rescans: Vec<Relation>,
    /// The rows of an `INSERT`, in the table's columns.
    pub proposed: Option<Relation>,
    /// For each clause, the values that it needs, each with the index of its column in the table.
    pub values: Vec<Vec<(usize, AssignedValue<'a>)>>,
}

/// A bound `UPDATE`, `DELETE`, `MERGE` or `INSERT`.
pub struct BoundModify {
    /// A row for each change: the id of the stored row, if any; the number of the clause; each
    /// clause's values; and last the columns of the source that `RETURNING` reads.
    pub changes: Relation,
    pub returning: Option<Returning>,
    /// Whether the statement's text reads a column of the table, which needs the SELECT privilege.
    pub reads_table: bool,
    /// If unmatched rows are inserted, each set of columns in which a match would have been equal.
    pub matched_by: Vec<Vec<ColumnId>>,
}

/// The join of the source with the target table.
struct JoinSides {
    plan: LogicalPlan,
    source: Vec<ScopeItem>,
    target: Vec<ScopeItem>,
    row_id: Expr,
    /// See [`ModifyOperands::guards`].
    guards: Vec<Option<Expr>>,
    /// NULL where the source has no row.
    in_source: Expr,
    /// The expressions that the user wrote, as opposed to those that the binder adds.
    user_exprs: Vec<Expr>,
}

impl JoinSides {
    fn visible(&self, rows: MatchKind) -> Vec<ScopeItem> {
        match rows {
            MatchKind::Both => [&self.target[..], &self.source].concat(),
            MatchKind::SourceOnly => self.source.clone(),
            MatchKind::TargetOnly => self.target.clone(),
        }
    }
}

/// Whether an expression, or a subquery in it, reads one of the items.
fn reads(expr: &Expr, items: &[ScopeItem]) -> bool {
    let (own, correlated) = (expr.column_refs(), correlated_columns(expr).unwrap_or_default());
    items.iter().any(|item| own.contains(&item.column) || correlated.contains(&item.column))
}

/// The column names that are a whole operand of an `=` among the condition's top-level conjuncts.
fn equated_names(condition: &ast::Expr) -> Vec<&ast::Expr> {
    use ast::BinaryOperator::{And, Eq};
    let (mut pending, mut names) = (vec![condition], Vec::new());
    while let Some(part) = pending.pop() {
        match part {
            ast::Expr::Nested(inner) => pending.push(inner),
            ast::Expr::BinaryOp { left, op: And, right } => pending.extend([&**left, right]),
            ast::Expr::BinaryOp { left, op: Eq, right } => names.extend([&**left, right]),
            _ => {}
        }
    }
    names
        .retain(|name| matches!(name, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)));
    names
}

impl Binder<'_> {
    pub fn modify(&self, statement: &Modify, operands: ModifyOperands) -> Result<BoundModify> {
        self.with_queries(statement.with, None, |binder| binder.changes(statement, operands))
    }

    fn changes(&self, statement: &Modify, operands: ModifyOperands) -> Result<BoundModify> {
        let mut sides = self.sides(statement, &operands)?;
        let clause = self.choose_clause(statement, &mut sides)?;
        let mut values = vec![
            Typed { expr: sides.row_id.clone(), ty: PgType::Int8 },
            Typed { expr: clause.clone(), ty: PgType::Int4 },
        ];
        for ((when, needed), number) in statement.clauses.iter().zip(&operands.values).zip(0..) {
            let scope = self.scope_of(sides.visible(when.rows));
            for &(index, value) in needed {
                let column = &operands.table.columns[index];
                let ty = PgType::from(&column.column_type);
                let mut value = match value {
                    AssignedValue::Old => sides.target[index].value(),
                    AssignedValue::Proposed => sides.source[index].value(),
                    _ => {
                        let value = self.with_scope(&scope).assigned(value, &column.name, ty)?;
                        sides.user_exprs.push(value.expr.clone());
                        value
                    }
                };
                // A value that may fail is computed only for the rows of its own clause.
                let is_plain = matches!(value.expr, Expr::Column(_) | Expr::Literal(..));
                if !is_plain && clause.as_literal().is_none() {
                    value.expr =
                        nodes::case(vec![(clause.clone().eq(lit(number)), value.expr)], None);
                }
                values.push(value);
            }
        }
        let mut reads_table = sides.user_exprs.iter().any(|expr| reads(expr, &sides.target));
        let returning = match statement.returning {
            Some(list) => {
                let (returning, passed, reads) =
                    self.returning(list, statement, &sides, operands.memory)?;
                values.extend(passed);
                reads_table |= reads;
                Some(returning)
            }
            None => None,
        };
        let named = values.into_iter().map(|value| ("value".to_owned(), value)).collect();
        let matched_by = self.matched_by(statement, &operands, &sides);
        let changes = self.project_rows(sides.plan, named)?;
        Ok(BoundModify { changes, returning, reads_table, matched_by })
    }

    fn matched_by(
        &self,
        statement: &Modify,
        ModifyOperands { table, arbiters, .. }: &ModifyOperands,
        sides: &JoinSides,
    ) -> Vec<Vec<ColumnId>> {
        match statement.input {
            ModifyInput::Merged { on, .. } if statement.acts_on(MatchKind::SourceOnly) => {
                let scope = self.scope_of(sides.visible(MatchKind::Both));
                let binder = self.with_scope(&scope);
                let equated: Vec<_> = (equated_names(on).into_iter())
                    .filter_map(|name| Some(binder.expression(name).ok()?.expr))
                    .collect();
                let columns = table.columns.iter().zip(&sides.target);
                let columns = columns.filter(|(_, item)| equated.contains(&item.value().expr));
                vec![columns.map(|(column, _)| column.id).collect()]
            }
            _ => arbiters.iter().map(Index::columns).collect(),
        }
    }

    /// Like [`Self::project`], for values that may hold correlated subqueries.
    pub(super) fn project_rows(
        &self,
        plan: LogicalPlan,
        mut values: Vec<(String, Typed)>,
    ) -> Result<Relation> {
        let mut exprs: Vec<_> = values.iter().map(|(_, value)| value.expr.clone()).collect();
        let plan = self.join_subqueries(plan, &mut exprs)?;
        values.iter_mut().zip(exprs).for_each(|((_, value), expr)| value.expr = expr);
        self.project(plan, values)
    }

    /// Joins the source to the table. The source is the left side, which is kept in memory unless
    /// it is known to be the larger.
    fn sides(&self, statement: &Modify, operands: &ModifyOperands) -> Result<JoinSides> {
        let ModifyOperands { table, stored, .. } = operands;
        let mut target = ScopeItem::all(stored, Some(&statement.alias));
        let hidden = target.split_off(table.columns.len());
        let mut row_id = hidden[0].value().expr;
        let guards =
            operands.guards.iter().map(|at| Some(hidden[1 + (*at)?].value().expr)).collect();
        let BoundFrom { plan: mut left, items: source } = self.source(statement, operands)?;
        let is_named_twice = |item: &ScopeItem| item.table.as_deref() == Some(&statement.alias);
        if source.iter().any(is_named_twice) {
            bail!(DuplicateAlias, "table name \"{}\" specified more than once", statement.alias);
        }
        let mut in_source = lit(true);
        if statement.acts_on(MatchKind::TargetOnly) {
            let name = self.context.fresh_name("in_source");
            left = nodes::extend(left, vec![lit(true).alias(&name)])?;
            in_source = nodes::named(&name);
        }
        let kind =
            match [MatchKind::SourceOnly, MatchKind::TargetOnly].map(|m| statement.acts_on(m)) {
                [false, false] => JoinType::Inner,
                [true, false] => JoinType::Left,
                [false, true] => JoinType::Right,
                [true, true] => JoinType::Full,
            };
        let scope = self.scope_of([&target[..], &source].concat());
        let (right, mut user_exprs) = (stored.plan.clone(), Vec::new());
        let plan = match statement.input {
            ModifyInput::Joined { from, condition } => {
                let plan =
                    if from.is_empty() { right } else { nodes::join(left, right, kind, None)? };
                user_exprs.extend(
                    condition.map(|c| self.with_scope(&scope).where_condition(c)).transpose()?,
                );
                user_exprs.iter().try_fold(plan, |plan, test| self.filter(plan, test.clone()))?
            }
            ModifyInput::Merged { on, .. } => {
                user_exprs.push(self.with_scope(&scope).row_condition(on, "JOIN conditions")?);
                self.join_plans(left, right, kind, user_exprs.first().cloned())?
            }
            ModifyInput::Proposed(_) if !operands.arbiters.is_empty() => {
                self.join_conflicts((left, &source), statement, operands)?
            }
            ModifyInput::Proposed(_) => {
                row_id = Typed::null(PgType::Int8).expr;
                left
            }
        };
        Ok(JoinSides { plan, source, target, row_id, guards, in_source, user_exprs })
    }

    /// Joins the rows of an `INSERT` with the stored rows that they conflict with. For `DO NOTHING`
    /// they stay in their order, since the first of each key is the one that is kept.
    fn join_conflicts(
        &self,
        (mut plan, source): (LogicalPlan, &[ScopeItem]),
        statement: &Modify,
        ModifyOperands { table, stored, arbiters, rescans, .. }: &ModifyOperands,
    ) -> Result<LogicalPlan> {
        let mut order = Vec::new();
        if !statement.acts_on(MatchKind::Both) {
            let number;
            (plan, number) = self.number_rows(plan, row_number_udwf(), vec![], vec![])?;
            order.push(number.sort(true, false));
        }
        let kinds = [JoinType::Left].into_iter().chain(std::iter::repeat(JoinType::LeftAnti));
        for ((index, rows), kind) in
            arbiters.iter().zip([stored].into_iter().chain(rescans)).zip(kinds)
        {
            let op = if index.nulls_are_equal { Operator::IsNotDistinctFrom } else { Operator::Eq };
            let (theirs, key) = (rows.values(), index.columns());
            let key = key.iter().filter_map(|id| table.position(*id));
            let equal = key.map(|at| self.compare(source[at].value(), op, theirs[at].clone()));
            let condition = nodes::balanced(equal.collect::<Result<_>>()?, Expr::and);
            plan = nodes::join(plan, rows.plan.clone(), kind, condition)?;
        }
        Ok(nodes::sort(plan, order))
    }

    fn source(&self, statement: &Modify, operands: &ModifyOperands) -> Result<BoundFrom> {
        match (statement.input, &operands.proposed) {
            (_, Some(rows)) => Ok(BoundFrom {
                items: ScopeItem::all(rows, Some("excluded")),
                plan: rows.plan.clone(),
            }),
            (ModifyInput::Merged { source, .. }, _) => self
                .bind_from(&[ast::TableWithJoins { relation: source.clone(), joins: Vec::new() }]),
            (ModifyInput::Joined { from, .. }, _) => self.bind_from(from),
            (ModifyInput::Proposed(_), None) => self.bind_from(&[]),
        }
    }

    /// The number of the clause that applies to each row. It is NULL for an unchanged row:
    /// filtering those out here would copy all the other rows.
    fn choose_clause(&self, statement: &Modify, sides: &mut JoinSides) -> Result<Expr> {
        if let ModifyInput::Joined { .. } = statement.input {
            return Ok(lit(0));
        }
        let mut branches = [Vec::new(), Vec::new(), Vec::new()];
        for (when, number) in statement.clauses.iter().zip(0..) {
            let scope = self.scope_of(sides.visible(when.rows));
            let test =
                when.condition.map(|test| self.with_scope(&scope).row_condition(test, "WHEN"));
            let test = test.transpose()?;
            sides.user_exprs.extend(test.clone());
            let chosen = match (&when.action, sides.guards[number as usize].clone()) {
                (Action::Nothing, _) => Typed::null(PgType::Int4).expr,
                (_, None) => lit(number),
                // The row may be hidden, so not even the clause's condition may see it.
                (_, Some(is_permitted)) if let ModifyInput::Proposed(_) = statement.input => {
                    branches[when.rows as usize].push((!is_permitted, lit(POLICY_VIOLATION)));
                    lit(number)
                }
                (_, Some(is_permitted)) => {
                    nodes::case(vec![(is_permitted, lit(number))], Some(lit(POLICY_VIOLATION)))
                }
            };
            branches[when.rows as usize].push((test.unwrap_or(lit(true)), chosen));
        }
        let [both, source_only, target_only] = branches.map(|branches| match branches.is_empty() {
            true => Typed::null(PgType::Int4).expr,
            false => nodes::case(branches, None),
        });
        let unmatched = vec![
            (sides.row_id.clone().is_null(), source_only),
            (sides.in_source.clone().is_null(), target_only),
        ];
        let mut clause = [nodes::case(unmatched, Some(both))];
        let plan = self.join_subqueries(sides.plan.clone(), &mut clause)?;
        let ([clause], name) = (clause, self.context.fresh_name("clause"));
        sides.plan = nodes::extend(plan, vec![clause.alias(&name)])?;
        Ok(nodes::named(&name))
    }

    /// A value that the statement gives to a column of type `ty`.
    fn assigned(&self, value: AssignedValue, column: &str, ty: PgType) -> Result<Typed> {
        let value = match value {
            AssignedValue::Expression(expr) => self.expression(expr)?,
            AssignedValue::Field { query, index, width } => {
                let relation = self.inner_query(query)?;
                if relation.columns.len() != width {
                    bail!(SyntaxError, "number of columns does not match number of values");
                }
                let field = vec![(column.to_owned(), relation.values().remove(index))];
                let relation = self.project(relation.plan, field)?;
                self.single_value(relation.plan.clone(), relation.values().remove(0))?
            }
            _ => bail!(InternalError, "column \"{column}\" is given no expression"),
        };
        Clause::Row("a column's new value").check(&value.expr)?;
        if !is_castable(value.ty, ty, Coercion::Assignment) {
            let (wanted, given) = (ty.base(), value.ty.base());
            bail!(
                DatatypeMismatch,
                "column \"{column}\" is of type {wanted} but expression is of type {given}"
            );
        }
        self.cast_for_column(value, ty)
    }
}
