//! CSV, TSV and their relatives, as programs and spreadsheets save them.

mod layout;
mod split;

use std::io::Read;
use std::sync::Arc;

use layout::Layout;
use split::{Record, whole_records};

use super::{Block, Blocks, Cells, Reader, Rows, text_schema};
use crate::error::{Error, Result, error};
use crate::load::input::Input;
use crate::load::shape::looks_like_data;

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub(super) fn read(
    reader: &mut Reader,
    input: &Input,
    text: impl Read,
    declared: u8,
) -> Result<()> {
    let mut blocks = Blocks::with_any_line_ends(text).map_err(|error| input.blame(error))?;
    let layout = Layout::find(blocks.head(), declared, reader.table, reader.options);
    let Layout { separator, columns, header_line, has_title, data_start } =
        layout.map_err(|error| input.blame(error))?;
    if has_title {
        reader.notes.push(format!(
            "{}: took line {header_line} as the header and left out what is above it",
            input.name
        ));
    }
    blocks.take(data_start);
    let schema = text_schema(&columns);
    // A file of no rows still has columns, to be checked or to make a table of.
    let header_only = Cells::new(Arc::clone(&schema)).finish(Arc::clone(&input.name))?;
    if blocks.head().is_empty() {
        (reader.submit)(Box::new(|| Ok(vec![header_only])))?;
    }
    let parser =
        Parser { separator, columns, refuses_totals: reader.options.header_line.is_none() };
    reader.each_block(
        input,
        blocks,
        |text| whole_records(text, separator),
        move |block, name| {
            let mut cells = Cells::new(Arc::clone(&schema));
            parser.parse(&block, &mut cells);
            Ok(Rows { semicolons: separator == b';', ..cells.finish(name)? })
        },
    )
}

struct Parser {
    separator: u8,
    columns: Vec<String>,
    refuses_totals: bool,
}

impl Parser {
    fn parse(&self, block: &Block, cells: &mut Cells) {
        let (mut text, mut line) = (&block.bytes[..], block.first_line);
        let (mut record, mut last) = (Record::default(), Record::default());
        while !text.is_empty() {
            record.read(text, self.separator);
            let taken;
            (taken, text) = text.split_at(record.length);
            if record.filled().next().is_some() {
                cells.start_row(line);
                match self.fault(&record) {
                    Some(error) => cells.reject(error),
                    None => (0..cells.width())
                        .for_each(|column| cells.set(column, &record.fields[column])),
                }
                std::mem::swap(&mut record, &mut last);
            }
            line += memchr::memchr_iter(b'\n', taken).count() as u64;
        }
        if block.is_last && self.refuses_totals && is_totals(&last) {
            cells.reject(error!(
                BadCopyFileFormat,
                "looks like a row of totals; if it is data, give --header-line"
            ));
        }
    }

    fn fault(&self, record: &Record) -> Option<Error> {
        let (fields, width) = (&record.fields, self.columns.len());
        if record.stray_quote {
            Some(error!(
                BadCopyFileFormat,
                "a field opens with a quote but does not close with one"
            ))
        } else if fields.len() < width || fields[width..].iter().any(|field| !field.is_empty()) {
            Some(error!(
                BadCopyFileFormat,
                "the header names {width} fields, but this row has {}",
                fields.len()
            ))
        } else if width > 1
            && self.columns.iter().zip(fields).all(|(name, field)| name.as_bytes() == &**field)
        {
            Some(error!(BadCopyFileFormat, "repeats the header"))
        } else {
            None
        }
    }
}

/// A label such as "Total", then nothing but numbers.
fn is_totals(record: &Record) -> bool {
    let mut texts = record.filled().map(String::from_utf8_lossy);
    let is_label = |text: &str| {
        TOTALS.iter().any(|label| label.eq_ignore_ascii_case(text.trim_end_matches(':')))
    };
    record.fields.len() > 1
        && texts.next().is_some_and(|text| is_label(&text))
        && texts.all(|text| looks_like_data(&text))
}
