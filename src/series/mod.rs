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
//! Only a series' buckets are computed slice by slice, since only they can be merged. Fill, rates,
//! interpolation and windows run on whole series, so no answer depends on where a slice ends.

mod aggregator;
mod buckets;
mod combine;
mod downsample;
mod exec;
mod expression;
mod filter;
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
mod time;

pub(crate) use aggregator::AGGREGATORS;
pub(crate) use downsample::Downsample;
pub(crate) use exec::SeriesPlanner;
pub(crate) use expression::Expression;
pub(crate) use filter::{FILTER_KINDS, Filter, Selection};
pub(crate) use instant::{instant, written_milliseconds};
pub(crate) use parser::Parser;
pub(crate) use points::Series;
pub(crate) use query::{Counter, Query};
pub(crate) use read::{HasTags, inputs};
pub(crate) use sql::table_function;
pub(crate) use time::Range;
