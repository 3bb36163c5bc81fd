//! `INSERT` and `COPY FROM`: rows stream from their source through a row builder into the transaction.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::sql::sqlparser::ast;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_catalog::{ColumnDef, Identity, Privilege, TableDef};
use skein_planner::binder::{Binder, BoundQuery, Parameters, is_default};
use skein_planner::parser::{self, build};
use skein_query::splice::Spliced;

use super::write_rows::RowSource;
use super::{Description, Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{NullPolicy, RowBuilder, RowCheck, column_index, generated_error};

/// A planned `INSERT`. It has several sources if the rows of its `VALUES` use `DEFAULT` in
/// different columns.
pub(super) struct Insertion<Plan> {
    pub(super) table: Arc<TableDef>,
    pub(super) sources: Vec<(Plan, Arc<RowBuilder>)>,
}

impl Session {
    pub(super) async fn insert(
        &mut self,
        insert: &ast::Insert,
        parameters: Parameters,
    ) -> Result<Outcome> {
        self.begin_write("INSERT")?;
        let rows = match self.insert_constants(insert, &parameters).await? {
            Some(rows) => rows,
            None => {
                let environment = self.environment().await?;
                let insertion = self.plan_insert(&environment, insert, parameters, true).await?;
                let is_first = !self.transaction().has_changes();
                let source = if is_first { RowSource::Independent } else { RowSource::OwnChanges };
                self.run_insert(&environment, &insertion, source).await?
            }
        };
        Ok(Outcome::Done(format!("INSERT 0 {rows}")))
    }

    /// Inserts `VALUES` that are all constants, which needs no plan. `None` for any other source.
    async fn insert_constants(
        &mut self,
        insert: &ast::Insert,
        parameters: &Parameters,
    ) -> Result<Option<u64>> {
        let source = insert.source.as_deref().filter(|source| source.with.is_none());
        let Some((source, values)) = source.zip(source.and_then(bare_values)) else {
            return Ok(None);
        };
        let environment = self.environment_before_pending().await?;
        let table = target_table(&environment, target_name(insert)?)?;
        let columns =
            target_columns(&table, insert, column_count(&environment, source, parameters)?)?;
        let types = columns.iter().map(|column| PgType::from(&column.column_type)).collect_vec();
        let constants = |binder: &Binder| Ok(binder.constant_rows(values, &types));
        let (Some(arrays), _) = environment.plan(parameters.clone(), constants)? else {
            return Ok(None);
        };
        check_identities(insert, &columns)?;
        let builder =
            environment.row_builder(&table, columns.iter().map(|own| own.id).collect()).await?;
        let rows = RecordBatch::try_from_iter(arrays.into_iter().map(|values| ("", values)))?;
        self.insert_batches(
            &environment,
            table,
            stream::iter([Ok((rows, builder))]),
            RowSource::Independent,
        )
        .await
        .map(Some)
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
        environment: &Arc<Environment>,
        insertion: &Insertion<Spliced>,
        source: RowSource,
    ) -> Result<u64> {
        let engine = self.engine.clone();
        let mut sources = Vec::new();
        for (spliced, builder) in &insertion.sources {
            let started = stream::once(async { engine.run(spliced.plan.clone()) });
            let batches = started.map_ok(TryStreamExt::err_into).try_flatten();
            sources.push(batches.map_ok(move |batch| (batch, builder.clone())).boxed());
        }
        let batches = stream::iter(sources).flatten().boxed();
        self.insert_batches(environment, insertion.table.clone(), batches, source).await
    }

    /// Completes each batch with its builder, and adds the rows to the table.
    async fn insert_batches(
        &mut self,
        environment: &Arc<Environment>,
        table: Arc<TableDef>,
        batches: impl Stream<Item = Result<(RecordBatch, Arc<RowBuilder>)>> + Send,
        source: RowSource,
    ) -> Result<u64> {
        if self.check_batch_retry(table.id) {
            return Ok(0);
        }
        let mut offered = 0;
        let rows = batches.map(|batch| {
            let (batch, builder) = batch?;
            offered += batch.num_rows() as u64;
            builder.complete(batch)
        });
        let (engine, check) =
            (self.engine.clone(), RowCheck::new(environment, &table, Privilege::Insert, false)?);
        let rows = match &check {
            None => rows.boxed(),
            Some(check) => rows
                .and_then(|rows| async { engine.check_rows(check, &rows).await.map(|()| rows) })
                .boxed(),
        };
        let written = self.write_rows(table, rows, source).await;
        self.transaction().rows_offered += offered;
        written
    }

    /// The schema of the rows that `COPY FROM` must supply.
    pub async fn insert_columns(
        &mut self,
        table: &ast::ObjectName,
        columns: &[ast::Ident],
    ) -> Result<SchemaRef> {
        self.begin_write("COPY FROM")?;
        let environment = self.environment_before_pending().await?;
        Ok(copy_target(&environment, table, columns).await?.1.input_schema())
    }

    /// Runs a `COPY FROM` of rows that have the schema which [`Self::insert_columns`] gave.
    pub async fn insert_stream(
        &mut self,
        table: &ast::ObjectName,
        rows: SendableRecordBatchStream,
    ) -> Result<u64> {
        let outcome = self.copy_rows(table, rows).await;
        Ok(self.finish_statement(outcome).await?.0)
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
        self.insert_stream(&table, rows).await.map(drop)
    }

    pub(super) async fn copy_rows(
        &mut self,
        table: &ast::ObjectName,
        rows: SendableRecordBatchStream,
    ) -> Result<u64> {
        self.begin_write("COPY FROM")?;
        self.transaction().log.count_statement();
        let (environment, schema) = (self.environment_before_pending().await?, rows.schema());
        let columns = schema.fields().iter().map(|field| build::ident(field.name())).collect_vec();
        let (table, builder) = copy_target(&environment, table, &columns).await?;
        if builder.input_schema() != schema {
            bail!(SerializationFailure, "table {} was changed during COPY", table.name);
        }
        if self.check_batch_retry(table.id) {
            return Ok(rows.try_fold(0, async |none, _| Ok(none)).await?);
        }
        let batches = rows.err_into().map_ok(move |batch| (batch, builder.clone())).boxed();
        self.insert_batches(&environment, table, batches, RowSource::Independent).await
    }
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

/// The columns that an `INSERT` supplies, whose rows have `count` values.
fn target_columns<'a>(
    table: &'a TableDef,
    insert: &ast::Insert,
    count: usize,
) -> Result<Vec<&'a ColumnDef>> {
    let names = insert.columns.iter().map(|name| Ok(parser::qualified_name(name)?.join(".")));
    let columns = match names.collect::<Result<Vec<_>>>()? {
        names if names.is_empty() => table.columns.iter().take(count).collect(),
        names => named_columns(table, names)?,
    };
    if count > columns.len() {
        bail!(SyntaxError, "INSERT has more expressions than target columns");
    } else if count < columns.len() {
        bail!(SyntaxError, "INSERT has more target columns than expressions");
    }
    Ok(columns)
}

