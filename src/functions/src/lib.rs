//! The functions that SQL can call: PostgreSQL's, and skein's own.
//!
//! PostgreSQL's functions are listed by their SQL types, and the binder picks among their
//! [`overloads`]. skein's own are ordinary DataFusion functions, found in the registry by name and
//! called by their signatures.

mod postgres;
mod registry;
pub mod series;
mod udf;
pub mod web;

pub use postgres::{
    Function, KEYWORDS, Param, RANGE_DECIMAL, Typed, ValueCounts, WHOLE_MINUTE_OFFSETS_SINCE,
    common_numeric, convert, depends_only_on_minute, depends_only_on_utc_day, float_statistic,
    is_fallible, member_conditions, numeric_literal, numeric_sum, only_row, overloads,
    quote_identifier, row, row_key, try_convert,
};
pub use registry::{
    SerializedUdf, aggregate, datafusion_aggregate, is_mergeable, scalar, state_negation, window,
};
pub use udf::OneGroup;
