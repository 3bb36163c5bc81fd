//! `/api/query/last`: the latest point of each series that has not ended.

use std::collections::BTreeMap;

use axum::Json;
use chrono::Utc;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Float64Type, TimestampMicrosecondType};
use itertools::izip;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skein_base::error::{Result, error};
use skein_engine::series::{Listed, Listing, Parser};
use skein_functions::series::Tags;
use skein_functions::series::filter::{Selector, TagFilter};
use skein_functions::series::time::{HORIZON, HOUR, Range};

use super::names::tsuid;
use super::query::check_count;
use super::request::Supported;
use super::unsupported;
use crate::http::error::ErrorResponse;
use crate::http::request::{ApiRequest, with_timeout};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    #[serde(default)]
    queries: Vec<Map<String, Value>>,
    back_scan: Option<u32>,
}

#[derive(Deserialize)]
struct Subquery {
    metric: String,
    tags: Option<BTreeMap<String, String>>,
}

pub(super) async fn last(
    Supported(mut request): Supported,
) -> Result<Json<Vec<Value>>, ErrorResponse> {
    let (selectors, hours) =
        if request.body.is_empty() { from_url(&request)? } else { from_body(request.json()?)? };
    // Whole hours, as in OpenTSDB, which also lets the answer be cached.
    let this_hour = Utc::now().timestamp_micros() / HOUR * HOUR;
    let start = if hours == 0 {
        -HORIZON
    } else {
        this_hour.saturating_sub(HOUR.saturating_mul(hours.into()))
    };
    let listing =
        Listing { what: Listed::LatestPoints, selectors, range: Range::new(start, HORIZON)? };
    let batches =
        with_timeout(request.session.statement_timeout(), request.session.list(&listing)).await?;

    let mut found = BTreeMap::new();
    for batch in &batches {
        let (metrics, tags) = (batch.column(0).as_string_view(), batch.column(1).as_string_view());
        let times = batch.column(2).as_primitive::<TimestampMicrosecondType>();
        for row in izip!(metrics, tags, times, batch.column(3).as_primitive::<Float64Type>()) {
            if let (Some(metric), Some(tags), Some(time), Some(value)) = row {
                found.insert((metric, Tags::parse(tags)?), (time.div_euclid(1000), value));
            }
        }
    }
    let point = |((metric, tags), (time, value)): ((&str, Tags), (i64, f64))| {
        let value = value.to_string().replace("inf", "Infinity");
        json!({ "metric": metric, "tags": tags, "timestamp": time, "value": value, "tsuid": tsuid(metric, &tags) })
    };
    Ok(Json(found.into_iter().map(point).collect()))
}

/// The series that are asked for, and how many hours to look back.
fn from_url(request: &ApiRequest) -> Result<(Vec<Selector>, u32)> {
    check_count(request.all("timeseries").count())?;
    let selector = |text| {
        let (metric, filters) = Parser::lookup(text)?;
        Selector::new(&metric, filters.into_iter().map(Ok))
    };
    let hours = request.parameter("back_scan").map_or(Ok(0), str::parse);
    let hours =
        hours.map_err(|_| error!(InvalidParameterValue, "back_scan must be a number of hours"))?;
    Ok((request.all("timeseries").map(selector).collect::<Result<_>>()?, hours))
}

fn from_body(body: Body) -> Result<(Vec<Selector>, u32)> {
    check_count(body.queries.len())?;
    let selector = |fields: &Map<String, Value>| {
        unsupported::check_fields(fields)?;
        let Subquery { metric, tags } = Subquery::deserialize(fields)
            .map_err(|cause| error!(InvalidParameterValue, "{cause}"))?;
        Selector::new(
            &metric,
            tags.iter().flatten().map(|(key, text)| TagFilter::parse(key, text, false)),
        )
    };
    Ok((body.queries.iter().map(selector).collect::<Result<_>>()?, body.back_scan.unwrap_or(0)))
}
