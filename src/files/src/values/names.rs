//! Matches a file's column names with a table's.

use std::collections::HashMap;

use datafusion::arrow::datatypes::Schema;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_catalog::TableDef;

/// What files call the column by which a table is partitioned.
const TIME_NAMES: [&str; 2] = ["timestamp", "time"];

/// A name without case, spaces or punctuation: `Order ID` and `order_id` are one column.
pub fn folded(name: &str) -> String {
    let letters: String =
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    if letters.is_empty() { name.into() } else { letters }
}

/// The name for a new column, which SQL takes without quotes where possible.
pub(super) fn identifier(name: &str) -> String {
    let words =
        name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    Some(words.map(str::to_lowercase).join("_"))
        .filter(|plain| !plain.is_empty())
        .unwrap_or(name.into())
}

/// Finds a table's columns by exact name, or else by [`folded`] name.
pub struct ColumnFinder<'a> {
    table: &'a TableDef,
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, usize>,
}

impl<'a> ColumnFinder<'a> {
    pub fn new(table: &'a TableDef) -> Self {
        let names = || table.columns.iter().map(|column| column.name.as_str()).enumerate().rev();
        let exact = names().map(|(index, name)| (name, index)).collect();
        Self { table, exact, folded: names().map(|(index, name)| (folded(name), index)).collect() }
    }

    /// The index in the table of the column called `name`.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.folded.get(&folded(name))).copied()
    }

    /// For each column of a file, its index in the table. Fails if two name the same column.
    pub fn column_indexes(&self, file: &Schema) -> Result<Vec<Option<usize>>> {
        let names: Vec<_> = file.fields().iter().map(|field| field.name()).collect();
        let mut indexes: Vec<_> = names.iter().map(|name| self.find(name)).collect();
        let time = self.table.partition_by.and_then(|id| self.table.position(id));
        if time.is_some() && !indexes.contains(&time) {
            let unmatched = |wanted: &str| {
                (0..names.len()).find(|&i| indexes[i].is_none() && folded(names[i]) == wanted)
            };
            if let Some(i) = TIME_NAMES.into_iter().find_map(unmatched) {
                indexes[i] = time;
            }
        }
        if let Some(&twice) = indexes.iter().flatten().duplicates().next() {
            let duplicates = names.iter().zip(&indexes).filter(|(_, index)| **index == Some(twice));
            bail!(
                DuplicateColumn,
                "\"{}\" each name the column {}; rename all but one",
                duplicates.map(|(name, _)| name).join("\", \""),
                self.table.columns[twice].name
            );
        }
        Ok(indexes)
    }
}
