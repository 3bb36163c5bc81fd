//! Converts a file's columns to values of known types, and matches their names with a table's.

mod convert;
mod fast_numbers;
mod infer;
mod names;
mod spelling;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use skein_base::codec::Zone;
use skein_base::error::Result;
use skein_base::types::PgType;

pub use convert::{empty_as_null, is_json};
pub use infer::TypeInference;
pub(crate) use infer::looks_like_data;
pub use names::{ColumnFinder, folded};
pub use spelling::Spelling;

use super::ReadOptions;
use super::rows::FileRows;
use convert::ColumnConverter;

/// Converts the wanted columns of a file to given types.
pub struct Conversion {
    /// Each wanted column's index in the file, and its target type.
    pub taken: Vec<(usize, PgType)>,
    /// Whether the types come from only some of the rows.
    pub is_guessed: bool,
}

impl Conversion {
    /// Detects how the file that begins with `rows` writes numbers and dates.
    pub fn detect_spelling(&self, rows: &FileRows, options: &ReadOptions) -> Spelling {
        let texts = |wanted: fn(PgType) -> bool| {
            let columns = self.taken.iter().filter(move |(_, ty)| wanted(*ty) && !rows.typed);
            columns.flat_map(|&(index, _)| {
                convert::texts(rows.batch.schema_ref().field(index), rows.batch.column(index))
            })
        };
        let is_time = |ty| matches!(ty, PgType::Date | PgType::Timestamp | PgType::Timestamptz);
        Spelling::detect(options, rows.semicolons, texts(PgType::is_number), texts(is_time))
    }

    /// Converts the columns. A value that cannot be read becomes NULL, and an error of its row.
    pub fn convert(
        &self,
        rows: &mut FileRows,
        spelling: Spelling,
        zone: Zone,
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for &(index, ty) in &self.taken {
            let field = &rows.batch.schema_ref().fields()[index];
            let is_guessed = self.is_guessed && !rows.typed;
            let converter =
                ColumnConverter { ty, spelling, zone, from_json: is_json(field), is_guessed };
            let (values, faults) = converter
                .convert(field, rows.batch.column(index))
                .map_err(|error| error.at(format!("{}, column {}", rows.file, field.name())))?;
            for (row, fault) in faults {
                rows.faults.entry(row).or_insert_with(|| fault.in_column(field.name()));
            }
            columns.push(values);
        }
        Ok(columns)
    }
}

/// A value that every row of a file gets.
#[derive(Clone, Debug)]
pub struct Constant {
    pub column: String,
    pub value: String,
    /// Whether the value also replaces a column of that name in the file.
    pub overrides: bool,
}

impl Constant {
    pub(crate) fn add_to(&self, rows: &mut FileRows) -> Result<()> {
        let wanted = folded(&self.column);
        match rows
            .batch
            .schema_ref()
            .fields()
            .iter()
            .position(|field| folded(field.name()) == wanted)
        {
            Some(_) if !self.overrides => return Ok(()),
            Some(index) => drop(rows.batch.remove_column(index)),
            None => {}
        }
        let value = ScalarValue::Utf8View(Some(self.value.clone()));
        rows.add_column(&self.column, value.to_array_of_size(rows.lines.len())?)
    }
}
