//! From SQL text to a DataFusion logical plan that has PostgreSQL's meaning.
//!
//! The [`parser`] makes syntax trees, and the [`binder`] turns them into typed plans. The binder
//! knows no table or view: it asks its caller to resolve each name.

pub mod binder;
pub mod parser;
pub mod postgres;
