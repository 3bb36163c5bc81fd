//! The SQL parser: sqlparser, plus the parts of PostgreSQL's grammar that it lacks.
//!
//! Text is parsed once and never printed back: what must be stored is stored as it was typed.
//! Parsing takes linear time, and a statement too deep to walk safely is refused before any tree
//! is built.

mod access;
mod alter;
pub mod build;
mod client;
mod command;
mod copy;
mod copy_options;
mod dialect;
mod function;
mod lacking;
mod merge;
mod names;
mod object;
mod sequence;
mod table;
pub mod text;
mod tokens;
mod words;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::Column;

pub use access::{AccessCommand, Password, RoleOption, Securables};
pub use alter::{Alter, Alteration, PolicyClauses};
pub use client::ClientCommand;
pub use command::{Assignment, Command, CommentTarget, TransactionCommand};
pub use copy::{CopySubject, FileCopy};
pub use function::{FunctionDefinition, Returns};
pub(crate) use merge::is_do_nothing;
pub use names::{identifier, pg_type, precision, qualified_name};
pub use object::ObjectKind;
pub use sequence::{SequenceOption, identity_of};
pub use table::like_clause;
pub use tokens::max_text_bytes;
pub(crate) use tokens::{ALL_FIELDS, DISTINCT_FROM, EXCLUDE, NOT_DISTINCT_FROM, VARIADIC_ARGUMENT};

use dialect::Postgres;
use words::ParserExt;

/// How deeply brackets, calls and subqueries may nest.
const MAX_NESTING: usize = 200;

#[derive(Clone, Debug)]
pub struct Statement {
    /// The statement as typed, without the semicolon.
    pub text: String,
    /// The same for statements that differ only in their constants, case and spacing.
    pub shape: u64,
    pub kind: StatementKind,
}

#[derive(Clone, Debug)]
pub enum StatementKind {
    Sql(Arc<ast::Statement>),
    CreateFunction(FunctionDefinition),
    Command(Command),
    Client(Box<ClientCommand>),
}

impl Statement {
    /// sqlparser's syntax tree, or `None` for a statement that skein parses itself.
    pub fn sql(&self) -> Option<&ast::Statement> {
        match &self.kind {
            StatementKind::Sql(sql) => Some(sql),
            _ => None,
        }
    }

    /// A statement nested in this one, such as the body of `PREPARE`. It shares this one's text.
    pub fn with_kind(&self, kind: StatementKind) -> Self {
        Self { text: self.text.clone(), shape: self.shape, kind }
    }

    /// The text for logs and system views, which must never contain a password.
    pub fn loggable(&self) -> &str {
        use ast::Statement::{Insert, Query};
        match &self.kind {
            StatementKind::Command(Command::Access(AccessCommand::CreateRole { .. })) => {
                "CREATE ROLE ..."
            }
            StatementKind::Command(Command::Access(AccessCommand::AlterRole { .. })) => {
                "ALTER ROLE ..."
            }
            StatementKind::Command(Command::Unsupported(what)) => what,
            StatementKind::Sql(sql) if matches!(**sql, Query(_) | Insert(_)) => &self.text,
            // `PREPARE` and `EXPLAIN` may wrap anything, and many refused statements take a
            // password.
            _ => up_to_password(&self.text),
        }
    }
}

fn up_to_password(text: &str) -> &str {
    const WORD: &[u8] = b"password";
    let found = text.as_bytes().windows(WORD.len()).position(|at| at.eq_ignore_ascii_case(WORD));
    found.map_or(text, |at| &text[..at + WORD.len()])
}

/// Parses one of skein's own statement forms. Returns `None`, consuming nothing, for any other.
type StatementParser = fn(&mut Parser) -> Result<Option<StatementKind>>;

const STATEMENT_PARSERS: &[StatementParser] = &[
    command::command,
    client::client_command,
    copy::copy,
    function::create_function,
    alter::alter,
    table::create_table,
];

/// Parses every statement in `sql`. Comments and empty statements are skipped.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    tokens::statements(sql)?
        .into_iter()
        .map(|(text, tokens)| {
            let shape = text::shape(&tokens);
            Ok(Statement { text: text.to_owned(), shape, kind: parse_all(tokens, statement)? })
        })
        .collect()
}

pub fn parse_query(sql: &str) -> Result<ast::Query> {
    parse_all(tokens::single(sql)?, |parser| Ok(*parser.parse_query()?))
}

pub fn parse_expression(sql: &str) -> Result<ast::Expr> {
    parse_all(tokens::single(sql)?, |parser| Ok(parser.parse_expr()?))
}

pub fn parse_type(sql: &str) -> Result<ast::DataType> {
    parse_all(tokens::single(sql)?, |parser| Ok(parser.parse_data_type()?))
}

/// Parses a column list such as `id bigint, price numeric(9, 2)`.
pub fn parse_columns(sql: &str) -> Result<Vec<Column>> {
    parse_all(tokens::single(sql)?, |parser| {
        let column = |parser: &mut Parser| Ok((parser.name()?, parser.parse_data_type()?));
        let columns = parser.parse_comma_separated(column)?;
        if let Some(name) = columns.iter().map(|(name, _)| name).duplicates().next() {
            bail!(DuplicateColumn, "column \"{name}\" specified more than once");
        }
        columns.into_iter().map(|(name, ty)| Ok(Column { name, ty: pg_type(&ty)? })).collect()
    })
}

fn statement(parser: &mut Parser) -> Result<StatementKind> {
    for parse_form in STATEMENT_PARSERS {
        if let Some(kind) = parse_form(parser)? {
            return Ok(kind);
        }
    }
    let statement = match parser.parse_statement()? {
        ast::Statement::CreateTable(_) => {
            return Ok(StatementKind::Command(Command::Unsupported(
                "this form of CREATE TABLE".into(),
            )));
        }
        other => table::select_into_as_create(other),
    };
    Ok(StatementKind::Sql(Arc::new(move_with_into_insert(statement))))
}

/// Rewrites `WITH ... INSERT INTO t query`, which sqlparser takes for a query, as
/// `INSERT INTO t WITH ... query`.
fn move_with_into_insert(mut statement: ast::Statement) -> ast::Statement {
    if let ast::Statement::Query(query) = &mut statement
        && let ast::SetExpr::Insert(ast::Statement::Insert(insert)) = &mut *query.body
        && let Some(source) = insert.source.as_mut().filter(|source| source.with.is_none())
    {
        source.with = query.with.take();
        return ast::Statement::Insert(insert.clone());
    }
    statement
}

fn parse_all<T>(tokens: Vec<TokenWithSpan>, rule: fn(&mut Parser) -> Result<T>) -> Result<T> {
    let dialect = Postgres::for_tokens(&tokens);
    let end = tokens.last().map_or(Location::empty(), |last| last.span.end);
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = rule(&mut parser).and_then(|parsed| match &parser.peek_token_ref().token {
        Token::EOF => Ok(parsed),
        token => Err(error!(SyntaxError, "syntax error at or near \"{token}\"")),
    });
    let stopped_at = match parser.peek_token_ref() {
        TokenWithSpan { token: Token::EOF, .. } => end,
        next => next.span.start,
    };
    parsed.map_err(|error| lacking::explain(error, &parser).positioned(stopped_at))
}
