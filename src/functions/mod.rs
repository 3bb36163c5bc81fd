//! The SQL functions that skein adds to DataFusion's.

pub(crate) mod web;
