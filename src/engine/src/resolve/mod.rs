//! From names to what they stand for: tables, views, SQL functions and system tables.
//!
//! [`skein_planner::binder`] gives a statement its meaning and asks this layer about each name that it
//! meets. Views and functions are inlined, so what goes on to the splice is one plan over plain
//! scans. Rights are checked as names are resolved, and nothing is planned ahead: every execution
//! resolves its names again, in an `Environment` that holds one snapshot.

mod alteration;
mod bind;
mod inline;
mod meaning;
mod modification;
mod read_file;
mod resolver;
mod row_builder;
mod table_def;

pub use alteration::alter_table;
pub(crate) use bind::describe_view;
pub use inline::check_function;
pub use meaning::Meaning;
pub use modification::{Deed, Effect, Modification, place_of};
pub use read_file::scan_files;
pub use resolver::Reads;
pub use row_builder::{Nulls, RowBuilder};
pub use table_def::{column_type, define_table, define_table_as};
