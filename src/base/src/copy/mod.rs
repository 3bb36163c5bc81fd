//! PostgreSQL's `COPY` formats, text, CSV and binary, for connections and files alike.

mod binary;
mod decoder;
mod delimited;
mod options;
mod portable;

pub use binary::put_row;
pub use decoder::Decoder;
pub use options::{CopyFormat, CopyHeader, CopyOptions, CopySetting, CopySettings};
pub use portable::{NULL_MARKER, has_reason_for_quotes, needs_formula_escape, unescape_formula};

use crate::codec::{ColumnWriter, Format};
use crate::error::{Result, bail};
use crate::types::Column;
use delimited::LineWriter;

/// Encodes the data of a `COPY TO`: a header, the rows and a trailer.
pub struct Encoder<'a> {
    options: &'a CopyOptions,
    names: Vec<&'a str>,
    lines: LineWriter<'a>,
}

impl<'a> Encoder<'a> {
    pub fn new(options: &'a CopyOptions, columns: &'a [Column]) -> Result<Self> {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let is_text = columns.iter().map(|column| column.ty.is_string()).collect();
        Ok(Self { options, lines: LineWriter::new(options, &names, is_text)?, names })
    }

    pub fn header(&self) -> Vec<u8> {
        let mut opening = Vec::new();
        if self.options.format == CopyFormat::Binary {
            opening.extend_from_slice(binary::HEADER);
        } else if self.options.has_header() {
            self.lines.put_header(&mut opening, &self.names);
        }
        opening
    }

    /// The `columns` must write in the [`value_format`].
    pub fn put_row(&self, out: &mut Vec<u8>, columns: &[ColumnWriter], row: usize) {
        match value_format(self.options) {
            Format::Text => self.lines.put_row(out, columns, row),
            Format::Binary => binary::put_row(out, columns, row),
        }
    }

    pub fn trailer(&self) -> &'static [u8] {
        if self.options.format == CopyFormat::Binary { binary::TRAILER } else { b"" }
    }
}

/// Whether a `COPY` with these options has its values in text or in binary form.
pub fn value_format(options: &CopyOptions) -> Format {
    if options.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
}

/// Which of `columns` an option names.
fn selected(named: &[String], columns: &[&str]) -> Result<Vec<bool>> {
    if let Some(name) = named.iter().find(|name| !columns.contains(&name.as_str())) {
        bail!(UndefinedColumn, "column \"{name}\" is not among those that COPY takes");
    }
    Ok(columns.iter().map(|column| named.iter().any(|name| name == column)).collect())
}
