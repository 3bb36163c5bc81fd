//! Regular expressions, and the patterns of LIKE and SIMILAR TO.
//!
//! PostgreSQL's syntax is translated for the `regex` crate, which matches in linear time and so has
//! no back references or lookaround: a pattern with those is refused.

use std::borrow::Cow;

use regex::{Captures, Regex, RegexBuilder};

use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "~"(text: Text, re: Text) -> Bool { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.is_match(text);
    "~*"(text: Text, re: Text) -> Bool { let mut cache = RegexCache::new() } =
        cache.get(re, "i")?.is_match(text);
    "regexp_like"(text: Text, re: Text) -> Bool { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.is_match(text);
    "regexp_like"(text: Text, re: Text, flags: Text) -> Bool { let mut cache = RegexCache::new() } =
        cache.get(re, flags)?.is_match(text);
    "regexp_count"(text: Text, re: Text) -> Int4 { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.find_iter(text).count() as i32;
    "regexp_instr"(text: Text, re: Text) -> Int4 { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.find(text).map_or(0, |m| text[..m.start()].chars().count() as i32 + 1);
    "regexp_substr"(text: Text, re: Text) -> Text { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.find(text).map(|found| found.as_str());
    "regexp_substr"(text: Text, re: Text, from: Int4, n: Int4) -> Text
        { let mut cache = RegexCache::new() } = nth_match(cache.get(re, "")?, text, from, n)?;
    "substring"(text: Text, re: Text) -> Text { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.captures(text).and_then(|found| groups(&found)[0]);
    "regexp_match"(text: Text, re: Text) -> Texts { let mut cache = RegexCache::new() } =
        cache.get(re, "")?.captures(text).map(|found| groups(&found));
    "regexp_match"(text: Text, re: Text, flags: Text) -> Texts
        { let mut cache = RegexCache::new() } =
        cache.get(re, flags)?.captures(text).map(|found| groups(&found));
    "regexp_matches as array"(text: Text, re: Text) -> Texts { let mut cache = RegexCache::new() } =
        matches(cache.get(re, "")?, text, "")?;
    "regexp_matches as array"(text: Text, re: Text, flags: Text) -> Texts
        { let mut cache = RegexCache::new() } = matches(cache.get(re, flags)?, text, flags)?;
    "regexp_replace"(text: Text, re: Text, new: Text) -> Text
        { let mut cache = RegexCache::new() } =
        replace(cache.get(re, "")?, text, new, "")?;
    "regexp_replace"(text: Text, re: Text, new: Text, flags: Text) -> Text
        { let mut cache = RegexCache::new() } = replace(cache.get(re, flags)?, text, new, flags)?;
    "regexp_split_to_array"(text: Text, re: Text) -> Texts { let mut cache = RegexCache::new() } =
        split(cache.get(re, "")?, text)?;
    "regexp_split_to_array"(text: Text, re: Text, flags: Text) -> Texts
        { let mut cache = RegexCache::new() } = split(cache.get(re, flags)?, text)?;
    "like_escape"(pattern: Text, escape: Text) -> Text = like_pattern(pattern, escape_of(escape)?);
    "similar_to_escape"(pattern: Text, escape: Text) -> Text = similar(pattern, escape_of(escape)?);
};

/// The expression compiled last, with its pattern and flags.
struct RegexCache(Memo<Regex>, String);

impl RegexCache {
    fn new() -> Self {
        Self(Memo::new(), String::new())
    }

    fn get(&mut self, pattern: &str, flags: &str) -> Result<&Regex> {
        if self.1 != flags {
            *self = Self(Memo::new(), flags.into());
        }
        self.0.get(pattern, |pattern| compile(pattern, flags))
    }
}

fn compile(pattern: &str, flags: &str) -> Result<Regex> {
    if let Some(flag) = flags.chars().find(|flag| !"cgimnqsx".contains(*flag)) {
        bail!(InvalidParameterValue, "invalid regular expression option: \"{flag}\"");
    }
    let by_line = flags.contains(['n', 'm']);
    RegexBuilder::new(&if flags.contains('q') {
        regex::escape(pattern)
    } else {
        translate_syntax(pattern)
    })
    .case_insensitive(flags.rfind('i') > flags.rfind('c'))
    .dot_matches_new_line(!by_line)
    .multi_line(by_line)
    .ignore_whitespace(flags.contains('x'))
    .build()
    .map_err(|failure| {
        let failure = failure.to_string();
        let cause = failure.rsplit("error: ").next().unwrap_or_default();
        error!(InvalidRegularExpression, "invalid regular expression: {cause}")
    })
}

fn translate_syntax(pattern: &str) -> String {
    let (mut out, mut chars) = (String::new(), pattern.chars());
    // The offset in `out` at which the open bracket expression began.
    let mut bracket = None;
    while let Some(c) = chars.next() {
        match (c, bracket) {
            ('\\', _) => match chars.next() {
                Some('m') => out += r"\b{start}",
                Some('M') => out += r"\b{end}",
                Some('y') => out += r"\b",
                Some('Y') => out += r"\B",
                Some('Z') => out += r"\z",
                Some('b') => out += r"\x08",
                Some('B') => out += r"\\",
                Some('d') => out += "[0-9]",
                Some(c) if !c.is_ascii_alphanumeric() => out += &regex::escape(&c.to_string()),
                escaped => out.extend(['\\'].into_iter().chain(escaped)),
            },
            ('[', None) => {
                out.push(c);
                bracket = Some(out.len());
            }
            ('[', Some(_))
                if let Some((class, rest)) =
                    chars.as_str().strip_prefix(':').and_then(|s| s.split_once(":]")) =>
            {
                out += &match class {
                    "alpha" => r"\p{Alphabetic}".into(),
                    "alnum" => r"\p{Alphabetic}0-9".into(),
                    "upper" => r"\p{Uppercase}".into(),
                    "lower" => r"\p{Lowercase}".into(),
                    _ => format!("[:{class}:]"),
                };
                chars = rest.chars();
            }
            (']', Some(start)) if !matches!(&out[start..], "" | "^") => {
                out.push(c);
                bracket = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            ('{', None) if !chars.as_str().starts_with(|c: char| c.is_ascii_digit()) => {
                out += r"\{"
            }
            _ => out.push(c),
        }
    }
    out
}

/// The parenthesised parts of a match or, if there are none, the whole.
fn groups<'a>(found: &Captures<'a>) -> Vec<Option<&'a str>> {
    found.iter().skip(usize::from(found.len() > 1)).map(|part| Some(part?.as_str())).collect()
}

fn nth_match<'a>(regex: &Regex, text: &'a str, from: i32, n: i32) -> Result<Option<&'a str>> {
    if from < 1 || n < 1 {
        bail!(InvalidParameterValue, "the start and the number of a match count from 1");
    }
    let start = text.char_indices().nth(from as usize - 1).map_or(text.len(), |(at, _)| at);
    Ok(regex.find_iter(&text[start..]).nth(n as usize - 1).map(|found| found.as_str()))
}

fn limit(flags: &str) -> usize {
    if flags.contains('g') { usize::MAX } else { 1 }
}

/// Each match, as the text of an array of its groups.
fn matches(regex: &Regex, text: &str, flags: &str) -> Result<Vec<String>> {
    let quoted = |group: Option<&str>| match group {
        Some(group) => format!("\"{}\"", group.replace('\\', r"\\").replace('"', "\\\"")),
        None => "NULL".into(),
    };
    let mut bytes = 0;
    let array = |found| {
        let array = format!("{{{}}}", checked_join(groups(&found).into_iter().map(quoted), ",")?);
        bytes += 2 * size_of::<String>() + array.len();
        check_size(bytes).map(|()| array)
    };
    regex.captures_iter(text).take(limit(flags)).map(array).collect()
}

fn replace<'a>(regex: &Regex, text: &'a str, new: &str, flags: &str) -> Result<Cow<'a, str>> {
    let (mut out, mut copied) = (String::new(), 0);
    for found in regex.captures_iter(text).take(limit(flags)) {
        let group = |n: usize| found.get(n).map_or("", |group| group.as_str());
        let whole = found.get(0).map_or(0..0, |whole| whole.range());
        out += &text[copied..whole.start];
        copied = whole.end;
        let mut rest = new;
        while let Some((plain, after)) = rest.split_once('\\') {
            let (inserted, skipped) = match after.bytes().next() {
                Some(b'&') => (group(0), 1),
                Some(digit @ b'1'..=b'9') => (group((digit - b'0').into()), 1),
                next => ("\\", usize::from(next == Some(b'\\'))),
            };
            out.extend([plain, inserted]);
            check_size(out.len())?;
            rest = &after[skipped..];
        }
        out += rest;
        check_size(out.len())?;
    }
    Ok(if out.is_empty() { text[copied..].into() } else { (out + &text[copied..]).into() })
}

