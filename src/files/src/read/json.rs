//! JSON objects, one on each line or in an array, with one column for each key.
//!
//! Values stay JSON text, so that no digit of a number is lost before the column's type is known.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use regex::{Captures, Regex};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::TYPE_NAME;

use super::blocks::whole_lines;
use super::cells::{MAX_NAMED_COLUMNS, utf8};
use super::{Block, Blocks, FileReader, FileRows, TextRowsBuilder};
use crate::input::InputFile;
use crate::values::{NON_FINITE, folded};

/// A string, or a number that JSON lacks and that Python and DuckDB write all the same.
static STRING_OR_NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid")
});

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    let head = blocks.head().trim_ascii_start();
    let is_array = head.starts_with(b"[");
    let spans_lines = is_array || head.starts_with(b"{\n") || head.starts_with(b"{\r");
    let whole = move |text: &[u8]| match spans_lines {
        true => {
            values(text).filter(|value| value.end < text.len()).last().map_or(0, |last| last.end)
        }
        false => whole_lines(text),
    };
    let columns = reader.table.iter().flat_map(|table| &table.columns);
    let distinct: HashSet<_> = columns.map(|column| folded(&column.name)).duplicates().collect();
    reader.each_block(input, blocks, whole, move |block, name| {
        let mut objects = Objects::new(distinct.clone());
        match spans_lines {
            true => objects.add_all(&block, is_array),
            false => block.lines().for_each(|(line, text)| objects.add(text, line)),
        }
        objects.finish(name)
    })
}

/// Where the values of an array, or of some part of one, lie. The last may be cut short.
fn values(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(|byte| !b"[], \t\r\n".contains(byte))?;
        let (mut depth, mut in_string, mut is_escaped) = (0, false, false);
        let length = text[start..].iter().position(|byte| {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' if in_string => is_escaped = true,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            depth <= 0 && !in_string && b"},]".contains(byte)
        });
        end = length.map_or(text.len(), |length| start + length + 1);
        Some(start..end)
    })
}

/// The objects of one block. Keys that differ only in case or punctuation are one column, unless an
/// object or the table has both.
struct Objects {
    cells: TextRowsBuilder,
    count: usize,
    keys: HashMap<String, KeyColumn>,
    /// The first column of each folded key.
    groups: HashMap<String, usize>,
    /// By that column, the last object that had the key in any spelling.
    last_in_group: Vec<usize>,
    /// The folded keys whose spellings are columns of their own.
    distinct: HashSet<String>,
}

struct KeyColumn {
    index: usize,
    /// The first column whose key folds to the same.
    group: usize,
    last_object: usize,
}

impl Objects {
    fn new(distinct: HashSet<String>) -> Self {
        let (count, keys, groups, last_in_group) = Default::default();
        let cells = TextRowsBuilder::new(Arc::new(Schema::empty()));
        Self { cells, count, keys, groups, last_in_group, distinct }
    }

    fn add_all(&mut self, block: &Block, is_array: bool) {
        let (text, mut line, mut counted) = (&block.bytes, block.first_line, 0);
        for value in values(text) {
            line += memchr::memchr_iter(b'\n', &text[counted..value.start]).count() as u64;
            counted = value.start;
            self.add(&text[value], line);
        }
        if is_array && block.is_last && !text.trim_ascii_end().ends_with(b"]") {
            self.cells.start_row(line);
            self.cells.reject(error!(BadCopyFileFormat, "the array is cut short"));
        }
    }

    fn add(&mut self, text: &[u8], line: u64) {
        self.cells.start_row(line);
        self.count += 1;
        let added = utf8(text).and_then(|text| match serde_json::from_str(text) {
            Ok(members) => self.add_members(members, false),
            Err(_) => {
                let quote = |found: &Captures| match found.get(1) {
                    Some(number) => format!("\"{}\"", number.as_str()),
                    None => found[0].into(),
                };
                let quoted = STRING_OR_NON_FINITE.replace_all(text, quote);
                self.add_members(serde_json::from_str(&quoted).map_err(no_object)?, true)
            }
        });
        added.unwrap_or_else(|error| self.cells.reject(error));
    }

    /// `was_quoted` says that numbers such as NaN have been made strings.
    fn add_members(&mut self, Members(members): Members, was_quoted: bool) -> Result<()> {
        for (Key(key), value) in members {
            let column = match self.keys.get_mut(&*key) {
                Some(column) => column,
                None => {
                    let column = self.new_column(&key)?;
                    self.keys.entry(key.to_string()).or_insert(column)
                }
            };
            if std::mem::replace(&mut column.last_object, self.count) == self.count {
                bail!(BadCopyFileFormat, "has the key \"{key}\" twice");
            }
            if std::mem::replace(&mut self.last_in_group[column.group], self.count) == self.count {
                self.distinct.insert(folded(&key));
            }
            match value.get() {
                "null" => {}
                json if was_quoted && NON_FINITE.contains(&json.trim_matches('"')) => {
                    self.cells.set_text(column.index, json.trim_matches('"'))
                }
                json => self.cells.set_text(column.index, json),
            }
        }
        Ok(())
    }

    fn new_column(&mut self, key: &str) -> Result<KeyColumn> {
        if self.cells.width() == MAX_NAMED_COLUMNS {
            bail!(
                ProgramLimitExceeded,
                "the objects have more than {MAX_NAMED_COLUMNS} different keys"
            );
        }
        let json = [(TYPE_NAME.into(), "jsonb".into())].into();
        let index =
            self.cells.add_column(Field::new(key, DataType::Utf8View, true).with_metadata(json));
        self.last_in_group.push(0);
        Ok(KeyColumn {
            index,
            group: *self.groups.entry(folded(key)).or_insert(index),
            last_object: 0,
        })
    }

    fn finish(self, file: Arc<str>) -> Result<FileRows> {
        let mut rows = self.cells.finish(file)?;
        let respelled = self.keys.iter().filter(|(key, column)| {
            column.group != column.index && !self.distinct.contains(&folded(key))
        });
        let (mut columns, mut merged) = (rows.batch.columns().to_vec(), Vec::new());
        for (_, &KeyColumn { index, group, .. }) in respelled {
            columns[group] = zip(&is_not_null(&columns[index])?, &columns[index], &columns[group])?;
            merged.push(index);
        }
        if !merged.is_empty() {
            rows.batch = RecordBatch::try_new(rows.batch.schema(), columns)?;
            rows.remove_columns(merged);
        }
        Ok(rows)
    }
}

pub(super) fn no_object(cause: serde_json::Error) -> Error {
    let why = match cause.classify() {
        Category::Eof => "it is cut short".into(),
        Category::Data => "it is another kind of value".into(),
        _ if cause.line() > 1 => format!("its syntax breaks {} lines below", cause.line() - 1),
        _ => format!("its syntax breaks at character {}", cause.column()),
    };
    error!(BadCopyFileFormat, "is not one JSON object: {why}")
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in the order written, which becomes the order of a new table's columns.
struct Members<'a>(Vec<(Key<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<Self, M::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
