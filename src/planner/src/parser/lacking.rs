//! PostgreSQL's syntax that the parser does not read. It is "not supported", and no syntax error.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use skein_base::error::{Error, SqlState, error};

/// Each as its tokens, where `_` is any one, and its name.
const LACKING: &[(&str, &str)] = &[
    ("overriding user value", "OVERRIDING USER VALUE"),
    ("check option", "WITH CHECK OPTION"),
    (") include (", "INCLUDE in a constraint"),
    ("tablespace _", "TABLESPACE"),
    ("as table _", "AS TABLE"),
    ("schema _ create", "CREATE within CREATE SCHEMA"),
    ("set _ [", "assigning to an element"),
    ("into _ ( _ [", "assigning to an element"),
    ("using <", "ORDER BY ... USING"),
    ("using >", "ORDER BY ... USING"),
    ("rows from (", "ROWS FROM"),
    ("group by distinct", "GROUP BY DISTINCT"),
    ("using ( _ ) as", "an alias for USING"),
    (") cycle _", "CYCLE"),
    (") search _ first", "SEARCH"),
    ("collation for (", "COLLATION FOR"),
    ("current of _", "WHERE CURRENT OF"),
    ("xmlelement (", "XML"),
    ("xmlparse (", "XML"),
    ("xmltable (", "XML"),
];

/// A syntax error as it is, unless the statement has one of those forms.
pub(super) fn explain(error: Error, parser: &Parser) -> Error {
    if error.state != SqlState::SyntaxError {
        return error;
    }
    let is_at = |start: usize, form: &str| {
        let matches = |(word, at): (&str, usize)| {
            word == "_" || parser.token_at(at).to_string().eq_ignore_ascii_case(word)
        };
        form.split(' ').zip(start..).all(matches)
    };
    // The parser has stopped near the form, if it has one.
    let near = (parser.index().saturating_sub(8)..parser.index() + 8)
        .filter(|at| *parser.token_at(*at) != Token::EOF);
    match near.cartesian_product(LACKING).find(|(start, (form, _))| is_at(*start, form)) {
        Some((_, (_, name))) => error!(FeatureNotSupported, "{name} is not supported"),
        None => error,
    }
}
