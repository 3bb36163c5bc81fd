//! `/api/put`: the good points are stored in one commit, and the answer waits for it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use datafusion::arrow::array::{
    ArrayRef, Float64Array, StringViewArray, TimestampMicrosecondArray,
};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skein_base::codec::parse_epoch_milliseconds;
use skein_base::error::{Result, bail, error};
use skein_engine::session::Session;
use skein_functions::series::{Tags, tags_text};

use super::ErrorResponse;
use super::request::{ApiRequest, scalar_text};

/// A data point as the client sent it.
#[derive(Deserialize)]
struct Given<'a> {
    metric: String,
    #[serde(borrow)]
    timestamp: &'a RawValue,
    value: &'a RawValue,
    tags: Option<BTreeMap<String, &'a RawValue>>,
}

struct Point {
    time: i64,
    metric: String,
    tags: String,
    value: f64,
}

#[derive(Serialize)]
struct PutSummary {
    success: usize,
    failed: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<Vec<RejectedPoint>>,
}

#[derive(Serialize)]
struct RejectedPoint {
    datapoint: Box<RawValue>,
    error: String,
}

pub(super) async fn put(mut request: ApiRequest) -> Result<Response, ErrorResponse> {
    let is_list = request.body.trim_ascii_start().starts_with(b"[");
    let items: Vec<&RawValue> = if is_list { request.json()? } else { vec![request.json()?] };
    let (mut points, mut errors) = (Vec::new(), Vec::new());
    for item in items {
        match parse_point(item) {
            Ok(point) => points.push(point),
            Err(error) => {
                errors.push(RejectedPoint { datapoint: item.to_owned(), error: error.message })
            }
        }
    }
    request.session.engine().counters.lock().rows_refused += errors.len() as u64;
    store(&mut request.session, &points).await?;

    let (success, failed) = (points.len(), errors.len());
    if request.flag("details") || request.flag("summary") {
        let status = if failed == 0 { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        let errors = request.flag("details").then_some(errors);
        return Ok((status, Json(PutSummary { success, failed, errors })).into_response());
    }
    match errors.first() {
        None => Ok(StatusCode::NO_CONTENT.into_response()),
        Some(RejectedPoint { error, .. }) => bail!(
            InvalidParameterValue,
            "{success} points were stored and {failed} refused (add ?details for all): {error}"
        ),
    }
}

fn parse_point(given: &RawValue) -> Result<Point> {
    let invalid = |what, text| error!(InvalidParameterValue, "invalid {what} \"{text}\"");
    let given: Given =
        serde_json::from_str(given.get()).map_err(|e| error!(InvalidParameterValue, "{e}"))?;
    let (time, value) = (scalar_text(given.timestamp), scalar_text(given.value));
    let mut tags = Tags::new();
    for (key, value) in given.tags.into_iter().flatten() {
        if value.get() == "null" {
            bail!(InvalidParameterValue, "the tag \"{key}\" has no value");
        }
        tags.insert(valid_name("tag key", key)?, valid_name("tag value", scalar_text(value))?);
    }
    Ok(Point {
        time: parse_epoch_milliseconds(&time).ok_or_else(|| invalid("timestamp", &time))? * 1000,
        metric: valid_name("metric", given.metric)?,
        tags: tags_text(&tags)?,
        value: value
            .parse()
            .ok()
            .filter(|v: &f64| v.is_finite())
            .ok_or_else(|| invalid("value", &value))?,
    })
}

fn valid_name(what: &str, text: String) -> Result<String> {
    // Many scripts write letters with combining marks, which `is_alphanumeric` leaves out.
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[\p{L}\p{M}\p{N}_./-]+$").expect("the pattern is valid"));
    if !NAME.is_match(&text) {
        bail!(InvalidParameterValue, "invalid {what} \"{text}\": use letters, digits and -_./");
    }
    Ok(text)
}

async fn store(session: &mut Session, points: &[Point]) -> Result<()> {
    let times = TimestampMicrosecondArray::from_iter_values(points.iter().map(|point| point.time));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(times.with_timezone("UTC")),
        Arc::new(StringViewArray::from_iter_values(points.iter().map(|point| &point.metric))),
        Arc::new(StringViewArray::from_iter_values(points.iter().map(|point| &point.tags))),
        Arc::new(Float64Array::from_iter_values(points.iter().map(|point| point.value))),
    ];
    session.insert_arrays(&["public", "metrics"], &["ts", "metric", "tags", "value"], columns).await
}
