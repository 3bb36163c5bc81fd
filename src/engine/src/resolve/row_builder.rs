//! From the columns that a writer supplies to whole rows of a table.
//!
//! A default or a generated column may read any other column, even a computed one, so they are
//! evaluated in dependency order.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options, is_null};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_plan::PhysicalExpr;
use skein_base::cache::{CacheKey, CacheKind};
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::{self, PgType};
use skein_catalog::{Check, ColumnDef, ColumnId, ColumnType, TableDef, TableId};
use skein_planner::binder::{self, BindContext, Binder, Coercion, Parameters, Typed};

use crate::environment::portable::is_portable;
use crate::environment::{Environment, parsed};

/// What a supplied NULL means in a column that has a default.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NullPolicy {
    /// A NULL is stored as NULL, as in SQL.
    Kept,
    /// A NULL takes the default if the column is `NOT NULL`, as in a file.
    TakeDefault,
    /// A NULL takes the default in any column, as in JSON, where each row names its own columns.
    TakeAnyDefault,
}

/// Fills in defaults and generated columns, and enforces `NOT NULL` and `CHECK` constraints.
pub(crate) struct RowBuilder {
    table: String,
    input: SchemaRef,
    /// The index in the table of each supplied column.
    indices: Vec<usize>,
    /// The table's columns, all nullable: a row under construction.
    draft: SchemaRef,
    steps: Vec<ColumnStep>,
    /// Each `CHECK` constraint's name and condition.
    checks: Vec<(String, Arc<dyn PhysicalExpr>)>,
    output: SchemaRef,
}

/// Computes one column of the draft row.
struct ColumnStep {
    index: usize,
    value: Arc<dyn PhysicalExpr>,
    /// The indices of the columns that `value` reads.
    reads: Vec<usize>,
    kind: StepKind,
}

#[derive(Clone, Copy, PartialEq)]
enum StepKind {
    Replaces,
    /// The value replaces only the column's NULLs.
    Fills,
    /// The value must be the one that was supplied.
    Verifies,
}

impl RowBuilder {
    pub(crate) fn new(
        table: &TableDef,
        supplied: &[ColumnId],
        nulls: NullPolicy,
        binder: &Binder,
    ) -> Result<Self> {
        let draft = draft_schema(table);
        let indices: Vec<_> = supplied.iter().filter_map(|&id| table.position(id)).collect();
        let mut steps = Vec::new();
        let in_utc = BindContext::new(Zone::UTC, binder.context().now, Parameters::default());
        for (index, column) in table.columns.iter().enumerate() {
            // A generated value must not depend on who inserts the row.
            let binder =
                if column.generated.is_some() { binder.with_context(&in_utc) } else { *binder };
            let mut step = |value: Typed, kind| -> Result<()> {
                let ty = PgType::from(&column.column_type);
                let expr = binder
                    .round_seconds(binder.cast_for_column(value, ty)?, column.precision)?
                    .expr;
                let read = expr.column_refs().into_iter().map(|c| draft.index_of(&c.name));
                let reads = read.collect::<Result<_, _>>()?;
                let value = binder::physical(&expr, &draft)?;
                steps.push(ColumnStep { index, value, reads, kind });
                Ok(())
            };
            let planned = |sql| binder.row_expression(&*parsed::expression(sql)?, &draft);
            match (&column.generated, &column.default, supplied.contains(&column.id)) {
                // The catalog shows such a column as an ordinary one, so a dump has its values.
                (Some(sql), _, true) if !is_portable(sql, true) => {
                    step(planned(sql)?, StepKind::Verifies)?
                }
                (Some(_), _, true) => return Err(generated_error(&column.name)),
                (Some(sql), _, false) | (None, Some(sql), false) => {
                    step(planned(sql)?, StepKind::Replaces)?
                }
                (None, default, true) => {
                    if let ColumnType::Varchar { length: Some(_) }
                    | ColumnType::Char { length: Some(_) } = column.column_type
                    {
                        let expr = Expr::Column(Column::new_unqualified(&column.name));
                        step(Typed { expr, ty: PgType::Text }, StepKind::Replaces)?;
                    } else if column.precision.is_some() {
                        let expr = Expr::Column(Column::new_unqualified(&column.name));
                        step(
                            Typed { expr, ty: PgType::from(&column.column_type) },
                            StepKind::Replaces,
                        )?;
                    }
                    let fills = nulls == NullPolicy::TakeAnyDefault
                        || nulls == NullPolicy::TakeDefault && column.not_null;
                    if let Some(sql) = default.as_ref().filter(|_| fills) {
                        step(planned(sql)?, StepKind::Fills)?;
                    }
                }
                (None, None, false) => {}
            }
        }
        let check = |check: &Check| {
            let condition = binder.row_expression(&*parsed::expression(&check.sql)?, &draft)?;
            let condition = binder.cast(condition, PgType::Bool, Coercion::Implicit)?;
            Ok((check.name.clone(), binder::physical(&condition.expr, &draft)?))
        };
        Ok(Self {
            checks: table.checks.iter().map(check).collect::<Result<_>>()?,
            table: table.name.name.clone(),
            input: Arc::new(draft.project(&indices)?),
            indices,
            steps: sort_by_dependency(steps, &table.columns)?,
            draft,
            output: types::table_schema(table),
        })
    }

    /// The supplied columns, in the order in which they were named.
    pub(crate) fn input_schema(&self) -> SchemaRef {
        self.input.clone()
    }

