//! The columns that a query can see, and what a column's name refers to.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{self, ExprSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_functions as functions;

use super::{Binder, Relation, Typed, nodes};

/// A column of a FROM clause.
#[derive(Clone, Debug)]
pub(super) struct ScopeItem {
    pub(super) table: Option<Arc<str>>,
    pub(super) name: String,
    pub(super) ty: PgType,
    pub(super) column: common::Column,
    pub(super) field: FieldRef,
    /// Whether USING merged the column, which is then reachable only through its table's name.
    pub(super) merged: bool,
    /// On the nullable side of an outer join, a hidden column that is NULL where no row matched.
    pub(super) match_marker: Option<common::Column>,
    /// Whether this is the only column of a function in FROM, which the function's alias also
    /// names.
    pub(super) is_function_value: bool,
    /// Whether `*` leaves the column out.
    pub(super) is_system: bool,
    /// The primary key of the column's table, which decides its value. Empty if it is not in scope.
    pub(super) key: Arc<[common::Column]>,
}

impl ScopeItem {
    pub(super) fn all(relation: &Relation, table: Option<&str>) -> Vec<Self> {
        let table = table.map(Arc::from);
        let fields = relation.plan.schema().iter().zip(&relation.columns);
        let item =
            |((qualifier, field), column): ((_, &FieldRef), &skein_base::types::Column)| Self {
                table: table.clone(),
                name: column.name.clone(),
                ty: column.ty,
                column: common::Column::from((qualifier, field)),
                field: Arc::clone(field),
                merged: false,
                match_marker: None,
                is_function_value: false,
                is_system: false,
                key: Arc::default(),
            };
        fields.map(item).collect()
    }

    /// A column that no name reaches.
    pub(super) fn hidden(field: impl Into<FieldRef>) -> Self {
        let field = field.into();
        Self {
            table: None,
            name: field.name().clone(),
            ty: PgType::of(&field),
            column: common::Column::new_unqualified(field.name()),
            field,
            merged: true,
            match_marker: None,
            is_function_value: false,
            is_system: false,
            key: Arc::default(),
        }
    }

    pub(super) fn value(&self) -> Typed {
        Typed { expr: Expr::Column(self.column.clone()), ty: self.ty }
    }

    fn outer_value(&self) -> Typed {
        let expr = Expr::OuterReferenceColumn(Arc::clone(&self.field), self.column.clone());
        Typed { expr, ty: self.ty }
    }

    fn is_in(&self, table: Option<&str>) -> bool {
        if table.is_some() { self.table.as_deref() == table } else { !self.merged }
    }
}

#[derive(Debug, Default)]
pub(super) struct Scope<'a> {
    pub(super) items: Vec<ScopeItem>,
    pub(super) windows: &'a [ast::NamedWindowDefinition],
    /// The scope of the enclosing query.
    pub(super) outer: Option<&'a Scope<'a>>,
    /// This query's aggregates that are written in its subqueries, each with its column. `None` in a
    /// clause that allows no aggregate.
    pub(super) aggregates: Option<RefCell<Vec<(Expr, common::Column)>>>,
}

impl Scope<'_> {
    pub(super) fn of_row(schema: &Schema) -> Self {
        let item =
            |field: &FieldRef| ScopeItem { merged: false, ..ScopeItem::hidden(field.clone()) };
        Self { items: schema.fields().iter().map(item).collect(), ..Self::default() }
    }

    /// The aggregates that subqueries have handed to this query, each with its column.
    pub(super) fn hoisted_aggregates(&self) -> Vec<(Expr, common::Column)> {
        self.aggregates.as_ref().map(|all| all.borrow().clone()).unwrap_or_default()
    }

    pub(super) fn item_of(&self, column: &common::Column) -> Option<&ScopeItem> {
        self.items.iter().find(|item| item.column == *column)
    }
}

impl ExprSchema for Scope<'_> {
    fn field_from_column(&self, column: &common::Column) -> common::Result<&FieldRef> {
        let item = self.item_of(column);
        Ok(&item.ok_or_else(|| error!(InternalError, "{column} is out of scope"))?.field)
    }
}

/// The one item that `name` or `table.name` means.
pub(super) fn find<'a>(
    items: &'a [ScopeItem],
    table: Option<&str>,
    name: &str,
) -> Result<Option<&'a ScopeItem>> {
    let mut found = items.iter().filter(|item| item.name == name && item.is_in(table));
    match (found.next(), found.next()) {
        (Some(_), Some(_)) => bail!(AmbiguousColumn, "column reference \"{name}\" is ambiguous"),
        (item, _) => Ok(item),
    }
}

