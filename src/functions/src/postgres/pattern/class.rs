//! Classes and cases of characters, as PostgreSQL has them in the locale `C.UTF-8`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

const SPACE: &str = r"[\p{White_Space}--\x85\xA0\u2007\u202F]";
const ALNUM: &str = r"[\p{Alphabetic}\p{Nd}]";
const PRINT: &str = r"[^\p{Cc}\p{Unassigned}\p{Zl}\p{Zp}]";

static WORD: LazyLock<ClassUnicode> = LazyLock::new(|| parse(&format!("[{ALNUM}_]")));
static CASED: LazyLock<ClassUnicode> = LazyLock::new(|| parse(r"\p{Changes_When_Casemapped}"));

/// The class that is written `[:name:]`.
pub(super) fn named(name: &str) -> Option<ClassUnicode> {
    Some(match name {
        "alnum" => parse(ALNUM),
        "alpha" => parse(&format!("[{ALNUM}--0-9]")),
        "ascii" | "blank" | "digit" | "xdigit" => parse(&format!("[[:{name}:]]")),
        "cntrl" => parse(r"\p{Cc}"),
        "graph" => parse(&format!("[{PRINT}--{SPACE}]")),
        "lower" => parse(r"[\p{Lowercase}ǅǈǋǲ]"),
        "print" => parse(PRINT),
        "punct" => parse(&format!("[{PRINT}--{SPACE}--{ALNUM}]")),
        "space" => parse(SPACE),
        "upper" => parse(r"[\p{Uppercase}\p{Lt}]"),
        "word" => WORD.clone(),
        _ => return None,
    })
}

fn parse(class: &str) -> ClassUnicode {
    match regex_syntax::parse(class).map(|hir| hir.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class,
        other => unreachable!("{class} is a class, not {other:?}"),
    }
}

pub(in crate::postgres) fn is_word(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric() || c == '_';
    }
    let ranges = WORD.ranges();
    ranges.get(ranges.partition_point(|range| range.end() < c)).is_some_and(|r| r.start() <= c)
}

/// Lower-cases one character to exactly one, as the C library does.
pub(in crate::postgres) fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub(in crate::postgres) fn upper(c: char) -> char {
    let shifted = |by| char::from_u32(u32::from(c) + by).unwrap_or(c);
    match c {
        // Greek vowels with an iota below, whose full upper case is two letters.
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => shifted(8),
        'ᾳ' | 'ῃ' | 'ῳ' => shifted(9),
        _ => c.to_uppercase().exactly_one().unwrap_or(c),
    }
}

pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() && !matches!(c, '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}')
}

pub(super) fn of(chars: impl IntoIterator<Item = char>) -> ClassUnicode {
    ClassUnicode::new(chars.into_iter().map(|c| ClassUnicodeRange::new(c, c)))
}

/// The characters from one code to another. An escape can name a code that no character has.
pub(super) fn range(first: u32, last: u32) -> ClassUnicode {
    let parts = [(first, last.min(0xD7FF)), (first.max(0xE000), last.min(char::MAX.into()))];
    ClassUnicode::new(parts.into_iter().filter(|(first, last)| first <= last).filter_map(
        |(first, last)| Some(ClassUnicodeRange::new(char::from_u32(first)?, char::from_u32(last)?)),
    ))
}

pub(super) fn negated(mut class: ClassUnicode) -> ClassUnicode {
    class.negate();
    class
}

/// `class` with the upper and lower case of each member.
pub(super) fn in_both_cases(mut class: ClassUnicode) -> ClassUnicode {
    let mut cased = class.clone();
    cased.intersect(&CASED);
    class.union(&of(members(&cased).flat_map(|c| [lower(c), upper(c)])));
    class
}

/// The characters that have the same lower case as `c`.
pub(super) fn with_lower_case_of(c: char) -> ClassUnicode {
    // Unicode's case folding relates all of them but the dotted capital I, and a few too many.
    let mut related = of([lower(c), 'İ']);
    related.case_fold_simple();
    of(members(&related).filter(|other| lower(*other) == lower(c)).chain([c]))
}

fn members(class: &ClassUnicode) -> impl Iterator<Item = char> {
    class.iter().flat_map(|range| range.start()..=range.end())
}
