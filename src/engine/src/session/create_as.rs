//! `CREATE TABLE ... AS`: a table with a query's columns, and an insertion of its rows.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::{Definition, TableDef};
use skein_planner::binder::{BoundQuery, Parameters};
use skein_planner::parser;

use super::insert::Insertion;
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
        let environment = self.environment_for_write(TAG).await?;
        let name = environment.name_for_create(&parser::qualified_name(&create.name)?)?;
        if let Some(existing) = environment.relation_named(&name) {
            return self.already_exists(existing.object(), create.if_not_exists, TAG);
        }
        let (table, source, row_builder) = bind(&environment, create, source, parameters)?;
        let sources = vec![(
            self.engine.splice(&environment, source.plan, source.volatility, true).await?,
            row_builder,
        )];
        self.define(&environment, None, Definition::Table(table.clone())).await?;
        let environment = self.environment().await?;
        let rows = self.run_insert(&environment, &Insertion { table, sources }).await?;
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
    create: &ast::CreateTable,
    source: &ast::Query,
    parameters: Parameters,
) -> Result<(Arc<TableDef>, BoundQuery, RowBuilder)> {
    let name = environment.name_for_create(&parser::qualified_name(&create.name)?)?;
    let (bound, _) = environment.plan(parameters, |binder| {
        let rows = binder.query(source)?;
        let table = resolve::define_table_as(environment, name, create, &rows.columns)?;
        let stored = table.columns.iter().map(|column| Column {
            name: column.name.clone(),
            ty: PgType::from(&column.column_type),
        });
        let source = binder.finish(binder.cast_columns(rows, &stored.collect_vec())?)?;
        let all = table.columns.iter().map(|column| column.id).collect_vec();
        let row_builder = RowBuilder::new(&table, &all, NullPolicy::Kept, binder)?;
        Ok((Arc::new(table), source, row_builder))
    })?;
    Ok(bound)
}
