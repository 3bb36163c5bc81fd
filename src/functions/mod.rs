//! The SQL functions that skein adds to DataFusion's.

pub(crate) mod web;

pub(crate) fn depends_only_on_utc_day(_: &datafusion::logical_expr::expr::ScalarFunction) -> bool {
    false
}
