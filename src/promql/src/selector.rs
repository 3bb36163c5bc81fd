//! Label matchers as the filters that a scan applies.

use promql_parser::parser::{Expr, VectorSelector};
use skein_base::error::{Result, bail};
use skein_functions::series::filter::{MAX_FILTERS, Selector, TagFilter};

use crate::labels::NAME;
use crate::regexp::anchored;
use crate::syntax::{self, operator_and_value};

/// A selector by itself, as in `match[]`.
pub fn parse_selector(text: &str) -> Result<Selector> {
    match syntax::parse(text)? {
        Expr::VectorSelector(own) if own.offset.is_none() && own.at.is_none() => of_syntax(&own),
        _ => bail!(
            InvalidParameterValue,
            "parse error: expected a selector, such as up{{job=\"node\"}}"
        ),
    }
}

/// The selector of some matchers, each a label with an operator and a value.
pub fn matcher_selector<'a>(
    matchers: impl Iterator<Item = (&'a str, (&'a str, &'a str))>,
) -> Result<Selector> {
    let mut selector = Selector::default();
    for (count, (name, (operator, value))) in matchers.enumerate() {
        let filter = match operator {
            _ if count > MAX_FILTERS => {
                bail!(ProgramLimitExceeded, "a query may have at most {MAX_FILTERS} matchers")
            }
            "=" | "!=" => TagFilter::matcher(name, value, false, operator == "!="),
            "=~" | "!~" => TagFilter::matcher(name, &anchored(value), true, operator == "!~"),
            _ => bail!(InvalidParameterValue, "the matcher of {name} has an unknown type"),
        };
        if name == NAME { &mut selector.metric } else { &mut selector.tags }.push(filter?);
    }
    Ok(selector)
}

pub(crate) fn of_syntax(syntax: &VectorSelector) -> Result<Selector> {
    if !syntax.matchers.or_matchers.is_empty() {
        bail!(InvalidParameterValue, "parse error: \"or\" within braces is not PromQL");
    }
    let name = syntax.name.iter().map(|name| (NAME, ("=", name.as_str())));
    let others =
        syntax.matchers.matchers.iter().map(|own| (own.name.as_str(), operator_and_value(own)));
    let selector = matcher_selector(name.chain(others))?;
    if selector.metric.iter().chain(&selector.tags).all(|filter| filter.accepts(None)) {
        bail!(
            InvalidParameterValue,
            "parse error: vector selector must contain at least one non-empty matcher"
        );
    }
    Ok(selector)
}
