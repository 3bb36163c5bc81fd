//! Splits text into the tokens of each statement, bounds their depth and rewrites them for
//! sqlparser.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use skein_base::error::{Result, bail, error};
use skein_base::memory;

use super::merge;

/// `IS [NOT] DISTINCT FROM` becomes a custom operator, because sqlparser lets its right operand
/// extend over AND and OR.
pub(crate) const DISTINCT_FROM: &str = "IS DISTINCT FROM";
pub(crate) const NOT_DISTINCT_FROM: &str = "IS NOT DISTINCT FROM";

/// The name of the field that `(record).*` is parsed as. No unquoted name can be spelled so.
pub(crate) const ALL_FIELDS: &str = "*";

/// The name of the argument that `VARIADIC ARRAY[...]` is parsed as.
pub(crate) const VARIADIC_ARGUMENT: &str = "*variadic";

/// How the placeholder begins that stands for a frame's `EXCLUDE`.
pub(crate) const EXCLUDE: &str = "EXCLUDE ";

const MAX_BYTES: usize = 64 << 20;

/// Parsing and binding cannot be interrupted when memory runs out. So the memory limit must allow
/// this much for each byte of text, which may be a token, and then this much for each token.
const MEMORY_PER_BYTE: usize = 100;
const MEMORY_PER_TOKEN: usize = 1000;

/// The stack must allow this much for each token on one path from a statement's root to a leaf.
const STACK_PER_TOKEN: usize = 8 << 10;

/// The most SQL text, in bytes, that is parsed at once or kept parsed by one connection.
pub fn max_text_bytes() -> usize {
    MAX_BYTES.min(memory::thread_limit() / MEMORY_PER_BYTE)
}

/// The text and tokens of each non-empty statement.
pub(super) fn statements(sql: &str) -> Result<Vec<(&str, Vec<TokenWithSpan>)>> {
    if sql.len() > max_text_bytes() {
        bail!(
            ProgramLimitExceeded,
            "SQL text is longer than {} bytes (a hundredth of --memory-limit, and at most {} MiB)",
            max_text_bytes(),
            MAX_BYTES >> 20
        );
    }
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, sql)
        .tokenize_with_location()
        .map_err(|cause| error!(SyntaxError, "syntax error: {cause}").positioned(cause.location))?;
    tokens.retain(|t| !matches!(t.token, Token::Whitespace(_)));
    let max = memory::thread_limit() / MEMORY_PER_TOKEN;
    if tokens.len() > max {
        bail!(
            ProgramLimitExceeded,
            "SQL text has more than the {max} tokens that --memory-limit allows: send rows by COPY"
        );
    }
    check_numbers(&tokens)?;
    let mut tokens = tokens.into_iter();
    let mut cursor = Cursor::new(sql);
    let mut statements = Vec::new();
    while let Some(first) = tokens.find(|t| t.token != Token::SemiColon) {
        let start = cursor.advance_to(first.span.start);
        let mut statement = vec![first];
        statement.extend(tokens.by_ref().take_while(|t| t.token != Token::SemiColon));
        drop_data_clause(&mut statement);
        let end = cursor.advance_to(statement[statement.len() - 1].span.end);
        check_depth(&statement)?;
        statements.push((&sql[start..end], rewrite(statement)?));
    }
    Ok(statements)
}

/// Refuses a number that runs into a word, such as `5k`, which would be 5 with the alias `k`.
fn check_numbers(tokens: &[TokenWithSpan]) -> Result<()> {
    for (index, number) in tokens.iter().enumerate() {
        let Token::Number(digits, has_suffix) = &number.token else { continue };
        let next = tokens.get(index + 1).filter(|next| next.span.start == number.span.end);
        let is_word = |next: &TokenWithSpan| matches!(&next.token, Token::Word(word) if word.quote_style.is_none());
        if *has_suffix || next.is_some_and(is_word) {
            bail!(SyntaxError, "trailing junk after numeric literal {digits}");
        }
    }
    Ok(())
}

pub(super) fn single(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut statements = statements(sql)?;
    if statements.len() > 1 {
        bail!(SyntaxError, "syntax error at or near \";\"");
    }
    Ok(statements.pop().map(|(_, tokens)| tokens).unwrap_or_default())
}

/// Turns the tokenizer's lines and columns, in rising order, into byte offsets.
pub(super) struct Cursor<'a> {
    sql: &'a str,
    offset: usize,
    location: Location,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(sql: &'a str) -> Self {
        Self { sql, offset: 0, location: Location::new(1, 1) }
    }

    pub(super) fn advance_to(&mut self, target: Location) -> usize {
        for ch in self.sql[self.offset..].chars() {
            if self.location >= target {
                break;
            }
            let Location { line, column } = self.location;
            self.offset += ch.len_utf8();
            self.location = if ch == '\n' {
                Location::new(line + 1, 1)
            } else {
                Location::new(line, column + 1)
            };
        }
        self.offset
    }
}

pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// A bracketed group, as far as it has been read.
#[derive(Default)]
struct BracketGroup {
    /// Depth added by set operators, which chain across commas.
    set_operators: usize,
    /// Tokens in the current item, that is, since the last comma.
    item_tokens: usize,
    /// Depth of the deepest group in the current item.
    item_nesting: usize,
    /// Depth of the deepest finished item.
    max_item_depth: usize,
}

impl BracketGroup {
    fn depth(&self) -> usize {
        self.set_operators + self.max_item_depth.max(self.item_tokens + self.item_nesting)
    }
}

/// sqlparser limits nesting, but builds `a + b + c + ...` in a loop, to any depth. Dropping such a
/// tree would overflow the stack, so its depth is estimated from the tokens first.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut enclosing = Vec::new();
    let mut group = BracketGroup::default();
    let mut enclosing_tokens = 0;
    for token in tokens {
        match (&token.token, keyword(token)) {
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => {
                group.item_tokens += 1;
                enclosing_tokens += group.item_tokens;
                enclosing.push(std::mem::take(&mut group));
            }
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => {
                let depth = group.depth();
                group = enclosing.pop().unwrap_or(group);
                enclosing_tokens = enclosing_tokens.saturating_sub(group.item_tokens);
                group.item_nesting = group.item_nesting.max(depth);
            }
            (Token::Comma, _) | (_, Keyword::WHEN) => {
                group.max_item_depth =
                    group.max_item_depth.max(group.item_tokens + group.item_nesting);
                (group.item_tokens, group.item_nesting) = (0, 0);
            }
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT) => {
                group.set_operators += 4;
            }
            _ => group.item_tokens += 1,
        }
        if enclosing_tokens + group.depth() > memory::stack_bytes() / STACK_PER_TOKEN {
            bail!(StatementTooComplex, "statement chains too many operators: use a list instead");
        }
    }
    Ok(())
}

