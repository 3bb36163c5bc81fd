//! A system table as `sql/system/` declares it. The `system` module supplies its rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::Name;
use skein_planner::parser;

pub(crate) struct SystemTable {
    pub name: Name,
    /// PostgreSQL's oid for the table, if clients hard-code it.
    pub oid: Option<u32>,
    pub columns: Vec<Column>,
    /// The text of each column's value in a row that does not supply one. `None` is NULL.
    pub(crate) defaults: Vec<Option<String>>,
    pub schema: SchemaRef,
}

impl SystemTable {
    pub(crate) fn from_declaration(name: Name, create: &ast::CreateTable) -> Result<Self> {
        let (mut columns, mut defaults) = (Vec::new(), Vec::new());
        for column in &create.columns {
            let ty = parser::pg_type(&column.data_type)?;
            columns.push(Column { name: parser::identifier(&column.name), ty });
            defaults.push(match column.options.first().map(|first| &first.option) {
                Some(ast::ColumnOption::Default(value)) => constant(value),
                _ if ty == PgType::Bool => Some("false".into()),
                _ if ty.is_number() || ty == PgType::Oid || ty.is_object_name() => Some("0".into()),
                _ => None,
            });
        }
        let oid = match &create.table_options {
            ast::CreateTableOptions::With(options) => {
                options.iter().find_map(|option| match option {
                    ast::SqlOption::KeyValue { value, .. } => constant(value)?.parse().ok(),
                    _ => None,
                })
            }
            _ => None,
        };
        let fields = columns.iter().map(|column| column.ty.field(&column.name)).collect_vec();
        Ok(Self { name, oid, columns, defaults, schema: Arc::new(Schema::new(fields)) })
    }
}

fn constant(value: &ast::Expr) -> Option<String> {
    match value {
        ast::Expr::Value(literal) if literal.value == ast::Value::Null => None,
        _ => Some(value.to_string().trim_matches('\'').to_owned()),
    }
}
