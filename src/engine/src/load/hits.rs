//! Faults that only the columns of a data feed can have, in whatever format they come.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use skein_base::error::error;
use skein_files::read::{FileRows, RowError};
use skein_files::values::folded;
use skein_functions::web::unreadable_amount;

/// The suffixes of the folded names of columns that hold long numbers as text.
const ID_SUFFIXES: [&str; 5] = ["visidhigh", "visidlow", "hitidhigh", "hitidlow", "purchaseid"];

/// Marks the bad rows of one converted column, and returns a warning about doubtful values in the
/// other rows.
pub(super) fn check(column: &str, values: &ArrayRef, rows: &mut FileRows) -> Option<String> {
    let texts = values.as_string_view_opt().filter(|texts| texts.null_count() < texts.len())?;
    let mut texts = texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?)));
    let name = folded(column);
    if name == "postproductlist" {
        let (row, amount) = texts.find_map(|(row, text)| Some((row, unreadable_amount(text)?)))?;
        return Some(format!(
            "{}: a product's price or quantity is no number, and counts as 0; \
             the first such is \"{amount:.40}\"",
            rows.location(row)
        ));
    }
    if ID_SUFFIXES.iter().any(|id| name.ends_with(id)) {
        for (row, text) in texts.filter(|(_, text)| has_exponent(text)) {
            let lost = error!(
                InvalidTextRepresentation,
                "\"{text}\" has lost digits, as long numbers do in a spreadsheet"
            );
            rows.faults.entry(row).or_insert_with(|| RowError::from(lost).in_column(column));
        }
    }
    None
}

/// Whether `text` is in scientific notation, as in `1.23E+18`. A plain `123e45` does not count,
/// since it may be hexadecimal.
fn has_exponent(text: &str) -> bool {
    matches!(text.as_bytes(), [_, b'.' | b',', ..] | [_, b'E' | b'e', b'+', ..])
        && text.contains(['E', 'e'])
        && text.replace(',', ".").parse::<f64>().is_ok()
}
