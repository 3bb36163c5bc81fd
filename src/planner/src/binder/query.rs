//! A query's outer clauses: WITH, ORDER BY and LIMIT.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, RecursiveQuery, cast, lit};
use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;

use super::context::RELATION_COST;
use super::decorrelate::outer_columns;
use super::from::rename_columns;
use super::keys::needs_equality_key;
use super::shared_query::is_named_twice;
use super::{Binder, Coercion, Relation, Typed, nodes};
use crate::parser::identifier;

/// A WITH clause. Its queries are bound afresh wherever they are named, except top-N queries and
/// volatile ones.
#[derive(Clone, Copy)]
pub(super) struct WithScope<'a> {
    queries: &'a [ast::Cte],
    /// The query that has the clause.
    query: Option<&'a ast::Query>,
    /// For each query, whether it has been read and found to call a volatile function.
    read_volatile: &'a [Cell<bool>],
    /// For each of those that has been read, its plan and what binding it cost.
    kept_plans: &'a [OnceCell<(Relation, usize)>],
    recursive: bool,
    /// The working table of the recursive query being bound, if any.
    working: Option<&'a WorkingTable<'a>>,
    /// The binder just outside the clause.
    enclosing: Binder<'a>,
}

/// Whether the plan is a top-N query: one that ends in a LIMIT and reads no outer column.
fn is_top_n(plan: &LogicalPlan) -> bool {
    let mut top = plan;
    while let LogicalPlan::Projection(projection) = top {
        top = &projection.input;
    }
    matches!(top, LogicalPlan::Limit(_)) && outer_columns(plan).is_empty()
}

/// What a recursive query's name means inside that query: the rows of the previous iteration.
struct WorkingTable<'a> {
    name: &'a str,
    rows: Relation,
    is_read: Cell<bool>,
}

