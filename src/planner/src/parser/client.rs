//! The statements that only make sense on a connection: prepared statements, cursors, and `COPY`
//! through the connection itself.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::copy::CopyOptions;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;

use super::words::ParserExt;
use super::{StatementKind, parse_query, pg_type};

#[derive(Clone, Debug)]
pub enum ClientCommand {
    Prepare {
        name: String,
        types: Vec<Option<PgType>>,
        body: StatementKind,
    },
    /// `arguments` is a `VALUES` query of one row.
    Execute {
        name: String,
        arguments: Option<StatementKind>,
    },
    /// `None` stands for `ALL`.
    Deallocate(Option<String>),
    Declare {
        name: String,
        hold: bool,
        query: StatementKind,
    },
    /// A `count` of `u64::MAX` stands for `ALL`.
    Fetch {
        name: String,
        count: u64,
    },
    Move {
        name: String,
        count: u64,
    },
    /// `None` stands for `ALL`.
    Close(Option<String>),
    CopyFrom {
        table: ast::ObjectName,
        columns: Vec<ast::Ident>,
        options: CopyOptions,
    },
    CopyTo {
        query: StatementKind,
        options: CopyOptions,
    },
    CopyTableTo {
        table: Vec<String>,
        columns: Vec<String>,
        options: CopyOptions,
    },
}

pub(super) fn client_command(parser: &mut Parser) -> Result<Option<StatementKind>> {
    let command = if !parser.peek_words("prepare transaction") && parser.eat("prepare") {
        prepare(parser)?
    } else if parser.eat("execute") {
        ClientCommand::Execute { name: parser.name()?, arguments: arguments(parser)? }
    } else if parser.eat("deallocate") {
        parser.eat("prepare");
        ClientCommand::Deallocate(name_or_all(parser)?)
    } else if parser.eat("declare") {
        declare(parser)?
    } else if parser.eat("fetch") {
        ClientCommand::Fetch { count: fetch_count(parser)?, name: parser.name()? }
    } else if parser.eat("move") {
        ClientCommand::Move { count: fetch_count(parser)?, name: parser.name()? }
    } else if parser.eat("close") {
        ClientCommand::Close(name_or_all(parser)?)
    } else {
        return Ok(None);
    };
    Ok(Some(StatementKind::Client(Box::new(command))))
}

fn name_or_all(parser: &mut Parser) -> Result<Option<String>> {
    Ok(if parser.eat("all") { None } else { Some(parser.name()?) })
}

pub(super) fn query(query: ast::Query) -> StatementKind {
    StatementKind::Sql(Arc::new(ast::Statement::Query(Box::new(query))))
}

/// Parses a list in parentheses. Returns an empty list if there is no opening parenthesis.
pub(super) fn bracketed<T>(
    parser: &mut Parser,
    mut item: impl FnMut(&mut Parser) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if parser.consume_token(&Token::LParen) {
        while items.is_empty() || parser.consume_token(&Token::Comma) {
            items.push(item(parser)?);
        }
        parser.expect_token(&Token::RParen)?;
    }
    Ok(items)
}

fn prepare(parser: &mut Parser) -> Result<ClientCommand> {
    let name = parser.name()?;
    let types = bracketed(parser, |parser| {
        Ok(Some(pg_type(&parser.parse_data_type()?)?).filter(|ty| *ty != PgType::Unknown))
    })?;
    parser.require("as")?;
    let verbs = ["select", "with", "values", "table", "insert", "update", "delete", "merge"];
    if !verbs.iter().any(|verb| parser.peek_words(verb))
        && *parser.peek_token_ref() != Token::LParen
    {
        parser.unexpected::<()>("SELECT, INSERT, UPDATE, DELETE or MERGE")?;
    }
    Ok(ClientCommand::Prepare { name, types, body: super::statement(parser)? })
}

fn arguments(parser: &mut Parser) -> Result<Option<StatementKind>> {
    if parser.at_end() {
        return Ok(None);
    }
    let body = Box::new(ast::SetExpr::Values(parser.parse_values(false, false)?));
    Ok(Some(query(ast::Query { body, ..parse_query("VALUES (1)")? })))
}

fn declare(parser: &mut Parser) -> Result<ClientCommand> {
    let name = parser.name()?;
    while parser.eat("no scroll") || parser.eat("insensitive") || parser.eat("asensitive") {}
    if parser.peek_words("scroll") || parser.peek_words("binary") {
        bail!(FeatureNotSupported, "SCROLL and BINARY cursors are not supported");
    }
    parser.require("cursor")?;
    let hold = !parser.eat("without hold") && parser.eat("with hold");
    parser.require("for")?;
    let rows = parser.parse_query()?;
    if let ast::SetExpr::Update(_) | ast::SetExpr::Delete(_) | ast::SetExpr::Merge(_) = *rows.body {
        bail!(SyntaxError, "a cursor takes a query, not a statement that changes rows");
    }
    Ok(ClientCommand::Declare { name, hold, query: query(*rows) })
}

/// How many rows a `FETCH` or `MOVE` goes forward.
fn fetch_count(parser: &mut Parser) -> Result<u64> {
    let directions = ["prior", "first", "last", "absolute", "relative", "backward"];
    let needs_scroll = directions.iter().any(|word| parser.peek_words(word));
    let _ = parser.eat("next") || parser.eat("forward");
    let count = match parser.peek_token().token {
        _ if needs_scroll => 0,
        Token::Minus => 0,
        Token::Number(..) => parser.parse_literal_uint()?,
        _ if parser.eat("all") => u64::MAX,
        _ => 1,
    };
    if count == 0 {
        bail!(ObjectNotInPrerequisiteState, "cursor can only scan forward");
    }
    let _ = parser.eat("from") || parser.eat("in");
    Ok(count)
}
