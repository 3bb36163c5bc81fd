//! Regular expressions, and the patterns of `LIKE` and `SIMILAR TO`.
//!
//! A pattern means what it does in PostgreSQL, down to which match and which groups it takes. It
//! runs on `regex-automata` in time linear in the text, so back references and lookaround are
//! refused. [`lexer`] and [`tree`] parse it, [`regex`] finds its matches and [`submatch`] their
//! groups, both by the passes of [`scan`].

pub(super) mod class;
mod lexer;
mod like;
mod options;
mod regex;
mod scan;
mod submatch;
mod tree;

use std::borrow::Cow;
use std::ops::Range;

use self::regex::{Matches, Regex, RegexCache};
use super::kernel::prelude::*;
use like::{CaseInsensitive, similar_to_regex, with_backslash_escape};
use submatch::Groups;

/// As [`functions!`], where the first overloads have a [`RegexCache`] of the given name.
macro_rules! pattern_functions {
    (
        with $cache:ident { $($name:literal $args:tt -> $returns:ident = $formula:expr;)+ }
        $($others:tt)+
    ) => {
        functions! { call;
            $($name $args -> $returns { let mut $cache = RegexCache::default() } = $formula;)+
            $($others)+
        }
    };
}

pub(super) static FUNCTIONS: &[Function] = pattern_functions! { with cache {
    "~"(text: Text, re: Text) -> Bool = cache.plain(re)?.is_match(text)?;
    "~*"(text: Text, re: Text) -> Bool = cache.without_g(re, "i")?.is_match(text)?;
    "regexp_like"(text: Text, re: Text) -> Bool = cache.plain(re)?.is_match(text)?;
    "regexp_like"(text: Text, re: Text, flags: Text) -> Bool =
        cache.without_g(re, flags)?.is_match(text)?;
    "regexp_match"(text: Text, re: Text) -> Texts = first_match(cache.plain(re)?, text)?;
    "regexp_match"(text: Text, re: Text, flags: Text) -> Texts =
        first_match(cache.without_g(re, flags)?, text)?;
    "regexp_matches as array"(text: Text, re: Text) -> Texts =
        match_arrays(cache.plain(re)?, text, "")?;
    "regexp_matches as array"(text: Text, re: Text, flags: Text) -> Texts =
        match_arrays(cache.get(re, flags)?, text, flags)?;
    "regexp_split_to_array"(text: Text, re: Text) -> Texts = split(cache.plain(re)?, text)?;
    "regexp_split_to_array"(text: Text, re: Text, flags: Text) -> Texts =
        split(cache.without_g(re, flags)?, text)?;

    "regexp_count"(text: Text, re: Text) -> Int4 = count(cache.plain(re)?, text, 1)?;
    "regexp_count"(text: Text, re: Text, start: Int4) -> Int4 =
        count(cache.plain(re)?, text, start)?;
    "regexp_count"(text: Text, re: Text, start: Int4, flags: Text) -> Int4 =
        count(cache.without_g(re, flags)?, text, start)?;
    "regexp_instr"(text: Text, re: Text) -> Int4 =
        position(text, locate(cache.plain(re)?, text, 1, 1, 0)?, 0)?;
    "regexp_instr"(text: Text, re: Text, start: Int4) -> Int4 =
        position(text, locate(cache.plain(re)?, text, start, 1, 0)?, 0)?;
    "regexp_instr"(text: Text, re: Text, start: Int4, n: Int4) -> Int4 =
        position(text, locate(cache.plain(re)?, text, start, n, 0)?, 0)?;
    "regexp_instr"(text: Text, re: Text, start: Int4, n: Int4, end: Int4) -> Int4 =
        position(text, locate(cache.plain(re)?, text, start, n, 0)?, end)?;
    "regexp_instr"(text: Text, re: Text, start: Int4, n: Int4, end: Int4, flags: Text) -> Int4 =
        position(text, locate(cache.without_g(re, flags)?, text, start, n, 0)?, end)?;
    "regexp_instr"(
        text: Text, re: Text, start: Int4, n: Int4, end: Int4, flags: Text, group: Int4
    ) -> Int4 =
        position(text, locate(cache.without_g(re, flags)?, text, start, n, group)?, end)?;
    "regexp_substr"(text: Text, re: Text) -> Text =
        locate(cache.plain(re)?, text, 1, 1, 0)?.map(|span| &text[span]);
    "regexp_substr"(text: Text, re: Text, start: Int4) -> Text =
        locate(cache.plain(re)?, text, start, 1, 0)?.map(|span| &text[span]);
    "regexp_substr"(text: Text, re: Text, start: Int4, n: Int4) -> Text =
        locate(cache.plain(re)?, text, start, n, 0)?.map(|span| &text[span]);
    "regexp_substr"(text: Text, re: Text, start: Int4, n: Int4, flags: Text) -> Text =
        locate(cache.without_g(re, flags)?, text, start, n, 0)?.map(|span| &text[span]);
    "regexp_substr"(text: Text, re: Text, start: Int4, n: Int4, flags: Text, group: Int4) -> Text =
        locate(cache.without_g(re, flags)?, text, start, n, group)?.map(|span| &text[span]);

    "regexp_replace"(text: Text, re: Text, new: Text) -> Text =
        replace(cache.plain(re)?, text, new, 1, 1)?;
    "regexp_replace"(text: Text, re: Text, new: Text, flags: Text) -> Text =
        replace(cache.get(re, flags)?, text, new, 1, (!flags.contains('g')).into())?;
    "regexp_replace"(text: Text, re: Text, new: Text, start: Int4) -> Text =
        replace(cache.plain(re)?, text, new, start, 1)?;
    "regexp_replace"(text: Text, re: Text, new: Text, start: Int4, n: Int4) -> Text =
        replace(cache.plain(re)?, text, new, start, n)?;
    "regexp_replace"(text: Text, re: Text, new: Text, start: Int4, n: Int4, flags: Text) -> Text =
        replace(cache.get(re, flags)?, text, new, start, n)?;

    "substring"(text: Text, re: Text) -> Text =
        first_match(cache.plain(re)?, text)?.and_then(|groups| groups[0]);
    "substring"(text: Text, pattern: Text, escape: Text) -> Text =
        first_match(cache.plain(&similar_to_regex(pattern, escape)?)?, text)?
            .and_then(|groups| groups[0]);
}
    "similar_to_escape"(pattern: Text) -> Text = similar_to_regex(pattern, r"\")?;
    "similar_to_escape"(pattern: Text, escape: Text) -> Text = similar_to_regex(pattern, escape)?;
    "like_escape"(pattern: Text, escape: Text) -> Text = with_backslash_escape(pattern, escape)?;
    "~~*"(text: Text, pattern: Text) -> Bool { let (mut memo, mut lower) = (Memo::new(), Vec::new()) } =
        memo.get(pattern, CaseInsensitive::new)?.is_match(text, &mut lower)?;
};

fn at_least(min: i32, name: &str, value: i32) -> Result<usize> {
    if value < min {
        bail!(InvalidParameterValue, "invalid value for parameter \"{name}\": {value}");
    }
    Ok(value as usize)
}

/// The matches from the character at `start` on, counted from 1.
fn matches_from<'r, 'a>(
    regex: &'r mut Regex,
    text: &'a str,
    start: i32,
) -> Result<Matches<'r, 'a>> {
    let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let from = offsets.nth(at_least(1, "start", start)? - 1);
    Ok(regex.matches(text, from.unwrap_or(usize::MAX)))
}

/// The parenthesised parts of a match or, if the pattern has none, the whole.
fn reported(groups: &Groups) -> &Groups {
    &groups[usize::from(groups.len() > 1)..]
}

fn texts<'a>(groups: &Groups, text: &'a str) -> Vec<Option<&'a str>> {
    reported(groups).iter().map(|span| Some(&text[span.clone()?])).collect()
}

