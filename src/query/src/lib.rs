//! From a logical plan to rows.
//!
//! [`splice`] optimises a plan and turns its aggregates into cached slices. [`cluster`] sends
//! parts of the physical plan to workers, if there are any, and [`runtime`] runs it within the
//! engine's limits.

pub mod cluster;
pub mod metrics;
pub mod runtime;
pub mod splice;
