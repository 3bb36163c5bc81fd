//! The hit file: a tab ends a field and LF a hit, unless a backslash stands before it.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::SchemaRef;
use skein_base::error::{Result, error};
use skein_catalog::TableDef;

use crate::input::InputFile;
use crate::read::{FileReader, TextRowsBuilder, text_schema};

const TIME: &str = "ts";

/// The table's names for the columns in `column_headers.tsv`.
pub(super) fn column_names(headers: &str, table: Option<&TableDef>) -> Vec<String> {
    let is_derived = |name: &str| {
        let column = table.and_then(|table| table.column(name));
        column.is_some_and(|column| column.generated.is_some() || name == TIME)
    };
    let mut taken = HashSet::new();
    let names =
        headers.trim_end_matches(['\r', '\n']).split('\t').zip(1..).map(|(header, position)| {
            let mut name = header.trim().to_lowercase();
            if name.is_empty() {
                name = format!("column_{position}");
            } else if is_derived(&name) {
                name += "_id";
            }
            while !taken.insert(name.clone()) {
                name += &format!("_{position}");
            }
            name
        });
    names.collect()
}

pub(super) struct HitColumns {
    schema: SchemaRef,
    wants_time: bool,
}

impl HitColumns {
    pub(super) fn new(names: &[String], table: Option<&TableDef>) -> Self {
        let wants_time = table.is_some_and(|table| table.column(TIME).is_some());
        Self { schema: text_schema(names), wants_time }
    }
}

pub(super) fn read(
    reader: &mut FileReader,
    input: &InputFile,
    text: impl Read,
    columns: &Arc<HitColumns>,
) -> Result<()> {
    let columns = Arc::clone(columns);
    let blocks = reader.blocks(input, text)?;
    let crlf = has_windows_line_ends(blocks.head());
    reader.each_block(input, blocks, whole_hits, move |block, name| {
        let mut cells = TextRowsBuilder::new(Arc::clone(&columns.schema));
        split(&block.bytes, block.first_line, crlf, &mut cells);
        let mut rows = cells.finish(name)?;
        if let Some(times) = local_times(&rows.batch).filter(|_| columns.wants_time) {
            rows.add_column(TIME, Arc::new(times))?;
        }
        Ok(rows)
    })
}

/// Whether every line ends in CRLF, as after a Windows editor. Otherwise CR is data.
fn has_windows_line_ends(head: &[u8]) -> bool {
    let line_ends = || memchr::memchr_iter(b'\n', head);
    line_ends().nth(1).is_some() && line_ends().all(|at| head[..at].ends_with(b"\r"))
}

/// How many leading bytes are whole hits. An odd number of backslashes before LF makes it data.
fn whole_hits(bytes: &[u8]) -> usize {
    let ends_hit =
        |&at: &usize| bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
    memchr::memrchr_iter(b'\n', bytes).find(ends_hit).map_or(0, |at| at + 1)
}

fn split(mut bytes: &[u8], mut line: u64, crlf: bool, cells: &mut TextRowsBuilder) {
    let width = cells.width();
    let mut unescaped = Vec::new();
    while !bytes.is_empty() {
        let spaces = bytes.iter().take_while(|byte| b" \r".contains(byte)).count();
        if let Some(rest) = bytes[spaces..].strip_prefix(b"\n") {
            (bytes, line) = (rest, line + 1);
            continue;
        }
        cells.start_row(line);
        let mut column = 0;
        loop {
            // Most fields are empty.
            let tabs = bytes.iter().take_while(|byte| **byte == b'\t').count();
            (bytes, column) = (&bytes[tabs..], column + tabs);
            let end = memchr::memchr3(b'\t', b'\n', b'\\', bytes).unwrap_or(bytes.len());
            let mut field;
            (field, bytes) = bytes.split_at(end);
            if bytes.starts_with(b"\\") {
                field.clone_into(&mut unescaped);
                bytes = unescape(bytes, &mut unescaped);
                field = &unescaped;
                line += memchr::memchr_iter(b'\n', field).count() as u64;
            }
            if crlf && bytes.starts_with(b"\n") {
                field = field.strip_suffix(b"\r").unwrap_or(field);
            }
            if column < width {
                cells.set(column, field);
            }
            if !bytes.starts_with(b"\t") {
                break;
            }
        }
        if column + 1 != width {
            let fields = column + 1;
            cells.reject(error!(
                BadCopyFileFormat,
                "column_headers.tsv names {width} fields, but this hit has {fields}"
            ));
        }
    }
}

