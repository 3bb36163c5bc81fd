//! `read_file(path, option => value, ...)`: its arguments.

use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr};
use itertools::Itertools;

use super::table::FileTable;
use super::{Access, Options};
use crate::error::{Result, bail};
use crate::pg_type::PgType;
use crate::postgres::{self, Coercion, Planner, Relation};

pub(crate) const READ_FILE: &str = "read_file";

pub(crate) fn read_file(
    args: &[FunctionArg],
    access: &Access,
    planner: &Planner,
) -> Result<Relation> {
    let arguments: Vec<_> =
        args.iter().enumerate().map(|(place, arg)| argument(place, arg, planner)).try_collect()?;
    if let Some(name) = arguments.iter().map(|(name, _)| name).duplicates().next() {
        bail!(SyntaxError, "argument name \"{name}\" used more than once");
    }
    let (mut path, mut columns) = (None, None);
    let mut options = Options::new(planner.context().zone);
    for (name, value) in arguments {
        match (name.as_str(), value) {
            (_, None) => {}
            ("path", value) => path = value,
            ("columns", Some(list)) => columns = Some(postgres::parse_columns(&list)?),
            (_, Some(value)) => options.set(&name, &value)?,
        }
    }
    // A parameter is NULL until it has a value.
    if path.is_none() && columns.is_none() {
        bail!(
            InvalidParameterValue,
            "read_file needs a path; if that is a parameter, also give columns => 'name type, ...'"
        );
    }
    FileTable::open(path.as_deref(), columns, options, access)?.scan(planner)
}

/// An argument's name, and its value as text.
fn argument(
    place: usize,
    arg: &FunctionArg,
    planner: &Planner,
) -> Result<(String, Option<String>)> {
    let (name, value) = match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) if place == 0 => ("path".into(), value),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            (postgres::identifier(name), value)
        }
        _ => bail!(UndefinedFunction, "read_file takes a path, then options as name => value"),
    };
    let text = planner.cast(planner.expression(value)?, PgType::Text, Coercion::Explicit)?;
    Ok((name, planner.constant(&text)?.try_as_str().flatten().map(str::to_owned)))
}