/// Replaces what sqlparser cannot read, or misreads, with an equivalent that it can.
fn rewrite(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    use Keyword::*;
    unreserve_keywords(&mut tokens);
    let mut rewritten: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    while let Some(token) = rest.as_slice().first() {
        let ahead = rest.as_slice();
        let words = std::array::from_fn(|i| ahead.get(i).map_or(NoKeyword, keyword));
        let operator = |name: &str| vec![Token::CustomBinaryOperator(name.into())];
        let (length, replacement) = match words {
            [IS, DISTINCT, FROM, _] => (3, operator(DISTINCT_FROM)),
            [IS, NOT, DISTINCT, FROM] => (4, operator(NOT_DISTINCT_FROM)),
            [LIKE, ANY | ALL | SOME, ..] => (1, vec![Token::DoubleTilde]),
            [ILIKE, ANY | ALL | SOME, ..] => (1, vec![Token::DoubleTildeAsterisk]),
            [NOT, LIKE, ANY | ALL | SOME, _] => (2, vec![Token::ExclamationMarkDoubleTilde]),
            [NOT, ILIKE, ANY | ALL | SOME, _] => {
                (2, vec![Token::ExclamationMarkDoubleTildeAsterisk])
            }
            [BOTH | LEADING | TRAILING, FROM, ..] => (2, vec![token.token.clone()]),
            [TABLE, ..] if rewritten.is_empty() => {
                (1, vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")])
            }
            [BETWEEN, SYMMETRIC, ..] => {
                bail!(FeatureNotSupported, "BETWEEN SYMMETRIC is not supported")
            }
            [FROM | JOIN | UPDATE | INTO | ON, ONLY, ..] => (2, vec![token.token.clone()]),
            [Keyword::EXCLUDE, what @ (CURRENT | GROUP | TIES | NO), ..]
                if let Some(length) = move_exclusion(&mut rewritten, what) =>
            {
                (length, vec![])
            }
            // sqlparser takes a frame's quoted offset for an interval, and allows it no cast.
            [_, INTERVAL, PRECEDING | FOLLOWING, _]
                if *token == Token::DoubleColon
                    && rewritten.last().is_some_and(|last| is_constant(&last.token)) =>
            {
                (2, vec![])
            }
            [ARRAY, ..]
                if rewritten
                    .last()
                    .is_some_and(|last| *last != Token::Period && keyword(last) != AS)
                    && ahead.get(1).is_none_or(|next| {
                        !matches!(next.token, Token::LBracket | Token::LParen)
                    }) =>
            {
                (1, vec![Token::LBracket, Token::RBracket])
            }
            _ if *token == Token::Mul
                && matches!(&rewritten[..], [.., a, b] if *a == Token::RParen && *b == Token::Period) =>
            {
                (1, vec![Token::make_word(ALL_FIELDS, None)])
            }
            // The parser's flag for OVERWRITE, which PostgreSQL lacks, stands for this clause.
            [_, SYSTEM, VALUE, _]
                if is_word(token, "overriding")
                    && let Some(into) = rewritten.iter_mut().rfind(|own| keyword(own) == INTO) =>
            {
                into.token = Token::make_keyword("OVERWRITE");
                (3, vec![])
            }
            [INSERT, OVERWRITE, ..] => bail!(SyntaxError, "syntax error at or near \"OVERWRITE\""),
            // sqlparser takes only a bare operator before ANY and ALL.
            [OPERATOR, ..]
                if let [_, _, schema, _, operator, close, quantifier, ..] = ahead
                    && is_word(schema, "pg_catalog")
                    && *close == Token::RParen
                    && matches!(keyword(quantifier), ANY | ALL | SOME) =>
            {
                (6, vec![operator.token.clone()])
            }
            // Every lock is of the whole table.
            [FOR, NO, KEY, UPDATE] => (3, vec![token.token.clone()]),
            [FOR, KEY, SHARE, _] => (2, vec![token.token.clone()]),
            [VARIADIC, ARRAY, ..] => {
                (1, vec![Token::make_word(VARIADIC_ARGUMENT, None), Token::RArrow])
            }
            [VARIADIC, ..] if !is_after(&rewritten, AS) => {
                bail!(
                    FeatureNotSupported,
                    "VARIADIC takes only an ARRAY[...] that lists its elements"
                )
            }
            // sqlparser wants a value for every option.
            [WITH | SET, ..]
                if let [_, open, option, close, ..] = ahead
                    && (*open == Token::LParen && *close == Token::RParen)
                    && (is_word(option, "security_invoker")
                        || is_word(option, "security_barrier")) =>
            {
                let given = [token, open, option].map(|own| own.token.clone());
                (3, [&given[..], &[Token::Eq, Token::make_keyword("TRUE")]].concat())
            }
            [COLLATE, ..] if !is_after(&rewritten, AS) => (collation_length(ahead)?, vec![]),
            _ if let Some(action) = merge::rewrite(&rewritten, words) => action,
            _ if let Some((length, text)) = continued_string(ahead) => {
                (length, vec![Token::SingleQuotedString(text)])
            }
            _ if let Token::CustomBinaryOperator(op) = &token.token
                && let Some(arrow @ ("->" | "->>")) = op.strip_suffix('-') =>
            {
                (1, [operator(arrow), vec![Token::Minus]].concat())
            }
            _ if is_word(token, "isnull") => {
                (1, vec![Token::make_keyword("IS"), Token::make_keyword("NULL")])
            }
            _ => {
                rewritten.extend(rest.next());
                continue;
            }
        };
        let span = token.span;
        rewritten.extend(replacement.into_iter().map(|token| TokenWithSpan::new(token, span)));
        rest.nth(length - 1);
    }
    Ok(rewritten)
}

/// Makes ordinary names of words that are keywords only in other dialects, as in `WITH top AS ..`.
fn unreserve_keywords(tokens: &mut [TokenWithSpan]) {
    use Keyword::*;
    let mut is_in_query = false;
    for at in 0..tokens.len() {
        if is_in_query
            && keyword(&tokens[at]) == QUALIFY
            && is_qualify_clause(&tokens[at - 1], tokens.get(at + 1))
        {
            continue;
        }
        let Token::Word(word) = &mut tokens[at].token else { continue };
        match word.keyword {
            SELECT => is_in_query = true,
            ANTI | ASOF | CONVERT | DISTRIBUTE | DIV | MEMBER | MINUS | PIVOT | PREWHERE
            | QUALIFY | REGEXP | RLIKE | SAMPLE | SEMI | SETTINGS | SORT | STRUCT | TOP
            | UNPIVOT | XOR => {
                word.keyword = NoKeyword;
            }
            CLUSTER | CONNECT | GLOBAL | MATCH | OPEN | START | VIEW if is_in_query => {
                word.keyword = NoKeyword;
            }
            _ => {}
        }
    }
}

/// Joins quoted strings separated only by line breaks. Returns their number and the joined text.
fn continued_string(tokens: &[TokenWithSpan]) -> Option<(usize, String)> {
    fn text(token: &TokenWithSpan) -> Option<&str> {
        if let Token::SingleQuotedString(text) = &token.token { Some(text) } else { None }
    }
    let continues = |pair: &&[TokenWithSpan]| {
        pair[0].span.end.line < pair[1].span.start.line && pair.iter().all(|t| text(t).is_some())
    };
    let length = 1 + tokens.windows(2).take_while(continues).count();
    (length > 1).then(|| (length, tokens[..length].iter().filter_map(text).collect()))
}

/// Drops `WITH [NO] DATA`, which has no effect because a materialized view is always current.
fn drop_data_clause(tokens: &mut Vec<TokenWithSpan>) {
    use Keyword::{CREATE, DATA, MATERIALIZED, NO, WITH};
    if tokens.iter().take(2).map(keyword).eq([CREATE, MATERIALIZED]) {
        match tokens.iter().rev().take(3).map(keyword).collect::<Vec<_>>()[..] {
            [DATA, NO, WITH] => tokens.truncate(tokens.len() - 3),
            [DATA, WITH, _] => tokens.truncate(tokens.len() - 2),
            _ => {}
        }
    }
}

fn is_after(earlier: &[TokenWithSpan], word: Keyword) -> bool {
    earlier.last().is_some_and(|last| keyword(last) == word)
}

fn is_word(token: &TokenWithSpan, text: &str) -> bool {
    let Token::Word(word) = &token.token else { return false };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text)
}

