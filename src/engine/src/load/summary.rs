//! What a load did, for the user.

use std::fmt;

use indicatif::HumanCount;
use skein_base::error::Error;

/// How many skipped files and bad rows are named one by one.
const MAX_WARNINGS: usize = 1000;

#[derive(Debug, Default)]
pub struct Summary {
    pub(super) table: String,
    /// The columns and their types, if the load made the table.
    pub(super) created: Option<String>,
    pub(super) added_columns: usize,
    pub(super) sources: u64,
    pub(super) rows: u64,
    /// Rows replaced by a later row with the same key.
    pub(super) repeated_keys: u64,
    /// Rows removed because their delivery was sent again.
    pub(super) resent_rows: u64,
    /// Rows removed because their file was corrected.
    pub(super) corrected_rows: u64,
    pub(super) already_loaded: u64,
    pub(super) passed_over: u64,
    pub(super) bad_rows: u64,
    pub(super) lookups: usize,
    warnings: Vec<String>,
    omitted_warnings: u64,
}

impl Summary {
    /// Adds a warning, unless the same one is already listed.
    pub(super) fn note(&mut self, note: String) {
        if !self.warnings.contains(&note) {
            self.warn(note);
        }
    }

    pub(super) fn skip_file(&mut self, name: &str, why: &str) {
        self.warn(format!("skipped {name}: {why}"));
    }

    pub(super) fn skip_row(&mut self, fault: &Error) {
        self.bad_rows += 1;
        self.warn(format!("skipped {fault}"));
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        } else {
            self.omitted_warnings += 1;
        }
    }

    /// Warnings about what was left out, and what was chosen on the user's behalf.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let more = (self.omitted_warnings > 0)
            .then(|| format!("and {} more", HumanCount(self.omitted_warnings)));
        self.warnings.iter().cloned().chain(more)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = &self.table;
        if let Some(columns) = &self.created {
            writeln!(f, "Created table {table} ({columns}).")?;
        }
        write!(
            f,
            "Loaded {} into {table} from {}.",
            count(self.rows, "row"),
            count(self.sources, "source")
        )?;
        let mut line = |number: u64, noun, before: &str, after: &str| match number {
            0 => Ok(()),
            _ => write!(f, "\n{before} {}{after}.", count(number, noun)),
        };
        line(self.added_columns as u64, "column", "Added", "")?;
        line(self.lookups as u64, "table", "Updated", " in schema lookup")?;
        line(
            self.repeated_keys,
            "row",
            "Replaced",
            " whose key, such as a series' timestamp, was repeated",
        )?;
        line(self.resent_rows, "row", "Replaced", " of deliveries that were sent again")?;
        line(self.corrected_rows, "row", "Replaced", " of files that have changed")?;
        line(self.passed_over, "request", "Left out", " for something other than a page")?;
        line(self.bad_rows, "bad row", "Skipped", "")?;
        line(self.already_loaded, "source", "Skipped", " already loaded; --force loads again")
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}
