//! Label matchers as the filters that a scan applies.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::token::{T_EQL, T_EQL_REGEX, T_NEQ, T_NEQ_REGEX};
use promql_parser::parser::{self, Expr, VectorSelector};
use skein_base::error::{Result, bail, error};
use skein_functions::series::filter::{MAX_FILTERS, Selector, TagFilter};

use crate::labels::NAME;

const MAX_TEXT_BYTES: usize = 1 << 20;
/// The parser's trees are dropped by recursion, so their size must be known beforehand.
const MAX_SYNTAX_BYTES: usize = 16 << 10;

pub(crate) fn parse(text: &str) -> Result<Expr> {
    let (syntax_bytes, strings) = measure(text);
    if text.len() > MAX_TEXT_BYTES || syntax_bytes > MAX_SYNTAX_BYTES || strings > MAX_FILTERS {
        bail!(
            ProgramLimitExceeded,
            "a PromQL expression may have {MAX_TEXT_BYTES} bytes, {MAX_FILTERS} strings, and \
             {MAX_SYNTAX_BYTES} bytes besides strings, comments and spaces"
        );
    }
    parser::parse(text).map_err(|cause| error!(InvalidParameterValue, "parse error: {cause}"))
}

/// The bytes outside strings, comments and spaces, and the number of strings.
fn measure(text: &str) -> (usize, usize) {
    let (mut bytes, mut syntax, mut strings) = (text.bytes(), 0, 0);
    while let Some(byte) = bytes.next() {
        let end = match byte {
            b'"' | b'\'' | b'`' => byte,
            b'#' => b'\n',
            _ => {
                syntax += usize::from(!byte.is_ascii_whitespace());
                continue;
            }
        };
        strings += usize::from(byte != b'#');
        while let Some(inner) =
            bytes.next().filter(|own| *own != end && (byte, *own) != (b'#', b'\r'))
        {
            if inner == b'\\' && matches!(byte, b'"' | b'\'') {
                bytes.next();
            }
        }
    }
    (syntax, strings)
}

/// A selector by itself, as in `match[]`.
pub fn parse_selector(text: &str) -> Result<Selector> {
    match parse(text)? {
        Expr::VectorSelector(own) if own.offset.is_none() && own.at.is_none() => of_syntax(&own),
        _ => bail!(
            InvalidParameterValue,
            "parse error: expected a selector, such as up{{job=\"node\"}}"
        ),
    }
}

/// The selector of a remote read's matchers: each a label, an operator from 0 to 3, and a value.
pub fn matcher_selector<'a>(
    matchers: impl ExactSizeIterator<Item = (&'a str, i32, &'a str)>,
) -> Result<Selector> {
    if matchers.len() > MAX_FILTERS {
        bail!(ProgramLimitExceeded, "a query may have at most {MAX_FILTERS} matchers");
    }
    let matcher = |(name, operator, value): (&str, i32, &str)| {
        let token = [T_EQL, T_NEQ, T_EQL_REGEX, T_NEQ_REGEX]
            .get(operator as usize)
            .ok_or("unknown type of matcher")?;
        Matcher::new_matcher(*token, name.into(), value.into())
    };
    let matchers = matchers.map(matcher).collect::<Result<Vec<_>, _>>();
    of_matchers(&matchers.map_err(|cause| error!(InvalidParameterValue, "{cause}"))?)
}

pub(crate) fn of_syntax(syntax: &VectorSelector) -> Result<Selector> {
    if !syntax.matchers.or_matchers.is_empty() {
        bail!(InvalidParameterValue, "parse error: \"or\" within braces is not PromQL");
    }
    let name = syntax.name.iter().map(|name| Matcher::new(MatchOp::Equal, NAME, name));
    of_matchers(&name.chain(syntax.matchers.matchers.iter().cloned()).collect::<Vec<_>>())
}

fn of_matchers(matchers: &[Matcher]) -> Result<Selector> {
    let mut selector = Selector::default();
    for Matcher { op, name, value } in matchers {
        let negated = matches!(op, MatchOp::NotEqual | MatchOp::NotRe(_));
        let filter = match op {
            // In Prometheus a dot also matches a newline.
            MatchOp::Re(own) | MatchOp::NotRe(own) => {
                TagFilter::matcher(name, &format!("(?s){own}"), true, negated)
            }
            _ => TagFilter::matcher(name, value, false, negated),
        };
        if name == NAME { &mut selector.metric } else { &mut selector.tags }.push(filter?);
    }
    Ok(selector)
}
