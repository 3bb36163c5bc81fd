//! `COPY`, through the connection or to and from the server's files.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::copy::CopySettings;
use skein_base::error::{Result, bail};

use super::client::{ClientCommand, bracketed, query};
use super::copy_options::copy_settings;
use super::words::ParserExt;
use super::{Command, StatementKind, identifier, qualified_name};

/// `COPY` to or from a file on the server.
#[derive(Clone, Debug)]
pub struct FileCopy {
    pub rows: CopySubject,
    pub path: String,
    /// The options as written. Their meaning depends on the file's name.
    pub settings: CopySettings,
}

/// The table or query that `COPY` reads or fills.
#[derive(Clone, Debug)]
pub enum CopySubject {
    Into { table: ast::ObjectName, columns: Vec<ast::Ident> },
    OutOf { table: Vec<String>, columns: Vec<String> },
    Query(Box<ast::Query>),
}

pub(super) fn copy(parser: &mut Parser) -> Result<Option<StatementKind>> {
    if !parser.eat("copy") {
        return Ok(None);
    }
    let rows = copy_subject(parser)?;
    if parser.peek_words("program") {
        bail!(InsufficientPrivilege, "permission denied: skein runs no programs");
    }
    if let Some(path) = parser.string() {
        let copy = FileCopy { rows, path, settings: copy_settings(parser)? };
        return Ok(Some(StatementKind::Command(Command::Copy(Box::new(copy)))));
    }
    let is_input = matches!(rows, CopySubject::Into { .. });
    parser.require(if is_input { "stdin" } else { "stdout" })?;
    let options = copy_settings(parser)?.into_options(is_input)?;
    Ok(Some(StatementKind::Client(Box::new(match rows {
        CopySubject::Into { table, columns } => ClientCommand::CopyFrom { table, columns, options },
        CopySubject::OutOf { table, columns } => {
            ClientCommand::CopyTableTo { table, columns, options }
        }
        CopySubject::Query(source) => ClientCommand::CopyTo { query: query(*source), options },
    }))))
}

/// Parses the table or query, up to and including `FROM` or `TO`.
fn copy_subject(parser: &mut Parser) -> Result<CopySubject> {
    if parser.consume_token(&Token::LParen) {
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        parser.require("to")?;
        return Ok(CopySubject::Query(query));
    }
    let table = parser.parse_object_name(false)?;
    let columns = bracketed(parser, |parser| Ok(parser.parse_identifier()?))?;
    if parser.eat("from") {
        return Ok(CopySubject::Into { table, columns });
    }
    parser.require("to")?;
    let columns = columns.iter().map(identifier).collect();
    Ok(CopySubject::OutOf { table: qualified_name(&table)?, columns })
}
