//! skein, an analytics database for web events and metric series.
//!
//! A statement goes one way, and layers import only in that direction:
//!
//! ```text
//! cli, wire, http -> load -> session -> cluster, plan, system -> series, files -> copy
//!     -> postgres -> splice -> write, scan -> columnar -> functions -> format -> skein_catalog
//! ```
//!
//! The product's interface is SQL and the command line, so [`main`] is all that this crate exports.
//! `docs/architecture.md` says what each layer does.

mod cache;
mod cli;
mod cluster;
mod columnar;
mod copy;
mod error;
mod execute;
mod files;
mod format;
mod functions;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod http;
mod load;
mod memory;
mod password;
mod pg_type;
mod plan;
mod postgres;
mod scan;
mod series;
mod session;
mod splice;
mod store;
mod system;
mod types;
mod wire;
mod write;

pub use cli::main;
