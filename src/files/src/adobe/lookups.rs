//! The `id<TAB>name` files that come with every delivery. Each becomes a table in schema `lookup`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use encoding_rs::{Encoding, WINDOWS_1252};
use skein_base::error::Result;
use skein_base::types;
use skein_catalog::{ColumnType, Name, OnConflict, TableDef};

use super::read_whole;
use crate::input::{InputFile, decode};

const MAX_MIB: u64 = 256;

const TABLES: [&str; 16] = [
    "browser",
    "browser_type",
    "carrier",
    "color_depth",
    "connection_type",
    "country",
    "event",
    "javascript_version",
    "languages",
    "mobile_attributes",
    "operating_system_type",
    "operating_systems",
    "plugins",
    "referrer_type",
    "resolution",
    "search_engines",
];

pub(super) fn table_of(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?.strip_suffix(".tsv")?;
    TABLES.into_iter().find(|table| *table == name)
}

/// The latest line for each id of each lookup, over all the deliveries of a load.
#[derive(Default)]
pub struct Lookups(BTreeMap<&'static str, Lookup>);

#[derive(Default)]
pub struct Lookup {
    lines: BTreeMap<String, String>,
    /// The text of the latest file, to skip parsing it again: it comes every hour and seldom
    /// changes.
    last: String,
}

impl Lookups {
    /// Adds the lines of a file, if it is a lookup.
    pub(super) fn add(
        &mut self,
        input: &InputFile,
        content: &mut dyn Read,
        encoding: Option<&'static Encoding>,
    ) -> Result<()> {
        let Some(table) = table_of(&input.path) else { return Ok(()) };
        // Lookups stay in ISO-8859-1, which windows-1252 extends, even where hits are in UTF-8.
        let text = read_whole(input, decode(content, encoding.or(Some(WINDOWS_1252))), MAX_MIB)?;
        let lookup = self.0.entry(table).or_default();
        if lookup.last != text {
            let lines = text.lines().filter_map(|line| line.split_once('\t'));
            lookup.lines.extend(lines.map(|(id, rest)| (id.into(), rest.into())));
            lookup.last = text;
        }
        Ok(())
    }

    pub fn tables(&self) -> impl Iterator<Item = (Name, &Lookup)> {
        self.0.iter().map(|(table, lookup)| (Name::new("lookup", *table), lookup))
    }
}

impl Lookup {
    /// Defines the table for this lookup. Ids are text, as are the columns of a feed that hold
    /// them.
    pub fn define(&self, name: Name, owner: &str) -> TableDef {
        let mut table = TableDef::new(name, owner);
        let id = table.add_column("id", ColumnType::Text);
        id.not_null = true;
        table.primary_key = vec![id.id];
        table.on_conflict = OnConflict::Replace;
        table.add_column("name", ColumnType::Text);
        if table.name.name == "referrer_type" {
            table.add_column("type", ColumnType::Text);
        }
        let width = self.lines.values().map(|rest| rest.split('\t').count() + 1).max().unwrap_or(0);
        for index in table.columns.len()..width {
            table.add_column(format!("column_{}", index + 1), ColumnType::Text);
        }
        table
    }

    /// The lookup's rows, whose fields go into the table's columns by position.
    pub fn rows(&self, table: &TableDef) -> Result<RecordBatch> {
        let ids: ArrayRef = Arc::new(StringViewArray::from_iter_values(self.lines.keys()));
        let others = (1..table.columns.len()).map(|index| {
            let fields = self.lines.values().map(|rest| rest.split('\t').nth(index - 1));
            let values = fields.map(|field| field.filter(|field| !field.is_empty()));
            Arc::new(values.collect::<StringViewArray>()) as ArrayRef
        });
        let columns = std::iter::once(ids).chain(others).collect();
        Ok(RecordBatch::try_new(types::table_schema(table), columns)?)
    }
}
