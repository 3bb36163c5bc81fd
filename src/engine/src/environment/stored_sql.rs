//! The names in stored SQL: that of views, functions, policies and defaults.
//!
//! Such SQL is kept as it was written, and its definition says which objects its names meant. Here
//! it is shown with today's names, and is changed where a column that it reads gets a new one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Spanned, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Span;
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, FunctionDef, Name, ObjectName, TableDef};
use skein_planner::parser::{self, Returns, identifier, qualified_name, text};

use super::namespace::SearchScope;
use super::parsed::{self, function_definition};
use super::{Environment, builtin};
use crate::identifiers::{qualified, quote, split_names};

/// A query or an expression, with the places where it names stored objects.
pub(crate) struct StoredSql<'a> {
    sql: &'a str,
    scope: SearchScope<'a>,
    relations: Vec<(ast::ObjectName, Option<ast::TableAlias>)>,
    functions: Vec<ast::ObjectName>,
    /// The schemas in columns' names, as in `public.t.a`, which an alias for the table would break.
    schemas: Vec<Span>,
    /// While it is read, the WITH clauses around that point.
    enclosing: Vec<WithClause>,
}

struct WithClause {
    /// Each query's name and address.
    queries: Vec<(String, *const ast::Query)>,
    is_recursive: bool,
    /// How many of the queries a name can mean.
    visible: usize,
}

impl<'a> StoredSql<'a> {
    pub(crate) fn query(sql: &'a str, scope: SearchScope<'a>) -> Result<Self> {
        Ok(Self::of(sql, scope, &parser::parse_query(sql)?))
    }

    pub(crate) fn expression(sql: &'a str, scope: SearchScope<'a>) -> Result<Self> {
        Ok(Self::of(sql, scope, &*parsed::expression(sql)?))
    }

    fn of(sql: &'a str, scope: SearchScope<'a>, tree: &impl Visit) -> Self {
        let (relations, functions, schemas, enclosing) = Default::default();
        let mut found = Self { sql, scope, relations, functions, schemas, enclosing };
        let _ = tree.visit(&mut found);
        found
    }

    /// The text with names that mean its objects today, on the session's search path.
    pub(crate) fn with_current_names(&self, environment: &Environment) -> Result<String> {
        let mut edits = Vec::new();
        for (written, alias) in &self.relations {
            let parts = qualified_name(written)?;
            let Some(meant) = environment.search_relation(self.scope, &parts)? else { continue };
            if environment.find_relation(&parts)?.is_none_or(|found| found.name() != meant.name()) {
                let called =
                    parts.last().filter(|last| alias.is_none() && **last != meant.name().name);
                let alias =
                    called.map(|called| format!(" AS {}", quote(called))).unwrap_or_default();
                edits.push((written.span(), qualified(meant.name()) + &alias));
            }
        }
        for written in &self.functions {
            let parts = qualified_name(written)?;
            let meant = environment.search_function(self.scope, &parts)?;
            if meant != environment.find_function(&parts)? {
                edits.extend(meant.map(|meant| (written.span(), qualified(&meant.name))));
            }
        }
        Ok(self.edited(edits))
    }

    /// The text, after `edit` has changed the column aliases of each use of a relation.
    pub(crate) fn with_aliases(
        &self,
        environment: &Environment,
        relation: &ObjectName,
        edit: &dyn Fn(&mut Vec<String>),
    ) -> Result<String> {
        let mut edits = Vec::new();
        for (written, alias) in &self.relations {
            let parts = qualified_name(written)?;
            let meant = environment.search_relation(self.scope, &parts)?;
            let given = alias.as_ref().map_or(&[][..], |alias| &alias.columns);
            let mut names = given.iter().map(|column| identifier(&column.name)).collect_vec();
            edit(&mut names);
            if meant.is_none_or(|meant| meant.object() != *relation) || names.len() == given.len() {
                continue;
            }
            let list = names.iter().map(|name| quote(name)).join(", ");
            let list = if names.is_empty() { list } else { format!(" ({list})") };
            edits.push(match alias {
                Some(alias) => (text::brackets_after(self.sql, alias.name.span.end), list),
                None => {
                    let (end, called) = (written.span().end, parts.last().map(|last| quote(last)));
                    (Span::new(end, end), format!(" AS {}{list}", called.unwrap_or_default()))
                }
            });
        }
        Ok(self.edited(edits))
    }

    fn edited(&self, mut edits: Vec<(Span, String)>) -> String {
        if !edits.is_empty() {
            edits.extend(self.schemas.iter().map(|schema| (*schema, String::new())));
        }
        text::replace(self.sql, edits)
    }

    fn is_with_query(&self, name: &ast::ObjectName) -> bool {
        let mut visible = self.enclosing.iter().flat_map(|with| &with.queries[..with.visible]);
        qualified_name(name).is_ok_and(|parts| visible.any(|(name, _)| parts == [&**name]))
    }
}