impl Binder<'_> {
    /// Binds a query whose quoted literals and parameters take the types in `targets`.
    pub(super) fn query_for(&self, query: &ast::Query, targets: &[PgType]) -> Result<Relation> {
        let skips = |lock: &ast::LockClause| lock.nonblock == Some(ast::NonBlock::SkipLocked);
        if query.for_clause.is_some() {
            bail!(SyntaxError, "syntax error at or near \"FOR\"");
        } else if query.locks.iter().any(skips) {
            bail!(FeatureNotSupported, "SKIP LOCKED is not supported: a lock is on a whole table");
        }
        let binder = Binder { locks: &query.locks, ..*self };
        binder.with_queries(query.with.as_ref(), Some(query), |own| own.bind_limit(query, targets))
    }

    /// Runs `plan` with the queries of a WITH clause in scope, which belongs to `query` if to any.
    pub(super) fn with_queries<T>(
        &self,
        clause: Option<&ast::With>,
        query: Option<&ast::Query>,
        plan: impl FnOnce(&Binder) -> Result<T>,
    ) -> Result<T> {
        self.context.descend(6, || {
            let Some(clause) = clause else { return plan(self) };
            let with = WithScope {
                queries: &clause.cte_tables,
                query,
                read_volatile: &vec![Cell::new(false); clause.cte_tables.len()],
                kept_plans: &vec![OnceCell::new(); clause.cte_tables.len()],
                recursive: clause.recursive,
                working: None,
                enclosing: *self,
            };
            let changes_data = |cte: &ast::Cte| {
                use ast::SetExpr::*;
                matches!(*cte.query.body, Insert(_) | Update(_) | Delete(_) | Merge(_))
            };
            if with.queries.iter().any(changes_data) {
                bail!(FeatureNotSupported, "a WITH query cannot change data");
            }
            plan(&Binder { with: Some(&with), ..*self })
        })
    }

    /// The WITH query of this name, if there is one.
    pub(super) fn with_query(&self, name: &str) -> Result<Option<Relation>> {
        for with in std::iter::successors(self.with, |with| with.enclosing.with) {
            if let Some(working) = with.working.filter(|working| working.name == name) {
                if working.is_read.replace(true) {
                    bail!(InvalidRecursion, "\"{name}\" must not appear twice within itself");
                }
                return Ok(Some(working.rows.clone()));
            }
            if let Some(index) = with.queries.iter().position(|q| identifier(&q.alias.name) == name)
            {
                if let Some((relation, cost)) = with.kept_plans[index].get() {
                    self.context.charge(*cost)?;
                    return self.with_fresh_names(relation).map(Some);
                }
                let (calls, cost_before) =
                    (self.context.volatile_calls.get(), self.context.cost.get());
                let mut relation = with.plan(index, name)?;
                let is_volatile = self.context.volatile_calls.get() > calls;
                let is_shared = is_volatile
                    && with.query.is_none_or(|query| is_named_twice(query, name))
                    && outer_columns(&relation.plan).is_empty();
                if is_shared {
                    relation = self.share(name, relation)?;
                }
                if is_volatile && with.read_volatile[index].replace(true) {
                    bail!(
                        FeatureNotSupported,
                        "\"{name}\" is volatile, so it can be read only once"
                    );
                }
                if !is_shared && (is_volatile || !is_top_n(&relation.plan)) {
                    return Ok(Some(relation));
                }
                // With the same plan under every use, the splice can run it once for all of them.
                let cached = (relation, self.context.cost.get() - cost_before);
                return self
                    .with_fresh_names(&with.kept_plans[index].get_or_init(|| cached).0)
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// The same rows, under names in the plan that nothing else has.
    fn with_fresh_names(&self, relation: &Relation) -> Result<Relation> {
        let exprs = nodes::columns(&relation.plan).into_iter().zip(&relation.columns);
        let exprs = exprs.map(|(expr, column)| expr.alias(self.context.fresh_name(&column.name)));
        let plan = nodes::project(relation.plan.clone(), exprs.collect())?;
        Ok(Relation { plan, columns: relation.columns.clone() })
    }

    fn bind_limit(&self, query: &ast::Query, targets: &[PgType]) -> Result<Relation> {
        let Relation { plan, columns } = self.bind_order_by(query, targets)?;
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => bail!(SyntaxError, "LIMIT #,# syntax is not supported"),
        };
        let with_ties = query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties);
        let fetch = match &query.fetch {
            Some(fetch) if fetch.percent || limit.is_some() => bail!(SyntaxError, "invalid FETCH"),
            Some(ast::Fetch { quantity: None, .. }) => Typed::from(1_i64),
            Some(fetch) => self.count_expression(fetch.quantity.as_ref())?,
            None => self.count_expression(limit)?,
        };
        let skip = self.count_expression(offset)?;
        if !with_ties && ![&fetch, &skip].iter().all(|count| nodes::is_constant(&count.expr)) {
            return Ok(Relation { plan: self.computed_limit(plan, skip, fetch)?, columns });
        }
        let skip = self.row_count(&skip, "OFFSET")?.unwrap_or(0);
        let plan = match self.row_count(&fetch, "LIMIT")? {
            Some(fetch) if with_ties => {
                nodes::limit(self.with_ties(plan, skip.saturating_add(fetch))?, skip, None)
            }
            fetch => nodes::limit(plan, skip, fetch),
        };
        Ok(Relation { plan, columns })
    }

    /// LIMIT and OFFSET by counts that are known only when the query runs. NULL sets no bound.
    fn computed_limit(&self, plan: LogicalPlan, skip: Typed, fetch: Typed) -> Result<LogicalPlan> {
        let output = nodes::columns(&plan);
        let (plan, order) = nodes::expose_order(plan)?;
        let (plan, number) = self.number_rows(plan, row_number_udwf(), vec![], order.clone())?;
        let skip = self.coalesce(&[self.builtin("row count", vec![skip])?, Typed::from(0_i64)])?;
        let place = cast(number, PgType::Int8.data_type()) - skip.expr;
        let is_beyond = place.clone().gt(self.builtin("row count", vec![fetch])?.expr);
        let plan = self.filter(plan, place.gt(lit(0_i64)).and(is_beyond.is_not_true()))?;
        nodes::project(nodes::sort(plan, order), output)
    }

    fn bind_order_by(&self, query: &ast::Query, targets: &[PgType]) -> Result<Relation> {
        self.context.charge(RELATION_COST)?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(ast::OrderByKind::Expressions(keys)) => keys,
            Some(ast::OrderByKind::All(_)) => bail!(SyntaxError, "syntax error at or near \"ALL\""),
        };
        match &*query.body {
            ast::SetExpr::Select(select) => self.select(select, order, targets),
            body if order.is_empty() => self.set_expression(body, targets),
            body => self.sort_relation(self.set_expression(body, targets)?, order),
        }
    }

    fn count_expression(&self, count: Option<&ast::Expr>) -> Result<Typed> {
        let Some(count) = count else { return Ok(Typed::null(PgType::Int8)) };
        let scope = self.scope_of(vec![]);
        let count = self.with_scope(&scope).expression(count)?;
        super::grouping::Clause::Row("LIMIT or OFFSET").check(&count.expr)?;
        self.cast(count, PgType::Int8, Coercion::Assignment)
    }

    fn row_count(&self, count: &Typed, clause: &str) -> Result<Option<i64>> {
        match self.constant(count)? {
            ScalarValue::Int64(Some(..0)) if clause == "LIMIT" => {
                bail!(InvalidRowCountInLimitClause, "LIMIT must not be negative")
            }
            ScalarValue::Int64(Some(..0)) => {
                bail!(InvalidRowCountInResultOffsetClause, "OFFSET must not be negative")
            }
            ScalarValue::Int64(count) => Ok(count),
            _ => Ok(None),
        }
    }

    /// The first `count` rows and those that tie with the last of them.
    fn with_ties(&self, plan: LogicalPlan, count: i64) -> Result<LogicalPlan> {
        let output = nodes::columns(&plan);
        let (plan, order) = nodes::expose_order(plan)?;
        let written: Vec<_> =
            order.iter().filter(|key| !nodes::is_tiebreak(key)).cloned().collect();
        if written.is_empty() {
            bail!(SyntaxError, "WITH TIES cannot be specified without ORDER BY clause");
        }
        let (plan, rank) = self.number_rows(plan, rank_udwf(), vec![], written)?;
        let plan = nodes::filter(plan, rank.lt_eq(lit(count.unsigned_abs())))?;
        nodes::project(nodes::sort(plan, order), output)
    }
}

