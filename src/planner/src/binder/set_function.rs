//! Set-returning functions, in FROM and in the select list.
//!
//! Each column of a set is bound as an expression with an array's type, and a [`ProjectSet`] turns
//! those into rows.

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, cast, expr};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};
use skein_base::error::{Result, SqlState, bail};
use skein_base::exec::{ProjectSet, Set};
use skein_base::types::PgType;
use skein_functions::{self as functions, Function};

use super::call::{builtin_name, no_function, positional};
use super::grouping::Clause;
use super::{Binder, Coercion, Relation, Typed, nodes};
use crate::parser::{identifier, qualified_name};

/// A column of a set as an array, with its name if it has one of its own.
type SetColumn = (Option<&'static str>, Typed);

/// A function in FROM.
pub(super) struct TableCall {
    pub(super) name: Vec<String>,
    args: Vec<FunctionArg>,
    with_ordinality: bool,
}

impl TableCall {
    pub(super) fn of(factor: &TableFactor) -> Result<(Self, &Option<ast::TableAlias>)> {
        let (name, args, with_ordinality, alias) = match factor {
            TableFactor::Table { name, args: Some(args), with_ordinality, alias, .. } => {
                (qualified_name(name)?, args.args.clone(), with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                (qualified_name(name)?, args.clone(), with_ordinality, alias)
            }
            TableFactor::UNNEST {
                array_exprs, with_ordinality, alias, with_offset: false, ..
            } => {
                let args = array_exprs.iter().cloned().map(FunctionArgExpr::Expr);
                (
                    vec!["unnest".into()],
                    args.map(FunctionArg::Unnamed).collect(),
                    with_ordinality,
                    alias,
                )
            }
            _ => bail!(FeatureNotSupported, "this is not supported in FROM: {factor}"),
        };
        Ok((Self { name, args, with_ordinality: *with_ordinality }, alias))
    }
}

/// An array's elements, as an expression that [`Binder::expand_sets`] turns into rows.
pub(super) fn elements(array: Typed) -> Typed {
    let ty = array.ty.element().unwrap_or(array.ty);
    Typed { expr: Expr::Unnest(expr::Unnest { expr: Box::new(array.expr), outer: false }), ty }
}

fn is_set(expr: &Expr) -> bool {
    matches!(expr, Expr::Unnest(_))
}

pub(super) fn has_sets(exprs: &[Expr]) -> bool {
    exprs.iter().any(|expr| nodes::contains(expr, is_set))
}

impl Binder<'_> {
    /// The columns of a built-in set, each as an array. An unnamed column takes the function's
    /// name.
    fn set_columns(&self, name: &str, args: &[Typed]) -> Result<Option<Vec<SetColumn>>> {
        // An error names the function that was called, and not the one that serves it.
        let call = |helper: &str| {
            self.builtin(helper, args.to_vec()).map_err(|error| match error.state {
                SqlState::UndefinedFunction => no_function(name, args),
                _ => error,
            })
        };
        let as_array = || call(&format!("{name} as array"));
        Ok(Some(match name {
            "unnest" if !args.is_empty() && args.iter().all(|arg| arg.ty.element().is_some()) => {
                args.iter().map(|array| (None, array.clone())).collect()
            }
            "generate_series" => vec![(None, call(name)?)],
            "generate_subscripts"
            | "regexp_matches"
            | "json_object_keys"
            | "jsonb_object_keys"
            | "jsonb_path_query" => {
                vec![(None, as_array()?)]
            }
            "string_to_table" => vec![(None, call("string_to_array")?)],
            "regexp_split_to_table" => vec![(None, call("regexp_split_to_array")?)],
            "json_array_elements"
            | "jsonb_array_elements"
            | "json_array_elements_text"
            | "jsonb_array_elements_text" => vec![(Some("value"), as_array()?)],
            "json_each" | "jsonb_each" | "json_each_text" | "jsonb_each_text" => {
                let keys = if name.starts_with("jsonb") { "jsonb" } else { "json" };
                let keys = call(&format!("{keys}_object_keys as array"))?;
                vec![(Some("key"), keys), (Some("value"), as_array()?)]
            }
            "_pg_expandarray" if args.len() == 1 => {
                let bounds = vec![Typed::from(1), call("cardinality")?];
                vec![
                    (Some("x"), args[0].clone()),
                    (Some("n"), self.builtin("generate_series", bounds)?),
                ]
            }
            _ => return Ok(None),
        }))
    }

    /// A value for each column, in terms of the elements of its array.
    fn set_values(
        &self,
        name: &str,
        columns: Vec<(Option<&str>, Typed)>,
        default: &str,
    ) -> Result<Vec<(String, Typed)>> {
        let values = columns.into_iter().map(|(column, array)| {
            let value = match name {
                // Arrays have one dimension, so each match travels as the text of its array.
                "regexp_matches" => {
                    self.cast(elements(array), super::bind::TEXT_ARRAY, Coercion::Explicit)?
                }
                _ => elements(array),
            };
            Ok((column.unwrap_or(default).to_owned(), value))
        });
        values.collect()
    }

    /// Binds a call in the select list, or returns `None` if the function does not return a set.
    pub(super) fn set_call(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let Some(columns) = self.set_columns(name, args)? else { return Ok(None) };
        let mut values = self.set_values(name, columns, name)?;
        Ok(if values.len() == 1 {
            values.pop().map(|(_, value)| value)
        } else {
            Some(functions::row(values))
        })
    }

    /// Expands the sets in `exprs`, one row per element, and replaces each set by its column.
    pub(super) fn expand_sets(
        &self,
        mut plan: LogicalPlan,
        exprs: &mut [Expr],
    ) -> Result<LogicalPlan> {
        while has_sets(exprs) {
            plan = self.project_set(plan, exprs, None)?;
        }
        Ok(plan)
    }

    /// Like [`Self::expand_sets`], for rows that are to be sorted by `order`. Also returns the further
    /// keys that keep each row's elements together and in their order.
    pub(super) fn expand_sets_in_order(
        &self,
        plan: LogicalPlan,
        exprs: &mut [Expr],
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (plan, number) = self.number_rows(plan, row_number_udwf(), vec![], order)?;
        let mut names = vec![self.context.fresh_name(nodes::TIEBREAK)];
        let mut plan = nodes::extend(plan, vec![number.alias(&names[0])])?;
        while has_sets(exprs) {
            names.push(self.context.fresh_name(nodes::TIEBREAK));
            plan = self.project_set(plan, exprs, names.last().cloned())?;
        }
        Ok((plan, names.iter().map(|name| nodes::named(name)).collect()))
    }

    /// Expands the innermost sets in `exprs`.
    fn project_set(
        &self,
        plan: LogicalPlan,
        exprs: &mut [Expr],
        ordinality: Option<String>,
    ) -> Result<LogicalPlan> {
        let (mut sets, mut arguments) = (Vec::new(), Vec::new());
        for expr in exprs {
            nodes::replace(expr, &mut |part| match part {
                Expr::Unnest(array) if !nodes::contains(&array.expr, is_set) => {
                    let name = self.context.fresh_name("element");
                    let (set, columns) = match &*array.expr {
                        Expr::ScalarFunction(call)
                            if let function @ Some(_) = Function::set_of(call) =>
                        {
                            Set::new(name.clone(), function, call.args.clone())
                        }
                        array => Set::new(name.clone(), None, vec![array.clone()]),
                    };
                    sets.push(set);
                    arguments.extend(columns);
                    Ok(Some(nodes::named(&name)))
                }
                _ => Ok(None),
            })?;
        }
        Ok(ProjectSet::new(nodes::extend(plan, arguments)?, sets, ordinality)?.into())
    }

    /// Binds a function in FROM. Its arguments may read the tables before it, as outer columns.
    pub(super) fn table_call(
        &self,
        call: &TableCall,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Relation> {
        let scope = self.scope_of(vec![]);
        let binder = self.with_scope(&scope);
        if let Some(relation) = self.resolver.table_function(&call.name, &call.args, &binder)? {
            return if call.with_ordinality {
                self.with_ordinality(relation)
            } else {
                Ok(relation)
            };
        }
        let args = binder.expressions(positional(&call.args)?)?;
        args.iter().try_for_each(|arg| Clause::Row("functions in FROM").check(&arg.expr))?;
        let name = builtin_name(&call.name).unwrap_or_default();
        let column_name = alias.map(|alias| identifier(&alias.name)).or(call.name.last().cloned());
        let column_name = column_name.unwrap_or_default();
        let mut values = match binder.set_columns(name, &args)? {
            None if let Some(fields) = binder.json_record(name, &args, alias)? => fields,
            Some(columns) => binder.set_values(name, columns, &column_name)?,
            None => {
                vec![(column_name, binder.resolve_unknown(binder.scalar_call(&call.name, args)?)?)]
            }
        };
        let mut exprs: Vec<_> = values.iter().map(|(_, value)| value.expr.clone()).collect();
        let mut plan = self.join_subqueries(nodes::one_row(), &mut exprs)?;
        let mut ordinal = Typed::from(1_i64);
        if call.with_ordinality && has_sets(&exprs) {
            let name = self.context.fresh_name("ordinality");
            ordinal.expr = nodes::named(&name);
            plan = self.project_set(plan, &mut exprs, Some(name))?;
        }
        let plan = self.expand_sets(plan, &mut exprs)?;
        values.iter_mut().zip(exprs).for_each(|((_, value), expr)| value.expr = expr);
        values.extend(call.with_ordinality.then(|| ("ordinality".into(), ordinal)));
        self.project(plan, values)
    }

    fn with_ordinality(&self, relation: Relation) -> Result<Relation> {
        let names = relation.columns.iter().map(|column| column.name.clone());
        let mut values: Vec<_> = names.zip(relation.values()).collect();
        let (plan, order) = nodes::expose_order(relation.plan)?;
        let (plan, number) = self.number_rows(plan, row_number_udwf(), vec![], order)?;
        let ty = PgType::Int8;
        values.push(("ordinality".into(), Typed { expr: cast(number, ty.data_type()), ty }));
        self.project(plan, values)
    }
}