pub(super) async fn copy_target(
    environment: &Arc<Environment>,
    name: &ast::ObjectName,
    columns: &[ast::Ident],
) -> Result<(Arc<TableDef>, Arc<RowBuilder>)> {
    let table = target_table(environment, name)?;
    let supplied = match columns {
        [] => table.columns.iter().filter(|column| column.generated.is_none()).collect(),
        _ => named_columns(&table, columns.iter().map(parser::identifier).collect())?,
    };
    let builder =
        environment.row_builder(&table, supplied.iter().map(|own| own.id).collect()).await?;
    Ok((table, builder))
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
    let columns = target_columns(&table, insert, count)?;
    let mut sources = Vec::new();
    for (query, supplied) in split_by_defaults(source, &columns) {
        check_identities(insert, &supplied)?;
        let types: Vec<_> = supplied.iter().map(|c| PgType::from(&c.column_type)).collect();
        let relation = match query {
            Some(query) => binder.query_as(&query, &types)?,
            None => binder.adopt(LogicalPlanBuilder::empty(true).build()?)?,
        };
        let supplied = supplied.iter().map(|column| column.id).collect_vec();
        let builder = RowBuilder::new(&table, &supplied, NullPolicy::Kept, binder)?;
        sources.push((binder.finish(relation)?, builder.into()));
    }
    Ok(Insertion { table, sources })
}

/// The parser gives `OVERRIDING SYSTEM VALUE` as `overwrite`.
fn check_identities(insert: &ast::Insert, supplied: &[&ColumnDef]) -> Result<()> {
    let drawn = supplied
        .iter()
        .find(|column| column.identity == Some(Identity::Always) && !insert.overwrite);
    drawn.map_or(Ok(()), |column| Err(generated_error(&column.name)))
}

fn target_name(insert: &ast::Insert) -> Result<&ast::ObjectName> {
    match insert {
        ast::Insert {
            table: ast::TableObject::TableName(name),
            or: None,
            ignore: false,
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
