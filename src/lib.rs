//! skein, an analytics database for web events and metric series.

#![allow(dead_code)]

mod cache;
mod columnar;
mod error;
mod format;
mod functions;
mod password;
mod pg_type;
mod postgres;
mod scan;
mod splice;
mod types;
mod write;
