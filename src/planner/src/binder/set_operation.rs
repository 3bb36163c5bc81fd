//! UNION, INTERSECT, EXCEPT and VALUES.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, JoinType};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, Union, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::{Column, PgType};
use skein_functions as functions;

use super::context::RELATION_COST;
use super::grouping::Clause;
use super::keys::normalize_zero;
use super::row::RowItem;
use super::{Binder, Relation, Typed, nodes};

impl Binder<'_> {
    pub(super) fn set_expression(&self, body: &SetExpr, targets: &[PgType]) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, &[], targets),
            SetExpr::Query(query) => self.query_for(query, targets),
            SetExpr::Values(values) => self.values(values, targets),
            SetExpr::SetOperation { op, set_quantifier, left, right } => {
                let distinct = match set_quantifier {
                    SetQuantifier::All => false,
                    SetQuantifier::Distinct | SetQuantifier::None => true,
                    other => bail!(SyntaxError, "syntax error at or near \"{other}\""),
                };
                self.context.descend(6, || match op {
                    SetOperator::Union => self.union(self.union_inputs(body)?, distinct),
                    SetOperator::Intersect => {
                        self.intersect_or_except(left, right, JoinType::LeftSemi, distinct)
                    }
                    _ => self.intersect_or_except(left, right, JoinType::LeftAnti, distinct),
                })
            }
            _ => bail!(FeatureNotSupported, "only SELECT and VALUES are supported in a query"),
        }
    }

    /// The inputs of a chain of unions with the same quantifier, which becomes one node however
    /// long it is.
    fn union_inputs(&self, mut chain: &SetExpr) -> Result<Vec<Relation>> {
        let mut inputs = Vec::new();
        let mut quantifier = None;
        while let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } =
            chain
            && quantifier.get_or_insert(set_quantifier) == &set_quantifier
        {
            inputs.push(&**right);
            chain = left;
        }
        inputs.push(chain);
        self.context.charge(inputs.len() * RELATION_COST)?;
        inputs.into_iter().rev().map(|input| self.set_expression(input, &[])).collect()
    }

    fn column_types(&self, inputs: &[Relation], construct: &str) -> Result<Vec<PgType>> {
        let width = inputs[0].columns.len();
        if inputs.iter().any(|input| input.columns.len() != width) {
            bail!(SyntaxError, "each {construct} query must have the same number of columns");
        }
        let types = |index: usize| inputs.iter().map(|input| input.columns[index].ty).collect();
        (0..width).map(|index| super::coercion::common_type(types(index), construct)).collect()
    }

    fn fresh_names(&self, columns: &[Column]) -> Vec<String> {
        columns.iter().map(|column| self.context.fresh_name(&column.name)).collect()
    }

    pub(super) fn union(&self, inputs: Vec<Relation>, distinct: bool) -> Result<Relation> {
        let types = self.column_types(&inputs, "UNION")?;
        let names = self.fresh_names(&inputs[0].columns);
        let inputs = inputs.into_iter().map(|input| self.conform(input, &types, &names));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let columns = std::mem::take(&mut inputs[0].columns);
        let plan = union_of(inputs.into_iter().map(|input| input.plan).collect())?;
        let all = Relation { plan, columns };
        if distinct { self.distinct(all) } else { Ok(all) }
    }

    /// The rows on the left that are, or are not, on the right. With ALL, a row's third copy
    /// matches only a third copy.
    fn intersect_or_except(
        &self,
        left: &SetExpr,
        right: &SetExpr,
        kind: JoinType,
        distinct: bool,
    ) -> Result<Relation> {
        let inputs = [self.set_expression(left, &[])?, self.set_expression(right, &[])?];
        let construct = if kind == JoinType::LeftSemi { "INTERSECT" } else { "EXCEPT" };
        let types = self.column_types(&inputs, construct)?;
        let [left, right] = inputs.map(|input| -> Result<_> {
            let names = self.fresh_names(&input.columns);
            let input = self.conform(input, &types, &names)?;
            let input = if distinct { self.distinct(input)? } else { input };
            let keys =
                input.values().into_iter().map(|value| self.equality_key(normalize_zero(value)));
            let mut keys = keys.collect::<Result<Vec<_>>>()?;
            if distinct {
                return Ok((input.plan.clone(), keys, input));
            }
            let (plan, occurrence) =
                self.number_rows(input.plan.clone(), row_number_udwf(), keys.clone(), vec![])?;
            keys.push(occurrence);
            Ok((plan, keys, input))
        });
        let ((left, left_keys, output), (right, right_keys, _)) = (left?, right?);
        let same = functions::row_key(left_keys).eq(functions::row_key(right_keys));
        let plan = nodes::join(left, right, kind, Some(same))?;
        Ok(Relation { plan: nodes::project(plan, nodes::columns(&output.plan))?, ..output })
    }

    fn values(&self, values: &ast::Values, targets: &[PgType]) -> Result<Relation> {
        let scope = self.scope_of(vec![]);
        let binder = self.with_scope(&scope);
        let given = values.rows.iter().map(|row| binder.expand_row(row.iter().map(RowItem::from)));
        let mut given = given.map_ok(Vec::into_iter).collect::<Result<Vec<_>>>()?;
        let width = given.first().map_or(0, |row| row.len());
        if width == 0 || given.iter().any(|row| row.len() != width) {
            bail!(SyntaxError, "VALUES lists must all be the same length");
        }
        let mut rows = vec![Vec::with_capacity(width); values.rows.len()];
        let mut columns = Vec::new();
        for index in 0..width {
            let cells = given.iter_mut().filter_map(Iterator::next).map(|cell| {
                Clause::Row("VALUES").check(&cell.expr)?;
                match targets.get(index) {
                    Some(ty) => binder.cast_for_column(cell, *ty),
                    None => Ok(cell),
                }
            });
            let cells = binder.keep_scales(cells.collect::<Result<_>>()?);
            let (cells, ty) = binder.unify(cells, "VALUES")?;
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
            columns.push(Column { name: format!("column{}", index + 1), ty });
        }
        Ok(Relation { plan: self.rows_plan(rows, &columns)?, columns })
    }

    fn rows_plan(&self, rows: Vec<Vec<Expr>>, columns: &[Column]) -> Result<LogicalPlan> {
        let names = self.fresh_names(columns);
        let is_plain = |cell: &Expr| nodes::is_constant(cell) && !cell.is_volatile();
        if rows.iter().flatten().all(is_plain) && columns.iter().all(|c| c.ty != PgType::Record) {
            let literal = |(expr, column): (Expr, &Column)| match expr {
                Expr::Literal(..) => Ok(expr),
                _ => Ok(Expr::Literal(self.constant(&Typed { expr, ty: column.ty })?, None)),
            };
            let values =
                rows.into_iter().map(|row| row.into_iter().zip(columns).map(literal).collect());
            let values = values.collect::<Result<_>>()?;
            let fields = columns.iter().zip(&names).map(|(column, name)| {
                datafusion::arrow::datatypes::Field::new(name, column.ty.data_type(), true)
            });
            let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
            return Ok(LogicalPlan::Values(Values { schema, values }));
        }
        self.context.charge(rows.len() * RELATION_COST)?;
        let selects = rows.into_iter().map(|mut row| {
            let plan = self.join_subqueries(nodes::one_row(), &mut row)?;
            nodes::project(
                plan,
                row.into_iter().zip(&names).map(|(e, name)| e.alias(name)).collect(),
            )
        });
        union_of(selects.collect::<Result<_>>()?)
    }
}

pub(super) fn union_of(mut plans: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if plans.len() == 1 {
        return Ok(plans.remove(0));
    }
    let plans = plans.into_iter().map(Arc::new).collect();
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(plans)?))
}
