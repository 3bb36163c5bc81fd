//! A table's definition. It goes into the log as it is, like [other definitions](crate::Definition).

use std::borrow::Cow;
use std::fmt;

use chrono::{Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Constraint, Index, Name, ObjectName, RowSecurity};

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
    /// The primary key's columns, which are NOT NULL. A key that lacks `partition_by` is among
    /// `indexes` instead, since it must be checked across days.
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
    /// Every index but that of `primary_key`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    #[serde(default, skip_serializing_if = "RowSecurity::is_unused")]
    pub row_security: RowSecurity,
    /// The objects that its defaults and policies use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<ObjectName>,
    /// In a temporary table, what a commit does other than keep its rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_commit: Option<OnCommit>,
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
            indexes: Vec::new(),
            row_security: RowSecurity::default(),
            depends_on: Vec::new(),
            on_commit: None,
        }
    }

    /// Adds a nullable column under a fresh id.
    pub fn add_column(
        &mut self,
        name: impl Into<String>,
        column_type: ColumnType,
    ) -> &mut ColumnDef {
        self.last_column.0 += 1;
        self.columns.push_mut(ColumnDef::new(self.last_column, name, column_type))
    }

    /// What the primary key's constraint is called.
    pub fn key_constraint(&self) -> String {
        self.key_name.clone().unwrap_or_else(|| format!("{}_pkey", self.name.name))
    }

    /// The table's indexes, with the primary key's first.
    pub fn all_indexes(&self) -> impl Iterator<Item = Cow<'_, Index>> {
        let key = (!self.primary_key.is_empty()).then(|| {
            Index::of_constraint(self.key_constraint(), Constraint::PrimaryKey, &self.primary_key)
        });
        key.map(Cow::Owned).into_iter().chain(self.indexes.iter().map(Cow::Borrowed))
    }

    /// The unique indexes other than that of `primary_key`.
    pub fn unique_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.is_unique)
    }

    /// The columns that decide where a row is stored.
    pub fn layout(&self) -> [&[ColumnId]; 3] {
        [self.partition_by.as_slice(), &self.cluster_by, &self.order_by]
    }

    /// Whether all rows that were valid under `other` are, as they are stored, valid under this
    /// definition.
    pub fn admits_rows_of(&self, other: &Self) -> bool {
        let admits = |column: &ColumnDef| match other.position(column.id) {
            Some(position) => other.columns[position].not_null || !column.not_null,
            None => !column.not_null && column.default.is_none() && column.generated.is_none(),
        };
        self == other
            || (self.layout() == other.layout()
                && !self.replaces_column_of(other)
                && self.unique_indexes().all(|own| other.unique_indexes().any(|i| i.implies(own)))
                && (self.primary_key.is_empty() || self.primary_key == other.primary_key)
                && self.checks.iter().all(|check| other.checks.contains(check))
                && self.columns.iter().all(admits))
    }

    /// Whether a column of `other` has gone and another has come, as when a type is changed.
    pub fn replaces_column_of(&self, other: &Self) -> bool {
        let has_more = |a: &Self, b: &Self| a.columns.iter().any(|c| b.position(c.id).is_none());
        has_more(self, other) && has_more(other, self)
    }

    /// Whether segments that are merged under `later` can still be read under this definition.
    pub(crate) fn can_read_merges_of(&self, later: &Self) -> bool {
        self.layout() == later.layout()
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
    /// The places of a second to which a time or an interval is rounded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<u8>,
    /// Set in an identity column, whose `default` draws from its sequence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
}

impl ColumnDef {
    /// A nullable column with no default.
    pub fn new(id: ColumnId, name: impl Into<String>, column_type: ColumnType) -> Self {
        let (default, generated, precision, identity) = Default::default();
        let (name, not_null, is_guessed) = (name.into(), false, false);
        Self {
            id,
            name,
            column_type,
            not_null,
            default,
            generated,
            is_guessed,
            precision,
            identity,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    Always,
    ByDefault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnCommit {
    DeleteRows,
    Drop,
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
    /// Stored as text, since Parquet's own has only milliseconds.
    Interval,
    Json,
    Jsonb,
    Uuid,
    Inet,
    Cidr,
    Array(Box<ColumnType>),
}
