//! Files outside the store: finding them, reading them as people save them, and writing them.
//!
//! ```text
//! paths ─find─► sources ─read─► columns of text ─values─► typed columns
//! ```
//!
//! `skein load` and `read_file` both go this way, so a file means the same to each. Every file is
//! opened through a [`FileAccess`], which knows the folders and URLs that its user may reach.

mod access;
pub mod adobe;
pub mod compression;
pub mod content;
pub mod copy;
mod decompression_limit;
pub mod find;
mod hive;
pub mod input;
mod listing;
mod log_format;
mod managed;
mod metadata;
pub mod options;
pub mod pipeline;
pub mod read;
mod remote;
mod rows;
mod table;
pub mod values;

pub use access::FileAccess;
pub use options::ReadOptions;
pub use read::Extent;
pub use table::FileTable;
