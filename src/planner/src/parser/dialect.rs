//! sqlparser's PostgreSQL dialect, with PostgreSQL's precedence and without its backtracking.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{ColumnOption, Expr, ObjectName, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{DISTINCT_FROM, NOT_DISTINCT_FROM, keyword};

const BASE: PostgreSqlDialect = PostgreSqlDialect {};

#[derive(Debug)]
pub(super) struct Postgres {
    /// How many more operands may be parsed. sqlparser tries some forms twice when they contain an
    /// error, which doubles the work at each level of nesting. The budget keeps the total linear.
    operand_budget: Cell<usize>,
    /// sqlparser would take the joins after a `NATURAL JOIN` to be nested in it.
    has_natural_join: bool,
}

impl Postgres {
    pub(super) fn for_tokens(tokens: &[TokenWithSpan]) -> Self {
        let has_natural_join = tokens.iter().any(|token| keyword(token) == Keyword::NATURAL);
        Self { operand_budget: Cell::new(8 * tokens.len() + 1000), has_natural_join }
    }
}

macro_rules! supported {
    ($($feature:ident)+) => { $(fn $feature(&self) -> bool { true })+ };
}

impl Dialect for Postgres {
    fn dialect(&self) -> TypeId {
        BASE.dialect()
    }

    fn identifier_quote_style(&self, identifier: &str) -> Option<char> {
        BASE.identifier_quote_style(identifier)
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        BASE.is_delimited_identifier_start(ch)
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        BASE.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        BASE.is_identifier_part(ch)
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        BASE.is_reserved_for_identifier(keyword)
    }

    fn is_custom_operator_part(&self, ch: char) -> bool {
        BASE.is_custom_operator_part(ch)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        BASE.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let precedence = match &parser.peek_token_ref().token {
            Token::CustomBinaryOperator(op) if op == DISTINCT_FROM || op == NOT_DISTINCT_FROM => {
                Precedence::Is
            }
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk => Precedence::PgOther,
            Token::Word(word) if word.keyword == Keyword::OPERATOR => Precedence::PgOther,
            _ => return BASE.get_next_precedence(parser),
        };
        Some(Ok(self.prec_value(precedence)))
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        self.has_natural_join
    }

    fn parse_column_option(
        &self,
        parser: &mut Parser,
    ) -> Result<Option<Result<Option<ColumnOption>, ParserError>>, ParserError> {
        Ok(super::sequence::identity_option(parser)?.map(|option| Ok(Some(option))))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(remaining) = self.operand_budget.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.operand_budget.set(remaining);

        let next = &parser.peek_nth_token_ref(1).token;
        let is_call = *next == Token::LParen;
        let is_before_string = matches!(
            next,
            Token::SingleQuotedString(_)
                | Token::EscapedStringLiteral(_)
                | Token::DollarQuotedString(_)
        );
        match &parser.peek_token_ref().token {
            // A sign binds tighter than `^` and AT TIME ZONE.
            Token::Minus => {
                parser.advance_token();
                let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
                Some(operand.map(|e| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(e) }))
            }
            // After a dot no word is reserved: `t.user` and `t.null` are columns.
            Token::Word(_) if !is_call && parser.get_current_token().token == Token::Period => {
                Some(parser.parse_identifier().map(Expr::Identifier))
            }
            Token::Word(word) => match word.keyword {
                Keyword::FLOOR | Keyword::CEIL | Keyword::SUBSTR if is_call => Some(
                    parser
                        .parse_identifier()
                        .and_then(|name| parser.parse_function(ObjectName::from(vec![name]))),
                ),
                Keyword::VALUES if is_call => Some(parser.parse_query().map(Expr::Subquery)),
                Keyword::INTERVAL if !is_before_string => {
                    Some(parser.parse_identifier().map(Expr::Identifier))
                }
                // sqlparser would read these keywords as column names.
                Keyword::FROM | Keyword::WHERE | Keyword::SELECT | Keyword::GROUP => {
                    Some(parser.expected_ref("an expression", parser.peek_token_ref()))
                }
                _ => None,
            },
            _ => None,
        }
    }

    // The features of `PostgreSqlDialect`, less two: geometric types, which reserve words such as
    // `path` and `line`, and expressions as argument names, which parse every argument twice. `IGNORE
    // NULLS` among a call's arguments is DuckDB's.
    supported! {
        allow_extract_custom
        allow_extract_single_quotes
        supports_alter_column_type_using
        supports_array_typedef_with_brackets
        supports_bitwise_shift_operators
        supports_comma_separated_trim
        supports_comment_on
        supports_create_index_with_clause
        supports_create_table_like_parenthesized
        supports_empty_projections
        supports_explain_with_utility_options
        supports_filter_during_aggregation
        supports_group_by_expr
        supports_insert_table_alias
        supports_interval_options
        supports_listen_notify
        supports_load_extension
        supports_named_fn_args_with_assignment_operator
        supports_nested_comments
        supports_notnull_operator
        supports_set_names
        supports_string_escape_constant
        supports_unicode_string_literal
        supports_window_function_null_treatment_arg
    }
}
