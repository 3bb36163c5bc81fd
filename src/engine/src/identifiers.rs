//! Names as they are written inside strings: in `search_path`, or in a cast to `regclass`.

use skein_functions::quote_identifier;

/// Quotes `name` if SQL requires it.
pub(crate) fn quote(name: &str) -> String {
    quote_identifier(name).into()
}

pub(crate) fn qualified(name: &skein_catalog::Name) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.name))
}

/// Splits `text` at `separator` into names, folded to lower case unless quoted. Returns `None` if
/// the list is malformed.
pub(crate) fn split_names(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (name, after) = match rest.strip_prefix('"') {
            Some(quoted) => until_closing_quote(quoted)?,
            None => {
                let end = rest.find(|c: char| c == separator || c.is_whitespace());
                let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
                (Some(name.to_ascii_lowercase()).filter(|name| !name.is_empty())?, after)
            }
        };
        names.push(name);
        rest = match after.trim_start() {
            "" => "",
            more => Some(more.strip_prefix(separator)?.trim_start()).filter(|r| !r.is_empty())?,
        };
    }
    Some(names)
}

fn until_closing_quote(mut rest: &str) -> Option<(String, &str)> {
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        match after.strip_prefix('"') {
            Some(more) => rest = more,
            None => return Some((name, after)),
        }
        name.push('"');
    }
}
