//! `ALTER TABLE` and `CREATE TABLE ... AS`, of whose forms sqlparser reads only some.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{self, DataType};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skein_base::error::{Result, bail};

use super::client::bracketed;
use super::words::ParserExt;
use super::{Command, StatementKind, parse_query};

#[derive(Clone, Debug)]
pub struct AlterTable {
    pub name: Vec<String>,
    pub if_exists: bool,
    pub alterations: Vec<Alteration>,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn { column: ast::ColumnDef, if_not_exists: bool },
    DropColumn { name: String, if_exists: bool, cascade: bool },
    RenameColumn { old: String, new: String },
    SetDefault(String, Option<ast::Expr>),
    SetNotNull(String, bool),
    AddConstraint(ast::TableConstraint),
    DropConstraint { name: String, if_exists: bool },
    SetOptions(Vec<ast::SqlOption>),
    ResetOptions(Vec<String>),
    Rename(String),
    SetSchema(String),
    SetOwner(String),
}

pub(super) fn alter_table(parser: &mut Parser) -> Result<Option<StatementKind>> {
    if !parser.eat("alter table") {
        return Ok(None);
    }
    let if_exists = parser.eat("if exists");
    parser.eat("only");
    let name = parser.dotted_name()?;
    let mut alterations = vec![alteration(parser)?];
    while parser.consume_token(&Token::Comma) {
        alterations.push(alteration(parser)?);
    }
    Ok(Some(StatementKind::Command(Command::AlterTable(AlterTable {
        name,
        if_exists,
        alterations,
    }))))
}

fn alteration(parser: &mut Parser) -> Result<Alteration> {
    let cascades = |parser: &mut Parser| !parser.eat("restrict") && parser.eat("cascade");
    Ok(if parser.eat("add") {
        if let Some(constraint) = constraint(parser)? {
            return Ok(Alteration::AddConstraint(constraint));
        }
        parser.eat("column");
        let if_not_exists = parser.eat("if not exists");
        Alteration::AddColumn { if_not_exists, column: parser.parse_column_def()? }
    } else if parser.eat("drop constraint") {
        let (if_exists, name) = (parser.eat("if exists"), parser.name()?);
        cascades(parser);
        Alteration::DropConstraint { name, if_exists }
    } else if parser.eat("drop") {
        parser.eat("column");
        let (if_exists, name) = (parser.eat("if exists"), parser.name()?);
        Alteration::DropColumn { name, if_exists, cascade: cascades(parser) }
    } else if parser.eat("rename to") {
        Alteration::Rename(parser.name()?)
    } else if !parser.peek_words("rename constraint") && parser.eat("rename") {
        parser.eat("column");
        let old = parser.name()?;
        parser.require("to")?;
        Alteration::RenameColumn { old, new: parser.name()? }
    } else if parser.eat("alter") {
        parser.eat("column");
        alter_column(parser.name()?, parser)?
    } else if parser.eat("owner to") {
        Alteration::SetOwner(parser.name()?)
    } else if parser.eat("set schema") {
        Alteration::SetSchema(parser.name()?)
    } else if parser.peek_words("set") && *parser.peek_nth_token_ref(1) == Token::LParen {
        Alteration::SetOptions(parser.parse_options(Keyword::SET)?)
    } else if *parser.peek_nth_token_ref(1) == Token::LParen && parser.eat("reset") {
        Alteration::ResetOptions(bracketed(parser, |parser| Ok(parser.name()?))?)
    } else if let Token::Word(word) = &parser.peek_token_ref().token {
        bail!(FeatureNotSupported, "this form of ALTER TABLE ... {word} is not supported")
    } else {
        parser.unexpected("ADD, ALTER, DROP, RENAME, SET or RESET")?
    })
}

fn alter_column(name: String, parser: &mut Parser) -> Result<Alteration> {
    Ok(if parser.eat("set default") {
        Alteration::SetDefault(name, Some(parser.parse_expr()?))
    } else if parser.eat("drop default") {
        Alteration::SetDefault(name, None)
    } else if parser.eat("set not null") {
        Alteration::SetNotNull(name, true)
    } else if parser.eat("drop not null") {
        Alteration::SetNotNull(name, false)
    } else {
        bail!(
            FeatureNotSupported,
            "only a column's default and NOT NULL can be altered: for another type, add a column \
             and UPDATE it"
        )
    })
}

/// Parses a table constraint. Only PostgreSQL's reserved words begin one: `key` and `index` are
/// column names.
fn constraint(parser: &mut Parser) -> Result<Option<ast::TableConstraint>> {
    match ["constraint", "primary", "check", "unique", "foreign"]
        .iter()
        .any(|w| parser.peek_words(w))
    {
        true => Ok(parser.parse_optional_table_constraint()?),
        false => Ok(None),
    }
}

/// Parses `CREATE TABLE ... AS`. The parentheses may list column names and constraints.
/// `WITH NO DATA` becomes `LIMIT 0`.
pub(super) fn create_table_as(parser: &mut Parser) -> Result<Option<StatementKind>> {
    if !parser.peek_words("create table") || !has_query(parser) {
        return Ok(None);
    }
    parser.require("create table")?;
    let if_not_exists = parser.eat("if not exists");
    let mut table = CreateTableBuilder::new(parser.parse_object_name(false)?);
    bracketed(parser, |parser| {
        if let Some(constraint) = constraint(parser)? {
            table.constraints.push(constraint);
        } else {
            let name = parser.parse_identifier()?;
            let column = ast::ColumnDef { name, data_type: DataType::Unspecified, options: vec![] };
            table.columns.push(column);
        }
        Ok(())
    })?;
    if parser.peek_words("with") {
        table.table_options = ast::CreateTableOptions::With(parser.parse_options(Keyword::WITH)?);
    }
    if parser.eat("partition by") {
        table.partition_by = Some(Box::new(parser.parse_expr()?));
    }
    parser.require("as")?;
    let mut query = parser.parse_query()?;
    if !parser.eat("with data") && parser.eat("with no data") {
        query = Box::new(ast::Query {
            body: Box::new(ast::SetExpr::Query(query)),
            ..parse_query("SELECT 1 LIMIT 0")?
        });
    }
    let create = table.if_not_exists(if_not_exists).query(Some(query)).build();
    Ok(Some(StatementKind::Sql(Arc::new(ast::Statement::CreateTable(create)))))
}

/// Whether `AS` follows outside all parentheses. Consumes nothing.
fn has_query(parser: &mut Parser) -> bool {
    let (start, mut depth) = (parser.index(), 0);
    while !parser.at_end() && (depth > 0 || !parser.peek_words("as")) {
        match parser.next_token().token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
    }
    let found = !parser.at_end();
    while parser.index() > start {
        parser.prev_token();
    }
    found
}
