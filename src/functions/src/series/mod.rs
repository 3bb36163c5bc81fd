//! The parts of metric queries that run inside a scan or on plain rows: tag filters, downsampling
//! and the row functions. The engine's `series` module builds whole series from their results.

pub mod aggregator;
pub mod buckets;
mod by_time;
mod distinct_tags;
pub mod downsample;
pub mod filter;
mod kernels;
pub mod point;
mod point_set;
mod scalar;
mod tags;
pub mod time;
mod window;

pub use by_time::ByTime;
pub use distinct_tags::DistinctTags;
pub use kernels::{SlidingMean, alias, divide, per_second};
pub use point_set::{PointSet, PointSetBuilder};
pub(crate) use scalar::scalars;
pub use tags::Tags;
pub(crate) use window::windows;
