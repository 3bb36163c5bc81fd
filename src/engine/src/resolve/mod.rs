//! Name resolution: binds statements to the tables, views and functions of an environment.
//!
//! [`skein_planner::binder`] builds a statement's plan and asks this layer about each name that it
//! meets. Views and functions are inlined, so the splice receives one plan over plain scans. Rights
//! are checked as names are resolved, and no plan is cached: every execution resolves its names
//! again, in an [`Environment`](crate::environment::Environment) that holds one snapshot.
//!
//! What else needs a binder and a table's definition is here too: `table_def` and `alteration` turn
//! DDL into definitions, `modification` binds the statements that change rows, and `row_builder`
//! computes defaults and checks constraints.

mod alteration;
mod archive;
mod bind;
mod fingerprint;
mod index;
mod inline;
mod metrics;
mod modification;
mod policy;
mod read_file;
mod resolver;
mod row_builder;
mod row_security;
mod sequence;
mod system_columns;
mod table_argument;
mod table_def;
mod table_options;

pub(crate) use alteration::{alter_table, changed_type, renamed, without_dependencies_on};
pub(crate) use archive::{define_archive, require_no_archive_on};
pub(crate) use bind::describe_view;
pub(crate) use fingerprint::PlanFingerprint;
pub(crate) use inline::check_function;
pub(crate) use modification::{ClauseEffect, Modification, RowOperation, column_index};
pub(crate) use read_file::scan_files;
pub(crate) use resolver::References;
pub(crate) use row_builder::{NullPolicy, RowBuilder, generated_error};
pub(crate) use row_security::RowCheck;
pub(crate) use sequence::{alter_sequence, define_sequence};
pub(crate) use table_def::{column_type, define_table, define_table_as};
pub(crate) use table_options::{has_options_constraint, view_options};
