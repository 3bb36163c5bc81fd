//! JSON Lines: one object on each line, and one column for each key.
//!
//! Values stay JSON text, so that no digit of a number is lost before the column's type is known.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use skein_base::error::{Result, bail, error};
use skein_base::types::TYPE_NAME;

use super::blocks::whole_lines;
use super::cells::utf8;
use super::{Blocks, FileReader, TextRowsBuilder};
use crate::input::InputFile;

const MAX_KEYS: usize = 1600;

pub(super) fn read(
    blocks: Blocks<impl Read>,
    reader: &mut FileReader,
    input: &InputFile,
) -> Result<()> {
    if blocks.head().trim_ascii_start().starts_with(b"[") {
        bail!(
            BadCopyFileFormat,
            "{}: is one JSON array, and skein reads an object to a line; jq -c '.[]' converts it",
            input.name
        );
    }
    reader.each_block(input, blocks, whole_lines, |block, name| {
        let mut cells = TextRowsBuilder::new(Arc::new(Schema::empty()));
        let mut columns = HashMap::new();
        for (line, text) in block.lines() {
            cells.start_row(line);
            if let Err(error) = add_object(text, line, &mut columns, &mut cells) {
                cells.reject(error);
            }
        }
        cells.finish(name)
    })
}

/// Adds one line's object to `cells`. `columns` has each key's column index, and the last line that
/// set it.
fn add_object<'a>(
    text: &'a [u8],
    line: u64,
    columns: &mut HashMap<Cow<'a, str>, (usize, u64)>,
    cells: &mut TextRowsBuilder,
) -> Result<()> {
    let Members(members) = serde_json::from_str(utf8(text)?).map_err(|error| {
        let cause = error.to_string().replace("line 1 column", "character");
        error!(BadCopyFileFormat, "is not one JSON object: {cause}")
    })?;
    for (Key(key), value) in members {
        if cells.width() == MAX_KEYS && !columns.contains_key(&key) {
            bail!(ProgramLimitExceeded, "the objects have more than {MAX_KEYS} different keys");
        }
        let (column, last_line) = columns.entry(key.clone()).or_insert_with(|| {
            let json = [(TYPE_NAME.into(), "jsonb".into())].into();
            (cells.add_column(Field::new(&*key, DataType::Utf8View, true).with_metadata(json)), 0)
        });
        if std::mem::replace(last_line, line) == line {
            bail!(BadCopyFileFormat, "has the key \"{key}\" twice");
        }
        if value.get() != "null" {
            cells.set(*column, value.get().as_bytes());
        }
    }
    Ok(())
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
