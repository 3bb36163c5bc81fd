//! PostgreSQL's meaning for a statement.

mod naming;
mod parser;
mod pending;

pub(crate) use naming::{identifier, pg_type, qualified_name};
pub(crate) use parser::*;
pub(crate) use pending::*;

use crate::pg_type::PgType;

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) ty: PgType,
}
