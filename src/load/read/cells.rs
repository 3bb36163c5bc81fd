//! Rows as a file gives them, and the builder that text formats fill.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::error::{Error, Result, error};

pub(in crate::load) struct Rows {
    pub(in crate::load) file: Arc<str>,
    pub(in crate::load) batch: RecordBatch,
    /// Where each row starts in the file.
    pub(in crate::load) lines: Vec<u64>,
    /// The file gives its columns types, and has rows and not lines.
    pub(in crate::load) typed: bool,
    /// The first thing wrong with each row that cannot be loaded.
    pub(in crate::load) faults: BTreeMap<usize, Fault>,
    /// Semicolons part the fields, as they do where the decimal mark is a comma.
    pub(in crate::load) semicolons: bool,
}

#[derive(Clone)]
pub(in crate::load) struct Fault {
    pub(in crate::load) column: Option<String>,
    pub(in crate::load) error: Error,
    pub(in crate::load) severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::load) enum Severity {
    /// A log line that stops short. It is reported, and the rest loads.
    Cut,
    /// Stops the load, unless bad rows are skipped.
    Bad,
    /// A value with two readings. Skipping it would drop good rows, so it always stops the load.
    Ambiguous,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { column: None, error, severity: Severity::Bad }
    }
}

impl Fault {
    pub(in crate::load) fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.into()), ..self }
    }
}

impl Rows {
    pub(super) fn new(file: Arc<str>, batch: RecordBatch, lines: Vec<u64>) -> Self {
        Self { file, batch, lines, typed: false, faults: BTreeMap::new(), semicolons: false }
    }

    pub(in crate::load) fn add_column(&mut self, name: &str, values: ArrayRef) -> Result<()> {
        let schema =
            with_field(self.batch.schema_ref(), Field::new(name, values.data_type().clone(), true));
        self.batch = RecordBatch::try_new(schema, [self.batch.columns(), &[values]].concat())?;
        Ok(())
    }

    /// Each fault's error, led by its file, line and column.
    pub(in crate::load) fn located_faults(&self) -> impl Iterator<Item = (Severity, Error)> {
        self.faults.iter().map(|(row, fault)| {
            let column =
                fault.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
            let place = format!(
                "{}, {} {}{column}",
                self.file,
                if self.typed { "row" } else { "line" },
                self.lines[*row]
            );
            (fault.severity, fault.error.clone().at(place))
        })
    }
}

pub(in crate::load) fn text_schema(names: &[impl AsRef<str>]) -> SchemaRef {
    let fields = names.iter().map(|name| Field::new(name.as_ref(), DataType::Utf8View, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn with_field(schema: &Schema, field: Field) -> SchemaRef {
    let fields = schema.fields().iter().cloned().chain([Arc::new(field)]);
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| {
        error!(
            CharacterNotInRepertoire,
            "is not UTF-8; name the file's encoding, as in --encoding ISO-8859-1"
        )
    })
}

/// Text columns, filled row by row. A cell that is never set is NULL and costs next to nothing.
pub(in crate::load) struct Cells {
    schema: SchemaRef,
    columns: Vec<Option<Box<StringViewBuilder>>>,
    lines: Vec<u64>,
    faults: BTreeMap<usize, Fault>,
}

impl Cells {
    pub(in crate::load) fn new(schema: SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|_| None).collect();
        Self { schema, columns, lines: Vec::new(), faults: BTreeMap::new() }
    }

    pub(in crate::load) fn width(&self) -> usize {
        self.columns.len()
    }

    /// Adds a column, NULL so far, and returns its place.
    pub(super) fn add_column(&mut self, field: Field) -> usize {
        self.schema = with_field(&self.schema, field);
        self.columns.push(None);
        self.columns.len() - 1
    }

    pub(in crate::load) fn start_row(&mut self, line: u64) {
        self.lines.push(line);
    }

    /// Sets a cell of the current row, at most once. Empty is NULL.
    pub(in crate::load) fn set(&mut self, column: usize, bytes: &[u8]) {
        match utf8(bytes) {
            Ok("") => {}
            Ok(text) => {
                let builder = self.columns[column].get_or_insert_default();
                pad(builder, self.lines.len() - 1);
                builder.append_value(text);
            }
            Err(error) => {
                self.reject(Fault::from(error).in_column(self.schema.field(column).name()))
            }
        }
    }

    /// Marks the current row as one that cannot be loaded.
    pub(in crate::load) fn reject(&mut self, fault: impl Into<Fault>) {
        self.faults.entry(self.lines.len() - 1).or_insert(fault.into());
    }

    pub(in crate::load) fn finish(self, file: Arc<str>) -> Result<Rows> {
        let rows = self.lines.len();
        let nulls: ArrayRef = Arc::new(StringViewArray::new_null(rows));
        let columns = self.columns.into_iter().map(|builder| match builder {
            Some(mut builder) => {
                pad(&mut builder, rows);
                Arc::new(StringViewBuilder::finish(&mut builder))
            }
            None => Arc::clone(&nulls),
        });
        let size = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema, columns.collect(), &size)?;
        Ok(Rows { faults: self.faults, ..Rows::new(file, batch, self.lines) })
    }
}

fn pad(builder: &mut StringViewBuilder, rows: usize) {
    for _ in builder.len()..rows {
        builder.append_null();
    }
}
