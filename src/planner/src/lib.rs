//! From SQL text to a DataFusion logical plan that has PostgreSQL's meaning.
//!
//! The [`parser`] makes syntax trees, and the [`binder`] gives them types and plans. The binder
//! knows no table or view: it asks its caller about each name that it meets.

pub mod binder;
pub mod parser;
