//! Binds the table function `read_file(path, option => value, ...)`.

use std::sync::Arc;

use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr};
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_base::types::PgType;
use skein_files::{FileAccess, FileTable, ReadOptions};
use skein_planner::binder::{Binder, Coercion, Relation};
use skein_planner::parser;

pub(super) const READ_FILE: &str = "read_file";

pub(super) fn read_file(
    args: &[FunctionArg],
    access: &FileAccess,
    binder: &Binder,
) -> Result<Relation> {
    let arguments: Vec<_> =
        args.iter().enumerate().map(|(index, arg)| argument(index, arg, binder)).try_collect()?;
    if let Some(name) = arguments.iter().map(|(name, _)| name).duplicates().next() {
        bail!(SyntaxError, "argument name \"{name}\" used more than once");
    }
    let (mut path, mut columns) = (None, None);
    let mut options = ReadOptions::new(binder.context().zone);
    for (name, value) in arguments {
        match (name.as_str(), value) {
            (_, None) => {}
            ("path", value) => path = value,
            ("columns", Some(list)) => columns = Some(parser::parse_columns(&list)?),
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
    scan_files(FileTable::open(path.as_deref(), columns, None, options, access)?, binder)
}

pub(crate) fn scan_files(files: FileTable, binder: &Binder) -> Result<Relation> {
    // No snapshot records when a file changes, so an answer that reads one is never cached.
    binder.context().note_volatility(Volatility::Volatile);
    binder.scan(READ_FILE, Arc::new(files))
}

/// An argument's name, and its value as text.
fn argument(index: usize, arg: &FunctionArg, binder: &Binder) -> Result<(String, Option<String>)> {
    let (name, value) = match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) if index == 0 => ("path".into(), value),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            (parser::identifier(name), value)
        }
        _ => bail!(UndefinedFunction, "read_file takes a path, then options as name => value"),
    };
    let text = binder.cast(binder.expression(value)?, PgType::Text, Coercion::Explicit)?;
    Ok((name, binder.constant(&text)?.try_as_str().flatten().map(str::to_owned)))
}
