//! Files outside the store: finding them, reading them as people save them, and writing them.
//!
//! ```text
//! paths ─find─► sources ─read─► columns of text ─values─► typed columns
//! ```
//!
//! `skein load` and `read_file` both go this way, so a file means the same to each. Every file is
//! opened through an [`Access`], which knows the folders that its user may reach.

mod access;
pub(crate) mod adobe;
pub(crate) mod copy;
pub(crate) mod find;
mod function;
mod inflation;
pub(crate) mod input;
pub(crate) mod options;
pub(crate) mod pipeline;
pub(crate) mod read;
mod table;
pub(crate) mod values;

pub(crate) use access::Access;
pub(crate) use function::{READ_FILE, read_file};
pub(crate) use options::Options;
pub(crate) use read::Extent;
pub(crate) use table::FileTable;
