//! CSV, TSV and their relatives, as programs and spreadsheets save them.

mod annotated;
mod layout;
mod split;

use std::io::Read;
use std::sync::Arc;

use itertools::Itertools;
use memchr::{memchr, memchr_iter, memchr2_iter};
use skein_base::copy::{NULL_MARKER, unescape_formula};
use skein_base::error::{Result, error};

use super::{
    Block, Blocks, FileReader, FileRows, RowError, Severity, TextRowsBuilder, check_width,
    text_schema,
};
use crate::content::TableContent;
use crate::input::InputFile;
use crate::values::looks_like_data;
use layout::Layout;
use split::{Record, Syntax, whole_records};

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub(super) fn read(
    mut blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
    declared: u8,
) -> Result<()> {
    blocks.fill_first_line().map_err(|error| input.add_context(error))?;
    if reader.options.header_line.is_none() && annotated::is_annotated(blocks.head()) {
        return annotated::read(blocks, reader, input);
    }
    let layout = Layout::find(blocks.head(), declared, reader.table, reader.options);
    let Layout { separator, columns, header_line, has_title, data_start, quotes_sparingly } =
        layout.map_err(|error| input.add_context(error))?;
    check_width(columns.len()).map_err(|error| input.add_context(error))?;
    if has_title {
        reader.notes.push(format!(
            "{}: took line {header_line} as the header and left out what is above it",
            input.name
        ));
    }
    blocks.take(data_start);
    let schema = text_schema(&columns);
    // A file of no rows still has columns, to be checked or to make a table of.
    let header_only = TextRowsBuilder::new(Arc::clone(&schema)).finish(Arc::clone(&input.name))?;
    if blocks.head().is_empty() {
        (reader.submit)(Box::new(|| Ok(vec![header_only])))?;
    }
    let wanted = columns.iter().positions(|column| reader.purpose.reads(column)).collect();
    let is_all_data = reader.options.header_line.is_some();
    let decimal_mark = reader.options.decimal_mark;
    let syntax = Syntax { separator, quotes: reader.options.quotes };
    let parser = CsvParser {
        syntax,
        columns,
        wanted,
        is_all_data,
        keeps_empty_text: quotes_sparingly && TableContent::of(reader.table) != TableContent::Hits,
        unescapes_formulas: quotes_sparingly && reader.options.escape_formulas,
    };
    reader.each_block(
        input,
        blocks,
        |text| whole_records(text, syntax),
        move |block, name| {
            let mut cells = TextRowsBuilder::new(Arc::clone(&schema));
            parser.parse(&block, &mut cells);
            Ok(FileRows { semicolons: separator == b';', decimal_mark, ..cells.finish(name)? })
        },
    )
}

struct CsvParser {
    syntax: Syntax,
    columns: Vec<String>,
    wanted: Vec<usize>,
    /// Whether every row is data, even one that looks like totals or a second header.
    is_all_data: bool,
    /// Whether a pair of quotes is empty text, and not NULL.
    keeps_empty_text: bool,
    unescapes_formulas: bool,
}

impl CsvParser {
    fn parse(&self, block: &Block, cells: &mut TextRowsBuilder) {
        // Keep every column of the first block, which shows how the file writes numbers and dates.
        let all = (0..self.columns.len()).collect_vec();
        let wanted = if block.is_first { &all } else { &self.wanted };
        let (mut start, mut line) = (0, block.first_line);
        let (mut record, mut last_start) = (Record::default(), None);
        let checked = str::from_utf8(&block.bytes).ok();
        let mut next_quote = None;
        while start < block.bytes.len() {
            if let Some(text) = checked {
                let find =
                    || start + memchr(b'"', &block.bytes[start..]).unwrap_or(text.len() - start);
                let quote =
                    *next_quote.insert(next_quote.filter(|at| *at >= start).unwrap_or_else(find));
                let end = self.add_unquoted(&text[start..quote], wanted, &mut line, cells);
                last_start = end.map(|(last, _)| start + last).or(last_start);
                start += end.map_or(0, |(_, end)| end);
            }
            let text = &block.bytes[start..];
            record.read(text, self.syntax);
            if record.filled().next().is_some()
                || self.keeps_empty_text && record.quoted.contains(&true)
            {
                cells.start_row(line);
                match self.fault(&record) {
                    Some(fault) => cells.reject(fault),
                    None => wanted.iter().for_each(|&i| self.set_cell(&record, i, cells)),
                }
                last_start = Some(start);
            }
            line += memchr_iter(b'\n', &text[..record.length]).count() as u64;
            start += record.length;
        }
        if let Some(start) = last_start.filter(|_| block.is_last && !self.is_all_data) {
            record.read(&block.bytes[start..], self.syntax);
            if is_totals(&record) {
                cells.reject(error!(
                    BadCopyFileFormat,
                    "looks like a row of totals; if it is data, give --header-line"
                ));
            }
        }
    }

