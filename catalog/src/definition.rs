//! What DDL makes: schemas, roles, tables, views, sequences and functions.
//!
//! These types go into the log as they are; `tests/catalog/format.rs` pins their stored form.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::lease::LeaseId;
use crate::{SequenceDef, TableDef};

/// A schema-qualified name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// A name within its namespace. Tables, views and sequences share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectName {
    Role(String),
    Schema(String),
    Relation(Name),
    Function(Name),
    /// No object, but the holder of the grants that a role's new objects start with.
    Defaults(Box<Defaults>),
}

/// What `ALTER DEFAULT PRIVILEGES` applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Defaults {
    pub creator: String,
    /// `None` stands for every schema.
    pub schema: Option<String>,
    pub kind: DefaultsKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefaultsKind {
    Tables,
    Sequences,
    Schemas,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Role(role) => write!(f, "role \"{role}\""),
            Self::Schema(schema) => write!(f, "schema \"{schema}\""),
            Self::Relation(relation) => write!(f, "relation \"{}\"", relation.name),
            Self::Function(function) => write!(f, "function \"{}\"", function.name),
            Self::Defaults(defaults) => write!(f, "default privileges of \"{}\"", defaults.creator),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Role(Arc<RoleDef>),
    Schema(Arc<SchemaDef>),
    Table(Arc<TableDef>),
    View(Arc<ViewDef>),
    Sequence(Arc<SequenceDef>),
    Function(Arc<FunctionDef>),
}

impl Definition {
    pub fn name(&self) -> ObjectName {
        match self {
            Self::Role(role) => ObjectName::Role(role.name.clone()),
            Self::Schema(schema) => ObjectName::Schema(schema.name.clone()),
            Self::Table(table) => ObjectName::Relation(table.name.clone()),
            Self::View(view) => ObjectName::Relation(view.name.clone()),
            Self::Sequence(sequence) => ObjectName::Relation(sequence.name.clone()),
            Self::Function(function) => ObjectName::Function(function.name.clone()),
        }
    }

    /// The schema that holds the object.
    pub fn schema(&self) -> Option<&str> {
        match self {
            Self::Role(_) | Self::Schema(_) => None,
            Self::Table(table) => Some(&table.name.schema),
            Self::View(view) => Some(&view.name.schema),
            Self::Sequence(sequence) => Some(&sequence.name.schema),
            Self::Function(function) => Some(&function.name.schema),
        }
    }

    /// Whether this is a connection's temporary schema, or lies in one.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Schema(schema) => is_temporary_schema(&schema.name),
            other => other.schema().is_some_and(is_temporary_schema),
        }
    }

    /// The relations and functions that the object reads.
    pub fn depends_on(&self) -> &[ObjectName] {
        match self {
            Self::Table(table) => &table.depends_on,
            Self::View(view) => &view.depends_on,
            Self::Function(function) => &function.depends_on,
            _ => &[],
        }
    }

    /// This object, once a relation that it depends on has another name. Its SQL stays as it was
    /// written, so a rename conflicts with no other change to what depends on the relation.
    pub fn following(&self, old: &ObjectName, new: &ObjectName) -> Self {
        let follow = |depends_on: &mut Vec<ObjectName>, renamed: &mut Vec<Renamed>| {
            let Some(name) = depends_on.iter_mut().find(|name| *name == old) else { return };
            *name = new.clone();
            match renamed.iter_mut().find(|own| own.now == *old) {
                Some(again) => again.now = new.clone(),
                None => renamed.push(Renamed { written: old.clone(), now: new.clone() }),
            }
            renamed.retain(|own| own.written != own.now);
        };
        let mut changed = self.clone();
        match &mut changed {
            Self::View(view) => {
                let view = Arc::make_mut(view);
                follow(&mut view.depends_on, &mut view.renamed);
            }
            Self::Function(function) => {
                let function = Arc::make_mut(function);
                follow(&mut function.depends_on, &mut function.renamed);
            }
            Self::Table(table) => {
                let table = Arc::make_mut(table);
                follow(&mut table.depends_on, &mut Vec::new());
                let policies = table.row_security.policies.iter_mut();
                policies.for_each(|policy| follow(&mut policy.depends_on, &mut policy.renamed));
            }
            _ => {}
        }
        changed
    }

    /// The table that holds the object's rows: itself, or a view's archive.
    pub fn stored_table(&self) -> Option<&Arc<TableDef>> {
        match self {
            Self::Table(table) => Some(table),
            Self::View(view) => view.archive.as_ref(),
            _ => None,
        }
    }

    /// This object with a change to its [stored table](Self::stored_table), if it has one.
    pub fn with_table(&self, change: impl FnOnce(&mut TableDef)) -> Self {
        let mut changed = self.clone();
        let table = match &mut changed {
            Self::Table(table) => Some(table),
            Self::View(view) => Arc::make_mut(view).archive.as_mut(),
            _ => None,
        };
        table.map(Arc::make_mut).map(change);
        changed
    }

    /// This object in the hands of another role.
    pub fn with_owner(&self, owner: &str) -> Self {
        let mut changed = self.with_table(|table| table.owner = owner.into());
        match &mut changed {
            Self::Role(_) | Self::Table(_) => {}
            Self::Schema(schema) => Arc::make_mut(schema).owner = owner.into(),
            Self::View(view) => Arc::make_mut(view).owner = owner.into(),
            Self::Sequence(sequence) => Arc::make_mut(sequence).owner = owner.into(),
            Self::Function(function) => Arc::make_mut(function).owner = owner.into(),
        }
        changed
    }

    /// The role that owns the object.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Role(_) => None,
            Self::Schema(schema) => Some(&schema.owner),
            Self::Table(table) => Some(&table.owner),
            Self::View(view) => Some(&view.owner),
            Self::Sequence(sequence) => Some(&sequence.owner),
            Self::Function(function) => Some(&function.owner),
        }
    }
}

