//! skein's front ends: the command line, the Postgres wire and HTTP.
//!
//! Each is a thin layer on one engine. The product's interface is SQL and the command line, so
//! [`main`] is all that this crate exports.

mod cli;
mod http;
mod listener;
mod wire;

pub use cli::main;