fn first_match<'a>(regex: &mut Regex, text: &'a str) -> Result<Option<Vec<Option<&'a str>>>> {
    let mut matches = regex.matches(text, 0);
    matches.next()?.map(|whole| Ok(texts(matches.groups(whole)?, text))).transpose()
}

/// The first match or with the flag `g` each one, as the text of an array of its groups.
fn match_arrays(regex: &mut Regex, text: &str, flags: &str) -> Result<Vec<String>> {
    let quoted = |group: Option<&str>| match group {
        Some(group) => format!("\"{}\"", group.replace('\\', r"\\").replace('"', "\\\"")),
        None => "NULL".into(),
    };
    let (mut matches, mut arrays, mut bytes) = (regex.matches(text, 0), Vec::new(), 0);
    while (arrays.is_empty() || flags.contains('g'))
        && let Some(whole) = matches.next()?
    {
        let elements = texts(matches.groups(whole)?, text).into_iter().map(quoted);
        let array = format!("{{{}}}", checked_join(elements, ",")?);
        bytes += 2 * size_of::<String>() + array.len();
        check_size(bytes)?;
        arrays.push(array);
    }
    Ok(arrays)
}

fn count(regex: &mut Regex, text: &str, start: i32) -> Result<i32> {
    let (mut matches, mut count) = (matches_from(regex, text, start)?, 0);
    while matches.next()?.is_some() {
        count += 1;
    }
    Ok(count)
}

