//! Matches a file's column names with a table's.

use std::collections::{HashMap, HashSet};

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
pub(crate) fn identifier(name: &str) -> String {
    let words =
        name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    Some(words.map(str::to_lowercase).join("_"))
        .filter(|plain| !plain.is_empty())
        .unwrap_or(name.into())
}

/// Numbers the names that a header repeats: `id`, `id_2`. One stays as it is, and so is refused, if the
/// table has a column for it but none for its number.
pub(crate) fn numbered(mut names: Vec<String>, table: Option<&ColumnFinder>) -> Vec<String> {
    let mut taken: HashSet<_> = names.iter().map(|name| folded(name)).collect();
    let mut counts = HashMap::new();
    for name in &mut names {
        let count = counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            while !taken.insert(folded(&format!("{name}_{count}"))) {
                *count += 1;
            }
            let new = format!("{name}_{count}");
            if table.is_none_or(|table| table.find(name).is_none() || table.find(&new).is_some()) {
                *name = new;
            }
        }
    }
    names
}

/// The names for new columns. Where two would get one [`identifier`], all but one stay as they are
/// written, by which they are then found in any file.
pub(super) fn column_names(written: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = written.iter().map(|name| name.to_string()).collect();
    let choose = |name: &&str| {
        Some(identifier(name))
            .filter(|plain| taken.insert(plain.clone()))
            .unwrap_or(name.to_string())
    };
    written.iter().map(choose).collect()
}

/// Finds a table's columns by exact name, by [`identifier`], or else by [`folded`] name.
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
        self.find_exactly(name).or_else(|| self.folded.get(&folded(name)).copied())
    }

    /// Like [`Self::find`], for any name that may stand for the table's time too.
    pub(crate) fn find_with_time(&self, name: &str) -> Option<usize> {
        let time = || {
            self.table
                .position(self.table.partition_by?)
                .filter(|_| TIME_NAMES.contains(&&*folded(name)))
        };
        self.find(name).or_else(time)
    }

    fn find_exactly(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.exact.get(&*identifier(name))).copied()
    }

    /// For each column of a file, its index in the table. Fails if two name the same column.
    pub fn column_indexes(&self, file: &Schema) -> Result<Vec<Option<usize>>> {
        let names: Vec<_> = file.fields().iter().map(|field| field.name()).collect();
        let mut indexes: Vec<_> = names.iter().map(|name| self.find(name)).collect();
        // Beside `id`, the `_id` is another column.
        let exact: HashSet<_> = names.iter().filter_map(|name| self.find_exactly(name)).collect();
        for (index, name) in indexes.iter_mut().zip(&names) {
            index.take_if(|index| exact.contains(index) && self.find_exactly(name).is_none());
        }
        // A table that a load made gains a column for `ID` beside `id`. For another, they are in doubt.
        if self.table.columns.iter().any(|column| column.is_guessed) {
            let same: HashSet<_> =
                names.iter().filter_map(|name| self.exact.get(name.as_str())).collect();
            for (index, name) in indexes.iter_mut().zip(&names) {
                index.take_if(|index| {
                    same.contains(index) && !self.exact.contains_key(name.as_str())
                });
            }
        }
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
