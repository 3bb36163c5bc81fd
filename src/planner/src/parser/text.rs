//! Changes to SQL text that leave the rest of it as it was typed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::tokens::{Cursor, is_constant};

/// Puts each text in the place of its span. The spans must not overlap.
pub fn replace(sql: &str, mut edits: Vec<(Span, String)>) -> String {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let (mut cursor, mut copied, mut edited) = (Cursor::new(sql), 0, String::new());
    for (span, text) in edits {
        edited.extend([&sql[copied..cursor.advance_to(span.start)], &text]);
        copied = cursor.advance_to(span.end);
    }
    edited + &sql[copied..]
}

/// See [`Statement::shape`](super::Statement::shape).
pub(super) fn shape(tokens: &[TokenWithSpan]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for TokenWithSpan { token, .. } in tokens {
        match token {
            Token::Word(word) if word.quote_style.is_none() => {
                word.value.bytes().for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
                discriminant(token).hash(&mut hasher);
            }
            _ if is_constant(token) => hasher.write_u8(0),
            _ => token.hash(&mut hasher),
        }
    }
    hasher.finish()
}

/// The text with a parameter in place of each constant. It ends where the text stops being SQL, as
/// one does that was cut in a string.
pub fn without_constants(sql: &str) -> String {
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location_into_buf(&mut tokens);
    let end = tokens.last().map_or(0, |last| Cursor::new(sql).advance_to(last.span.end));
    let number = |token: &TokenWithSpan| match &token.token {
        Token::Placeholder(name) => name.strip_prefix('$')?.parse::<u32>().ok(),
        _ => None,
    };
    let next = u64::from(tokens.iter().filter_map(number).max().unwrap_or(0)) + 1;
    let constants = tokens.iter().filter(|own| is_constant(&own.token)).zip(next..);
    replace(&sql[..end], constants.map(|(own, number)| (own.span, format!("${number}"))).collect())
}

/// From a place to the end of the list of names in brackets that follows it, if one does.
pub fn brackets_after(sql: &str, start: Location) -> Span {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
    let mut rest = tokens
        .into_iter()
        .flatten()
        .filter(|own| own.span.start >= start && !matches!(own.token, Token::Whitespace(_)));
    let close = rest
        .next()
        .filter(|next| *next == Token::LParen)
        .and(rest.find(|own| *own == Token::RParen));
    Span::new(start, close.map_or(start, |close| close.span.end))
}
