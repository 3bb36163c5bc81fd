//! Turns the data of a `COPY FROM`, cut into pieces anywhere, into batches.

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;

use super::delimited::{BYTE_ORDER_MARK, END_MARKER, Field, LineFinder, next_field, plain_line};
use super::portable::{NULL_MARKER, has_reason_for_quotes, unescape_formula};
use super::{binary, selected};
use crate::codec::{ColumnBuilder, Format, Zone};
use crate::copy::{CopyFormat, CopyHeader, CopyOptions};
use crate::error::{Error, Result, bail, error};
use crate::types::PgType;

const MAX_ROW_BYTES: usize = 64 << 20;
const BATCH_ROWS: usize = 16_384;
const BATCH_BYTES: usize = 8 << 20;

pub struct Decoder<'a> {
    options: &'a CopyOptions,
    schema: SchemaRef,
    columns: Vec<ColumnDecoder>,
    /// The beginning of a row whose end has not arrived.
    pending: Vec<u8>,
    lines: LineFinder,
    scratch: Vec<u8>,
    stage: Stage,
    /// Whether an apostrophe before a quoted formula is an escape.
    unescapes_formulas: bool,
    /// How many lines have been read, a header among them.
    line: u64,
    /// The rows and bytes that have gone into the columns since the last batch.
    rows: usize,
    bytes: usize,
    batches: Vec<RecordBatch>,
}

struct ColumnDecoder {
    name: String,
    values: ColumnBuilder,
    never_null: bool,
    null_when_quoted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Header,
    Data,
    Ended,
}

