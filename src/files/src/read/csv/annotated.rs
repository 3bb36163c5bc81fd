//! InfluxDB's annotated CSV, which is one table after another, each under a header of its own.

use std::io::Read;

use itertools::Itertools;
use memchr::memchr_iter;
use skein_base::error::{Result, error};

use super::split::{Record, Syntax, whole_records};
use crate::input::InputFile;
use crate::read::{Blocks, FileReader, TextRowsBuilder, text_schema};

const HEADER: &[u8] = b",result,table,";
const SYNTAX: Syntax = Syntax { separator: b',', quotes: None };

pub(super) fn is_annotated(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| *byte == b'\n');
    lines.find(|line| !line.starts_with(b"#")).is_some_and(|line| line.starts_with(HEADER))
}

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    let whole = |text: &[u8]| whole_records(text, SYNTAX);
    reader.each_block(input, blocks.with_headers(HEADER), whole, |block, name| {
        let mut cells = TextRowsBuilder::new(text_schema(&[""; 0]));
        let mut columns = columns_of(&block.header, &mut cells)?;
        let (mut rest, mut line, mut record) = (&*block.bytes, block.first_line, Record::default());
        while !rest.is_empty() {
            record.read(rest, SYNTAX);
            let text;
            (text, rest) = rest.split_at(record.length);
            if text.starts_with(HEADER) {
                columns = columns_of(text, &mut cells).map_err(|error| error.at(&name))?;
            } else if !text.starts_with(b"#") && record.filled().next().is_some() {
                cells.start_row(line);
                let (named, found) = (columns.len(), record.fields.len());
                if named != found {
                    cells.reject(error!(
                        BadCopyFileFormat,
                        "the header names {named} fields, but this row has {found}"
                    ));
                }
                for (column, field) in columns.iter().zip(&record.fields) {
                    column.inspect(|column| cells.set(*column, field));
                }
            }
            line += memchr_iter(b'\n', text).count() as u64;
        }
        cells.finish(name)
    })
}

/// The column of each field that a header names, unless it has no name.
fn columns_of(header: &[u8], cells: &mut TextRowsBuilder) -> Result<Vec<Option<usize>>> {
    let mut record = Record::default();
    record.read(header, SYNTAX);
    let names = record.fields.iter().map(|name| String::from_utf8_lossy(name)).collect_vec();
    if let Some(name) = names.iter().filter(|name| !name.is_empty()).duplicates().next() {
        return Err(error!(DuplicateColumn, "a header names \"{name}\" twice"));
    }
    names.iter().map(|name| (!name.is_empty()).then(|| cells.column(name)).transpose()).collect()
}
