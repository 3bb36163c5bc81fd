//! Inlines views and SQL functions into the plan that uses them.
//!
//! An argument is substituted into the body as an expression, so `now()` and `$1` are evaluated at
//! each execution and `since IS NULL OR ts >= since` folds to a plain bound.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, when};
use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr};
use itertools::Itertools;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::Column;
use skein_catalog::{FunctionDef, ViewDef};
use skein_planner::binder::{self, Binder, Coercion, NameResolver, Parameters, Relation, Typed};
use skein_planner::parser::{self, FunctionDefinition, Returns};

use super::resolver::References;
use crate::environment::Environment;
use crate::environment::parsed::{self, function_definition};

/// An argument as the caller gave it, with its name if it has one.
type CallArgument = (Option<String>, Typed);

pub(super) fn view(view: &ViewDef, names: &dyn NameResolver, binder: &Binder) -> Result<Relation> {
    let mut relation = binder.body(&*parsed::view_query(view)?, names, "", &[])?;
    if !view.query_columns.is_empty() && relation.columns.len() != view.query_columns.len() {
        relation = original_columns(view, relation)?;
    }
    for (column, name) in relation.columns.iter_mut().zip(&view.columns) {
        column.name.clone_from(name);
    }
    Ok(relation)
}

/// Projects the columns that the view was created with, after a `*` in it has come to mean more.
fn original_columns(view: &ViewDef, relation: Relation) -> Result<Relation> {
    let fields = relation.plan.schema().columns();
    let (mut kept, mut columns) = (Vec::new(), Vec::new());
    for name in &view.query_columns {
        let matches = relation.columns.iter().zip(&fields).filter(|(c, _)| c.name == *name);
        let Ok((column, field)) = matches.exactly_one() else {
            bail!(
                UndefinedColumn,
                "view {} has lost column \"{name}\": create it again",
                view.name
            );
        };
        kept.push(Expr::Column(field.clone()));
        columns.push(column.clone());
    }
    Ok(Relation { plan: LogicalPlanBuilder::from(relation.plan).project(kept)?.build()?, columns })
}

/// Inlines a call in `FROM`. Returns `None` if the function is scalar.
pub(super) fn table_function(
    function: &FunctionDef,
    args: &[&FunctionArg],
    names: &dyn NameResolver,
    binder: &Binder,
) -> Result<Option<Relation>> {
    let (definition, name) = (function_definition(function)?, &function.name.name);
    let Returns::Table(columns) = &definition.returns else { return Ok(None) };
    let arguments = match_arguments(
        name,
        &definition,
        bind_arguments(args.iter().copied(), binder)?,
        names,
        binder,
    )?;
    table_body(name, &definition, columns, &arguments, names, binder).map(Some)
}

pub(super) fn scalar_function(
    function: &FunctionDef,
    given: Vec<CallArgument>,
    names: &dyn NameResolver,
    binder: &Binder,
) -> Result<Typed> {
    let (definition, name) = (function_definition(function)?, &function.name.name);
    let Returns::Scalar(ty) = definition.returns else {
        bail!(FeatureNotSupported, "{name} returns a table: use SELECT * FROM {name}(...)");
    };
    let mut arguments = match_arguments(name, &definition, given, names, binder)?;
    if arguments.iter().any(|(_, value)| value.expr.is_volatile()) {
        bail!(FeatureNotSupported, "an argument of {name} cannot be volatile");
    }
    let all_non_null =
        arguments.iter().map(|(_, value)| value.expr.clone().is_not_null()).reduce(Expr::and);
    let replaced = replace_multi_row_arguments(&mut arguments);
    let mut value = binder.scalar_body(&definition.body, names, name, &arguments)?;
    let restored = value.expr.transform_up(|part| match replaced.get(&part) {
        Some(argument) => Ok(Transformed::yes(argument.clone())),
        None if !replaced.is_empty() && matches!(part, Expr::ScalarSubquery(_)) => bail!(
            FeatureNotSupported,
            "{name} holds a query, so compute its aggregate, window or set argument in a subquery"
        ),
        None => Ok(Transformed::no(part)),
    });
    value.expr = restored?.data;
    let mut value = binder.cast(value, ty, Coercion::Assignment)?;
    if let Some(all_non_null) = all_non_null.filter(|_| definition.strict) {
        value.expr = when(all_non_null, value.expr).end()?;
    }
    Ok(value)
}

/// Replaces each argument that holds an aggregate, window or set-returning call with a placeholder,
/// and maps the placeholders to the originals. Such a call is over the caller's rows, but the body
/// would take it for its own.
fn replace_multi_row_arguments(arguments: &mut [(String, Typed)]) -> HashMap<Expr, Expr> {
    let spans_rows = |part: &Expr| {
        Ok(matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)))
    };
    let mut replaced = HashMap::new();
    for (index, (_, value)) in arguments.iter_mut().enumerate() {
        if value.expr.exists(spans_rows).unwrap_or(true) {
            let name = format!("argument #{index}");
            let field = Arc::new(value.ty.field(&name));
            let placeholder =
                Expr::OuterReferenceColumn(field, common::Column::new_unqualified(name));
            replaced.insert(placeholder.clone(), std::mem::replace(&mut value.expr, placeholder));
        }
    }
    replaced
}

