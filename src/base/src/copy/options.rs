//! The options of `COPY`: as they were written, and resolved against the defaults.

use itertools::Itertools;

use crate::codec::parse_bool;
use crate::error::{Error, Result, bail, error};

#[derive(Clone, Debug)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub header: CopyHeader,
    pub delimiter: u8,
    pub null: String,
    pub quote: u8,
    pub escape: u8,
    pub force_quote_all: bool,
    pub force_quote: Vec<String>,
    pub force_not_null: Vec<String>,
    pub force_null: Vec<String>,
    /// Whether text that a spreadsheet would run has an apostrophe before it.
    pub escape_formulas: bool,
    /// Whether to write what most tools read, where that is not what PostgreSQL writes.
    pub is_portable_csv: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyHeader {
    Absent,
    Present,
    /// Present, and checked against the names of the columns.
    Match,
}

/// An option's name, and its value: nothing, a word or string, or a list of columns.
pub type CopySetting = (String, Vec<String>);

/// Options as they were written.
#[derive(Clone, Debug)]
pub struct CopySettings(Vec<CopySetting>);

impl CopySettings {
    pub fn new(settings: Vec<CopySetting>) -> Result<Self> {
        if settings.iter().map(|(name, _)| name).duplicates().next().is_some() {
            bail!(SyntaxError, "conflicting or redundant options");
        }
        Ok(Self(settings))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, name: &str) -> Option<Vec<String>> {
        self.0.extract_if(.., |(given, _)| given == name).next().map(|(_, values)| values)
    }

    /// Removes an option and returns its value in lower case. An option without a value is `true`.
    pub fn take_word(&mut self, name: &str) -> Option<String> {
        self.take(name).map(|values| values.first().map_or("true".into(), |v| v.to_lowercase()))
    }

    /// Adds an option, unless it was given.
    pub fn set_default(&mut self, name: &str, value: &str) {
        if self.0.iter().all(|(given, _)| given != name) {
            self.0.push((name.into(), vec![value.into()]));
        }
    }

    /// Fails if any option has not been taken.
    pub fn reject_remaining(self) -> Result<()> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(not_applicable(name)))
    }

    pub fn into_options(mut self, is_input: bool) -> Result<CopyOptions> {
        // The format decides the defaults, and the quote is the default of the escape.
        self.0.sort_by_key(|(name, _)| (name != "format", name != "quote"));
        let mut options = CopyOptions::new(CopyFormat::Text);
        for (name, values) in self.0 {
            options.set(&name, values, is_input)?;
        }
        options.check().map(|()| options)
    }
}

impl CopyOptions {
    /// Whether a row of nothing but NULLs begins with `\N`, as it does in the CSV that skein chooses.
    pub(super) fn marks_null_rows(&self) -> bool {
        self.escape_formulas && self.format == CopyFormat::Csv && self.null.is_empty()
    }

    pub fn has_header(&self) -> bool {
        self.header != CopyHeader::Absent
    }

    fn new(format: CopyFormat) -> Self {
        let (delimiter, null) = if format == CopyFormat::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            format,
            header: CopyHeader::Absent,
            delimiter,
            null: null.into(),
            quote: b'"',
            escape: b'"',
            force_quote_all: false,
            force_quote: Vec::new(),
            force_not_null: Vec::new(),
            force_null: Vec::new(),
            escape_formulas: false,
            is_portable_csv: false,
        }
    }

    fn set(&mut self, name: &str, values: Vec<String>, is_input: bool) -> Result<()> {
        use CopyFormat::{Binary, Csv, Text};
        let value = values.first().map_or("true", String::as_str);
        let word = value.to_ascii_lowercase();
        let byte = || match value.as_bytes() {
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => bail!(FeatureNotSupported, "COPY {name} must be a single one-byte character"),
        };
        let byte: &dyn Fn() -> Result<u8> = &byte;
        match (name, self.format) {
            ("format", _) => {
                *self = Self::new(match word.as_str() {
                    "text" => Text,
                    "csv" => Csv,
                    "binary" => Binary,
                    _ => bail!(InvalidParameterValue, "COPY format \"{value}\" not recognized"),
                });
            }
            ("freeze", _) => {}
            ("encoding", _) if ["utf8", "utf-8", "unicode"].contains(&word.as_str()) => {}
            ("encoding", _) => bail!(FeatureNotSupported, "COPY reads and writes only UTF8"),
            ("header", Text | Csv) if is_input && word == "match" => {
                self.header = CopyHeader::Match
            }
            ("header", _) if !parse_bool(value)? => {}
            ("header", Text | Csv) => self.header = CopyHeader::Present,
            ("delimiter", Text | Csv) => self.delimiter = byte()?,
            ("null", Text | Csv) if !values.is_empty() => self.null = value.to_owned(),
            ("quote", Csv) => (self.quote, self.escape) = (byte()?, byte()?),
            ("escape", Csv) => self.escape = byte()?,
            ("force_quote", Csv) if !is_input && value == "*" => self.force_quote_all = true,
            ("force_quote", Csv) if !is_input => self.force_quote = values,
            ("force_not_null", Csv) if is_input => self.force_not_null = values,
            ("force_null", Csv) if is_input => self.force_null = values,
            ("escape_formulas", Text | Csv) if !is_input => {
                self.escape_formulas = parse_bool(value)?
            }
            (
                "header" | "delimiter" | "null" | "quote" | "escape" | "force_quote"
                | "force_not_null" | "force_null" | "escape_formulas",
                _,
            ) => return Err(not_applicable(name)),
            _ => bail!(SyntaxError, "option \"{name}\" not recognized"),
        }
        Ok(())
    }

    /// Refuses choices under which a line could be read in two ways.
    fn check(&self) -> Result<()> {
        let is_csv = self.format == CopyFormat::Csv;
        let is_reserved = match is_csv {
            true => self.delimiter == self.quote,
            false => matches!(self.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        };
        if is_reserved {
            bail!(InvalidParameterValue, "COPY delimiter cannot be \"{}\"", self.delimiter as char);
        }
        let separates = |byte| [b'\r', b'\n', self.delimiter].contains(&byte);
        if self.null.bytes().any(|byte| separates(byte) || is_csv && byte == self.quote) {
            bail!(InvalidParameterValue, "COPY null must not hold a delimiter, quote or newline");
        }
        Ok(())
    }
}

fn not_applicable(option: &str) -> Error {
    error!(FeatureNotSupported, "COPY {option} does not go with this format or direction")
}
