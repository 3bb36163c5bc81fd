//! Metric series: OpenTSDB's queries and Splicer's functions, as text or as nested SQL calls, and PromQL.
//!
//! ```text
//! series('highestMax(sum:1m-avg:rate:cpu{host=*}, 2)', $1, $2)
//!
//! SeriesExec                                       fill, rate, sum by host, highestMax
//!   Aggregate: GROUP BY tags, downsample(ts, value)     spliced and cached, and merged above
//!     TableScan: metrics, metric = 'cpu' AND tags->>'host' passes AND ts within whole buckets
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
mod listing;
mod parser;
mod points;
mod promql;
mod query;
mod read;
mod rollup;
mod selection;
mod source;
mod sql;
mod step_cache;
#[cfg(test)]
mod tests;

pub(crate) use exec::SeriesPlanner;
pub use expression::Expression;
pub use instant::instant;
pub use listing::{Listed, Listing, listed_names, listed_series};
pub use parser::Parser;
pub use points::Series;
pub use promql::{Evaluation, PromQl, PromQlResult};
pub use query::{Counter, MetricQuery};
pub use selection::Selection;
pub(crate) use source::{Archive, SeriesResolver, Sources};
pub(crate) use sql::table_function;
pub(crate) use step_cache::CacheScope;
