//! The builder of text columns that the readers of text formats fill.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use skein_base::error::{Result, bail, error};

use crate::rows::{FileRows, RowError, with_field};

/// As many columns as a spreadsheet has.
const MAX_FILE_COLUMNS: usize = 16_384;
/// How many columns the rows themselves may name: as many as a table has.
pub(super) const MAX_NAMED_COLUMNS: usize = 1600;
/// Bounds a sparse block: a column costs memory for every row, however few have a value in it.
const MAX_BLOCK_CELLS: usize = 64_000_000;

pub(crate) fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_FILE_COLUMNS {
        bail!(ProgramLimitExceeded, "has {columns} columns; a file may have {MAX_FILE_COLUMNS}");
    }
    Ok(())
}

/// A schema of nullable text columns.
pub(crate) fn text_schema(names: &[impl AsRef<str>]) -> SchemaRef {
    let fields = names.iter().map(|name| Field::new(name.as_ref(), DataType::Utf8View, true));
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
pub(crate) struct TextRowsBuilder {
    schema: SchemaRef,
    columns: Vec<Option<Box<StringViewBuilder>>>,
    /// How many of the columns have a value.
    used: usize,
    lines: Vec<u64>,
    faults: BTreeMap<usize, RowError>,
}

impl TextRowsBuilder {
    pub(crate) fn new(schema: SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|_| None).collect();
        Self { schema, columns, used: 0, lines: Vec::new(), faults: BTreeMap::new() }
    }

    pub(crate) fn width(&self) -> usize {
        self.columns.len()
    }

    /// Adds a column that is NULL so far, and returns its index.
    pub(super) fn add_column(&mut self, field: Field) -> usize {
        self.schema = with_field(&self.schema, field);
        self.columns.push(None);
        self.columns.len() - 1
    }

    /// The index of a text column, which is added if it is new.
    pub(super) fn column(&mut self, name: &str) -> Result<usize> {
        if let Some((index, _)) = self.schema.column_with_name(name) {
            return Ok(index);
        }
        if self.width() == MAX_NAMED_COLUMNS {
            bail!(ProgramLimitExceeded, "names more than {MAX_NAMED_COLUMNS} different fields");
        }
        Ok(self.add_column(Field::new(name, DataType::Utf8View, true)))
    }

    pub(crate) fn start_row(&mut self, line: u64) {
        self.lines.push(line);
    }

    /// Sets a cell of the current row, at most once. An empty value is NULL, and invalid UTF-8
    /// rejects the row.
    pub(crate) fn set(&mut self, column: usize, bytes: &[u8]) {
        match utf8(bytes) {
            Ok(text) => self.set_text(column, text),
            Err(error) => {
                self.reject(RowError::from(error).in_column(self.schema.field(column).name()))
            }
        }
    }

    #[inline]
    pub(super) fn set_text(&mut self, column: usize, text: &str) {
        if !text.is_empty() {
            self.set_value(column, text);
        }
    }

    /// Like [`Self::set_text`], but empty text stays.
    #[inline]
    pub(super) fn set_value(&mut self, column: usize, text: &str) {
        if !self.is_overfull() {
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
    pub(crate) fn reject(&mut self, fault: impl Into<RowError>) {
        self.faults.entry(self.lines.len() - 1).or_insert(fault.into());
    }

    pub(crate) fn finish(self, file: Arc<str>) -> Result<FileRows> {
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
