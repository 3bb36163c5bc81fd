//! The files of `COPY ... TO 'path'` and `COPY ... FROM 'path'`.
//!
//! A statement that names one of PostgreSQL's formats gets that format exactly. Otherwise the
//! file's name gives the format, and the file is meant for other tools, with a header.

mod decimals;
mod export;
mod import;
mod options;
mod output_file;
mod partition;
mod staging;
mod target;
mod upload;

pub use export::export;
pub use import::import;
pub use options::{ExportEncoding, ExportOptions, ImportOptions};
