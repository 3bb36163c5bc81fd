//! Splits the text of a date or time into tokens, at the places where PostgreSQL does.

use super::{Cursor, ParseError};

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    /// `8`, `19990108`, `040506.5` or `1999.008`.
    Number(&'a str),
    /// Parts joined by marks: `1999-01-08`, `Jan-08-99`, but also `040506-08` and `Europe/Paris`.
    Joined(&'a str),
    /// `04:05:06.5`.
    Time(&'a str),
    /// The sign and the digits of `-08:00`, which may have spaces between them.
    Offset(i32, &'a str),
    Word(&'a str),
}

/// A word that is not the name of a zone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keyword {
    Month(i64),
    Weekday,
    Am,
    Pm,
    Ad,
    Bc,
    /// The `T` before a time.
    Time,
    /// The `J` before a Julian day.
    Julian,
    /// Midnight in UTC.
    Allballs,
    Relative,
    Noise,
}

impl Keyword {
    pub(super) fn find(word: &str) -> Option<Self> {
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        let abbreviates = |name: &&str| word.len() >= 3 && name.get(..word.len()).is_some_and(is);
        #[rustfmt::skip]
        let others = [
            ("t", Self::Time), ("am", Self::Am), ("pm", Self::Pm), ("ad", Self::Ad),
            ("bc", Self::Bc), ("at", Self::Noise), ("on", Self::Noise), ("j", Self::Julian),
            ("jd", Self::Julian), ("julian", Self::Julian), ("weds", Self::Weekday),
            ("allballs", Self::Allballs), ("now", Self::Relative), ("today", Self::Relative),
            ("tomorrow", Self::Relative), ("yesterday", Self::Relative),
        ];
        let other = others.into_iter().find(|(name, _)| is(name)).map(|(_, keyword)| keyword);
        other
            .or_else(|| MONTHS.iter().position(abbreviates).map(|at| Self::Month(at as i64 + 1)))
            .or_else(|| WEEKDAYS.iter().any(abbreviates).then_some(Self::Weekday))
    }
}

pub(super) fn tokens(text: &str) -> impl Iterator<Item = Result<Token<'_>, ParseError>> {
    let mut cursor = Cursor(text);
    std::iter::from_fn(move || {
        let is_separator = |byte: u8| byte.is_ascii_punctuation() && !b"+-.".contains(&byte);
        cursor.take(|byte| byte.is_ascii_whitespace() || is_separator(byte));
        Some(match cursor.peek()? {
            b'0'..=b'9' | b'.' => Ok(from_digits(&mut cursor)),
            b'+' | b'-' => offset(&mut cursor),
            byte if byte.is_ascii_alphabetic() => Ok(from_letters(&mut cursor)),
            _ => Err(ParseError::Syntax),
        })
    })
}

fn from_digits<'a>(cursor: &mut Cursor<'a>) -> Token<'a> {
    let start = cursor.0;
    let has_digits = !cursor.digits().is_empty();
    let token = match cursor.peek() {
        Some(b':') => {
            cursor.take(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
            Token::Time
        }
        Some(mark @ (b'-' | b'/' | b'.')) => {
            cursor.eat(mark);
            let is_numeric = !cursor.digits().is_empty();
            if mark == b'.' && (!has_digits || is_numeric && cursor.peek() != Some(mark)) {
                Token::Number
            } else {
                let is_part =
                    if is_numeric { u8::is_ascii_digit } else { u8::is_ascii_alphanumeric };
                cursor.take(|byte| byte == mark || is_part(&byte));
                Token::Joined
            }
        }
        _ => Token::Number,
    };
    token(cursor.since(start))
}

fn from_letters<'a>(cursor: &mut Cursor<'a>) -> Token<'a> {
    let start = cursor.0;
    let word = cursor.take(|byte| byte.is_ascii_alphabetic());
    let is_joined = match cursor.peek() {
        Some(b'-' | b'/' | b'.') => true,
        Some(b'+' | b'0'..=b'9') => Keyword::find(word).is_none(),
        _ => false,
    };
    if !is_joined {
        return Token::Word(word);
    }
    cursor.take(|byte| byte.is_ascii_alphanumeric() || b"+-/_.:".contains(&byte));
    Token::Joined(cursor.since(start))
}

fn offset<'a>(cursor: &mut Cursor<'a>) -> Result<Token<'a>, ParseError> {
    let sign = if cursor.eat(b'-') { -1 } else { i32::from(cursor.eat(b'+')) };
    cursor.take(|byte| byte.is_ascii_whitespace());
    if !cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
        return Err(ParseError::Syntax);
    }
    Ok(Token::Offset(sign, cursor.take(|byte| byte.is_ascii_digit() || b":.-".contains(&byte))))
}
