//! Segments in and out of a store.
//!
//! [`write`](mod@write) turns rows into sorted Parquet segments and commits them. [`scan`] prunes
//! segments and decodes their columns, and [`columnar`] filters and groups those. Nothing here
//! knows SQL text, sessions or rights.

pub mod columnar;
mod location;
pub mod scan;
pub mod write;

pub use location::Location;
