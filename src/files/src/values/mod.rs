//! Converts a file's columns to values of known types, and matches their names with a table's.

mod clock_change;
mod constant;
mod convert;
mod digits;
mod fast_numbers;
mod infer;
mod money;
mod names;
mod nested;
mod spelling;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::types::PgType;
use skein_catalog::{OnConflict, TableDef};

pub use constant::{Constant, ConstantSource};
pub(crate) use convert::is_no_value;
pub use convert::{empty_as_null, is_json};
pub use infer::TypeInference;
pub(crate) use infer::{NON_FINITE, keeps_guessed_type, looks_like_data};
pub use names::{ColumnFinder, folded};
pub(crate) use names::{identifier, numbered};
pub use spelling::Spelling;

use super::ReadOptions;
use super::rows::{FileRows, RowError};
use constant::is_from_folder;
use convert::ColumnConverter;

/// Converts the wanted columns of a file to given types.
pub struct Conversion {
    /// Each wanted column's index in the file, and its target type.
    pub taken: Vec<(usize, PgType)>,
    /// Whether the types come from only some of the rows.
    pub is_guessed: bool,
    /// The indexes in the file of the columns whose values may lose no digit to their type.
    pub exact: Vec<usize>,
}

impl Conversion {
    /// Detects how the file that begins with `rows` writes numbers and dates.
    pub fn detect_spelling(&self, rows: &FileRows, options: &ReadOptions) -> Spelling {
        let texts = |wanted: fn(PgType) -> bool| {
            let columns = self.taken.iter().filter(move |(_, ty)| wanted(*ty) && !rows.typed);
            columns.flat_map(|&(index, _)| convert::spelled_texts(rows, index))
        };
        let is_time = |ty| matches!(ty, PgType::Date | PgType::Timestamp | PgType::Timestamptz);
        Spelling::detect(options, rows, texts(PgType::is_number), texts(is_time))
    }

    /// Converts the columns. A value that cannot be read becomes NULL, and an error of its row.
    pub fn convert(
        &self,
        rows: &mut FileRows,
        spelling: Spelling,
        zone: Zone,
    ) -> Result<Vec<ArrayRef>> {
        self.taken.iter().map(|column| self.convert_column(*column, rows, spelling, zone)).collect()
    }

    fn convert_column(
        &self,
        (index, ty): (usize, PgType),
        rows: &mut FileRows,
        spelling: Spelling,
        zone: Zone,
    ) -> Result<ArrayRef> {
        let field = &rows.batch.schema_ref().fields()[index];
        let (spelling, is_guessed) = match is_from_folder(field) {
            true => (spelling.with_points(), self.is_guessed),
            false => (spelling, self.is_guessed && !rows.typed),
        };
        let converter = ColumnConverter {
            ty,
            spelling,
            zone,
            from_json: is_json(field),
            is_guessed,
            is_exact: self.exact.contains(&index),
        };
        let (values, faults) = converter
            .convert(field, rows.batch.column(index))
            .map_err(|error| error.at(format!("{}, column {}", rows.file, field.name())))?;
        for (row, fault) in faults {
            rows.faults.entry(row).or_insert_with(|| fault.in_column(field.name()));
        }
        Ok(values)
    }

    /// Keeps rows from replacing each other in `table` only because the clocks changed. `columns`
    /// are the converted ones, and `schema` gives their names in the table.
    pub fn resolve_clock_changes(
        &self,
        table: &TableDef,
        (schema, columns): (&Schema, &mut [ArrayRef]),
        rows: &mut FileRows,
        spelling: Spelling,
        zone: Zone,
    ) -> Result<()> {
        if table.on_conflict != OnConflict::Replace || zone == Zone::UTC {
            return Ok(());
        }
        let is_key = |field: &FieldRef| {
            table.column(field.name()).is_some_and(|column| table.primary_key.contains(&column.id))
        };
        let (times, others): (Vec<_>, Vec<_>) = (schema.fields().iter().positions(is_key))
            .partition(|at| self.taken[*at].1 == PgType::Timestamptz);
        let series = others.into_iter().map(|at| Arc::clone(&columns[at])).collect_vec();
        for at in times {
            let column = self.taken[at];
            if clock_change::is_near(&columns[at], zone) {
                let probed =
                    self.convert_column(column, rows, spelling, clock_change::probe_zone())?;
                let (resolved, faults) =
                    clock_change::resolve(&columns[at], &probed, &series, zone)?;
                let name = rows.batch.schema_ref().field(column.0).name();
                for (row, error) in faults {
                    rows.faults.entry(row).or_insert_with(|| RowError::from(error).in_column(name));
                }
                columns[at] = resolved;
            }
        }
        Ok(())
    }
}
