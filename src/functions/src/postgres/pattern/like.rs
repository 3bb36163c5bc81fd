//! The patterns of `LIKE`, `ILIKE` and `SIMILAR TO`.

use std::cell::OnceCell;

use memchr::memmem::Finder;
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

/// A pattern of `ILIKE`.
pub(super) struct CaseInsensitive {
    pattern: String,
    /// What lies between the `%`s in lower case, if the pattern is ASCII and has no other wildcard.
    pieces: Option<Vec<Finder<'static>>>,
    /// Compiled only when it is needed, which takes longer than a batch of ASCII does to match.
    regex: OnceCell<Result<Regex>>,
}

impl CaseInsensitive {
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let is_plain = pattern.is_ascii() && !pattern.contains(['_', '\\']);
        let piece = |piece: &str| Finder::new(&piece.to_ascii_lowercase()).into_owned();
        let pieces = is_plain.then(|| pattern.split('%').map(piece).collect());
        Ok(Self { pattern: pattern.into(), pieces, regex: OnceCell::new() })
    }

    /// `lower` is scratch space.
    #[inline]
    pub(super) fn is_match(&self, text: &str, lower: &mut Vec<u8>) -> Result<bool> {
        let Some(pieces) = self.pieces.as_deref().filter(|_| text.is_ascii()) else {
            let regex = self.regex.get_or_init(|| ilike(&self.pattern));
            return Ok(regex.as_ref().map_err(Error::clone)?.is_match(text));
        };
        lower.clear();
        lower.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
        let [first, middle @ .., last] = pieces else {
            return Ok(pieces[0].needle() == &lower[..]);
        };
        let (head, tail) = (first.needle(), last.needle());
        // Comparing with an empty slice, whose pointer dangles, takes some processors 100 ns.
        if lower.len() < head.len() + tail.len()
            || !head.is_empty() && !lower.starts_with(head)
            || !tail.is_empty() && !lower.ends_with(tail)
        {
            return Ok(false);
        }
        let between = &lower[head.len()..lower.len() - tail.len()];
        let end = |start: usize, piece: &Finder| {
            Some(start + piece.find(&between[start..])? + piece.needle().len())
        };
        Ok(middle.iter().try_fold(0, end).is_some())
    }
}

/// Compiles a pattern of `ILIKE`, which compares lower cases. Arrow's kernel folds cases instead,
/// and so tells `İ` from `i` but not `ς` from `σ`.
fn ilike(pattern: &str) -> Result<Regex> {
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
