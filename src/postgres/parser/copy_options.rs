//! The options of `COPY`, in both spellings: `(FORMAT csv, HEADER)` and the older `CSV HEADER`.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::client::bracketed;
use super::words::Words;
use crate::error::{Result, bail};
use crate::format::parse_bool;

#[derive(Clone, Debug)]
pub(crate) struct CopyOptions {
    pub(crate) format: CopyFormat,
    pub(crate) header: CopyHeader,
    pub(crate) delimiter: u8,
    pub(crate) null: String,
    pub(crate) quote: u8,
    pub(crate) escape: u8,
    pub(crate) force_quote_all: bool,
    pub(crate) force_quote: Vec<String>,
    pub(crate) force_not_null: Vec<String>,
    pub(crate) force_null: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyHeader {
    Absent,
    Present,
    /// Present, and checked against the names of the columns.
    Match,
}

/// An option's name, and its value: nothing, a word or string, or a list of columns.
type Setting = (String, Vec<String>);

impl CopyOptions {
    pub(crate) fn has_header(&self) -> bool {
        self.header != CopyHeader::Absent
    }

    pub(super) fn parse(parser: &mut Parser, is_input: bool) -> Result<Self> {
        parser.eat("with");
        let mut settings = bracketed(parser, setting)?;
        while !parser.at_end() {
            settings.push(older_setting(parser)?);
        }
        if settings.iter().map(|(name, _)| name).duplicates().next().is_some() {
            bail!(SyntaxError, "conflicting or redundant options");
        }
        // The format decides the defaults, and the quote is the default of the escape.
        settings.sort_by_key(|(name, _)| (name != "format", name != "quote"));
        let mut options = Self::new(CopyFormat::Text);
        for (name, values) in settings {
            options.set(&name, values, is_input)?;
        }
        options.check().map(|()| options)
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
            (
                "header" | "delimiter" | "null" | "quote" | "escape" | "force_quote"
                | "force_not_null" | "force_null",
                _,
            ) => {
                bail!(FeatureNotSupported, "COPY {name} does not go with this format or direction")
            }
            _ => bail!(SyntaxError, "option \"{name}\" not recognized"),
        }
        Ok(())
    }

    /// Refuses choices under which a line could be read in two ways.
    fn check(&self) -> Result<()> {
        let is_csv = self.format == CopyFormat::Csv;
        let is_taken = match is_csv {
            true => self.delimiter == self.quote,
            false => matches!(self.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        };
        if is_taken {
            bail!(InvalidParameterValue, "COPY delimiter cannot be \"{}\"", self.delimiter as char);
        }
        let separates = |byte| [b'\r', b'\n', self.delimiter].contains(&byte);
        if self.null.bytes().any(|byte| separates(byte) || is_csv && byte == self.quote) {
            bail!(InvalidParameterValue, "COPY null must not hold a delimiter, quote or newline");
        }
        Ok(())
    }
}

fn setting(parser: &mut Parser) -> Result<Setting> {
    let name = parser.name()?;
    let values = match parser.peek_token().token {
        Token::Comma | Token::RParen => Vec::new(),
        Token::LParen => bracketed(parser, |parser| Ok(parser.name()?))?,
        Token::Mul | Token::Number(..) => vec![parser.next_token().to_string()],
        _ => vec![parser.string().map_or_else(|| parser.name(), Ok)?],
    };
    Ok((name, values))
}

fn older_setting(parser: &mut Parser) -> Result<Setting> {
    for phrase in ["force quote", "force not null", "force null"] {
        if parser.eat(phrase) {
            let columns = match parser.consume_token(&Token::Mul) {
                true => vec!["*".into()],
                false => parser.parse_comma_separated(|parser| parser.name())?,
            };
            return Ok((phrase.replace(' ', "_"), columns));
        }
    }
    let name = parser.name()?;
    match name.as_str() {
        "csv" | "binary" => Ok(("format".into(), vec![name])),
        "header" | "freeze" => Ok((name, Vec::new())),
        "where" => bail!(FeatureNotSupported, "COPY ... WHERE is not supported"),
        _ => {
            parser.eat("as");
            let value = parser.string().map_or_else(|| parser.unexpected("a string"), Ok)?;
            Ok((name, vec![value]))
        }
    }
}