impl<'a> Binder<'a> {
    /// The scope of a query nested in the current one.
    pub(super) fn scope_of(&self, items: Vec<ScopeItem>) -> Scope<'a> {
        Scope { items, outer: self.scope, ..Scope::default() }
    }

    /// Each scope from the innermost out, with the way to refer to its items from here.
    fn scopes(&self) -> impl Iterator<Item = (&'a [ScopeItem], fn(&ScopeItem) -> Typed)> {
        std::iter::successors(self.scope, |scope| scope.outer).enumerate().map(|(level, scope)| {
            let value: fn(&ScopeItem) -> Typed =
                if level == 0 { ScopeItem::value } else { ScopeItem::outer_value };
            (scope.items.as_slice(), value)
        })
    }

    pub(super) fn column(&self, parts: &[String]) -> Result<Typed> {
        let (table, name) = match parts {
            [name] => (None, name),
            [.., table, name] => (Some(table.as_str()), name),
            [] => bail!(SyntaxError, "a column needs a name"),
        };
        for (items, value) in self.scopes() {
            if let Some(item) = find(items, table, name)? {
                return Ok(value(item));
            }
            if table.is_some() && items.iter().any(|item| item.is_in(table)) {
                return Err(undefined_column(name, &parts.join(".")));
            }
        }
        if let Some(table) = table.filter(|table| *table != self.function) {
            return Err(missing_table(table));
        }
        let names_table = |items: &[ScopeItem]| items.iter().any(|item| item.is_in(Some(name)));
        if table.is_none() && self.scopes().any(|(items, _)| names_table(items)) {
            return self.whole_row(name);
        }
        match self.arguments.into_iter().flatten().find(|(argument, _)| argument == name) {
            Some((_, value)) => self.duplicate(value),
            None => Err(undefined_column(name, &format!("\"{name}\""))),
        }
    }

    /// A table's name used as a value: the whole row, or NULL where an outer join found no match.
    pub(super) fn whole_row(&self, table: &str) -> Result<Typed> {
        let mut fields = self.wildcard(Some(table))?;
        let item = self.scopes().flat_map(|(items, _)| items).find(|item| item.is_in(Some(table)));
        if item.is_some_and(|item| item.is_function_value) {
            return Ok(fields.remove(0).1);
        }
        let row = functions::row(fields);
        let marker = item.and_then(|item| item.match_marker.as_ref()).and_then(|marker| {
            let is_marker = |item: &&ScopeItem| item.column == *marker;
            self.scopes().find_map(|(items, value)| items.iter().find(is_marker).map(value))
        });
        Ok(match marker {
            Some(matched) => {
                Typed { expr: nodes::case(vec![(matched.expr, row.expr)], None), ..row }
            }
            None => row,
        })
    }

    /// What `*` or `table.*` stands for.
    pub(super) fn wildcard(&self, table: Option<&str>) -> Result<Vec<(String, Typed)>> {
        for (items, value) in self.scopes() {
            let found = items.iter().filter(|item| item.is_in(table) && !item.is_system);
            let found: Vec<_> = found.map(|item| (item.name.clone(), value(item))).collect();
            if table.is_none() || !found.is_empty() {
                self.context.charge(found.len())?;
                return Ok(found);
            }
        }
        Err(missing_table(table.unwrap_or("*")))
    }

    /// The Arrow type of a value. For a record it has the fields, which `PgType::Record` lacks.
    pub(super) fn data_type(&self, value: &Typed) -> Result<DataType> {
        match (value.ty, self.scope) {
            (ty, Some(scope)) if ty.has_records() => Ok(value.expr.get_type(scope)?),
            (ty, None) if ty.has_records() => Ok(value.expr.get_type(&Scope::default())?),
            (ty, _) => Ok(ty.data_type()),
        }
    }

    /// Rewrites a value of this query as a subquery refers to it, with outer references.
    pub(super) fn as_outer(&self, mut value: Typed) -> Result<Typed> {
        nodes::replace(&mut value.expr, &mut |expr| {
            let Expr::Column(column) = expr else { return Ok(None) };
            Ok(self.scope.and_then(|scope| scope.item_of(column)).map(|i| i.outer_value().expr))
        })?;
        Ok(value)
    }

    /// The inverse of [`Self::as_outer`].
    pub(super) fn as_local(&self, mut expr: Expr) -> Result<Expr> {
        nodes::replace(&mut expr, &mut |expr| {
            let Expr::OuterReferenceColumn(_, column) = expr else { return Ok(None) };
            let Some(scope) = self.scope else { return Ok(None) };
            let aggregate = || scope.hoisted_aggregates().into_iter().find(|(_, c)| c == column);
            let item = scope.item_of(column).map(|item| item.value().expr);
            Ok(item.or_else(|| aggregate().map(|(call, _)| call)))
        })?;
        Ok(expr)
    }

    /// A copy of a value, for a place that must see the same value as the original does.
    pub(super) fn duplicate(&self, value: &Typed) -> Result<Typed> {
        if value.expr.is_volatile() {
            bail!(FeatureNotSupported, "compute this volatile expression in a subquery first");
        }
        self.context.charge_copy(&value.expr)?;
        Ok(value.clone())
    }
}

fn undefined_column(name: &str, shown: &str) -> skein_base::error::Error {
    match super::referenced_names::SYSTEM_COLUMNS.contains(&name) {
        true => error!(FeatureNotSupported, "the system column {name} is not supported here"),
        false => error!(UndefinedColumn, "column {shown} does not exist"),
    }
}

fn missing_table(table: &str) -> skein_base::error::Error {
    error!(UndefinedTable, "missing FROM-clause entry for table \"{table}\"")
}