/// The span of a group of the `n`th match. Group 0 is the whole.
fn locate(
    regex: &mut Regex,
    text: &str,
    start: i32,
    n: i32,
    group: i32,
) -> Result<Option<Range<usize>>> {
    let (mut matches, group) = (matches_from(regex, text, start)?, at_least(0, "subexpr", group)?);
    Ok(match matches.nth(at_least(1, "n", n)?)? {
        Some(whole) if group > 0 => {
            reported(matches.groups(whole)?).get(group - 1).cloned().flatten()
        }
        whole => whole,
    })
}

/// The position of a span's first character, or if `end` is 1 of the one after it. No span gives 0.
fn position(text: &str, span: Option<Range<usize>>, end: i32) -> Result<i32> {
    let offset = match end {
        0 => span.map(|span| span.start),
        1 => span.map(|span| span.end),
        _ => bail!(InvalidParameterValue, "invalid value for parameter \"endoption\": {end}"),
    };
    Ok(offset.map_or(0, |offset| text[..offset].chars().count() as i32 + 1))
}

/// Replaces the `n`th match, or every match if `n` is 0.
fn replace<'a>(
    regex: &mut Regex,
    text: &'a str,
    new: &str,
    start: i32,
    n: i32,
) -> Result<Cow<'a, str>> {
    let (mut matches, n) = (matches_from(regex, text, start)?, at_least(0, "n", n)?);
    let uses_groups =
        new.as_bytes().array_windows().any(|pair| matches!(pair, [b'\\', b'1'..=b'9']));
    let (mut out, mut copied) = (String::new(), 0);
    while let Some(whole) = matches.nth(n.max(1))? {
        out += &text[copied..whole.start];
        copied = whole.end;
        match uses_groups {
            true => expand(new, text, matches.groups(whole)?, &mut out)?,
            false => expand(new, text, &[Some(whole)], &mut out)?,
        }
        if n > 0 {
            break;
        }
    }
    Ok(if out.is_empty() { text[copied..].into() } else { (out + &text[copied..]).into() })
}

/// Appends a replacement, in which `\1` to `\9` stand for groups and `\&` for the whole match.
fn expand(mut new: &str, text: &str, groups: &Groups, out: &mut String) -> Result<()> {
    let group = |n: u8| groups.get(usize::from(n)).cloned().flatten().map_or("", |s| &text[s]);
    while let Some((plain, after)) = new.split_once('\\') {
        let (inserted, skipped) = match after.bytes().next() {
            Some(b'&') => (group(0), 1),
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        out.extend([plain, inserted]);
        check_size(out.len())?;
        new = &after[skipped..];
    }
    *out += new;
    check_size(out.len())
}

/// Splits text at each match. An empty match splits only between two characters of the same part.
fn split<'a>(regex: &mut Regex, text: &'a str) -> Result<Vec<&'a str>> {
    let (mut matches, mut parts, mut start) = (regex.matches(text, 0), Vec::new(), 0);
    while let Some(found) = matches.next()? {
        if found.end > start && found.start < text.len() {
            parts.push(&text[start..found.start]);
            check_size(2 * size_of_val(&*parts))?;
            start = found.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}
