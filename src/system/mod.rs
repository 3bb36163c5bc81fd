//! What skein shows of itself: settings, the `skein` schema, and PostgreSQL's catalog.
//!
//! The catalog is made of real tables and functions over the statement's own snapshot, so any query
//! that a client writes against it is planned like any other. `sql/system/` declares the tables and
//! the views over them; `tables` supplies the rows, when a scan asks for them.

pub(crate) mod activity;
mod functions;
mod inventory;
pub(crate) mod names;
pub(crate) mod settings;
mod table;
mod tables;

pub(crate) use functions::{call, object_id, object_name};
pub(crate) use inventory::InventoryCache;
pub(crate) use table::SystemTable;
