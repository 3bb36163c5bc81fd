//! The functions that SQL can call: PostgreSQL's, and skein's own.
//!
//! PostgreSQL's are listed by their SQL types, and the planner picks among [`overloads`]. skein's
//! own are ordinary DataFusion functions, found by name and called by their signatures.

mod postgres;
pub mod series;
pub mod web;

use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::{AggregateUDF, ScalarUDF, Signature, Volatility, WindowUDF};

pub use postgres::*;

/// For a function that SQL cannot name, whose arguments the planner has checked.
pub static ANY_ARGUMENTS: LazyLock<Signature> =
    LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

static SCALAR: LazyLock<Vec<ScalarUDF>> =
    LazyLock::new(|| [web::functions(), series::scalars()].concat());

static AGGREGATE: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(series::aggregates);

static WINDOW: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(series::windows);

/// One of skein's own scalar functions.
pub fn scalar(name: &str) -> Option<&'static ScalarUDF> {
    SCALAR.iter().find(|function| function.name() == name)
}

/// One of skein's own window functions.
pub fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOW.iter().find(|function| function.name() == name).cloned()
}

/// One of skein's own aggregates.
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    AGGREGATE.iter().find(|function| function.name() == name).cloned()
}
