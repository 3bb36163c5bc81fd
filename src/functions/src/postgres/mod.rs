//! PostgreSQL's scalar functions, operators and casts.
//!
//! Each overload is a row of a table: a name, SQL types and a kernel. An operator is a function
//! named by its symbol. A name with a space in it is a helper for the binder, which SQL cannot
//! call. Arithmetic is checked, and a function that depends on the time zone carries it.

mod array;
mod calendar;
mod cast;
mod compare;
mod datetime;
mod decimal;
mod degrees;
mod dependence;
mod exponential;
mod fixed_point;
mod function;
mod generate_series;
mod interval;
mod json;
mod json_path;
mod kernel;
mod math;
mod network;
mod number_template;
mod numeric;
mod overlaps;
mod pattern;
mod percentile;
mod row;
pub(crate) mod statistics;
mod text;
mod time_template;
mod try_cast;
mod value_counts;
mod writer;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use cast::convert;
pub use dependence::{
    WHOLE_MINUTE_OFFSETS_SINCE, depends_only_on_minute, depends_only_on_utc_day, member_conditions,
};
pub(crate) use function::Builtin;
pub use function::{Function, Param, Typed, is_fallible};
pub(crate) use json::member_call;
pub use numeric::{RANGE_DECIMAL, common_numeric, numeric_literal};
pub(crate) use row::{OnlyRow, Row, RowKey};
pub use row::{only_row, row, row_key};
pub use statistics::{float_statistic, numeric_sum};
pub use text::{KEYWORDS, quote_identifier};
pub use try_cast::try_convert;
pub use value_counts::ValueCounts;
pub(crate) use value_counts::negated_counts;

static TABLES: &[&[Function]] = &[
    array::FUNCTIONS,
    array::POLYMORPHIC,
    compare::FUNCTIONS,
    datetime::FUNCTIONS,
    degrees::FUNCTIONS,
    exponential::FUNCTIONS,
    generate_series::FUNCTIONS,
    interval::FUNCTIONS,
    json::FUNCTIONS,
    json::BUILDERS,
    json_path::FUNCTIONS,
    math::SMALLINT,
    math::INTEGER,
    math::BIGINT,
    math::FUNCTIONS,
    network::FUNCTIONS,
    number_template::FUNCTIONS,
    numeric::FUNCTIONS,
    overlaps::FUNCTIONS,
    pattern::FUNCTIONS,
    percentile::FUNCTIONS,
    text::FUNCTIONS,
    text::VARIADIC,
    time_template::FUNCTIONS,
];

const ALIASES: &[(&str, &str)] = &[
    ("@", "abs"),
    ("^", "power"),
    ("^@", "starts_with"),
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("log10", "log"),
    ("mod", "%"),
    ("pow", "power"),
    ("|/", "sqrt"),
    ("||/", "cbrt"),
];

/// Every overload of this name. Of two that fit a call equally well, the earlier wins.
pub fn overloads(name: &str) -> &'static [&'static Function] {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Function>>> = LazyLock::new(|| {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for function in TABLES.iter().copied().flatten() {
            by_name.entry(function.name).or_default().push(function);
        }
        for (alias, name) in ALIASES {
            by_name.insert(alias, by_name.get(name).cloned().unwrap_or_default());
        }
        by_name
    });
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

fn every_function() -> impl Iterator<Item = &'static Function> {
    TABLES.iter().copied().flatten().chain(cast::functions()).chain([&try_cast::TRY_CAST])
}