impl WithScope<'_> {
    fn plan(&self, index: usize, name: &str) -> Result<Relation> {
        let ast::Cte { alias, query, .. } = &self.queries[index];
        let visible = if self.recursive { self.queries } else { &self.queries[..index] };
        let with = WithScope { queries: visible, working: None, ..*self };
        let binder = Binder { with: Some(&with), ..self.enclosing };
        let mut relation = match &*query.body {
            ast::SetExpr::SetOperation {
                left,
                op: ast::SetOperator::Union,
                set_quantifier,
                right,
            } if self.recursive
                && query.with.is_none()
                && query.order_by.is_none()
                && query.limit_clause.is_none() =>
            {
                let mut first = binder.context.descend(6, || binder.set_expression(left, &[]))?;
                rename_columns(&mut first.columns, alias)?;
                with.recursive_union(
                    name,
                    first,
                    right,
                    *set_quantifier != ast::SetQuantifier::All,
                )?
            }
            _ => binder.query(query)?,
        };
        rename_columns(&mut relation.columns, alias)?;
        Ok(relation)
    }

    /// Binds `first UNION next`, where `next` may read the rows of the previous iteration.
    fn recursive_union(
        &self,
        name: &str,
        first: Relation,
        next: &ast::SetExpr,
        distinct: bool,
    ) -> Result<Relation> {
        let binder = self.enclosing;
        // A sum's scale can grow with each iteration, so numerics become unconstrained.
        let types = first.columns.iter().map(|column| match column.ty {
            PgType::Unknown => PgType::Text,
            ty => ty.base(),
        });
        let types: Vec<_> = types.collect();
        let names: Vec<_> =
            first.columns.iter().map(|column| binder.context.fresh_name(&column.name)).collect();
        let first = binder.conform(first, &types, &names)?;

        let table = binder.context.fresh_name(name);
        let fields = first.columns.iter().zip(&names).map(|(column, name)| column.ty.field(name));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut rows = binder.scan(&table, Arc::new(CteWorkTable::new(&table, schema)))?;
        rows = binder.adopt(rows.plan)?;
        rows.columns.clone_from(&first.columns);
        let working = WorkingTable { name, rows, is_read: Cell::new(false) };
        let with = WithScope { working: Some(&working), ..*self };
        let next = Binder { with: Some(&with), ..binder }.set_expression(next, &[])?;
        if !working.is_read.get() {
            return binder.union(vec![first, next], distinct);
        }
        let next = binder.conform(next, &types, &names)?;
        let plan =
            RecursiveQuery::try_new(table, Arc::new(first.plan), Arc::new(next.plan), distinct)?;
        let rows = Relation { plan: LogicalPlan::RecursiveQuery(plan), columns: first.columns };
        // DataFusion drops only the rows that repeat bit for bit.
        let may_repeat = distinct && types.into_iter().any(needs_equality_key);
        if may_repeat { binder.distinct(rows) } else { Ok(rows) }
    }
}

impl Binder<'_> {
    /// Gives each column exactly the type in `types` and, in the plan, the name in `names`.
    pub(super) fn conform(
        &self,
        relation: Relation,
        types: &[PgType],
        names: &[String],
    ) -> Result<Relation> {
        if relation.columns.len() != types.len() {
            bail!(SyntaxError, "each UNION query must have the same number of columns");
        }
        let values = relation.values().into_iter().zip(types).zip(names);
        let exprs = values.map(|((value, ty), name): ((Typed, _), _)| -> Result<Expr> {
            Ok(self.cast_exact(value, *ty)?.expr.alias(name))
        });
        let exprs = exprs.collect::<Result<_>>()?;
        let Relation { plan, mut columns } = relation;
        columns.iter_mut().zip(types).for_each(|(column, ty)| column.ty = *ty);
        Ok(Relation { plan: nodes::project(plan, exprs)?, columns })
    }
}
