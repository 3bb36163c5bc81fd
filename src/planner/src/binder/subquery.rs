//! Subqueries as values. Each kind is rewritten as a subquery of at most one row and one column.

use std::sync::Arc;

use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Subquery, lit};
use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_functions as functions;

use super::decorrelate::outer_columns;
use super::expression::flatten_chain;
use super::grouping::Clause;
use super::keys::normalize_zero;
use super::{Binder, Relation, Typed, nodes};

fn subquery(plan: LogicalPlan) -> Subquery {
    let outer_ref_columns = outer_columns(&plan).into_iter().map(Expr::Column).collect();
    Subquery { subquery: Arc::new(plan), outer_ref_columns, spans: Default::default() }
}

/// The expression of a query that is just `SELECT expression`.
fn bare_expression(plan: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Projection(projection) = plan else { return None };
    let is_bare = matches!(*projection.input, LogicalPlan::EmptyRelation(_));
    is_bare.then(|| projection.expr[0].clone().unalias())
}

/// The rows that `test` asks whether there are any of, if [`Binder::exists`] made it.
pub(super) fn as_exists(test: &Expr) -> Option<&LogicalPlan> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt, right }) = test else { return None };
    let Expr::ScalarSubquery(count) = &**left else { return None };
    let LogicalPlan::Aggregate(count) = &*count.subquery else { return None };
    let is_count =
        matches!(&count.aggr_expr[..], [call] if call.clone().unalias() == nodes::count_rows());
    (is_count && count.group_expr.is_empty() && **right == lit(0_i64)).then_some(&*count.input)
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

