//! Columns that a query reads in place of a stored one, because they are far cheaper to work on.
//!
//! Each follows from one stored column of a segment and from nothing else, so it is cached as a
//! decoded column is.

use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{Field, TimestampMicrosecondType};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, ColumnType, TableDef};

use super::reader::schema_of;
use crate::columnar::{Codes, Column, Positions};

const MINUTE: i64 = 60_000_000;

/// A stored column, or one that is derived from it.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanColumn {
    pub stored: ColumnDef,
    pub derivation: Option<Derivation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Derivation {
    /// The start of the minute, for the partition column. A day has few enough of them that a
    /// function of the time costs nothing for each row.
    Minute,
    /// An expression of the stored column alone that cannot fail, such as a path into JSON.
    Expr(Arc<Expr>),
}

impl From<ColumnDef> for ScanColumn {
    fn from(stored: ColumnDef) -> Self {
        Self { stored, derivation: None }
    }
}

impl ScanColumn {
    /// The column that gives `expr`, with its field, if that takes a part of a `jsonb` column by a
    /// constant path.
    pub fn of_json_path(expr: &Expr, table: &TableDef) -> Result<Option<(Field, Self)>> {
        let stored = json_path_column(expr, true).and_then(|name| table.column(name));
        let Some(stored) = stored.filter(|own| own.column_type == ColumnType::Jsonb) else {
            return Ok(None);
        };
        let (_, field) = expr.to_field(&DFSchema::try_from(schema_of(slice::from_ref(stored)))?)?;
        let derivation = Some(Derivation::Expr(Arc::new(expr.clone())));
        let column = Self { stored: stored.clone(), derivation };
        Ok(Some((Field::clone(&field).with_nullable(true), column)))
    }

    /// This column, given all `len` rows of the stored one.
    pub(super) fn derive(&self, stored: &Column, len: usize) -> Result<Column> {
        let rows = Positions::Range(0..len);
        let results = match &self.derivation {
            None => return Ok(stored.clone()),
            Some(Derivation::Minute) => minutes(stored),
            Some(Derivation::Expr(expr)) => {
                // A deleted row may be NULL in a column that no longer allows it.
                let schema = schema_of(&[ColumnDef { not_null: false, ..self.stored.clone() }]);
                let (planned, (props, context)) =
                    (DFSchema::try_from(schema.clone())?, Default::default());
                let expr = create_physical_expr(expr, &planned, &props, &context)?;
                let values = RecordBatch::try_new(schema, vec![stored.values.clone()])?;
                Column::encode_all(&expr.evaluate(&values)?.into_array(values.num_rows())?)?
            }
        };
        match &stored.codes {
            Some(Codes::Same) => Ok(Column::constant(results.take(&Positions::Range(0..1))?)),
            Some(codes) => results.select_by(codes, &rows),
            None => Ok(results),
        }
    }
}

/// The column from which `expr` follows a constant path. Only its last step may give text, since
/// parsing that again could fail.
fn json_path_column(expr: &Expr, is_last: bool) -> Option<&str> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let (json, path) = call.args.split_first()?;
    let is_step = matches!(call.name(), "->" | "#>" | "jsonb_extract_path")
        || is_last && matches!(call.name(), "->>" | "#>>" | "jsonb_extract_path_text");
    if !is_step || path.iter().any(|step| step.as_literal().is_none()) {
        return None;
    }
    json.try_as_col().map(|column| column.name.as_str()).or_else(|| json_path_column(json, false))
}

/// The minute of each of the column's values, which lie within one day.
fn minutes(times: &Column) -> Column {
    let values = times.values.as_primitive::<TimestampMicrosecondType>().values();
    let (first, last) = values.iter().copied().minmax().into_option().unwrap_or_default();
    let first = first.div_euclid(MINUTE) * MINUTE;
    let codes = values.iter().map(|time| (time.abs_diff(first) / MINUTE as u64) as u32).collect();
    let minutes =
        TimestampMicrosecondArray::from_iter_values((first..=last).step_by(MINUTE as usize));
    Column::coded(Arc::new(minutes.with_data_type(times.values.data_type().clone())), codes)
}
