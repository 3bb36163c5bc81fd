//! The system tables and functions: `pg_catalog`, `information_schema` and the `skein` schema.
//!
//! The catalog is made of real tables and functions over the statement's own snapshot, so a
//! client's query against it is planned like any other. `sql/system/` declares the tables and the
//! views over them, and `environment` holds those declarations. Here `tables` supplies the rows
//! when a scan asks for them, and `functions` implements the functions that read the session or the
//! catalog.

mod functions;
mod table;
mod tables;

pub(crate) use functions::{call, object_id, object_name};
