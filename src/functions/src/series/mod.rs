//! The parts of metric queries that run inside a scan or on plain rows: tag filters, downsampling
//! and the row functions. The engine's `series` module builds whole series from their results.

pub mod aggregator;
pub mod buckets;
mod by_time;
pub mod downsample;
pub mod filter;
mod kernels;
pub mod point;
mod scalar;
pub mod time;
mod window;

pub use by_time::ByTime;
pub(crate) use kernels::test_tags;
pub use kernels::{SlidingMean, Tags, alias, divide, parse_tags, per_second, tags_text};
pub(crate) use scalar::scalars;
pub(crate) use window::windows;
