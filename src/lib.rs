//! skein, an analytics database for web events and metric series.

mod cache;
mod cli;
mod columnar;
mod error;
mod format;
mod functions;
mod http;
mod load;
mod password;
mod pg_type;
mod plan;
mod postgres;
mod scan;
mod series;
mod session;
mod splice;
mod system;
mod types;
mod wire;
mod write;

pub use cli::main;