impl Binder<'_> {
    /// Binds a subquery, charging many levels of depth: DataFusion's planning time grows steeply
    /// with nested subqueries.
    pub(super) fn inner_query(&self, query: &ast::Query) -> Result<Relation> {
        self.context.descend(30, || self.query(query))
    }

    fn one_column(&self, query: &ast::Query) -> Result<(LogicalPlan, Typed)> {
        let relation = self.inner_query(query)?;
        match <[Typed; 1]>::try_from(relation.values()) {
            Ok([value]) => Ok((relation.plan, value)),
            Err(_) => bail!(SyntaxError, "subquery must return only one column"),
        }
    }

    /// The result of one aggregate call over a plan.
    fn aggregate_subquery(&self, plan: LogicalPlan, call: Expr) -> Result<Expr> {
        let call = call.alias(self.context.fresh_name("subquery"));
        Ok(Expr::ScalarSubquery(subquery(nodes::aggregate(plan, vec![], vec![call])?)))
    }

    pub(super) fn scalar_subquery(&self, query: &ast::Query) -> Result<Typed> {
        let (plan, value) = self.one_column(query)?;
        match bare_expression(&plan).filter(|expr| !expr.is_volatile()) {
            Some(expr) => Ok(Typed { expr: self.as_local(expr)?, ..value }),
            None => self.single_value(plan, value),
        }
    }

    /// The value of a plan that must have at most one row. The row count travels with the first
    /// value, so that too many rows is an error only where the value is used, which a CASE may
    /// prevent.
    pub(super) fn single_value(&self, plan: LogicalPlan, value: Typed) -> Result<Typed> {
        let (ty, is_correlated) = (value.ty, !outer_columns(&plan).is_empty());
        if matches!(&plan, LogicalPlan::Projection(p) if is_one_row(&p.input)) {
            return Ok(Typed { expr: Expr::ScalarSubquery(subquery(plan)), ty });
        }
        let [first, count] = ["first", "count"].map(|name| self.context.fresh_name(name));
        let calls = vec![
            nodes::first_value(value.expr, vec![]).alias(&first),
            nodes::count_rows().alias(&count),
        ];
        let plan = if is_correlated { plan } else { nodes::limit(plan, 0, Some(2)) };
        let fields = [(first, ty), (count, PgType::Int8)];
        let both = functions::row(
            fields.map(|(name, ty)| (name.clone(), Typed { expr: nodes::named(&name), ty })).into(),
        );
        let both = both.expr.alias(self.context.fresh_name("subquery"));
        let plan = nodes::project(nodes::aggregate(plan, vec![], calls)?, vec![both])?;
        Ok(Typed { expr: functions::only_row(Expr::ScalarSubquery(subquery(plan))), ty })
    }

    /// The fields of the one row that a subquery may have.
    pub(super) fn subquery_row(&self, query: &ast::Query) -> Result<Vec<Typed>> {
        let relation = self.inner_query(query)?;
        let row = vec![("row".into(), self.row(relation.values())?)];
        let rows = self.project(relation.plan, row)?;
        let row = self.single_value(rows.plan.clone(), rows.values().remove(0))?;
        let fields = self.fields(row)?.into_iter().zip(relation.columns);
        Ok(fields.map(|((_, field), column)| Typed { ty: column.ty, ..field }).collect())
    }

    /// What a SQL function returns. A body of just `SELECT expression` is that expression.
    pub(super) fn first_value(&self, query: &ast::Query) -> Result<Typed> {
        let Relation { plan, columns } = self.query(query)?;
        let [column] = &columns[..] else {
            bail!(InvalidFunctionDefinition, "the function's query must return exactly one column");
        };
        if let Some(expr) = bare_expression(&plan) {
            return Ok(Typed { expr, ty: column.ty });
        }
        let first = Typed { expr: nodes::columns(&plan).remove(0), ty: column.ty };
        self.single_value(nodes::limit(plan, 0, Some(1)), first)
    }

    pub(super) fn exists(&self, plan: LogicalPlan) -> Result<Expr> {
        let plan =
            if outer_columns(&plan).is_empty() { nodes::limit(plan, 0, Some(1)) } else { plan };
        Ok(self.aggregate_subquery(plan, nodes::count_rows())?.gt(lit(0_i64)))
    }

    /// `ARRAY(subquery)`.
    pub(super) fn array_subquery(&self, query: &ast::Query) -> Result<Typed> {
        let (plan, value) = self.one_column(query)?;
        self.collect_into_array(plan, value)
    }

    fn collect_into_array(&self, plan: LogicalPlan, value: Typed) -> Result<Typed> {
        let ty = super::coercion::array_of(value.ty)?;
        let value = self.cast_exact(value, ty.element().unwrap_or(ty))?;
        let (plan, order) = nodes::expose_order(plan)?;
        let array = self
            .aggregate_subquery(plan, nodes::aggregate_call(array_agg_udaf(), value.expr, order))?;
        let empty = self.cast_exact(Typed::unknown("{}"), ty)?;
        Ok(Typed { expr: coalesce().call(vec![array, empty.expr]), ty })
    }

    /// `left op ANY (subquery)`, or with `all`, `left op ALL (subquery)`.
    pub(super) fn quantified_subquery(
        &self,
        left: &ast::Expr,
        op: Operator,
        query: &ast::Query,
        all: bool,
    ) -> Result<Expr> {
        if let Some(items) = self.row_fields(left)? {
            // `op ALL` is the negation of ANY with the opposite operator.
            let op = if all { op.negate().unwrap_or(op) } else { op };
            let (plan, test) = self.row_comparison(items, op, query)?;
            let found = self.exists(nodes::filter(plan.clone(), test.clone())?)?;
            let undecided = self.exists(nodes::filter(plan, test.is_null())?)?;
            let null = Typed::null(PgType::Bool).expr;
            return Ok(nodes::case(vec![(found, lit(!all)), (undecided, null)], Some(lit(all))));
        }
        let (plan, value) = self.one_column(query)?;
        self.quantified_array(
            self.expression(left)?,
            op,
            self.collect_into_array(plan, value)?,
            all,
        )
    }

    /// A subquery, and the comparison of a row of this query with one of its rows.
    fn row_comparison(
        &self,
        items: Vec<Typed>,
        op: Operator,
        query: &ast::Query,
    ) -> Result<(LogicalPlan, Expr)> {
        let relation = self.inner_query(query)?;
        let left = items.into_iter().map(|item| self.as_outer(item));
        let test = self.compare_rows(left.collect::<Result<_>>()?, op, relation.values())?;
        Ok((relation.plan, test))
    }

    /// Binds a WHERE clause. NULL and false are equivalent there, so IN can be a semi-join.
    pub(super) fn where_condition(&self, condition: &ast::Expr) -> Result<Expr> {
        let terms = flatten_chain(condition, &ast::BinaryOperator::And).into_iter().map(|term| {
            let term = match term {
                ast::Expr::InSubquery { expr, subquery, negated } => {
                    self.in_subquery(expr, subquery, *negated)?
                }
                ast::Expr::AnyOp { left, compare_op: ast::BinaryOperator::Eq, right, .. }
                    if let ast::Expr::Subquery(subquery) = &**right =>
                {
                    self.in_subquery(left, subquery, false)?
                }
                _ => self.condition(term, "WHERE")?,
            };
            Clause::Row("WHERE").check(&term)?;
            Ok(term)
        });
        self.short_circuit(terms.collect::<Result<_>>()?, true)
    }

    fn in_subquery(&self, left: &ast::Expr, query: &ast::Query, negated: bool) -> Result<Expr> {
        let op = if negated { Operator::NotEq } else { Operator::Eq };
        match self.row_fields(left)? {
            Some(_) if negated => return self.quantified_subquery(left, op, query, true),
            Some(items) => {
                let (plan, test) = self.row_comparison(items, op, query)?;
                return self.exists(nodes::filter(plan, test)?);
            }
            None => {}
        }
        let (left, (plan, right)) = (self.expression(left)?, self.one_column(query)?);
        if !outer_columns(&plan).is_empty() || left.expr.column_refs().is_empty() {
            return self.quantified_array(left, op, self.collect_into_array(plan, right)?, negated);
        }
        let (left, right) =
            self.comparable(normalize_zero(left), Operator::Eq, normalize_zero(right))?;
        // DataFusion takes the subquery's value from a projection at its top.
        let plan = nodes::project(plan, vec![right.alias(self.context.fresh_name("key"))])?;
        Ok(Expr::InSubquery(InSubquery::new(Box::new(left), subquery(plan), negated)))
    }
}
