//! Row-level security, which is part of a table's definition.

use serde::{Deserialize, Serialize};

use crate::{ObjectName, Privilege, Renamed};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowSecurity {
    pub is_enabled: bool,
    /// Whether the table's owner is subject to it too.
    pub is_forced: bool,
    pub policies: Vec<Policy>,
}

impl RowSecurity {
    pub(crate) fn is_unused(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    /// A row must pass one permissive policy, and every other one.
    pub is_permissive: bool,
    /// `None` stands for `ALL`.
    pub command: Option<Privilege>,
    pub roles: Vec<String>,
    /// The SQL of `USING` and of `WITH CHECK`.
    pub using: Option<String>,
    pub check: Option<String>,
    /// The schemas in which its unqualified names are sought.
    pub search_path: Vec<String>,
    /// The time zone for its timestamp literals that name none.
    pub time_zone: String,
    /// The other relations and the functions that it reads.
    pub depends_on: Vec<ObjectName>,
    /// Those of them that have been renamed since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<Renamed>,
}
