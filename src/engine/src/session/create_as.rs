//! `CREATE TABLE ... AS`: a table with a query's columns, and an insertion of its rows.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::{Definition, Name, ObjectName, TableDef};
use skein_planner::binder::{BoundQuery, Parameters, Relation};
use skein_planner::parser;

use super::insert::Insertion;
use super::write_rows::RowSource;
use super::{Description, Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{self, NullPolicy, RowBuilder};

impl Session {
    pub(super) async fn create_table_as(
        &mut self,
        create: &ast::CreateTable,
        source: &ast::Query,
        parameters: Parameters,
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE TABLE AS";
        let parts = parser::qualified_name(&create.name)?;
        let (environment, name) = self.name_for_create(TAG, &parts, create.temporary).await?;
        if environment.is_taken(&name) {
            return self.already_exists(ObjectName::Relation(name), create.if_not_exists, TAG);
        }
        let (table, source, row_builder) = bind(&environment, name, create, source, parameters)?;
        let sources = vec![(
            self.engine.splice(&environment, source.plan, source.volatility, true).await?,
            row_builder.into(),
        )];
        self.define(&environment, None, Definition::Table(table.clone())).await?;
        let rows = self
            .run_insert(&environment, &Insertion { table, sources }, RowSource::OwnChanges)
            .await?;
        Ok(Outcome::Done(format!("SELECT {rows}")))
    }

    pub(super) async fn describe_create_as(
        &mut self,
        source: &ast::Query,
        parameters: Parameters,
    ) -> Result<Description> {
        let planned = self.environment().await?.plan_query(source, parameters)?;
        Ok(Description { parameters: planned.parameters, columns: None })
    }
}

fn bind(
    environment: &Arc<Environment>,
    name: Name,
    create: &ast::CreateTable,
    source: &ast::Query,
    parameters: Parameters,
) -> Result<(Arc<TableDef>, BoundQuery, RowBuilder)> {
    let (bound, _) = environment.plan(parameters, |binder| {
        let rows = binder.query(source)?;
        let table = resolve::define_table_as(environment, name, create, &declared(source, &rows))?;
        let stored = table.columns.iter().map(|column| Column {
            name: column.name.clone(),
            ty: PgType::from(&column.column_type),
        });
        let source = binder.finish(binder.cast_for_table(rows, &stored.collect_vec())?)?;
        let all = table.columns.iter().map(|column| column.id).collect_vec();
        let row_builder = RowBuilder::new(&table, &all, NullPolicy::Kept, binder)?;
        Ok((Arc::new(table), source, row_builder))
    })?;
    Ok(bound)
}

/// The columns of the new table. A `numeric` keeps a precision only if a cast or a table declared
/// it. One that the binder inferred, as for `1.5` or a sum, would round the rows that come later.
fn declared(source: &ast::Query, rows: &Relation) -> Vec<Column> {
    let column = |(index, column): (usize, &Column)| {
        let is_declared =
            is_cast(source, index, rows.columns.len()) || is_scanned(&rows.plan, index);
        let ty = match column.ty {
            PgType::Numeric(_) if !is_declared => PgType::Numeric(None),
            PgType::Array(PgType::Numeric(_)) => PgType::Array(&PgType::Numeric(None)),
            ty => ty,
        };
        Column { name: column.name.clone(), ty }
    };
    rows.columns.iter().enumerate().map(column).collect()
}

/// Whether the column at `index`, of `width`, is written as a cast to a type with a modifier.
fn is_cast(query: &ast::Query, index: usize, width: usize) -> bool {
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    let items = match &*query.body {
        ast::SetExpr::Select(select) => &select.projection,
        ast::SetExpr::Query(inner) => return is_cast(inner, index, width),
        _ => return false,
    };
    let exprs = items.iter().map(|item| match item {
        UnnamedExpr(expr) | ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    // A `*` hides the positions of the items on one side of it.
    let expr = exprs.clone().map_while(|expr| expr).nth(index);
    let expr = expr.or_else(|| exprs.rev().map_while(|expr| expr).nth(width - 1 - index));
    matches!(expr, Some(ast::Expr::Cast { data_type, .. })
        if parser::pg_type(data_type).is_ok_and(|ty| ty.modifier() >= 0))
}

/// Whether the plan's column at `index` is a table's, unchanged.
fn is_scanned(plan: &LogicalPlan, index: usize) -> bool {
    let is_input = |expr: &Expr| {
        let position = |input: &LogicalPlan| match expr.clone().unalias() {
            Expr::Column(column) => input.schema().maybe_index_of_column(&column),
            _ => None,
        };
        plan.inputs()
            .into_iter()
            .any(|input| position(input).is_some_and(|at| is_scanned(input, at)))
    };
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(projection) => is_input(&projection.expr[index]),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.get(index).is_some_and(is_input),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().all(|input| is_scanned(input, index))
        }
        _ => is_input(&Expr::from(plan.schema().qualified_field(index))),
    }
}
