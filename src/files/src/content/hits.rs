//! Feeds that have only the columns without `post_`: the values from before Adobe's processing.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::DataType;
use skein_base::error::Result;
use skein_catalog::TableDef;

use crate::rows::FileRows;
use crate::values::folded;

/// A hit with either of these is a page view.
const PAGES: [&str; 2] = ["pagename", "page_url"];
/// The other columns that reports read with `post_` before them.
const OTHERS: [&str; 6] =
    ["visid_high", "visid_low", "event_list", "product_list", "purchaseid", "cust_hit_time_gmt"];

/// Fills the `post_` columns that reports read and the file lacks from their unprocessed forms.
pub(super) fn use_unprocessed_columns(
    rows: &mut FileRows,
    table: &TableDef,
) -> Result<Vec<String>> {
    let file = rows.batch.clone();
    let columns = file.schema_ref().fields().iter().zip(file.columns());
    let columns: HashMap<_, _> = columns.map(|column| (folded(column.0.name()), column)).collect();
    let find = |prefix: &str, name: &str| columns.get(&folded(&format!("{prefix}{name}")));
    let has_page = |prefix| PAGES.iter().any(|name| find(prefix, name).is_some());
    let (mut notes, mut used) = (Vec::new(), Vec::new());
    for name in PAGES.into_iter().filter(|_| !has_page("post_")).chain(OTHERS) {
        let processed = format!("post_{name}");
        let is_wanted = find("post_", name).is_none() && table.column(&processed).is_some();
        let Some((field, values)) = find("", name).filter(|_| is_wanted) else { continue };
        let values = match find("post_", "page_event").or(find("", "page_event")) {
            // Processing clears the page of a link click, or that would count as a page view.
            Some((_, events)) if PAGES.contains(&name) => {
                let events = cast(events, &DataType::Utf8View)?;
                let is_click = |event: &str| !["", "0"].contains(&event.trim_matches('"'));
                nullif(values, &BooleanArray::from_unary(events.as_string_view(), is_click))?
            }
            _ => Arc::clone(values),
        };
        if table.column(name).is_none() {
            rows.batch.remove_column(rows.batch.schema_ref().index_of(field.name())?);
        }
        rows.add_field(field.as_ref().clone().with_name(processed).with_nullable(true), values)?;
        used.push(name);
    }
    if !used.is_empty() {
        notes.push(format!(
            "took {} for the post_ columns that the hits lack; they are from before Adobe's \
             processing, so figures may differ from its reports",
            used.join(", ")
        ));
    }
    if !has_page("post_") && !has_page("") {
        notes.push("hits without post_pagename or post_page_url count as no page views".into());
    }
    Ok(notes)
}