/// Moves the rest of a field into `field`, and returns what follows it.
fn unescape<'a>(mut bytes: &'a [u8], field: &mut Vec<u8>) -> &'a [u8] {
    loop {
        match bytes {
            [] | [b'\t' | b'\n', ..] => return bytes,
            [b'\\', byte @ (b'\t' | b'\n' | b'\\'), rest @ ..] | [byte, rest @ ..] => {
                field.push(*byte);
                bytes = rest;
            }
        }
    }
}

/// `date_time` for the hits that have no Unix time, and NULL for the others, which get the table's
/// default.
fn local_times(batch: &RecordBatch) -> Option<StringViewArray> {
    let column = |name| batch.column_by_name(name).map(|column| column.as_string_view());
    let mut times: Vec<_> = column("date_time")?.iter().collect();
    for (name, unset) in [("post_cust_hit_time_gmt", "0"), ("hit_time_gmt", "")] {
        for (time, unix) in times.iter_mut().zip(column(name).into_iter().flatten()) {
            if unix.is_some_and(|unix| unix != unset && !unix.starts_with('-')) {
                *time = None;
            }
        }
    }
    Some(times.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::read::testing::{seeded, table_of};

    fn parse(bytes: &[u8], crlf: bool) -> (Vec<Vec<String>>, Vec<u64>) {
        let mut cells = TextRowsBuilder::new(text_schema(&["a", "b", "c"]));
        split(bytes, 1, crlf, &mut cells);
        table_of(cells)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn hits_round_trip_wherever_the_file_is_cut(
            hits in prop::collection::vec(prop::collection::vec("[\t\n\r\\\\\"aé N]{0,5}", 3), 0..6),
            cut: prop::sample::Index,
        ) {
            let escape = |field: &String| {
                field.replace('\\', "\\\\").replace('\t', "\\\t").replace('\n', "\\\n")
            };
            let line = |hit: &Vec<String>| hit.iter().map(escape).collect::<Vec<_>>().join("\t") + "\n";
            let file = hits.iter().map(line).collect::<String>().into_bytes();
            let (first, second) = file.split_at(whole_hits(&file[..cut.index(file.len() + 1)]));
            prop_assert_eq!([parse(first, false).0, parse(second, false).0].concat(), hits);
        }

        #[test]
        fn any_bytes_give_hits_or_faults(
            bytes in prop::collection::vec(prop::sample::select(&b"\t\r\n\\a\xff"[..]), 0..40),
        ) {
            let (hits, faults) = parse(&bytes, true);
            prop_assert!(hits.len() + faults.len() <= bytes.split(|byte| *byte == b'\n').count());
        }
    }

    #[test]
    fn cr_is_data_unless_it_ends_every_line() {
        let last_fields = |bytes| {
            parse(bytes, has_windows_line_ends(bytes))
                .0
                .into_iter()
                .map(|hit| hit[2].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(last_fields(b"\t\ta\r\n\t\tb\n"), ["a\r", "b"]);
        assert_eq!(last_fields(b"\t\ta\r\n \r\n\t\tb\r\n"), ["a", "b"]);
    }

    #[test]
    fn faults_are_numbered_by_physical_line() {
        assert_eq!(parse(b"a\\\nb\t\t\nshort\n\xff\t\t\n\t\t\t\n", false).1, [3, 4, 5]);
    }
}
