//! The patterns of `LIKE`, `ILIKE` and `SIMILAR TO`.

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, Dot, Hir, Look};
use skein_base::error::{Error, Result, bail, error};

use super::class;
use super::scan::too_complex;
use super::tree::repeat;

fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().count() > 1 {
        bail!(InvalidEscapeSequence, "an escape string must be empty or one character");
    }
    Ok(escape.chars().next())
}

fn trailing_escape() -> Error {
    error!(InvalidEscapeSequence, "LIKE pattern must not end with escape character")
}

/// The same `LIKE` pattern, with a backslash as its escape.
pub(super) fn with_backslash_escape(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => out.extend(['\\', chars.next().ok_or_else(trailing_escape)?]),
            '\\' => out += r"\\",
            _ => out.push(c),
        }
    }
    Ok(out)
}

/// Compiles a pattern of `ILIKE`, which compares lower cases. Arrow's kernel folds cases instead,
/// and so tells `İ` from `i` but not `ς` from `σ`.
pub(super) fn ilike(pattern: &str) -> Result<Regex> {
    let mut parts = vec![Hir::look(Look::Start)];
    let any = || Hir::dot(Dot::AnyChar);
    let anything = repeat(any(), 0, None);
    let letter = |c| Hir::class(Class::Unicode(class::with_lower_case_of(c)));
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        parts.push(match c {
            '%' => anything.clone(),
            '_' => any(),
            '\\' => letter(chars.next().ok_or_else(trailing_escape)?),
            _ => letter(c),
        });
    }
    // A search is quicker if it need not match a leading or trailing `%`.
    if parts.pop_if(|last| *last == anything).is_none() {
        parts.push(Hir::look(Look::End));
    }
    if parts.get(1) == Some(&anything) {
        parts.drain(..2);
    }
    Regex::builder().build_from_hir(&Hir::concat(parts)).map_err(too_complex)
}

/// The regular expression that a `SIMILAR TO` pattern stands for. Escaped double quotes mark the
/// part that `substring` returns, which becomes the only group.
pub(super) fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    // What precedes the marked part is as short as it can be, and that part then as long.
    let mut markers = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let (mut out, mut chars) = (String::from("^(?:"), pattern.chars());
    // How many brackets are open, and where in `out` the outermost's list begins.
    let (mut depth, mut list_start) = (0, 0);
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if depth == 0 => out += markers.next().ok_or_else(third_marker)?,
                escaped => out.extend(escaped.into_iter().flat_map(|c| ['\\', c])),
            },
            '\\' => out += r"\\",
            '[' => {
                out.push(c);
                list_start = if depth == 0 { out.len() } else { list_start };
                depth += 1;
            }
            ']' if depth > 0 && !matches!(&out[list_start..], "" | "^") => {
                out.push(c);
                depth -= 1;
            }
            _ if depth > 0 => out.push(c),
            '%' => out += ".*",
            '_' => out.push('.'),
            '(' => out += "(?:",
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Ok(out + ")$")
}

fn third_marker() -> Error {
    error!(InvalidUseOfEscapeCharacter, "a pattern may have at most two escaped double quotes")
}
