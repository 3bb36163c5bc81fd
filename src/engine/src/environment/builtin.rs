//! The built-in schemas. Their SQL is embedded in the program and never stored, so that an upgrade
//! can add to them and replace what they hold.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_catalog::{FunctionDef, Name, ObjectName, ViewDef};
use skein_planner::parser::{self, Command, CommentTarget, ObjectKind, Statement, StatementKind};

use super::SystemTable;
use super::namespace::{Relation, SUPERUSER};
use super::parsed::view_query_text;

/// The built-in schemas, with their oids and comments.
pub(crate) const SCHEMAS: [(&str, u32, &str); 4] = [
    ("pg_catalog", 11, "PostgreSQL's system catalog"),
    ("information_schema", 12, "The SQL standard's views of the catalog"),
    ("skein", 13, "Partitions, segments, loads and the cache"),
    ("analytics", 14, "Named queries: each a view over all time and a function of a range"),
];

pub(crate) fn has_schema(schema: &str) -> bool {
    SCHEMAS.iter().any(|(name, ..)| *name == schema)
}

pub(crate) static BUILTINS: LazyLock<Builtins> =
    LazyLock::new(|| Builtins::parse().expect("the embedded SQL is valid"));

/// The tables, views, functions and comments of the built-in schemas.
#[derive(Default)]
pub(crate) struct Builtins {
    pub tables: BTreeMap<Name, SystemTable>,
    pub(crate) views: BTreeMap<Name, Arc<ViewDef>>,
    pub(crate) functions: BTreeMap<Name, Arc<FunctionDef>>,
    comments: BTreeMap<(ObjectName, Option<String>), String>,
}

impl Builtins {
    fn parse() -> Result<Self> {
        let mut builtins = Self::default();
        for (schema, sql) in skein_sql::SCRIPTS {
            for statement in parser::parse(sql)? {
                builtins.add(schema, &statement)?;
            }
        }
        Ok(builtins)
    }

    fn add(&mut self, schema: &str, statement: &Statement) -> Result<()> {
        let named = |parts: &[String]| Name::new(schema, parts.last().map_or("", String::as_str));
        let (owner, search_path) = (SUPERUSER.into(), vec![schema.into(), "public".into()]);
        match (&statement.kind, statement.sql()) {
            (_, Some(ast::Statement::CreateTable(create))) => {
                let name = named(&parser::qualified_name(&create.name)?);
                self.tables.insert(name.clone(), SystemTable::from_declaration(name, create)?);
            }
            (_, Some(ast::Statement::CreateView(create))) => {
                let name = named(&parser::qualified_name(&create.name)?);
                let view = ViewDef {
                    name: name.clone(),
                    owner,
                    materialized: false,
                    security_invoker: false,
                    archive: None,
                    sql: view_query_text(&statement.text)?.into(),
                    columns: create.columns.iter().map(|c| parser::identifier(&c.name)).collect(),
                    query_columns: Vec::new(),
                    time_zone: None,
                    search_path,
                    depends_on: Vec::new(),
                    renamed: Vec::new(),
                };
                self.views.insert(name, view.into());
            }
            (StatementKind::CreateFunction(definition), _) => {
                let name = named(&parser::qualified_name(&definition.name)?);
                let (sql, (depends_on, renamed, is_late_bound)) =
                    (statement.text.clone(), Default::default());
                let function = FunctionDef {
                    name,
                    owner,
                    sql,
                    search_path,
                    depends_on,
                    renamed,
                    is_late_bound,
                };
                self.functions.insert(function.name.clone(), function.into());
            }
            (StatementKind::Command(Command::Comment { target, name, text: Some(text) }), _) => {
                let key = match (target, name.split_last()) {
                    (CommentTarget::Column, Some((column, relation))) => {
                        (ObjectName::Relation(named(relation)), Some(column.clone()))
                    }
                    (CommentTarget::Object(ObjectKind::Function), _) => {
                        (ObjectName::Function(named(name)), None)
                    }
                    _ => (ObjectName::Relation(named(name)), None),
                };
                self.comments.insert(key, text.clone());
            }
            _ => bail!(InternalError, "a built-in file cannot hold {}", statement.text),
        }
        Ok(())
    }

    pub(crate) fn relation(&'static self, name: &Name) -> Option<Relation> {
        match self.tables.get(name) {
            Some(table) => Some(Relation::System(table)),
            None => self.views.get(name).cloned().map(Relation::View),
        }
    }

    pub(crate) fn comment(&self, on: &ObjectName, column: Option<&str>) -> Option<&str> {
        if let ObjectName::Schema(schema) = on {
            return SCHEMAS.iter().find(|(name, ..)| name == schema).map(|(.., comment)| *comment);
        }
        self.comments.get(&(on.clone(), column.map(String::from))).map(String::as_str)
    }
}
