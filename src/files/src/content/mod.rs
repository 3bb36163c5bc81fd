//! What a table holds, as its definition shows.
//!
//! A load reads files a little differently for hits, metrics and access logs. The choice follows a
//! table's definition and never its name, so renaming a table changes nothing, and another table of
//! the same name is not special.

mod hits;
mod metrics;
mod series_columns;

use skein_base::error::Result;
use skein_catalog::TableDef;

use crate::rows::FileRows;

#[derive(Clone, Copy, PartialEq)]
pub enum TableContent {
    /// Adobe's hits, in which an empty string from any format is NULL.
    Hits,
    /// Points of series, whose metric a file's name may give, and whose tags its further columns.
    Metrics,
    AccessLog,
    Other,
}

impl TableContent {
    /// A table that the load is yet to create is `Other`.
    pub fn of(table: Option<&TableDef>) -> Self {
        let Some(table) = table else { return Self::Other };
        let has = |names: &[&str]| names.iter().all(|name| table.column(name).is_some());
        let is_generated = |name| table.column(name).is_some_and(|c| c.generated.is_some());
        let point_key = ["metric", "tags", "ts"].map(|name| table.column(name).map(|c| c.id));
        // Plain columns are not enough: a user's own table may happen to have them.
        if has(&["post_visid_high", "post_visid_low"]) && is_generated("page") {
            Self::Hits
        } else if has(&["value"]) && table.primary_key.iter().copied().map(Some).eq(point_key) {
            Self::Metrics
        } else if has(&["request", "status"])
            && ["browser", "referrer_domain"].into_iter().any(is_generated)
        {
            Self::AccessLog
        } else {
            Self::Other
        }
    }
}

/// Gives a file's columns the shape that `table` has, where its content tells how. Returns notes on
/// the choices made.
pub fn adapt_columns(rows: &mut FileRows, table: &TableDef) -> Result<Vec<String>> {
    match TableContent::of(Some(table)) {
        TableContent::Hits => hits::use_unprocessed_columns(rows, table),
        TableContent::Metrics => metrics::adapt(rows, table),
        TableContent::AccessLog | TableContent::Other => Ok(Vec::new()),
    }
}
