//! Indexes, which are part of their table's definition and have no files of their own.

use serde::{Deserialize, Serialize};

use crate::ColumnId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// Its name in the table's schema.
    pub name: String,
    /// The access method that was asked for.
    pub method: String,
    pub keys: Vec<IndexKey>,
    /// A unique index has only columns as keys, and no predicate.
    pub is_unique: bool,
    /// `NULLS NOT DISTINCT`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nulls_are_equal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constraint: Option<Constraint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<ColumnId>,
    /// The SQL of a partial index's `WHERE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicate: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexKey {
    pub value: IndexValue,
    /// What follows the value in SQL, such as `DESC`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub options: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexValue {
    Column(ColumnId),
    Expression(String),
}

/// The kind of constraint that an index stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constraint {
    PrimaryKey,
    Unique,
}

impl Index {
    pub fn of_constraint(name: String, constraint: Constraint, columns: &[ColumnId]) -> Self {
        let key = |id: &ColumnId| IndexKey { value: IndexValue::Column(*id), options: "".into() };
        Self {
            name,
            method: "btree".into(),
            keys: columns.iter().map(key).collect(),
            is_unique: true,
            nulls_are_equal: false,
            constraint: Some(constraint),
            include: Vec::new(),
            predicate: None,
        }
    }

    /// Those of its keys that are plain columns.
    pub fn columns(&self) -> Vec<ColumnId> {
        let column = |key: &IndexKey| match key.value {
            IndexValue::Column(id) => Some(id),
            IndexValue::Expression(_) => None,
        };
        self.keys.iter().filter_map(column).collect()
    }

    /// Puts other columns in the place of its own.
    pub fn map_columns(&mut self, map: impl Fn(ColumnId) -> ColumnId) {
        for key in &mut self.keys {
            if let IndexValue::Column(id) = &mut key.value {
                *id = map(*id);
            }
        }
        self.include.iter_mut().for_each(|id| *id = map(*id));
    }

    /// The SQL of its keys that are expressions, and of its predicate.
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut String> {
        let keys = self.keys.iter_mut().filter_map(|key| match &mut key.value {
            IndexValue::Expression(sql) => Some(sql),
            IndexValue::Column(_) => None,
        });
        keys.chain(&mut self.predicate)
    }

    /// Whether rows that satisfy this unique index satisfy the `other` too.
    pub fn implies(&self, other: &Self) -> bool {
        let theirs = other.columns();
        self.is_unique
            && self.nulls_are_equal >= other.nulls_are_equal
            && self.columns().iter().all(|column| theirs.contains(column))
    }
}