/// An object's name when some stored SQL was written, and its name today.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renamed {
    pub written: ObjectName,
    pub now: ObjectName,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoleDef {
    pub name: String,
    pub login: bool,
    pub superuser: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bypasses_policies: bool,
    /// A SCRAM verifier, never the password itself.
    pub verifier: Option<String>,
    /// The roles whose rights this one also has.
    pub member_of: Vec<String>,
    /// The settings that the role's sessions start with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl RoleDef {
    /// A role with no rights, which cannot log in.
    pub fn new(name: impl Into<String>) -> Self {
        let (member_of, settings) = Default::default();
        Self {
            name: name.into(),
            login: false,
            superuser: false,
            bypasses_policies: false,
            verifier: None,
            member_of,
            settings,
        }
    }
}

/// Keeps the verifier out of logs.
impl fmt::Debug for RoleDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoleDef").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaDef {
    pub name: String,
    pub owner: String,
    /// In a temporary schema, the lease of the process that has its connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease: Option<LeaseId>,
}

impl SchemaDef {
    pub fn new(name: impl Into<String>, owner: impl Into<String>) -> Self {
        Self { name: name.into(), owner: owner.into(), lease: None }
    }
}

/// How the name of each connection's temporary schema begins.
pub const TEMPORARY_PREFIX: &str = "pg_temp_";

pub fn is_temporary_schema(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewDef {
    pub name: Name,
    pub owner: String,
    /// Whether the states of the view's aggregates are kept in the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub materialized: bool,
    /// Whether the query runs with its reader's rights, and not its owner's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub security_invoker: bool,
    /// The query.
    pub sql: String,
    /// The names of the view's columns.
    pub columns: Vec<String>,
    /// The query's own names for those columns, to find them again once a `*` expands to more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub query_columns: Vec<String>,
    /// The time zone for the query's timestamp literals that name none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The schemas in which the query's unqualified names are sought.
    pub search_path: Vec<String>,
    /// The relations and functions that the query reads.
    pub depends_on: Vec<ObjectName>,
    /// Those of them that have been renamed since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<Renamed>,
    /// In a materialized view with a retention period, the table that holds the groups of expired
    /// days. It has the view's name and owner, and comes and goes with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Arc<TableDef>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionDef {
    pub name: Name,
    pub owner: String,
    /// The `CREATE FUNCTION` statement.
    pub sql: String,
    /// The schemas in which the body's unqualified names are sought.
    pub search_path: Vec<String>,
    /// The relations and functions that the body reads.
    pub depends_on: Vec<ObjectName>,
    /// Those of them that have been renamed since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<Renamed>,
    /// Whether the body named objects that did not exist yet. Each call then resolves its names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late_bound: bool,
}

/// One right of one role. The role `public` stands for everyone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub role: String,
    pub privilege: Privilege,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    Truncate,
    Usage,
    Create,
    Execute,
}
