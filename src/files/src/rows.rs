//! Rows as a file gives them, with their line numbers and their errors.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use itertools::Itertools;
use skein_base::error::{Error, Result};

use crate::options::DecimalMark;

/// A batch of rows from one file, before conversion to the types of a table.
pub struct FileRows {
    pub file: Arc<str>,
    pub batch: RecordBatch,
    /// The line on which each row starts or, if `typed`, its row number.
    pub lines: Vec<u64>,
    /// Whether the file has typed columns, and rows instead of lines, as Parquet has.
    pub typed: bool,
    /// The first error of each row that cannot be loaded, by row index.
    pub faults: BTreeMap<usize, RowError>,
    /// Whether semicolons separate the fields, as they do where the decimal mark is a comma.
    pub(crate) semicolons: bool,
    /// The decimal mark that the format prescribes.
    pub(crate) decimal_mark: Option<DecimalMark>,
    /// Whether the rows are the requests of an access log.
    pub is_log: bool,
}

#[derive(Clone)]
pub struct RowError {
    pub column: Option<String>,
    pub error: Error,
    pub severity: Severity,
}

/// What a row's error does to the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A log line that stops short. It is reported, and the rest loads.
    Truncated,
    /// Stops the load, unless bad rows are skipped.
    Bad,
    /// A value with two readings. Skipping it would drop good rows, so it always stops the load.
    Ambiguous,
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self { column: None, error, severity: Severity::Bad }
    }
}

impl RowError {
    pub fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.into()), ..self }
    }
}

impl FileRows {
    pub fn new(file: Arc<str>, batch: RecordBatch, lines: Vec<u64>) -> Self {
        let (typed, faults, semicolons, decimal_mark, is_log) = Default::default();
        Self { file, batch, lines, typed, faults, semicolons, decimal_mark, is_log }
    }

    pub(crate) fn add_column(&mut self, name: &str, values: ArrayRef) -> Result<()> {
        self.add_field(Field::new(name, values.data_type().clone(), true), values)
    }

    pub(crate) fn add_field(&mut self, field: Field, values: ArrayRef) -> Result<()> {
        let schema = with_field(self.batch.schema_ref(), field);
        self.batch = RecordBatch::try_new(schema, [self.batch.columns(), &[values]].concat())?;
        Ok(())
    }

    /// Removes the columns at these indexes.
    pub(crate) fn remove_columns(&mut self, indexes: impl IntoIterator<Item = usize>) {
        indexes
            .into_iter()
            .sorted()
            .rev()
            .dedup()
            .for_each(|at| drop(self.batch.remove_column(at)));
    }

    /// Drops the rows that start on `lines`.
    pub(super) fn without(mut self, lines: &[Range<u64>]) -> Result<Self> {
        if !lines.is_empty() {
            let is_kept = |line: &u64| !lines.iter().any(|lines| lines.contains(line));
            self.select(&self.lines.iter().positions(is_kept).collect_vec())?;
        }
        Ok(self)
    }

    /// Keeps the rows at these indexes, which may repeat.
    pub(crate) fn select(&mut self, rows: &[usize]) -> Result<()> {
        self.batch = match self.batch.num_columns() {
            0 => self.batch.slice(0, rows.len()),
            _ => take_record_batch(
                &self.batch,
                &UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32)),
            )?,
        };
        self.lines = rows.iter().map(|row| self.lines[*row]).collect();
        let faults =
            rows.iter().enumerate().filter_map(|(new, old)| Some((new, self.faults.remove(old)?)));
        self.faults = faults.collect();
        Ok(())
    }

    /// Fails with the first row error whose severity `passes` does not accept.
    pub fn check(&self, passes: impl Fn(Severity) -> bool) -> Result<()> {
        let mut faults = self.located_errors();
        faults.find(|(severity, _)| !passes(*severity)).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The file and line of a row, for messages.
    pub fn location(&self, row: usize) -> String {
        format!("{}, {} {}", self.file, if self.typed { "row" } else { "line" }, self.lines[row])
    }

    /// Each row error, prefixed with its file, line and column.
    pub fn located_errors(&self) -> impl Iterator<Item = (Severity, Error)> {
        self.faults.iter().map(|(row, fault)| {
            let column =
                fault.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
            (fault.severity, fault.error.clone().at(self.location(*row) + &column))
        })
    }
}

pub(super) fn with_field(schema: &Schema, field: Field) -> SchemaRef {
    let fields = schema.fields().iter().cloned().chain([Arc::new(field)]);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
