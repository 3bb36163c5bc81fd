//! The files of `COPY ... TO 'path'` and `COPY ... FROM 'path'`.
//!
//! A statement that names one of PostgreSQL's formats gets that format exactly. Otherwise the file's
//! name tells the format, and the file is one for other tools, with a header.

mod export;
mod import;
mod layout;
mod part;
mod split;
mod staging;

pub use export::export;
pub use import::import;
pub use layout::{Encoding, Reading, Writing};