/// Splits text at each match. An empty match splits only between two characters of the same part.
fn split<'a>(regex: &Regex, text: &'a str) -> Result<Vec<&'a str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in regex.find_iter(text) {
        if !found.is_empty() || found.start() > start && found.start() < text.len() {
            parts.push(&text[start..found.start()]);
            check_size(2 * size_of_val(&*parts))?;
            start = found.end();
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}

fn escape_of(escape: &str) -> Result<Option<char>> {
    if escape.chars().count() > 1 {
        bail!(InvalidEscapeSequence, "an escape string must be empty or one character");
    }
    Ok(escape.chars().next())
}

/// The same LIKE pattern, with a backslash as its escape.
fn like_pattern(pattern: &str, escape: Option<char>) -> String {
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => out.extend(['\\'].into_iter().chain(chars.next())),
            '\\' => out += r"\\",
            _ => out.push(c),
        }
    }
    out
}

/// The regular expression that a SIMILAR TO pattern stands for.
fn similar(pattern: &str, escape: Option<char>) -> String {
    let (mut out, mut chars, mut in_bracket) = (String::new(), pattern.chars(), false);
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => out.extend(['\\'].into_iter().chain(chars.next())),
            '%' if !in_bracket => out += ".*",
            '_' if !in_bracket => out.push('.'),
            '\\' | '.' | '^' | '$' if !in_bracket => out.extend(['\\', c]),
            _ => {
                in_bracket = c == '[' || in_bracket && c != ']';
                out.push(c);
            }
        }
    }
    format!("^(?:{out})$")
}
