//! `CREATE TABLE` in all its forms, of which sqlparser reads only some.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{self, DataType, OnCommit};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::error::{Result, bail};

use super::client::bracketed;
use super::words::ParserExt;
use super::{StatementKind, parse_query};

/// What `LIKE` can copy besides the columns.
const LIKE_OPTIONS: [&str; 9] = [
    "comments",
    "compression",
    "constraints",
    "defaults",
    "generated",
    "identity",
    "indexes",
    "statistics",
    "storage",
];

/// Consumes `CREATE [TEMPORARY] noun`, and says whether the object is temporary. `UNLOGGED` only
/// allows a crash to lose rows, and none does.
pub(super) fn eat_create(parser: &mut Parser, noun: &str) -> Option<bool> {
    let kinds = [
        "",
        "unlogged ",
        "temp ",
        "temporary ",
        "local temp ",
        "local temporary ",
        "global temporary ",
    ];
    let kind = kinds.into_iter().find(|kind| parser.eat(&format!("create {kind}{noun}")))?;
    Some(kind.contains("temp"))
}

/// Parses a table constraint. Only PostgreSQL's reserved words begin one: `key` and `index` are
/// column names.
pub(super) fn constraint(parser: &mut Parser) -> Result<Option<ast::TableConstraint>> {
    let word = |ahead| parser.peek_nth_token_ref(ahead).to_string().to_lowercase();
    let first = if parser.peek_words("constraint") { 2 } else { 0 };
    match (word(first).as_str(), word(first + 1).as_str()) {
        ("exclude", "using" | "(") => bail!(FeatureNotSupported, "EXCLUDE is not supported"),
        ("primary" | "check" | "unique" | "foreign", _) => {
            Ok(parser.parse_optional_table_constraint()?)
        }
        _ => Ok(None),
    }
}

/// With `AS`, the parentheses may list column names and constraints. `WITH NO DATA` becomes `LIMIT 0`.
pub(super) fn create_table(parser: &mut Parser) -> Result<Option<StatementKind>> {
    if !parser.peek_words("create") {
        return Ok(None);
    }
    let Some(is_temporary) = eat_create(parser, "table") else { return Ok(None) };
    let if_not_exists = parser.eat("if not exists");
    let table = CreateTableBuilder::new(parser.parse_object_name(false)?);
    let mut table = table.if_not_exists(if_not_exists).temporary(is_temporary);
    let has_list = parser.consume_tokens(&[Token::LParen, Token::RParen])
        || !bracketed(parser, |parser| element(parser, &mut table))?.is_empty();
    while clause(parser, &mut table)? {}
    let is_named = |column: &ast::ColumnDef| column.data_type == DataType::Unspecified;
    if parser.eat("as") {
        if !table.columns.iter().all(is_named) {
            bail!(SyntaxError, "CREATE TABLE AS takes its columns' types from the query");
        }
        table.query = Some(query(parser)?);
    } else if !has_list || table.columns.iter().any(is_named) {
        parser.unexpected::<()>("columns with their types, or AS")?;
    }
    Ok(Some(StatementKind::Sql(Arc::new(ast::Statement::CreateTable(table.build())))))
}

fn element(parser: &mut Parser, table: &mut CreateTableBuilder) -> Result<()> {
    let column = |name, data_type| ast::ColumnDef { name, data_type, options: Vec::new() };
    if let Some(constraint) = constraint(parser)? {
        table.constraints.push(constraint);
    } else if parser.eat("like") {
        let source = DataType::Custom(parser.parse_object_name(false)?, like_options(parser)?);
        table.columns.push(column(ast::Ident::new("like"), source));
    } else if matches!(parser.peek_nth_token_ref(1).token, Token::Comma | Token::RParen) {
        table.columns.push(column(parser.parse_identifier()?, DataType::Unspecified));
    } else {
        table.columns.push(parser.parse_column_def()?);
    }
    Ok(())
}

/// If this stands for a `LIKE` clause: the table that it names, and the options that it includes.
pub fn like_clause(column: &ast::ColumnDef) -> Option<(&ast::ObjectName, &[String])> {
    let DataType::Custom(source, included) = &column.data_type else { return None };
    (column.name == ast::Ident::new("like")).then_some((source, included))
}

fn like_options(parser: &mut Parser) -> Result<Vec<String>> {
    let mut included = Vec::new();
    while let Some(verb) = ["including", "excluding"].into_iter().find(|verb| parser.eat(verb)) {
        let name = parser.name()?;
        let is_meant = |option: &str| name == "all" || name == option;
        if !LIKE_OPTIONS.into_iter().any(is_meant) {
            bail!(SyntaxError, "syntax error at or near \"{name}\"");
        }
        included.retain(|option: &String| !is_meant(option));
        let meant =
            LIKE_OPTIONS.into_iter().filter(|option| verb == "including" && is_meant(option));
        included.extend(meant.map(String::from));
    }
    Ok(included)
}

/// Parses one of the clauses that follow the columns. Returns false if none comes next.
fn clause(parser: &mut Parser, table: &mut CreateTableBuilder) -> Result<bool> {
    let lacking = ["inherits", "partition of", "of", "tablespace"];
    if parser.peek_words("with") {
        table.table_options = ast::CreateTableOptions::With(parser.parse_options(Keyword::WITH)?);
    } else if parser.eat("partition by") {
        table.partition_by = Some(Box::new(parser.parse_expr()?));
    } else if parser.eat("on commit drop") {
        table.on_commit = Some(OnCommit::Drop);
    } else if parser.eat("on commit delete rows") {
        table.on_commit = Some(OnCommit::DeleteRows);
    } else if parser.eat("on commit preserve rows") {
        table.on_commit = Some(OnCommit::PreserveRows);
    } else if let Some(words) = lacking.into_iter().find(|words| parser.peek_words(words)) {
        bail!(FeatureNotSupported, "CREATE TABLE ... {} is not supported", words.to_uppercase());
    } else {
        return Ok(parser.eat("without oids") || parser.eat("using heap"));
    }
    Ok(true)
}

fn query(parser: &mut Parser) -> Result<Box<ast::Query>> {
    let query = parser.parse_query()?;
    if parser.eat("with data") || !parser.eat("with no data") {
        return Ok(query);
    }
    let body = Box::new(ast::SetExpr::Query(query));
    Ok(Box::new(ast::Query { body, ..parse_query("SELECT 1 LIMIT 0")? }))
}

/// Rewrites `SELECT ... INTO t` as `CREATE TABLE t AS SELECT ...`.
pub(super) fn select_into_as_create(mut statement: ast::Statement) -> ast::Statement {
    if let ast::Statement::Query(query) = &mut statement
        && let ast::SetExpr::Select(select) = &mut *query.body
        && let Some(into) = select.into.take()
    {
        let table = CreateTableBuilder::new(into.name).temporary(into.temporary);
        return ast::Statement::CreateTable(table.query(Some(query.clone())).build());
    }
    statement
}
