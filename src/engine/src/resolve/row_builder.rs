//! From the columns that a writer supplies to whole rows of a table.
//!
//! A default or a generated column may read any other column, also one that is itself computed, so
//! they are evaluated in the order of what they read.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options, is_null};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::PhysicalExpr;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_base::types::{self, PgType};
use skein_catalog::{Check, ColumnDef, ColumnId, ColumnType, TableDef};
use skein_planner::binder::{self, BindContext, Binder, Coercion, Parameters, Typed};

use crate::environment::parsed;

/// What a supplied NULL means in a column that has a default.
#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    /// NULL, as in SQL.
    Kept,
    /// No value if the column is NOT NULL, as in a file.
    TakeDefault,
    /// No value in any column, as in JSON, where each row names its own columns.
    TakeAnyDefault,
}

pub struct RowBuilder {
    table: String,
    input: SchemaRef,
    /// Where each supplied column stands in the table.
    places: Vec<usize>,
    /// The table's columns, all nullable: a row under construction.
    draft: SchemaRef,
    steps: Vec<Step>,
    /// Each `CHECK` constraint's name and condition.
    checks: Vec<(String, Arc<dyn PhysicalExpr>)>,
    output: SchemaRef,
}

struct Step {
    place: usize,
    value: Arc<dyn PhysicalExpr>,
    reads: Vec<usize>,
    only_nulls: bool,
}

impl RowBuilder {
    pub fn new(
        table: &TableDef,
        supplied: &[ColumnId],
        nulls: Nulls,
        binder: &Binder,
    ) -> Result<Self> {
        let draft = draft_schema(table);
        let places: Vec<_> = supplied.iter().filter_map(|&id| table.position(id)).collect();
        let mut steps = Vec::new();
        let in_utc = BindContext::new(Zone::UTC, binder.context().now, Parameters::default());
        for (place, column) in table.columns.iter().enumerate() {
            // A generated value must not depend on who inserts the row.
            let binder = if column.generated.is_some() { binder.under(&in_utc) } else { *binder };
            let mut step = |value: Typed, only_nulls| -> Result<()> {
                let ty = PgType::from(&column.column_type);
                let expr = binder.cast(value, ty, Coercion::Assignment)?.expr;
                let read = expr.column_refs().into_iter().map(|c| draft.index_of(&c.name));
                let reads = read.collect::<Result<_, _>>()?;
                let value = binder::physical(&expr, &draft)?;
                steps.push(Step { place, value, reads, only_nulls });
                Ok(())
            };
            let planned = |sql| binder.row_expression(&*parsed::expression(sql)?, &draft);
            match (&column.generated, &column.default, supplied.contains(&column.id)) {
                (Some(_), _, true) => bail!(
                    GeneratedAlways,
                    "cannot insert a non-DEFAULT value into generated column \"{}\"",
                    column.name
                ),
                (Some(sql), _, false) | (None, Some(sql), false) => step(planned(sql)?, false)?,
                (None, default, true) => {
                    if let ColumnType::Varchar { length: Some(_) }
                    | ColumnType::Char { length: Some(_) } = column.column_type
                    {
                        let expr = Expr::Column(Column::new_unqualified(&column.name));
                        step(Typed { expr, ty: PgType::Text }, false)?;
                    }
                    let fills = nulls == Nulls::TakeAnyDefault
                        || nulls == Nulls::TakeDefault && column.not_null;
                    if let Some(sql) = default.as_ref().filter(|_| fills) {
                        step(planned(sql)?, true)?;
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
            input: Arc::new(draft.project(&places)?),
            places,
            steps: in_order(steps, &table.columns)?,
            draft,
            output: types::table_schema(table),
        })
    }

    /// The supplied columns, in the order in which they were named.
    pub fn input_schema(&self) -> SchemaRef {
        self.input.clone()
    }

    pub fn complete(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let mut columns = self.spread(&batch)?;
        for step in &self.steps {
            let old = &columns[step.place];
            if step.only_nulls && old.null_count() == 0 {
                continue;
            }
            let draft =
                RecordBatch::try_new_with_options(self.draft.clone(), columns.clone(), &options)?;
            let field = self.draft.field(step.place);
            columns[step.place] = if step.only_nulls {
                let missing = is_null(old)?;
                let values = step.value.evaluate_selection(&draft, &missing)?.into_array(rows)?;
                zip(&missing, &conformed(&values, field)?, old)?
            } else {
                conformed(&step.value.evaluate(&draft)?.into_array(rows)?, field)?
            };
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

    /// The supplied columns in their places. The others share one array of NULLs for each type.
    fn spread(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut supplied = vec![None; self.draft.fields().len()];
        for (&place, values) in self.places.iter().zip(batch.columns()) {
            supplied[place] = Some(values);
        }
        let mut nulls = HashMap::new();
        let columns =
            self.draft.fields().iter().zip(supplied).map(|(field, values)| match values {
                Some(values) => conformed(values, field),
                None => {
                    let none = || new_null_array(field.data_type(), batch.num_rows());
                    Ok(nulls.entry(field.data_type()).or_insert_with(none).clone())
                }
            });
        columns.collect()
    }
}

pub(super) fn draft_schema(table: &TableDef) -> SchemaRef {
    let fields = table.columns.iter().map(|c| PgType::from(&c.column_type).field(&c.name));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Values of the right SQL type may still be in another of Arrow's layouts.
fn conformed(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if values.data_type() == field.data_type() {
        return Ok(values.clone());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(values, field.data_type(), &strict)?)
}

/// Puts each step after those that compute what it reads.
fn in_order(mut waiting: Vec<Step>, columns: &[ColumnDef]) -> Result<Vec<Step>> {
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        let is_ready = |step: &Step| {
            !waiting
                .iter()
                .any(|other| other.place != step.place && step.reads.contains(&other.place))
        };
        match waiting.iter().position(is_ready) {
            Some(ready) => ordered.push(waiting.remove(ready)),
            None => bail!(
                InvalidTableDefinition,
                "the value of column \"{}\" is computed from columns that read each other",
                columns[first.place].name
            ),
        }
    }
    Ok(ordered)
}
