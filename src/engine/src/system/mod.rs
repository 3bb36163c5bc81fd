//! What skein shows of itself: the `skein` schema, and PostgreSQL's catalog.
//!
//! The catalog is made of real tables and functions over the statement's own snapshot, so any query
//! that a client writes against it is planned like any other. `sql/system/` declares the tables and
//! the views over them; `tables` supplies the rows, when a scan asks for them.

mod functions;
mod table;
mod tables;

pub(crate) use functions::{call, object_id, object_name};
