//! Word-level parsing helpers, for the statements that skein parses itself.
//!
//! sqlparser's keyword list lacks many of PostgreSQL's, so words are compared as text.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

pub(super) type ParseResult<T> = Result<T, ParserError>;

pub(super) trait ParserExt {
    /// Whether the unquoted words of `phrase` come next.
    fn peek_words(&self, phrase: &str) -> bool;
    /// Consumes `phrase` if all of it comes next.
    fn eat(&mut self, phrase: &str) -> bool;
    fn require(&mut self, phrase: &str) -> ParseResult<()>;
    /// An identifier, folded to lower case unless quoted.
    fn name(&mut self) -> ParseResult<String>;
    /// Identifiers joined by dots.
    fn dotted_name(&mut self) -> ParseResult<Vec<String>>;
    /// A string constant in any of its spellings.
    fn string(&mut self) -> Option<String>;
    /// Consumes `CASCADE` or `RESTRICT`, and says whether it was the first.
    fn cascades(&mut self) -> bool;
    /// Skips a list in parentheses, if one comes next.
    fn skip_brackets(&mut self);
    fn at_end(&self) -> bool;
    fn unexpected<T>(&self, wanted: &str) -> ParseResult<T>;
}

impl ParserExt for Parser<'_> {
    fn peek_words(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, wanted)| {
            matches!(&self.peek_nth_token_ref(ahead).token,
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let seen = self.peek_words(phrase);
        if seen {
            phrase.split(' ').for_each(|_| self.advance_token());
        }
        seen
    }

    fn require(&mut self, phrase: &str) -> ParseResult<()> {
        if self.eat(phrase) { Ok(()) } else { self.unexpected(&phrase.to_uppercase()) }
    }

    fn name(&mut self) -> ParseResult<String> {
        let name = match &self.peek_token_ref().token {
            Token::Word(word) if word.value.is_empty() => return self.unexpected("a name"),
            Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
            Token::Word(word) => word.value.to_ascii_lowercase(),
            _ => return self.unexpected("a name"),
        };
        self.advance_token();
        Ok(name)
    }

    fn dotted_name(&mut self) -> ParseResult<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.consume_token(&Token::Period) {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    fn string(&mut self) -> Option<String> {
        let text = match &self.peek_token_ref().token {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return None,
        };
        self.advance_token();
        Some(text)
    }

    fn cascades(&mut self) -> bool {
        !self.eat("restrict") && self.eat("cascade")
    }

    fn skip_brackets(&mut self) {
        let mut depth = i32::from(self.consume_token(&Token::LParen));
        while depth > 0 && !self.at_end() {
            match self.next_token().token {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                _ => {}
            }
        }
    }

    fn at_end(&self) -> bool {
        matches!(self.peek_token_ref().token, Token::SemiColon | Token::EOF)
    }

    fn unexpected<T>(&self, wanted: &str) -> ParseResult<T> {
        self.expected_ref(wanted, self.peek_token_ref())
    }
}