    /// Turns a batch of the supplied columns into whole rows that satisfy the constraints.
    pub(crate) fn complete(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let mut columns = self.expand_to_table(&batch)?;
        for step in &self.steps {
            let old = &columns[step.index];
            if step.kind == StepKind::Fills && old.null_count() == 0 {
                continue;
            }
            let draft =
                RecordBatch::try_new_with_options(self.draft.clone(), columns.clone(), &options)?;
            let field = self.draft.field(step.index);
            let new = if step.kind == StepKind::Fills {
                let missing = is_null(old)?;
                let values = step.value.evaluate_selection(&draft, &missing)?.into_array(rows)?;
                zip(&missing, &cast_to_field(&values, field)?, old)?
            } else {
                cast_to_field(&step.value.evaluate(&draft)?.into_array(rows)?, field)?
            };
            if step.kind == StepKind::Verifies && &new != old {
                return Err(generated_error(field.name()));
            }
            columns[step.index] = new;
        }
        let mut fields = self.output.fields().iter().zip(&columns);
        if let Some((field, _)) = fields.find(|(f, c)| !f.is_nullable() && c.null_count() > 0) {
            bail!(
                NotNullViolation,
                "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                field.name(),
                self.table
            );
        }
        let complete = RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?;
        self.check(&complete)?;
        Ok(complete)
    }

    fn check(&self, rows: &RecordBatch) -> Result<()> {
        for (name, condition) in &self.checks {
            if condition.evaluate(rows)?.into_array(rows.num_rows())?.as_boolean().has_false() {
                bail!(
                    CheckViolation,
                    "new row for relation \"{}\" violates check constraint \"{name}\"",
                    self.table
                );
            }
        }
        Ok(())
    }

    /// Puts the supplied columns in table order. The others share one array of NULLs for each type.
    fn expand_to_table(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut supplied = vec![None; self.draft.fields().len()];
        for (&index, values) in self.indices.iter().zip(batch.columns()) {
            supplied[index] = Some(values);
        }
        let mut nulls = HashMap::new();
        let columns =
            self.draft.fields().iter().zip(supplied).map(|(field, values)| match values {
                Some(values) => cast_to_field(values, field),
                None => {
                    let none = || new_null_array(field.data_type(), batch.num_rows());
                    Ok(nulls.entry(field.data_type()).or_insert_with(none).clone())
                }
            });
        columns.collect()
    }
}

impl Environment {
    /// The builder for rows of a table in this snapshot. Compiling its expressions takes longer than
    /// a small insert does, so it is cached unless they read the clock or the session.
    pub(crate) async fn row_builder(
        self: &Arc<Self>,
        table: &TableDef,
        supplied: Vec<ColumnId>,
    ) -> Result<Arc<RowBuilder>> {
        let key = BuilderKey {
            definitions: [&self.snapshot, &self.auth_snapshot].map(|own| own.definitions_id()),
            table: table.id,
            supplied,
            zone: self.settings.zone,
            user: self.user().into(),
            search_path: self.settings.search_path.clone(),
        };
        if let Some(builder) = self.services.cache.get(key.clone(), |_| true).await {
            return Ok(builder);
        }
        let ((builder, volatility), _) = self.plan(Parameters::default(), |binder| {
            let builder = RowBuilder::new(table, &key.supplied, NullPolicy::Kept, binder)?;
            Ok((Arc::new(builder), binder.context().volatility()))
        })?;
        if volatility == Volatility::Immutable {
            self.services.cache.insert(key, builder.clone()).await;
        }
        Ok(builder)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct BuilderKey {
    definitions: [u64; 2],
    table: TableId,
    supplied: Vec<ColumnId>,
    zone: Zone,
    user: String,
    search_path: Vec<String>,
}

impl CacheKey for BuilderKey {
    type Value = RowBuilder;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, builder: &RowBuilder) -> usize {
        const EXPRESSION_BYTES: usize = 4 << 10;
        3 * builder.draft.fields().size()
            + (builder.steps.len() + builder.checks.len()) * EXPRESSION_BYTES
    }
}

pub(crate) fn generated_error(column: &str) -> Error {
    error!(GeneratedAlways, "cannot insert a non-DEFAULT value into generated column \"{column}\"")
}

/// The table's columns, all nullable.
pub(super) fn draft_schema(table: &TableDef) -> SchemaRef {
    let fields = table.columns.iter().map(|c| PgType::from(&c.column_type).field(&c.name));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Casts to the field's Arrow type: values of the right SQL type may be in another Arrow layout.
fn cast_to_field(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if values.data_type() == field.data_type() {
        return Ok(values.clone());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(values, field.data_type(), &strict)?)
}

/// Puts each step after those that compute what it reads.
fn sort_by_dependency(
    mut waiting: Vec<ColumnStep>,
    columns: &[ColumnDef],
) -> Result<Vec<ColumnStep>> {
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        let is_ready = |step: &ColumnStep| {
            !waiting
                .iter()
                .any(|other| other.index != step.index && step.reads.contains(&other.index))
        };
        match waiting.iter().position(is_ready) {
            Some(ready) => ordered.push(waiting.remove(ready)),
            None => bail!(
                InvalidTableDefinition,
                "the value of column \"{}\" is computed from columns that read each other",
                columns[first.index].name
            ),
        }
    }
    Ok(ordered)
}
