//! From names to what they stand for: tables, views, SQL functions and system tables.
//!
//! [`crate::postgres`] gives a statement its meaning and asks this layer about each name that it
//! meets. Views and functions are inlined, so what goes on to the splice is one plan over plain
//! scans. Rights are checked as names are resolved, and nothing is planned ahead: every execution
//! resolves its names again, in an [`Environment`] that holds one snapshot.

mod alteration;
mod completer;
mod environment;
mod inline;
mod meaning;
mod modification;
mod namespace;
mod parsed;
mod resolver;
mod rights;
pub(crate) mod shipped;
mod table_def;

pub(crate) use alteration::alter_table;
pub(crate) use completer::{Nulls, RowCompleter};
pub(crate) use environment::{Connection, Environment, Services};
pub(crate) use inline::check_function;
pub(crate) use meaning::Meaning;
pub(crate) use modification::{Deed, Effect, Modification, place_of};
pub(crate) use namespace::{DATABASE, Relation, SUPERUSER};
pub(crate) use parsed::{function_definition, view_query_text};
pub(crate) use resolver::Reads;
pub(crate) use rights::{EVERYONE, PREDEFINED_ROLES, PRIVILEGES, Rights, privilege_named};
pub(crate) use table_def::{column_type, define_table, define_table_as};
