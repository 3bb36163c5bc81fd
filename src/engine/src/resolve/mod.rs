//! From names to what they stand for: tables, views, SQL functions and system tables.
//!
//! [`skein_planner::binder`] gives a statement its meaning and asks this layer about each name that it
//! meets. Views and functions are inlined, so what goes on to the splice is one plan over plain
//! scans. Rights are checked as names are resolved, and nothing is planned ahead: every execution
//! resolves its names again, in an [`Environment`] that holds one snapshot.

mod alteration;
mod environment;
mod inline;
mod meaning;
mod modification;
mod namespace;
mod parsed;
mod read_file;
mod resolver;
mod rights;
mod row_builder;
pub mod shipped;
mod table_def;

pub use alteration::alter_table;
pub use environment::{Connection, Environment, Services};
pub use inline::check_function;
pub use meaning::Meaning;
pub use modification::{Deed, Effect, Modification, place_of};
pub use namespace::{DATABASE, Relation, SUPERUSER};
pub use parsed::{function_definition, view_query_text};
pub use read_file::scan_files;
pub use resolver::Reads;
pub use rights::{EVERYONE, PREDEFINED_ROLES, PRIVILEGES, Rights, privilege_named};
pub use row_builder::{Nulls, RowBuilder};
pub use table_def::{column_type, define_table, define_table_as};
