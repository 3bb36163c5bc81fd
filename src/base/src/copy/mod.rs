//! PostgreSQL's `COPY` formats, text, CSV and binary, for connections and files alike.

mod binary;
mod decoder;
mod delimited;
mod options;

pub use binary::put_row;
pub use decoder::Decoder;
pub use options::{CopyFormat, CopyHeader, CopyOptions, CopySetting, CopySettings};

use crate::codec::{ColumnWriter, Format};
use crate::error::{Result, bail};
use crate::types::Column;
use delimited::Quoter;

/// The data of a `COPY TO` is an opening, the rows and a closing.
pub struct Encoder<'a> {
    options: &'a CopyOptions,
    names: Vec<&'a str>,
    quoter: Quoter<'a>,
}

impl<'a> Encoder<'a> {
    pub fn new(options: &'a CopyOptions, columns: &'a [Column]) -> Result<Self> {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let is_text = columns.iter().map(|column| column.ty.is_string()).collect();
        Ok(Self { options, quoter: Quoter::new(options, &names, is_text)?, names })
    }

    pub fn opening(&self) -> Vec<u8> {
        let mut opening = Vec::new();
        if self.options.format == CopyFormat::Binary {
            opening.extend_from_slice(binary::OPENING);
        } else if self.options.has_header() {
            self.quoter.put_header(&mut opening, &self.names);
        }
        opening
    }

    /// The `columns` must write in the [`value_format`].
    pub fn put_row(&self, out: &mut Vec<u8>, columns: &[ColumnWriter], row: usize) {
        match value_format(self.options) {
            Format::Text => self.quoter.put_row(out, columns, row),
            Format::Binary => binary::put_row(out, columns, row),
        }
    }

    pub fn closing(&self) -> &'static [u8] {
        if self.options.format == CopyFormat::Binary { binary::CLOSING } else { b"" }
    }
}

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
