//! `INSERT` and `COPY FROM`: rows stream from their source through a row builder to a table writer.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::{ColumnDef, Privilege, TableDef};
use skein_planner::binder::{Binder, BoundQuery, Parameters, is_default};
use skein_planner::parser::{self, build};
use skein_query::splice::Spliced;
use skein_storage::write::TableWriter;

use super::{Description, Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{NullPolicy, RowBuilder, column_index};

/// A planned `INSERT`. It has several sources if the rows of its `VALUES` use `DEFAULT` in
/// different columns.
pub(super) struct Insertion<Plan> {
    pub(super) table: Arc<TableDef>,
    pub(super) sources: Vec<(Plan, RowBuilder)>,
}

impl Session {
    pub(super) async fn insert(
        &mut self,
        insert: &ast::Insert,
        parameters: Parameters,
    ) -> Result<Outcome> {
        let environment = self.environment_for_write("INSERT").await?;
        let insertion = self.plan_insert(&environment, insert, parameters, true).await?;
        let rows = self.run_insert(&environment, &insertion).await?;
        Ok(Outcome::Done(format!("INSERT 0 {rows}")))
    }

    pub(super) async fn describe_insert(
        &mut self,
        insert: &ast::Insert,
        parameters: Parameters,
    ) -> Result<Description> {
        let environment = self.environment().await?;
        let (parameters, _) = environment.plan(parameters.clone(), |binder| {
            bind(&environment, insert, &parameters, binder)?;
            Ok(binder.context().parameters())
        })?;
        Ok(Description { parameters, columns: None })
    }

    pub(super) async fn plan_insert(
        &self,
        environment: &Arc<Environment>,
        insert: &ast::Insert,
        parameters: Parameters,
        will_run: bool,
    ) -> Result<Insertion<Spliced>> {
        let (bound, _) = environment
            .plan(parameters.clone(), |binder| bind(environment, insert, &parameters, binder))?;
        let mut sources = Vec::new();
        for (source, row_builder) in bound.sources {
            sources.push((
                self.engine.splice(environment, source.plan, source.volatility, will_run).await?,
                row_builder,
            ));
        }
        Ok(Insertion { table: bound.table, sources })
    }

    pub(super) async fn run_insert(
        &mut self,
        environment: &Environment,
        insertion: &Insertion<Spliced>,
    ) -> Result<u64> {
        if self.check_batch_retry(insertion.table.id) {
            return Ok(0);
        }
        let mut writer = TableWriter::new(self.engine.storage(), insertion.table.clone());
        let outcome = async {
            for (source, row_builder) in &insertion.sources {
                write_stream(self.engine.run(source.plan.clone())?, row_builder, &mut writer)
                    .await?;
            }
            Ok(())
        };
        let outcome = outcome.await;
        self.finish_write(outcome, writer, environment).await
    }

    /// Stages the writer's segments if `outcome` is a success, and otherwise removes its files.
    async fn finish_write(
        &mut self,
        outcome: Result<()>,
        writer: TableWriter,
        environment: &Environment,
    ) -> Result<u64> {
        if let Err(error) = outcome {
            writer.abandon().await;
            return Err(error);
        }
        let written = writer.finish(&environment.snapshot).await?;
        self.stage(written.changes).await?;
        Ok(written.rows)
    }

    /// The schema of the rows that `COPY FROM` must supply.
    pub async fn insert_columns(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
    ) -> Result<SchemaRef> {
        let environment = self.environment_for_write("COPY FROM").await?;
        Ok(copy_target(&environment, table, columns)?.1.input_schema())
    }

    /// Runs a `COPY FROM` whose rows are those of `stream`.
    pub async fn insert_stream(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
        stream: SendableRecordBatchStream,
    ) -> Result<u64> {
        let outcome = self.copy_rows(table, columns, stream).await;
        self.finish_statement(outcome).await
    }

    /// Inserts rows from memory, given as one array for each of the named columns.
    pub async fn insert_arrays(
        &mut self,
        table: &[&str],
        columns: &[impl AsRef<str>],
        arrays: Vec<ArrayRef>,
    ) -> Result<()> {
        let table = build::object_name(table);
        let columns: Vec<_> = columns.iter().map(|name| build::ident(name.as_ref())).collect();
        let schema = self.insert_columns(&table, &columns).await?;
        let rows = vec![RecordBatch::try_new(schema.clone(), arrays)?];
        let rows = Box::pin(MemoryStream::try_new(rows, schema, None)?);
        self.insert_stream(&table, &columns, rows).await.map(drop)
    }

    pub(super) async fn copy_rows(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
        stream: SendableRecordBatchStream,
    ) -> Result<u64> {
        let environment = self.environment_for_write("COPY FROM").await?;
        let (table, row_builder) = copy_target(&environment, table, columns)?;
        if row_builder.input_schema() != stream.schema() {
            bail!(SerializationFailure, "table {} was changed during COPY", table.name);
        }
        if self.check_batch_retry(table.id) {
            return Ok(stream.try_fold(0, async |none, _| Ok(none)).await?);
        }
        let mut writer = TableWriter::new(self.engine.storage(), table);
        let outcome = write_stream(stream, &row_builder, &mut writer).await;
        self.finish_write(outcome, writer, &environment).await
    }
}

async fn write_stream(
    mut stream: SendableRecordBatchStream,
    row_builder: &RowBuilder,
    writer: &mut TableWriter,
) -> Result<()> {
    while let Some(batch) = stream.try_next().await? {
        writer.write(row_builder.complete(batch)?).await?;
    }
    Ok(())
}

fn target_table(environment: &Environment, name: &ast::ObjectName) -> Result<Arc<TableDef>> {
    Ok(environment.table(&parser::qualified_name(name)?, Privilege::Insert)?.def.clone())
}

fn named_columns(table: &TableDef, names: Vec<String>) -> Result<Vec<&ColumnDef>> {
    if let Some(name) = names.iter().duplicates().next() {
        bail!(DuplicateColumn, "column \"{name}\" specified more than once");
    }
    names.iter().map(|name| Ok(&table.columns[column_index(table, name)?])).collect()
}

fn row_builder(table: &TableDef, supplied: &[&ColumnDef], binder: &Binder) -> Result<RowBuilder> {
    let supplied: Vec<_> = supplied.iter().map(|column| column.id).collect();
    RowBuilder::new(table, &supplied, NullPolicy::Kept, binder)
}

pub(super) fn copy_target(
    environment: &Arc<Environment>,
    name: &ast::ObjectName,
    columns: &[ast::Ident],
) -> Result<(Arc<TableDef>, RowBuilder)> {
    let table = target_table(environment, name)?;
    let supplied = match columns {
        [] => table.columns.iter().filter(|column| column.generated.is_none()).collect(),
        _ => named_columns(&table, columns.iter().map(parser::identifier).collect())?,
    };
    let (row_builder, _) =
        environment.plan(Parameters::default(), |binder| row_builder(&table, &supplied, binder))?;
    Ok((table, row_builder))
}

/// Binds an `INSERT`, which also infers the types of its parameters.
pub(super) fn bind(
    environment: &Arc<Environment>,
    insert: &ast::Insert,
    parameters: &Parameters,
    binder: &Binder,
) -> Result<Insertion<BoundQuery>> {
    let table = target_table(environment, target_name(insert)?)?;
    let source = insert.source.as_deref();
    let count = source.map_or(Ok(0), |source| column_count(environment, source, parameters))?;
    let names = insert.columns.iter().map(|name| Ok(parser::qualified_name(name)?.join(".")));
    let columns = match names.collect::<Result<Vec<_>>>()? {
        names if names.is_empty() => table.columns.iter().take(count).collect(),
        names => named_columns(&table, names)?,
    };
    if count > columns.len() {
        bail!(SyntaxError, "INSERT has more expressions than target columns");
    } else if count < columns.len() {
        bail!(SyntaxError, "INSERT has more target columns than expressions");
    }
    let mut sources = Vec::new();
    for (query, supplied) in split_by_defaults(source, &columns) {
        let types: Vec<_> = supplied.iter().map(|c| PgType::from(&c.column_type)).collect();
        let relation = match query {
            Some(query) => binder.query_as(&query, &types)?,
            None => binder.adopt(LogicalPlanBuilder::empty(true).build()?)?,
        };
        sources.push((binder.finish(relation)?, row_builder(&table, &supplied, binder)?));
    }
    Ok(Insertion { table, sources })
}

fn target_name(insert: &ast::Insert) -> Result<&ast::ObjectName> {
    match insert {
        ast::Insert {
            table: ast::TableObject::TableName(name),
            or: None,
            ignore: false,
            overwrite: false,
            partitioned: None,
            replace_into: false,
            output: None,
            ..
        } if insert.assignments.is_empty() && insert.after_columns.is_empty() => Ok(name),
        _ => bail!(FeatureNotSupported, "this form of INSERT is not supported"),
    }
}

/// The rows of a source that is a bare `VALUES` list.
fn bare_values(source: &ast::Query) -> Option<&ast::Values> {
    let is_bare =
        source.order_by.is_none() && source.limit_clause.is_none() && source.fetch.is_none();
    match &*source.body {
        ast::SetExpr::Values(values) if is_bare => Some(values),
        _ => None,
    }
}

/// The number of columns that `source` produces.
fn column_count(
    environment: &Arc<Environment>,
    source: &ast::Query,
    parameters: &Parameters,
) -> Result<usize> {
    let Some(values) = bare_values(source) else {
        let count = |binder: &Binder| Ok(binder.query(source)?.columns.len());
        return Ok(environment.plan(parameters.clone(), count)?.0);
    };
    let widths = values.rows.iter().map(|row| row.content.len()).all_equal_value();
    widths.map_err(|_| error!(SyntaxError, "VALUES lists must all be the same length"))
}

/// A source query and the columns that it supplies. `None` stands for one row of only defaults.
type ValuesChunk<'a> = (Option<Cow<'a, ast::Query>>, Vec<&'a ColumnDef>);

/// Splits `VALUES` into chunks of consecutive rows that use `DEFAULT` in the same columns, and
/// leaves those columns out of each chunk.
fn split_by_defaults<'a>(
    source: Option<&'a ast::Query>,
    columns: &[&'a ColumnDef],
) -> Vec<ValuesChunk<'a>> {
    let has_default =
        |values: &&ast::Values| values.rows.iter().any(|row| row.content.iter().any(is_default));
    let Some((source, values)) =
        source.and_then(|s| Some((s, bare_values(s).filter(has_default)?)))
    else {
        return vec![(source.map(Cow::Borrowed), columns.to_vec())];
    };
    let mut template = source.clone();
    *template.body = ast::SetExpr::Values(ast::Values { rows: Vec::new(), ..*values });
    let defaults = |row: &ast::Parens<Vec<_>>| row.content.iter().map(is_default).collect_vec();
    let mut chunks = Vec::new();
    for chunk in values.rows.chunk_by(|a, b| defaults(a) == defaults(b)) {
        let given = columns.iter().zip(defaults(&chunk[0])).filter(|(_, default)| !default);
        let supplied: Vec<_> = given.map(|(column, _)| *column).collect();
        if supplied.is_empty() {
            chunks.extend(chunk.iter().map(|_| (None, Vec::new())));
            continue;
        }
        let mut rows = chunk.to_vec();
        rows.iter_mut().for_each(|row| row.content.retain(|value| !is_default(value)));
        let body = Box::new(ast::SetExpr::Values(ast::Values { rows, ..*values }));
        chunks.push((Some(Cow::Owned(ast::Query { body, ..template.clone() })), supplied));
    }
    chunks
}
