//! Parses stored definitions. They are kept as SQL text, and each parse is cached for the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use parking_lot::RwLock;
use skein_base::error::{Result, bail, error};
use skein_catalog::{FunctionDef, ViewDef};
use skein_planner::parser::{self, FunctionDefinition, StatementKind};

/// A cache is cleared at this size, or the texts of dropped definitions would pile up.
const MAX_CACHED_TEXTS: usize = 4096;

struct ParseCache<T>(RwLock<BTreeMap<String, Arc<T>>>);

impl<T> ParseCache<T> {
    const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    fn get(&self, text: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Arc<T>> {
        if let Some(parsed) = self.0.read().get(text) {
            return Ok(parsed.clone());
        }
        let parsed = Arc::new(parse(text)?);
        let mut texts = self.0.write();
        if texts.len() >= MAX_CACHED_TEXTS {
            texts.clear();
        }
        texts.insert(text.to_owned(), parsed.clone());
        Ok(parsed)
    }
}

pub(crate) fn view_query(view: &ViewDef) -> Result<Arc<ast::Query>> {
    static QUERIES: ParseCache<ast::Query> = ParseCache::new();
    QUERIES.get(&view.sql, parser::parse_query)
}

pub(crate) fn expression(sql: &str) -> Result<Arc<ast::Expr>> {
    static EXPRESSIONS: ParseCache<ast::Expr> = ParseCache::new();
    EXPRESSIONS.get(sql, parser::parse_expression)
}

pub(crate) fn function_definition(function: &FunctionDef) -> Result<Arc<FunctionDefinition>> {
    static FUNCTIONS: ParseCache<FunctionDefinition> = ParseCache::new();
    FUNCTIONS.get(&function.sql, |sql| match parser::parse(sql)?.pop().map(|s| s.kind) {
        Some(StatementKind::CreateFunction(definition)) => Ok(definition),
        _ => bail!(DataCorrupted, "the stored text of function {} defines none", function.name),
    })
}

/// What follows `AS` in the text of a `CREATE VIEW`.
pub(crate) fn view_query_text(statement: &str) -> Result<&str> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, statement).tokenize_with_location();
    let is_as = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::AS);
    let end = tokens.into_iter().flatten().find(|found| is_as(&found.token)).map(|t| t.span.end);
    let end = end.ok_or_else(|| error!(SyntaxError, "CREATE VIEW needs AS and a query"))?;
    let lines = statement.split_inclusive('\n').take(end.line as usize - 1);
    let mut rest = statement[lines.map(str::len).sum()..].chars();
    rest.by_ref().take(end.column as usize - 1).for_each(drop);
    Ok(rest.as_str().trim())
}

/// Text that parses back to `expr`.
pub(crate) fn expression_text(expr: &ast::Expr) -> Result<String> {
    let round_trips = |text: &String| parser::parse_expression(text).is_ok_and(|e| e == *expr);
    if let Some(text) = Some(expr.to_string()).filter(round_trips) {
        return Ok(text);
    }
    // sqlparser prints some quotes in a string as if they were already escaped, so double them
    // here.
    let mut escaped = expr.clone();
    let _ = ast::visit_expressions_mut(&mut escaped, |part| {
        if let ast::Expr::Value(literal) = part
            && let ast::Value::SingleQuotedString(text) = &literal.value
        {
            literal.value = ast::Value::Placeholder(format!("'{}'", text.replace('\'', "''")));
        }
        std::ops::ControlFlow::<()>::Continue(())
    });
    let text = Some(escaped.to_string()).filter(round_trips);
    text.ok_or_else(|| error!(FeatureNotSupported, "the expression {expr} cannot be stored"))
}
