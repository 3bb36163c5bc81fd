//! The database behind every protocol: sessions, transactions and statements.
//!
//! A front end opens an [`Engine`](session::Engine) and runs statements in its sessions. Modules
//! import only from left to right:
//!
//! ```text
//! load -> hits -> session -> resolve -> system, series -> environment -> settings, activity
//! ```
//!
//! `blocking`, `identifiers`, `password` and `salts` are helpers that import no other module of this
//! crate.

pub mod activity;
mod blocking;
pub mod counters;
pub mod environment;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod hits;
mod identifiers;
pub mod load;
pub mod password;
pub(crate) mod resolve;
mod salts;
pub mod series;
pub mod session;
pub(crate) mod settings;
mod statements;
mod system;
