//! The options of `COPY`, in both spellings: `(FORMAT csv, HEADER)` and the older `CSV HEADER`.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::copy::{CopySetting, CopySettings};
use skein_base::error::{Result, bail};

use super::client::bracketed;
use super::words::ParserExt;

pub(super) fn copy_settings(parser: &mut Parser) -> Result<CopySettings> {
    parser.eat("with");
    let mut settings = bracketed(parser, setting)?;
    while !parser.at_end() {
        settings.push(legacy_setting(parser)?);
    }
    CopySettings::new(settings)
}

fn setting(parser: &mut Parser) -> Result<CopySetting> {
    let name = parser.name()?;
    let values = match parser.peek_token().token {
        Token::Comma | Token::RParen => Vec::new(),
        Token::LParen => bracketed(parser, |parser| Ok(parser.name()?))?,
        Token::Mul | Token::Number(..) => vec![parser.next_token().to_string()],
        _ => vec![parser.string().map_or_else(|| parser.name(), Ok)?],
    };
    Ok((name, values))
}

fn legacy_setting(parser: &mut Parser) -> Result<CopySetting> {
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
