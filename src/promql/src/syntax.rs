//! Parsing, with the text first put into a form that the `promql-parser` crate reads as Prometheus does.
//!
//! - The crate compiles a regular expression in Rust's syntax and at any cost. So `a=~"x"` is given to it
//!   as `a="..."`, with the operator at the start of the string.
//! - It takes a backslash between backticks for an escape.
//! - It refuses `offset 0s`, and panics at a number of seconds that no duration holds.
//! - Its trees are dropped by recursion, so their size must be known beforehand.

use std::sync::LazyLock;

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::{self, Expr};
use promql_parser::util::parse_str_radix;
use regex::{Captures, Regex};
use skein_base::error::{Result, bail, error};
use skein_functions::series::filter::MAX_FILTERS;

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_SYNTAX_BYTES: usize = 16 << 10;

/// Over 10,000 years.
const MAX_SECONDS: f64 = 1e12;

/// A comment, or a string with any operator of a regular expression before it.
static TEXTS: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;
    Regex::new(&format!(r"(?s)#[^\r\n]*|(?:([=!]~)(?:\s|#[^\r\n]*[\r\n])*)?({string})"))
        .expect("the pattern is valid")
});

/// A duration or a time, with what announces it.
static TIMES: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"[0-9a-z.]+(?:[+-][0-9]+)?";
    Regex::new(&format!(r"(?i-u)(\[(?u:[^\]:])*:|\[|@|\boffset\b)[\s+-]*({time})"))
        .expect("the pattern is valid")
});

pub(crate) fn parse(text: &str) -> Result<Expr> {
    let texts = || TEXTS.captures_iter(text);
    let in_texts =
        || texts().map(|found| found[0].bytes().filter(|byte| !byte.is_ascii_whitespace()).count());
    if text.len() > MAX_TEXT_BYTES
        || texts().filter(|found| found.get(2).is_some()).count() > MAX_FILTERS
        || text.len() > MAX_SYNTAX_BYTES
            && text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count()
                - in_texts().sum::<usize>()
                > MAX_SYNTAX_BYTES
    {
        bail!(
            ProgramLimitExceeded,
            "a PromQL expression may have {MAX_TEXT_BYTES} bytes, {MAX_FILTERS} strings, and \
             {MAX_SYNTAX_BYTES} bytes besides strings, comments and spaces"
        );
    }
    let (mut prepared, mut between, mut copied) = (String::new(), String::new(), 0);
    for found in texts() {
        between.extend([&text[copied..found.get_match().start()], " "]);
        copied = found.get_match().end();
        let Some(string) = found.get(2).map(|string| with_escapes(string.as_str())) else {
            continue;
        };
        let (quote, rest) = string.split_at(1);
        prepared += &with_times_checked(&std::mem::take(&mut between))?;
        match found.get(1) {
            Some(operator) => prepared.extend(["=", quote, "\0", operator.as_str(), rest]),
            None => prepared.extend([quote, rest]),
        }
    }
    prepared += &with_times_checked(&(between + &text[copied..]))?;
    parser::parse(&prepared)
        .map_err(|cause| error!(InvalidParameterValue, "parse error: {}", cause.replace('\0', "")))
}

/// A string in quotes within which a backslash escapes.
fn with_escapes(string: &str) -> String {
    let Some(raw) = string.strip_prefix('`') else { return string.into() };
    let escaped = raw.trim_end_matches('`').replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{}\"", escaped.replace('\n', r"\n"))
}

fn with_times_checked(syntax: &str) -> Result<String> {
    for found in TIMES.captures_iter(syntax) {
        let mut words = [found[1].trim_matches(['[', ':']).trim(), &found[2]].into_iter();
        let is_too_far = |word: &str| {
            let mut counts = word.split(|c: char| !c.is_ascii_digit());
            // The crate panics at a word that has an `x` and does not begin with a zero.
            let number = Some(word.trim_start_matches(['+', '-']))
                .filter(|word| word.starts_with('0') || !word.contains(['x', 'X']));
            number.and_then(|number| parse_str_radix(number).ok()).map_or_else(
                || counts.any(|count| count.len() > 11),
                |seconds| seconds.is_nan() || seconds > MAX_SECONDS,
            )
        };
        if words.any(is_too_far) {
            bail!(DatetimeFieldOverflow, "times and durations must lie within 10,000 years");
        }
    }
    let without_unit = |found: &Captures| {
        let is_zero =
            found[2].starts_with('0') && !found[2].contains(|c| matches!(c, '1'..='9' | 'x'));
        if found[1].eq_ignore_ascii_case("offset") && is_zero {
            "offset 0".into()
        } else {
            found[0].to_owned()
        }
    };
    Ok(TIMES.replace_all(syntax, without_unit).into_owned())
}

/// A matcher's operator and value as the user wrote them.
pub(crate) fn operator_and_value(matcher: &Matcher) -> (&str, &str) {
    match matcher.value.strip_prefix('\0').and_then(|marked| marked.split_at_checked(2)) {
        Some((operator @ ("=~" | "!~"), pattern)) => (operator, pattern),
        _ => (if matcher.op == MatchOp::Equal { "=" } else { "!=" }, &matcher.value),
    }
}
