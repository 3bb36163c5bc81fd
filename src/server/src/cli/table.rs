//! Rows as psql prints them: aligned, or as CSV.

use std::fmt;

use datafusion::arrow::array::{Array, StringViewArray};
use itertools::Itertools;
use skein_base::copy::{NULL_MARKER, needs_formula_escape};
use skein_base::types::Column;
use unicode_width::UnicodeWidthStr;

pub(super) struct Table<'a> {
    columns: &'a [Column],
    widths: Vec<usize>,
    /// Each batch's number of rows, and its columns as text.
    batches: Vec<(usize, Vec<StringViewArray>)>,
}

impl<'a> Table<'a> {
    pub(super) fn new(columns: &'a [Column]) -> Self {
        Self {
            columns,
            widths: columns.iter().map(|column| width(&column.name)).collect(),
            batches: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, rows: usize, texts: Vec<StringViewArray>) {
        for (widest, texts) in self.widths.iter_mut().zip(&texts) {
            *widest = texts.iter().flatten().map(width).fold(*widest, usize::max);
        }
        self.batches.push((rows, texts));
    }

    /// `indent` gives the number of spaces before a text, from its column and the total padding.
    fn write_row<'t>(
        &self,
        f: &mut fmt::Formatter,
        cells: impl Iterator<Item = &'t str>,
        indent: impl Fn(&Column, usize) -> usize,
    ) -> fmt::Result {
        let cells: Vec<Vec<_>> = cells.map(|cell| lines(cell).collect()).collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut padded =
                cells.iter().zip(self.columns).zip(&self.widths).map(|((cell, column), width)| {
                    let text = cell.get(line).map_or("", String::as_str);
                    let padding = width - text.width();
                    let before = indent(column, padding);
                    let continues = if line + 1 < cell.len() { '+' } else { ' ' };
                    format!(
                        " {}{text}{}{continues}",
                        " ".repeat(before),
                        " ".repeat(padding - before)
                    )
                });
            writeln!(f, "{}", padded.join("|").trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_row(f, self.columns.iter().map(|column| column.name.as_str()), |_, padding| {
            padding / 2
        })?;
        writeln!(f, "{}", self.widths.iter().map(|width| "-".repeat(width + 2)).join("+"))?;
        for (rows, texts) in &self.batches {
            for row in 0..*rows {
                let cells = cells(texts, row).map(Option::unwrap_or_default);
                self.write_row(
                    f,
                    cells,
                    |column, padding| if column.ty.is_number() { padding } else { 0 },
                )?;
            }
        }
        let rows: usize = self.batches.iter().map(|(rows, _)| rows).sum();
        writeln!(f, "({rows} row{})\n", if rows == 1 { "" } else { "s" })
    }
}

pub(super) fn cells(texts: &[StringViewArray], row: usize) -> impl Iterator<Item = Option<&str>> {
    texts.iter().map(move |column| column.is_valid(row).then(|| column.value(row)))
}

/// Splits `text` into lines. Control characters are escaped, so that stored text cannot steer the
/// terminal.
fn lines(text: &str) -> impl Iterator<Item = String> {
    let visible = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.split('\n').map(move |line| line.chars().map(visible).collect())
}

fn width(text: &str) -> usize {
    lines(text).map(|line| line.width()).max().unwrap_or(0)
}

/// One line of CSV, from cells and whether to escape a formula in each. NULL is an empty field, and
/// empty text a pair of quotes.
pub(super) fn csv_line<'t>(cells: impl Iterator<Item = (Option<&'t str>, bool)>) -> String {
    let mut fields = cells.map(|(cell, escapes_formula)| match cell {
        Some(text) if escapes_formula && needs_formula_escape(text.as_bytes()) => {
            format!("\"'{}\"", text.replace('"', "\"\""))
        }
        Some(text)
            if ["", NULL_MARKER].contains(&text)
                || text.trim_ascii() != text
                || text.contains([',', '"', '\n', '\r']) =>
        {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        _ => cell.unwrap_or_default().into(),
    });
    fields.join(",") + "\n"
}