impl Visitor for StoredSql<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        if let Some(with) = self.enclosing.last_mut().filter(|with| !with.is_recursive)
            && let Some(index) = with.queries.iter().position(|own| std::ptr::eq(own.1, query))
        {
            with.visible = index;
        }
        let queries = query.with.iter().flat_map(|with| &with.cte_tables);
        let queries =
            queries.map(|own| (identifier(&own.alias.name), &raw const *own.query)).collect_vec();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.enclosing.push(WithClause { visible: queries.len(), queries, is_recursive });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.enclosing.pop();
        if let Some(with) = self.enclosing.last_mut() {
            with.visible = with.queries.len();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => {
                self.functions.push(name.clone());
            }
            TableFactor::Table { name, alias, .. } if !self.is_with_query(name) => {
                self.relations.push((name.clone(), alias.clone()));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        match expr {
            ast::Expr::Function(call) => self.functions.push(call.name.clone()),
            ast::Expr::CompoundIdentifier(parts) if let [first, .., table, _] = &parts[..] => {
                self.schemas.push(Span::new(first.span.start, table.span.start));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The query that is a function's body.
pub(crate) fn function_body(function: &FunctionDef) -> Result<String> {
    let definition = function_definition(function)?;
    match (&definition.source, &*definition.body.body) {
        (None, ast::SetExpr::Select(select))
            if let [ast::SelectItem::UnnamedExpr(value)] = &select.projection[..] =>
        {
            Ok(format!("SELECT {}", parsed::expression_text(value)?))
        }
        (source, _) => Ok(source.clone().unwrap_or_else(|| definition.body.to_string())),
    }
}

/// A function's body with today's names. That of a built-in one is as it was written.
pub(crate) fn current_body(function: &FunctionDef, environment: &Environment) -> Result<String> {
    let body = function_body(function)?;
    if builtin::has_schema(&function.name.schema) {
        return Ok(body);
    }
    StoredSql::query(&body, SearchScope::of_function(function))?.with_current_names(environment)
}

/// The `CREATE FUNCTION` of a function with another body.
pub(crate) fn function_with_body(function: &FunctionDef, body: &str) -> Result<String> {
    let definition = function_definition(function)?;
    let (name, parameters) = (qualified(&function.name), definition.signature());
    let (returns, strict) =
        (result_type(&definition.returns), if definition.strict { " STRICT" } else { "" });
    let tag =
        (1..).map(|n| format!("$body{n}$")).find(|tag| !body.contains(tag)).unwrap_or_default();
    Ok(format!(
        "CREATE OR REPLACE FUNCTION {name}({parameters}) RETURNS {returns} LANGUAGE sql{strict} AS {tag}{body}{tag}"
    ))
}

pub(crate) fn result_type(returns: &Returns) -> String {
    match returns {
        Returns::Scalar(ty) => ty.to_string(),
        Returns::Table(columns) => {
            let mut columns = columns.iter().map(|c| format!("{} {}", quote(&c.name), c.ty));
            format!("TABLE({})", columns.join(", "))
        }
    }
}

/// The default that draws from a sequence.
pub(crate) fn next_value(sequence: &Name) -> String {
    format!("nextval('{}'::regclass)", qualified(sequence).replace('\'', "''"))
}

/// A default, with what `rename` makes of the name of each sequence that it draws from.
pub(crate) fn map_sequences(
    default: &str,
    mut rename: impl FnMut(&[String]) -> Result<String>,
) -> Result<String> {
    let mut edits = Vec::new();
    let _ = ast::visit_expressions(&*parsed::expression(default)?, |expr| {
        if let ast::Expr::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            ..
        }) = expr
            && qualified_name(name)
                .is_ok_and(|name| name.last().is_some_and(|last| last == "nextval"))
            && let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument))] =
                &list.args[..]
            && let ast::Expr::Value(literal) =
                if let ast::Expr::Cast { expr, .. } = argument { expr } else { argument }
            && let Some(parts) =
                literal.value.clone().into_string().and_then(|text| split_names(&text, '.'))
        {
            edits.push(
                rename(&parts)
                    .map(|name| (literal.span, format!("'{}'", name.replace('\'', "''")))),
            );
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(text::replace(default, edits.into_iter().try_collect()?))
}

/// The table, with defaults that draw from a sequence under its new name.
pub(crate) fn with_sequence_renamed(table: &TableDef, old: &Name, new: &Name) -> Result<TableDef> {
    let mut table = table.clone();
    for default in table.columns.iter_mut().filter_map(|column| column.default.as_mut()) {
        *default = map_sequences(default, |parts| match parts == [&*old.schema, &*old.name] {
            true => Ok(qualified(new)),
            false => Ok(parts.iter().map(|part| quote(part)).join(".")),
        })?;
    }
    Ok(table)
}

/// The sequences that a stored column's default draws from.
pub(crate) fn sequences_in(column: &ColumnDef) -> Vec<ObjectName> {
    let mut found = Vec::new();
    let _never_fails = column.default.as_ref().map(|sql| {
        map_sequences(sql, |parts| {
            if let [schema, name] = parts {
                found.push(ObjectName::Relation(Name::new(schema, name)));
            }
            Ok(String::new())
        })
    });
    found
}
