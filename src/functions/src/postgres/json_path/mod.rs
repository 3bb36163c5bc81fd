//! The SQL/JSON path language: `jsonb_path_query` and its kin, `@?` and `@@`.
//!
//! A path is given as text. It may have every accessor but `.**`, filters, `size()` and `type()`.
//! The rest of the language is refused with 0A000.

mod evaluate;
mod syntax;

use skein_base::error::SqlState;

use super::json;
use super::kernel::prelude::*;
use evaluate::Item;
use syntax::Path;

macro_rules! path_functions {
    ($($name:literal -> $returns:ident = $finish:expr;)+ ; $($operator:literal = $test:expr;)+) => {
        functions! { call;
            $(
                $name(json: Jsonb, path: Text) -> $returns { let mut paths = Memo::new() } =
                    $finish(paths.get(path, Path::parse)?.items(json, "{}")?)?;
                $name(json: Jsonb, path: Text, vars: Jsonb) -> $returns { let mut paths = Memo::new() } =
                    $finish(paths.get(path, Path::parse)?.items(json, vars)?)?;
            )+
            $(
                $operator(json: Jsonb, path: Text) -> Bool { let mut paths = Memo::new() } =
                    silently(paths.get(path, Path::parse)?.items(json, "{}").and_then($test))?;
            )+
        }
    };
}

pub(super) static FUNCTIONS: &[Function] = path_functions! {
    "jsonb_path_query as array" -> Jsonbs = Ok::<_, Error>;
    "jsonb_path_query_array" -> Jsonb = as_array;
    "jsonb_path_query_first" -> Jsonb = first;
    "jsonb_path_exists" -> Bool = exists;
    "jsonb_path_match" -> Bool = truth;
    ;
    "@?" = exists;
    "@@" = truth;
};

fn as_array(items: Vec<Item>) -> Result<String> {
    Ok(json::array(items))
}

fn first(items: Vec<Item>) -> Result<Option<Item>> {
    Ok(items.into_iter().next())
}

fn exists(items: Vec<Item>) -> Result<Option<bool>> {
    Ok(Some(!items.is_empty()))
}

fn truth(items: Vec<Item>) -> Result<Option<bool>> {
    match &items[..] {
        [item] if matches!(json::kind(item), "boolean" | "null") => Ok(item.parse().ok()),
        _ => bail!(SingletonSqlJsonItemRequired, "single boolean result is expected"),
    }
}

/// NULL in place of an error that a document's shape causes.
fn silently<T>(outcome: Result<Option<T>>) -> Result<Option<T>> {
    use SqlState::{SingletonSqlJsonItemRequired, SqlJsonArrayNotFound, SqlJsonMemberNotFound};
    outcome.or_else(|error| match error.state {
        SingletonSqlJsonItemRequired | SqlJsonArrayNotFound | SqlJsonMemberNotFound => Ok(None),
        _ => Err(error),
    })
}