/// Plans the body of a function that is being created, and returns the objects that it references.
pub(crate) fn check_function(
    environment: &Arc<Environment>,
    name: &str,
    definition: &FunctionDefinition,
) -> Result<References> {
    if !definition.parameters.iter().filter_map(|p| p.name.as_ref()).all_unique() {
        bail!(InvalidFunctionDefinition, "a parameter name is used more than once");
    }
    let check = |names: &dyn NameResolver, binder: &Binder| {
        let mut nulls = Vec::new();
        for parameter in &definition.parameters {
            if let Some(default) = &parameter.default {
                binder.cast(binder.expression(default)?, parameter.ty, Coercion::Assignment)?;
            }
            let null = Expr::Literal(ScalarValue::try_from(parameter.ty.data_type())?, None);
            nulls.push((None, Typed { expr: null, ty: parameter.ty }));
        }
        let arguments = match_arguments(name, definition, nulls, names, binder)?;
        match &definition.returns {
            Returns::Table(columns) => {
                table_body(name, definition, columns, &arguments, names, binder).map(drop)
            }
            Returns::Scalar(ty) => {
                let value = binder.scalar_body(&definition.body, names, name, &arguments)?;
                binder
                    .cast(value, *ty, Coercion::Assignment)
                    .map(drop)
                    .map_err(return_type_mismatch)
            }
        }
    };
    let user = environment.user();
    Ok(environment.resolve(user, Parameters::default(), |names, binder| check(names, binder))?.1)
}

fn return_type_mismatch(cause: Error) -> Error {
    error!(InvalidFunctionDefinition, "return type mismatch in function: {cause}")
}

fn table_body(
    name: &str,
    definition: &FunctionDefinition,
    columns: &[Column],
    arguments: &[(String, Typed)],
    names: &dyn NameResolver,
    binder: &Binder,
) -> Result<Relation> {
    if definition.strict {
        bail!(FeatureNotSupported, "a function that returns a table cannot be STRICT");
    }
    let body = binder.body(&definition.body, names, name, arguments)?;
    if body.columns.len() != columns.len() {
        let (gives, declares) = (body.columns.len(), columns.len());
        return Err(return_type_mismatch(error!(
            SyntaxError,
            "it gives {gives} columns, not {declares}"
        )));
    }
    binder.cast_columns(body, columns).map_err(return_type_mismatch)
}

pub(super) fn bind_arguments<'a>(
    args: impl IntoIterator<Item = &'a FunctionArg>,
    binder: &Binder,
) -> Result<Vec<CallArgument>> {
    args.into_iter().map(|arg| bind_argument(arg, binder)).collect()
}

fn bind_argument(arg: &FunctionArg, binder: &Binder) -> Result<CallArgument> {
    let (name, value) = match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (Some(name), value),
        _ => bail!(SyntaxError, "{arg} cannot be a function's argument"),
    };
    Ok((name.map(parser::identifier), binder.expression(value)?))
}

/// Matches arguments to parameters. Returns each parameter's name and its value, or its default,
/// cast to the declared type.
fn match_arguments(
    function: &str,
    definition: &FunctionDefinition,
    given: Vec<CallArgument>,
    names: &dyn NameResolver,
    binder: &Binder,
) -> Result<Vec<(String, Typed)>> {
    let parameters = &definition.parameters;
    let call = given.iter().map(|(name, value)| match name {
        Some(name) => format!("{name} => {}", value.ty),
        None => value.ty.to_string(),
    });
    let call = call.format(", ").to_string();
    let no_match = || {
        let takes = definition.signature();
        error!(UndefinedFunction, "function {function}({call}) does not exist; it takes ({takes})")
    };
    if given.windows(2).any(|pair| pair[0].0.is_some() && pair[1].0.is_none()) {
        bail!(SyntaxError, "positional argument cannot follow named argument");
    }
    let mut values = vec![None; parameters.len()];
    for (position, (name, value)) in given.into_iter().enumerate() {
        let index = match name {
            Some(_) => parameters.iter().position(|parameter| parameter.name == name),
            None => Some(position),
        };
        match index.and_then(|index| values.get_mut(index)) {
            Some(slot @ None) => *slot = Some(value),
            _ => return Err(no_match()),
        }
    }
    let bound = parameters.iter().zip(values).map(|(parameter, value)| {
        let value = match (value, &parameter.default) {
            (Some(value), _) if binder::is_castable(value.ty, parameter.ty, Coercion::Implicit) => {
                value
            }
            (None, Some(default)) => binder.expression_in(default, names)?,
            _ => return Err(no_match()),
        };
        let value = binder.cast(value, parameter.ty.base(), Coercion::Assignment)?;
        Ok((parameter.name.clone().unwrap_or_default(), value))
    });
    bound.collect()
}