    fn set_cell(&self, record: &Record, column: usize, cells: &mut TextRowsBuilder) {
        match (&*record.fields[column], record.quoted[column]) {
            (field, false) if field == NULL_MARKER.as_bytes() => {}
            (b"", true) if self.keeps_empty_text => cells.set_value(column, ""),
            (field, true) if self.unescapes_formulas => cells.set(column, unescape_formula(field)),
            (field, _) => cells.set(column, field),
        }
    }

    /// The fast path for text without quotes. Stops before a line that is in any way unusual, and
    /// returns the start and end of the last line that it took.
    fn add_unquoted(
        &self,
        text: &str,
        wanted: &[usize],
        line: &mut u64,
        cells: &mut TextRowsBuilder,
    ) -> Option<(usize, usize)> {
        let mut fields = Vec::new();
        let (mut taken, mut start) = (None, 0);
        for end in memchr2_iter(self.syntax.separator, b'\n', text.as_bytes()) {
            fields.push(text[start..end].trim_ascii());
            start = end + 1;
            if text.as_bytes()[end] == b'\n' {
                let is_usual = fields.len() == self.columns.len()
                    && fields[0] != self.columns[0]
                    && fields.iter().any(|field| !field.is_empty());
                if !is_usual {
                    break;
                }
                cells.start_row(*line);
                let given = wanted.iter().filter(|&&i| fields[i] != NULL_MARKER);
                given.for_each(|&i| cells.set_text(i, fields[i]));
                taken = Some((taken.map_or(0, |(_, end)| end), start));
                *line += 1;
                fields.clear();
            }
        }
        taken
    }

    fn fault(&self, record: &Record) -> Option<RowError> {
        let (fields, width) = (&record.fields, self.columns.len());
        let fault = |why: &str| RowError::from(error!(BadCopyFileFormat, "{why}"));
        if record.may_hold_rows {
            let message = "quotes stand around lines with tabs, which may be one value or several rows; \
                 say whether they enclose fields or are text with --quotes";
            Some(RowError { severity: Severity::Ambiguous, ..fault(message) })
        } else if record.stray_quote && fields.iter().any(|field| has_escaped_quote(field)) {
            Some(fault(
                "a backslash stands before a quote; write a quote inside quotes twice instead",
            ))
        } else if record.stray_quote {
            Some(fault("a field opens with a quote but does not close with one"))
        } else if fields.len() < width || fields[width..].iter().any(|field| !field.is_empty()) {
            let found = fields.len();
            Some(fault(&format!("the header names {width} fields, but this row has {found}")))
        } else if width > 1
            && !self.is_all_data
            && self.columns.iter().zip(fields).all(|(name, field)| name.as_bytes() == &**field)
        {
            Some(fault("repeats the header; if it is data, give --header-line"))
        } else {
            None
        }
    }
}

fn has_escaped_quote(field: &[u8]) -> bool {
    memchr::memmem::find(field, b"\\\"").is_some()
}

/// Whether `record` is a label such as "Total", then nothing but numbers.
fn is_totals(record: &Record) -> bool {
    let mut texts = record.filled().map(String::from_utf8_lossy);
    let is_label = |text: &str| {
        TOTALS.iter().any(|label| label.eq_ignore_ascii_case(text.trim_end_matches(':')))
    };
    record.fields.len() > 1
        && texts.next().is_some_and(|text| is_label(&text))
        && texts.all(|text| looks_like_data(&text))
}