impl<'a> Decoder<'a> {
    pub fn new(schema: SchemaRef, options: &'a CopyOptions, zone: Zone) -> Result<Self> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let never_null = selected(&options.force_not_null, &names)?;
        let null_when_quoted = selected(&options.force_null, &names)?;
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            columns.push(ColumnDecoder {
                name: field.name().clone(),
                values: ColumnBuilder::new(PgType::of(field), zone)?,
                never_null: never_null[index],
                null_when_quoted: null_when_quoted[index],
            });
        }
        let has_header = options.has_header() || options.format == CopyFormat::Binary;
        Ok(Self {
            options,
            schema,
            columns,
            pending: Vec::new(),
            lines: LineFinder::default(),
            scratch: Vec::new(),
            stage: if has_header { Stage::Header } else { Stage::Data },
            unescapes_formulas: false,
            line: 0,
            rows: 0,
            bytes: 0,
            batches: Vec::new(),
        })
    }

    pub fn push(&mut self, data: &[u8]) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(data);
        let mut rest = &pending[..];
        while let Some(length) = self.next_length(rest).map_err(|error| self.locate(error))? {
            self.read(&rest[..length])?;
            rest = &rest[length..];
        }
        if rest.len() > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            return Err(self.locate(error!(ProgramLimitExceeded, "row is longer than {limit} MiB")));
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
        Ok(())
    }

    /// Ends the input. Accepts a last line that has no newline.
    pub fn finish(&mut self) -> Result<()> {
        let rest = std::mem::take(&mut self.pending);
        if self.options.format == CopyFormat::Binary {
            if !rest.is_empty() || self.stage == Stage::Header {
                return Err(self.locate(error!(BadCopyFileFormat, "unexpected EOF in COPY data")));
            }
        } else if !rest.is_empty() {
            self.read(&rest)?;
        }
        if self.rows > 0 { self.finish_batch() } else { Ok(()) }
    }

    pub fn take_batches(&mut self) -> Vec<RecordBatch> {
        std::mem::take(&mut self.batches)
    }

    fn locate(&self, error: Error) -> Error {
        error.at(format!("COPY line {}", self.line + 1))
    }

    fn next_length(&mut self, data: &[u8]) -> Result<Option<usize>> {
        match (self.options.format, self.stage) {
            (CopyFormat::Binary, Stage::Header) => binary::header_length(data),
            (CopyFormat::Binary, _) => binary::row_length(data, self.columns.len()),
            _ => Ok(self.lines.length(data, self.options)),
        }
    }

    fn read(&mut self, record: &[u8]) -> Result<()> {
        let is_binary = self.options.format == CopyFormat::Binary;
        let mut line = record.strip_suffix(b"\n").unwrap_or(record);
        line = line.strip_suffix(b"\r").unwrap_or(line);
        if self.line == 0 {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            self.unescapes_formulas = self.options.escape_formulas && self.quotes_sparingly(line);
        }
        if let Some(rest) = line.strip_prefix(NULL_MARKER.as_bytes())
            && self.options.marks_null_rows()
            && rest.iter().all(|byte| *byte == self.options.delimiter)
        {
            line = rest;
        }
        let is_end = if is_binary { record == binary::TRAILER } else { line == END_MARKER };
        let read = match self.stage {
            Stage::Ended if line.is_empty() => Ok(Stage::Ended),
            // PostgreSQL drops such rows silently.
            Stage::Ended => Err(error!(BadCopyFileFormat, "data follows the end-of-copy marker")),
            _ if is_end => Ok(Stage::Ended),
            Stage::Header if is_binary => {
                self.stage = Stage::Data;
                return Ok(());
            }
            Stage::Header => self.read_header(line).map(|()| Stage::Data),
            Stage::Data => {
                (self.rows, self.bytes) = (self.rows + 1, self.bytes + record.len());
                let row = if is_binary { self.read_binary(record) } else { self.read_line(line) };
                row.map(|()| Stage::Data)
            }
        };
        self.stage = read.map_err(|error| self.locate(error))?;
        self.line += 1;
        if self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.finish_batch()
        } else {
            Ok(())
        }
    }

    fn quotes_sparingly(&mut self, line: &[u8]) -> bool {
        let mut line = Some(line);
        while let Ok(Some(field)) = next_field(&mut line, self.options, &mut self.scratch) {
            if field.is_quoted && !has_reason_for_quotes(field.value, self.options.delimiter) {
                return false;
            }
        }
        true
    }

    fn read_header(&mut self, line: &[u8]) -> Result<()> {
        if self.options.header != CopyHeader::Match {
            return Ok(());
        }
        let mut line = Some(line);
        for ColumnDecoder { name, .. } in &self.columns {
            let field = next_field(&mut line, self.options, &mut self.scratch)?;
            if field.is_none_or(|field| text_of(&field, self.unescapes_formulas) != name.as_bytes())
            {
                bail!(
                    BadCopyFileFormat,
                    "the header does not have \"{name}\" in its place; \
                     HEADER skips any first line, and HEADER false takes it as data"
                );
            }
        }
        expect_end_of_line(line)
    }

    fn read_line(&mut self, line: &[u8]) -> Result<()> {
        if let Some(text) = plain_line(line, self.options) {
            return self.read_plain(text);
        }
        let mut line = Some(line);
        for column in &mut self.columns {
            let Some(field) = next_field(&mut line, self.options, &mut self.scratch)? else {
                return Err(column.missing());
            };
            let is_null = match field.is_null {
                true => !column.never_null,
                false => column.null_when_quoted && field.value == self.options.null.as_bytes(),
            };
            let text = text_of(&field, self.unescapes_formulas);
            column.push((!is_null).then_some(text), Format::Text)?;
        }
        expect_end_of_line(line)
    }

    /// Most lines have nothing to unquote or unescape, and so need only be split.
    fn read_plain(&mut self, line: &str) -> Result<()> {
        let mut ends = memchr::memchr_iter(self.options.delimiter, line.as_bytes());
        let mut start = 0;
        for column in &mut self.columns {
            let end = ends.next().unwrap_or(line.len());
            match line.get(start..end) {
                None => return Err(column.missing()),
                Some(text) if text == self.options.null && !column.never_null => {
                    column.values.push_null();
                }
                Some(text) => {
                    column.values.push_text(text).map_err(|error| column.locate(error))?
                }
            }
            start = end + 1;
        }
        expect_end_of_line(line.as_bytes().get(start..))
    }

    fn read_binary(&mut self, row: &[u8]) -> Result<()> {
        let mut fields = self.columns.iter_mut().zip(binary::values(row));
        fields.try_for_each(|(column, value)| column.push(value, Format::Binary))
    }

    fn finish_batch(&mut self) -> Result<()> {
        let columns = self.columns.iter_mut().map(|column| column.values.finish()).collect();
        let size = RecordBatchOptions::new().with_row_count(Some(self.rows));
        self.batches.push(RecordBatch::try_new_with_options(self.schema.clone(), columns, &size)?);
        (self.rows, self.bytes) = (0, 0);
        Ok(())
    }
}

impl ColumnDecoder {
    fn push(&mut self, value: Option<&[u8]>, format: Format) -> Result<()> {
        self.values.push(value, format).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        error.at(format!("column {}", self.name))
    }

    fn missing(&self) -> Error {
        error!(BadCopyFileFormat, "missing data for column \"{}\"", self.name)
    }
}

fn text_of<'a>(field: &Field<'a>, unescapes_formulas: bool) -> &'a [u8] {
    if unescapes_formulas && field.is_quoted { unescape_formula(field.value) } else { field.value }
}

fn expect_end_of_line(line: Option<&[u8]>) -> Result<()> {
    line.map_or(Ok(()), |_| Err(error!(BadCopyFileFormat, "extra data after last expected column")))
}
