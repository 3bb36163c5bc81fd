//! `CREATE FUNCTION`, for functions written in SQL whose body is one query.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::{Column, PgType};

use super::words::ParserExt;
use super::{StatementKind, identifier, parse_query, pg_type};

#[derive(Clone, Debug)]
pub struct FunctionDefinition {
    pub or_replace: bool,
    pub name: ast::ObjectName,
    pub parameters: Vec<Parameter>,
    pub returns: Returns,
    pub body: Box<ast::Query>,
    /// The body as it was typed, unless it is a `RETURN`.
    pub source: Option<String>,
    /// Whether a NULL argument gives NULL whatever the body says.
    pub strict: bool,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Option<String>,
    pub ty: PgType,
    pub default: Option<ast::Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Returns {
    Scalar(PgType),
    Table(Vec<Column>),
}

impl FunctionDefinition {
    /// The parameters as `\df` shows them.
    pub fn signature(&self) -> String {
        let described = self.parameters.iter().map(|parameter| {
            let default = parameter.default.as_ref().map(|default| format!("DEFAULT {default}"));
            let name = parameter
                .name
                .as_deref()
                .map(|name| skein_functions::quote_identifier(name).into());
            [name, Some(parameter.ty.to_string()), default].into_iter().flatten().join(" ")
        });
        described.format(", ").to_string()
    }
}

pub(super) fn create_function(parser: &mut Parser) -> Result<Option<StatementKind>> {
    use Keyword::{CREATE, FUNCTION, OR, REPLACE, RETURNS};
    let or_replace = parser.parse_keywords(&[CREATE, OR, REPLACE, FUNCTION]);
    if !or_replace && !parser.parse_keywords(&[CREATE, FUNCTION]) {
        return Ok(None);
    }
    let name = parser.parse_object_name(false)?;
    let parameters = parenthesized_list(parser, parameter)?;
    if parameters.windows(2).any(|pair| pair[0].default.is_some() && pair[1].default.is_none()) {
        bail!(
            InvalidFunctionDefinition,
            "input parameters after one with a default value must also have defaults"
        );
    }
    parser.expect_keyword_is(RETURNS)?;
    let returns = returns(parser)?;
    let mut strict = false;
    let (body, source) = body(parser, &mut strict)?;
    let body = Box::new(body);
    let definition =
        FunctionDefinition { or_replace, name, parameters, returns, body, source, strict };
    Ok(Some(StatementKind::CreateFunction(definition)))
}

fn parenthesized_list<T>(
    parser: &mut Parser,
    item: fn(&mut Parser) -> Result<T>,
) -> Result<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = Vec::new();
    while !parser.consume_token(&Token::RParen) {
        if !items.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        items.push(item(parser)?);
    }
    Ok(items)
}

fn parameter(parser: &mut Parser) -> Result<Parameter> {
    if parser.parse_one_of_keywords(&[Keyword::OUT, Keyword::INOUT, Keyword::VARIADIC]).is_some() {
        bail!(FeatureNotSupported, "OUT, INOUT and VARIADIC parameters are not supported");
    }
    let _ = parser.parse_keyword(Keyword::IN);
    let unnamed = parser.maybe_parse(|parser| {
        let ty = parser.parse_data_type()?;
        let next = parser.peek_token_ref();
        match &next.token {
            Token::Comma | Token::RParen | Token::Eq => Ok(ty),
            Token::Word(word) if word.keyword == Keyword::DEFAULT => Ok(ty),
            _ => parser.expected_ref("the end of a parameter", next),
        }
    })?;
    let (name, ty) = match unnamed {
        Some(ty) => (None, ty),
        None => (Some(identifier(&parser.parse_identifier()?)), parser.parse_data_type()?),
    };
    let has_default = parser.parse_keyword(Keyword::DEFAULT) || parser.consume_token(&Token::Eq);
    let default = has_default.then(|| parser.parse_expr()).transpose()?;
    Ok(Parameter { name, ty: pg_type(&ty)?, default })
}

fn returns(parser: &mut Parser) -> Result<Returns> {
    if parser.parse_keyword(Keyword::SETOF) {
        bail!(FeatureNotSupported, "RETURNS SETOF is not supported: use RETURNS TABLE");
    }
    if !parser.parse_keyword(Keyword::TABLE) {
        return Ok(Returns::Scalar(pg_type(&parser.parse_data_type()?)?));
    }
    let columns = parenthesized_list(parser, |parser| {
        let name = identifier(&parser.parse_identifier()?);
        Ok(Column { name, ty: pg_type(&parser.parse_data_type()?)? })
    })?;
    Ok(Returns::Table(columns))
}

/// Parses the options, in any order, and the body. A declared volatility is ignored: the body is
/// inlined, so the binder finds the real one.
fn body(parser: &mut Parser, strict: &mut bool) -> Result<(ast::Query, Option<String>)> {
    let mut text = None;
    while parser.peek_token_ref().token != Token::EOF {
        match identifier(&parser.parse_identifier()?).as_str() {
            "immutable" | "stable" | "volatile" | "leakproof" => {}
            "strict" => *strict = true,
            "returns" if parser.eat("null on null input") => *strict = true,
            "called" if parser.eat("on null input") => {}
            "security" if parser.eat("invoker") => {}
            "parallel" | "cost" | "rows" => parser.advance_token(),
            "language" => {
                let language = identifier(&parser.parse_identifier()?);
                if !language.eq_ignore_ascii_case("sql") {
                    bail!(FeatureNotSupported, "language \"{language}\" is not supported: use sql");
                }
            }
            "as" => text = parser.parse_value()?.value.into_string(),
            "return" => return Ok((return_as_select(parser.parse_expr()?)?, None)),
            option => bail!(FeatureNotSupported, "function option \"{option}\" is not supported"),
        }
    }
    let text = text.ok_or_else(|| error!(InvalidFunctionDefinition, "no function body given"))?;
    Ok((parse_query(&text)?, Some(text)))
}

/// `RETURN x` as `SELECT x`.
fn return_as_select(value: ast::Expr) -> Result<ast::Query> {
    let mut query = parse_query("SELECT NULL")?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.projection = vec![ast::SelectItem::UnnamedExpr(value)];
    }
    Ok(query)
}
