//! Metric series: OpenTSDB's queries and Splicer's functions, as text or as nested SQL calls.
//!
//! ```text
//! series('highestMax(sum:1m-avg:rate:cpu{host=*}, 2)', $1, $2)
//!
//! SeriesExec                                       fill, rate, sum by host, highestMax
//!   Aggregate: GROUP BY tags, downsample(ts, value)     spliced and cached like any other
//!     TableScan: metrics, metric = 'cpu' AND has_tags(tags) AND ts within whole buckets
//! ```
//!
//! Only a series' buckets are computed slice by slice, since nothing else can be merged. Fill,
//! rates, interpolation and windows run on whole series, so no answer depends on where a slice
//! ends.
//!
//! Nor does a value depend on where the range ends. A series carries its nearest point beyond
//! either end through every step, for rates and interpolation, and is cut to the range last.

mod combine;
mod exec;
mod expression;
mod function;
mod gaps;
mod instant;
mod parser;
mod points;
mod query;
mod read;
mod sql;
#[cfg(test)]
mod tests;

pub(crate) use exec::SeriesPlanner;
pub use expression::Expression;
pub use instant::instant;
pub use parser::Parser;
pub use points::Series;
pub use query::{Counter, MetricQuery};
pub(crate) use read::inputs;
pub(crate) use sql::table_function;
