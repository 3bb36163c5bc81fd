//! Row values: constructors such as `(a, b)` and `ROW(t.*)`, and their fields.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions::core::get_field;
use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{
    self, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_functions as functions;

use super::{Binder, Typed};
use crate::parser::{ALL_FIELDS, qualified_name};

/// An item of a row constructor.
pub(super) enum RowItem<'a> {
    Value(&'a Sql),
    /// `table.*`, which stands for each of the table's columns.
    Columns(&'a ast::ObjectName),
}

impl<'a> From<&'a Sql> for RowItem<'a> {
    fn from(item: &'a Sql) -> Self {
        match item {
            Sql::QualifiedWildcard(table, _) => Self::Columns(table),
            value => Self::Value(value),
        }
    }
}

/// The items of `(a, b)` or `ROW(a, b)`, or `None` for any other expression.
pub(super) fn row_items(expr: &Sql) -> Option<Vec<RowItem<'_>>> {
    match expr {
        Sql::Tuple(items) => Some(items.iter().map(RowItem::from).collect()),
        Sql::Nested(inner) => row_items(inner),
        Sql::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
            if qualified_name(name).is_ok_and(|name| name == ["row"]) =>
        {
            let items = list.args.iter().map(|arg| match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(item)) => Some(item.into()),
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                    Some(RowItem::Columns(table))
                }
                _ => None,
            });
            items.collect()
        }
        _ => None,
    }
}

pub(super) fn is_row(expr: &Sql) -> bool {
    row_items(expr).is_some()
}

impl Binder<'_> {
    /// The fields of a row constructor, or `None` for any other expression.
    pub(super) fn row_fields(&self, expr: &Sql) -> Result<Option<Vec<Typed>>> {
        row_items(expr).map(|items| self.expand_row(items)).transpose()
    }

    pub(super) fn expand_row<'e>(
        &self,
        items: impl IntoIterator<Item = RowItem<'e>>,
    ) -> Result<Vec<Typed>> {
        let mut fields = Vec::new();
        for item in items {
            match item {
                RowItem::Value(value) => fields.push(self.expression(value)?),
                RowItem::Columns(table) => {
                    let columns =
                        self.wildcard(qualified_name(table)?.last().map(String::as_str))?;
                    fields.extend(columns.into_iter().map(|(_, value)| value));
                }
            }
        }
        Ok(fields)
    }

    pub(super) fn row(&self, fields: Vec<Typed>) -> Result<Typed> {
        let named = fields
            .into_iter()
            .zip(1..)
            .map(|(f, n)| Ok((format!("f{n}"), self.resolve_unknown(f)?)));
        Ok(functions::row(named.collect::<Result<_>>()?))
    }

    /// What `(record).*` stands for, or `None` for any other expression.
    pub(super) fn all_fields(&self, expr: &Sql) -> Result<Option<Vec<(String, Typed)>>> {
        let Sql::CompoundFieldAccess { root, access_chain } = expr else { return Ok(None) };
        if access_chain[..] != [ast::AccessExpr::Dot(Sql::Identifier(ALL_FIELDS.into()))] {
            return Ok(None);
        }
        self.fields(self.expression(root)?).map(Some)
    }

    pub(super) fn fields(&self, record: Typed) -> Result<Vec<(String, Typed)>> {
        let DataType::Struct(fields) = self.data_type(&record)? else {
            bail!(WrongObjectType, "type {} is not composite", record.ty);
        };
        let field = |name: &String| Ok((name.clone(), self.field(self.duplicate(&record)?, name)?));
        fields.iter().map(|own| field(own.name())).collect()
    }

    pub(super) fn field(&self, record: Typed, name: &str) -> Result<Typed> {
        let DataType::Struct(fields) = self.data_type(&record)? else {
            bail!(WrongObjectType, "column notation .{name} applied to type {}", record.ty);
        };
        let (_, field) = fields.find(name).ok_or_else(|| {
            error!(UndefinedColumn, "could not identify column \"{name}\" in record")
        })?;
        let expr = get_field().call(vec![record.expr, lit(ScalarValue::from(name))]);
        Ok(Typed { expr, ty: PgType::of(field) })
    }
}
