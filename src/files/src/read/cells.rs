//! Rows as a file gives them, and the builder that text formats fill.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray,
    StringViewBuilder,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};

/// As many as a spreadsheet has.
const MAX_FILE_COLUMNS: usize = 16_384;
/// A column costs memory for every row of a block, however few of them have a value in it.
const MAX_BLOCK_CELLS: usize = 64_000_000;

pub fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_FILE_COLUMNS {
        bail!(ProgramLimitExceeded, "has {columns} columns; a file may have {MAX_FILE_COLUMNS}");
    }
    Ok(())
}

pub struct FileRows {
    pub file: Arc<str>,
    pub batch: RecordBatch,
    /// Where each row starts in the file.
    pub lines: Vec<u64>,
    /// The file gives its columns types, and has rows and not lines.
    pub typed: bool,
    /// The first thing wrong with each row that cannot be loaded.
    pub faults: BTreeMap<usize, RowError>,
    /// Semicolons part the fields, as they do where the decimal mark is a comma.
    pub semicolons: bool,
}

#[derive(Clone)]
pub struct RowError {
    pub column: Option<String>,
    pub error: Error,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A log line that stops short. It is reported, and the rest loads.
    Cut,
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
        Self { file, batch, lines, typed: false, faults: BTreeMap::new(), semicolons: false }
    }

    pub fn add_column(&mut self, name: &str, values: ArrayRef) -> Result<()> {
        let schema =
            with_field(self.batch.schema_ref(), Field::new(name, values.data_type().clone(), true));
        self.batch = RecordBatch::try_new(schema, [self.batch.columns(), &[values]].concat())?;
        Ok(())
    }

    /// Without the rows that start on these lines.
    pub(super) fn without(mut self, lines: &[Range<u64>]) -> Result<Self> {
        if lines.is_empty() {
            return Ok(self);
        }
        let is_kept = |line: &u64| !lines.iter().any(|lines| lines.contains(line));
        let kept: Vec<_> = self.lines.iter().positions(is_kept).collect();
        let filter: BooleanArray = self.lines.iter().map(is_kept).collect();
        self.batch = filter_record_batch(&self.batch, &filter)?;
        self.lines.retain(is_kept);
        let renumbered = |(row, fault)| Some((kept.binary_search(&row).ok()?, fault));
        Ok(Self { faults: self.faults.into_iter().filter_map(renumbered).collect(), ..self })
    }

    /// Fails with the first fault that may not pass.
    pub fn check(&self, passes: impl Fn(Severity) -> bool) -> Result<()> {
        let mut faults = self.located_faults();
        faults.find(|(severity, _)| !passes(*severity)).map_or(Ok(()), |(_, error)| Err(error))
    }

    pub fn place(&self, row: usize) -> String {
        format!("{}, {} {}", self.file, if self.typed { "row" } else { "line" }, self.lines[row])
    }

    /// Each fault's error, led by its file, line and column.
    pub fn located_faults(&self) -> impl Iterator<Item = (Severity, Error)> {
        self.faults.iter().map(|(row, fault)| {
            let column =
                fault.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
            (fault.severity, fault.error.clone().at(self.place(*row) + &column))
        })
    }
}

pub fn text_schema(names: &[impl AsRef<str>]) -> SchemaRef {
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
pub struct Cells {
    schema: SchemaRef,
    columns: Vec<Option<Box<StringViewBuilder>>>,
    /// How many of the columns have a value.
    used: usize,
    lines: Vec<u64>,
    faults: BTreeMap<usize, RowError>,
}

impl Cells {
    pub fn new(schema: SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|_| None).collect();
        Self { schema, columns, used: 0, lines: Vec::new(), faults: BTreeMap::new() }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Adds a column, NULL so far, and returns its place.
    pub(super) fn add_column(&mut self, field: Field) -> usize {
        self.schema = with_field(&self.schema, field);
        self.columns.push(None);
        self.columns.len() - 1
    }

    pub fn start_row(&mut self, line: u64) {
        self.lines.push(line);
    }

    /// Sets a cell of the current row, at most once. Empty is NULL.
    pub fn set(&mut self, column: usize, bytes: &[u8]) {
        match utf8(bytes) {
            Ok(text) => self.set_text(column, text),
            Err(error) => {
                self.reject(RowError::from(error).in_column(self.schema.field(column).name()))
            }
        }
    }

    #[inline]
    pub(super) fn set_text(&mut self, column: usize, text: &str) {
        if !text.is_empty() && !self.is_overfull() {
            self.used += usize::from(self.columns[column].is_none());
            let builder = self.columns[column].get_or_insert_default();
            pad(builder, self.lines.len() - 1);
            builder.append_value(text);
        }
    }

    fn is_overfull(&self) -> bool {
        self.used * self.lines.len() > MAX_BLOCK_CELLS
    }

    /// Marks the current row as one that cannot be loaded.
    pub fn reject(&mut self, fault: impl Into<RowError>) {
        self.faults.entry(self.lines.len() - 1).or_insert(fault.into());
    }

    pub fn finish(self, file: Arc<str>) -> Result<FileRows> {
        let rows = self.lines.len();
        if self.is_overfull() {
            let (first, last, used) = (self.lines[0], self.lines[rows - 1], self.used);
            bail!(
                ProgramLimitExceeded,
                "{file}: lines {first} to {last} are short, but use {used} columns between them, \
                 which makes more than {MAX_BLOCK_CELLS} cells at once"
            );
        }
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
        Ok(FileRows { faults: self.faults, ..FileRows::new(file, batch, self.lines) })
    }
}

fn pad(builder: &mut StringViewBuilder, rows: usize) {
    for _ in builder.len()..rows {
        builder.append_null();
    }
}