/// The number of tokens in a COLLATE clause, which is dropped. Text always sorts by its bytes, so
/// any other collation is refused.
fn collation_length(tokens: &[TokenWithSpan]) -> Result<usize> {
    let length = if tokens.get(2).is_some_and(|t| t.token == Token::Period) { 4 } else { 2 };
    let Some(Token::Word(name)) = tokens.get(length - 1).map(|t| &t.token) else {
        bail!(SyntaxError, "syntax error at or near \"COLLATE\"");
    };
    match name.value.to_ascii_lowercase().as_str() {
        "default" | "c" | "posix" | "ucs_basic" | "c.utf8" | "c.utf-8" => Ok(length),
        _ => {
            bail!(FeatureNotSupported, "collation {name} is not supported: text sorts by its bytes")
        }
    }
}

/// Rewrites a frame's `EXCLUDE`, which sqlparser lacks, as a last ORDER BY key of its window.
/// Returns the number of the clause's tokens.
fn move_exclusion(before: &mut Vec<TokenWithSpan>, what: Keyword) -> Option<usize> {
    use Keyword::{CURRENT, GROUPS, NO, ORDER, RANGE, ROWS};
    let mut depth = 0;
    let window = before.iter().enumerate().rev().map_while(|(at, token)| {
        depth += i32::from(*token == Token::RParen) - i32::from(*token == Token::LParen);
        (depth >= 0).then(|| (at, if depth == 0 { keyword(token) } else { Keyword::NoKeyword }))
    });
    let words: Vec<_> = window.collect();
    let &(frame, _) = words.iter().find(|(_, word)| matches!(word, ROWS | RANGE | GROUPS))?;
    if what != NO {
        let lead = match words.iter().any(|(_, word)| *word == ORDER) {
            true => vec![Token::Comma],
            false => vec![Token::make_keyword("ORDER"), Token::make_keyword("BY")],
        };
        let key =
            lead.into_iter().chain([Token::Placeholder(format!("{}{what:?}", self::EXCLUDE))]);
        before.splice(frame..frame, key.map(TokenWithSpan::wrap));
    }
    Some(if matches!(what, CURRENT | NO) { 3 } else { 2 })
}

/// Whether `QUALIFY` between these tokens begins a clause. PostgreSQL takes it for a name.
fn is_qualify_clause(before: &TokenWithSpan, after: Option<&TokenWithSpan>) -> bool {
    use Keyword::*;
    let ends_operand = match &before.token {
        Token::Word(word) => !matches!(word.keyword, AS | FROM | JOIN | SELECT | BY | INTO | TABLE),
        token => matches!(token, Token::RParen | Token::RBracket) || is_constant(token),
    };
    let begins_operand = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => {
            !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword)
                && !matches!(word.keyword, AND | AS | ASC | BETWEEN | DESC | ELSE | END | FROM)
                && !matches!(word.keyword, ILIKE | IN | IS | LIKE | OR | THEN | WHEN)
        }
        token => matches!(token, Token::LParen | Token::Number(..)),
    };
    ends_operand && after.is_some_and(begins_operand)
}

pub(super) fn is_constant(token: &Token) -> bool {
    use Token::*;
    matches!(
        token,
        Number(..)
            | SingleQuotedString(_)
            | EscapedStringLiteral(_)
            | UnicodeStringLiteral(_)
            | DollarQuotedString(_)
            | HexStringLiteral(_)
    )
}
