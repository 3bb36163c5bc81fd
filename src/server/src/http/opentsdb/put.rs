//! `/api/put`: the good points are stored in one commit, and the answer waits for it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use skein_base::error::{Result, bail};
use skein_ingest::{Points, opentsdb};

use super::request::Supported;
use crate::http::error::ErrorResponse;
use crate::http::store::TABLE;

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

pub(super) async fn put(Supported(mut request): Supported) -> Result<Response, ErrorResponse> {
    let is_list = request.body.trim_ascii_start().starts_with(b"[");
    let items: Vec<&RawValue> = if is_list { request.json()? } else { vec![request.json()?] };
    let (mut points, mut errors) = (Points::default(), Vec::new());
    for item in items {
        opentsdb::add_json(&mut points, item)?;
        let reason = points.refused.reasons.pop();
        errors.extend(reason.map(|error| RejectedPoint { datapoint: item.to_owned(), error }));
    }
    let (success, failed) = (points.count(), errors.len());
    request.session.engine().counters.lock().rows_refused += failed as u64;
    request.session.insert_arrays(&TABLE, &Points::COLUMNS, points.finish().0).await?;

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
