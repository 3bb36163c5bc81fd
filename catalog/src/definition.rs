//! What DDL makes: schemas, roles, tables, views and functions.
//!
//! These types go into the log as they are; `tests/catalog/format.rs` pins their stored form.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use chrono::{Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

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

/// A name within its namespace. Tables and views share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectName {
    Role(String),
    Schema(String),
    Relation(Name),
    Function(Name),
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Role(role) => write!(f, "role \"{role}\""),
            Self::Schema(schema) => write!(f, "schema \"{schema}\""),
            Self::Relation(relation) => write!(f, "relation \"{}\"", relation.name),
            Self::Function(function) => write!(f, "function \"{}\"", function.name),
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
    Function(Arc<FunctionDef>),
}

impl Definition {
    pub fn name(&self) -> ObjectName {
        match self {
            Self::Role(role) => ObjectName::Role(role.name.clone()),
            Self::Schema(schema) => ObjectName::Schema(schema.name.clone()),
            Self::Table(table) => ObjectName::Relation(table.name.clone()),
            Self::View(view) => ObjectName::Relation(view.name.clone()),
            Self::Function(function) => ObjectName::Function(function.name.clone()),
        }
    }

    /// The schema that holds the object.
    pub fn schema(&self) -> Option<&str> {
        match self {
            Self::Role(_) | Self::Schema(_) => None,
            Self::Table(table) => Some(&table.name.schema),
            Self::View(view) => Some(&view.name.schema),
            Self::Function(function) => Some(&function.name.schema),
        }
    }

    /// The relations and functions that the object reads.
    pub fn depends_on(&self) -> &[ObjectName] {
        match self {
            Self::View(view) => &view.depends_on,
            Self::Function(function) => &function.depends_on,
            _ => &[],
        }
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
            Self::Function(function) => Some(&function.owner),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoleDef {
    pub name: String,
    pub login: bool,
    pub superuser: bool,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewDef {
    pub name: Name,
    pub owner: String,
    /// Whether the states of the view's aggregates are kept in the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub materialized: bool,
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
}

/// A table's identity. It is never reused, even for a table that is dropped and made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub Uuid);

/// A column's identity within its table, which is also its Parquet field id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDef {
    pub id: TableId,
    pub name: Name,
    pub owner: String,
    pub columns: Vec<ColumnDef>,
    /// The highest id that a column has had. Segments keep dropped columns, so ids are not reused.
    pub last_column: ColumnId,
    /// The time column whose UTC day is a row's partition.
    pub partition_by: Option<ColumnId>,
    /// The cluster key. In a segment, the rows of a key group lie together, earliest group first.
    pub cluster_by: Vec<ColumnId>,
    /// Row order within a key group or, without a cluster key, a segment: ascending, NULLs last.
    pub order_by: Vec<ColumnId>,
    /// The primary key's columns, if there is one. They are NOT NULL and include `partition_by`.
    pub primary_key: Vec<ColumnId>,
    /// The name that the key was given, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_name: Option<String>,
    pub on_conflict: OnConflict,
    pub checks: Vec<Check>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// In a view's [archive](ViewDef::archive), the table whose expired days it sums up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive_of: Option<TableId>,
}

impl TableDef {
    /// A table with a fresh id and, as yet, no columns.
    pub fn new(name: Name, owner: impl Into<String>) -> Self {
        Self {
            id: TableId(Uuid::now_v7()),
            name,
            owner: owner.into(),
            columns: Vec::new(),
            last_column: ColumnId(0),
            partition_by: None,
            cluster_by: Vec::new(),
            order_by: Vec::new(),
            primary_key: Vec::new(),
            key_name: None,
            on_conflict: OnConflict::Error,
            checks: Vec::new(),
            retention: None,
            archive_of: None,
        }
    }

    /// Adds a nullable column under a fresh id.
    pub fn add_column(
        &mut self,
        name: impl Into<String>,
        column_type: ColumnType,
    ) -> &mut ColumnDef {
        self.last_column.0 += 1;
        self.columns.push_mut(ColumnDef {
            id: self.last_column,
            name: name.into(),
            column_type,
            not_null: false,
            default: None,
            generated: None,
            is_guessed: false,
        })
    }

    /// What the primary key's constraint is called.
    pub fn key_constraint(&self) -> String {
        self.key_name.clone().unwrap_or_else(|| format!("{}_pkey", self.name.name))
    }

    /// Whether all rows that were valid under `other` are, as they are stored, valid under this
    /// definition.
    pub fn admits_rows_of(&self, other: &Self) -> bool {
        let admits = |column: &ColumnDef| match other.position(column.id) {
            Some(position) => other.columns[position].not_null || !column.not_null,
            None => !column.not_null && column.default.is_none() && column.generated.is_none(),
        };
        self == other
            || ((&self.cluster_by, &self.order_by) == (&other.cluster_by, &other.order_by)
                && (self.primary_key.is_empty() || self.primary_key == other.primary_key)
                && self.checks.iter().all(|check| other.checks.contains(check))
                && self.columns.iter().all(admits))
    }

    /// Whether segments that are merged under `later` can still be read under this definition.
    pub(crate) fn can_read_merges_of(&self, later: &Self) -> bool {
        (&self.cluster_by, &self.order_by) == (&later.cluster_by, &later.order_by)
            && self.columns.iter().all(|column| later.position(column.id).is_some())
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDef> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The column's index in `columns`.
    pub fn position(&self, id: ColumnId) -> Option<usize> {
        self.columns.iter().position(|column| column.id == id)
    }
}

/// How long a partitioned table keeps a day after that day has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub months: u32,
    pub days: u32,
    /// No day is dropped until the period is set again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

impl Retention {
    pub fn new(months: u32, days: u32) -> Self {
        Self { months, days, paused: false }
    }

    /// The oldest day that is kept, or `None` if all are.
    pub fn first_day_kept(self, today: NaiveDate) -> Option<NaiveDate> {
        let day = today.checked_sub_months(Months::new(self.months)).filter(|_| !self.paused)?;
        day.checked_sub_days(Days::new(self.days.into()))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.months, self.days) {
            (0, days) => write!(f, "{days} days"),
            (months, 0) => write!(f, "{months} months"),
            (months, days) => write!(f, "{months} months {days} days"),
        }
    }
}

/// A condition that must not be false for any row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub sql: String,
}

/// What a row does when its primary key is already present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    Error,
    Replace,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub id: ColumnId,
    pub name: String,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    pub not_null: bool,
    /// SQL for the value of a row that gives none. It may read the row's other columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// SQL for a stored generated column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// Whether a load chose the type. Nobody then asked for later values to be rounded to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guessed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Smallint,
    Integer,
    Bigint,
    Real,
    Double,
    Numeric {
        precision: u8,
        scale: i8,
    },
    /// `numeric` without a precision, stored as text, since no Parquet decimal holds every value.
    UnconstrainedNumeric,
    Text,
    Varchar {
        length: Option<u32>,
    },
    /// `character(n)`, stored without its padding.
    Char {
        length: Option<u32>,
    },
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Json,
    Jsonb,
    Uuid,
    Array(Box<ColumnType>),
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
