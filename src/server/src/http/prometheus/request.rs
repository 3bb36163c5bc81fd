//! The parameters of Prometheus's routes, and the envelope of their answers.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use chrono::DateTime;
use serde::Serialize;
use serde_json::json;
use skein_base::error::{Error, Result, SqlState, error};
use skein_functions::series::time::HORIZON;
use skein_promql::parse_duration;

use crate::http::ServerState;
use crate::http::error::ErrorResponse;
use crate::http::request::ApiRequest;

/// As in Prometheus, unless the request or the role has a shorter one.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A request whose parameters are those of its URL and of the form in its body.
pub(super) struct Form(pub(super) ApiRequest);

impl FromRequest<ServerState> for Form {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &ServerState) -> Result<Self, Failure> {
        let mut request = ApiRequest::from_request(request, state).await.map_err(Failure)?;
        request.parameters.extend(url::form_urlencoded::parse(&request.body).into_owned());
        Ok(Self(request))
    }
}

impl Form {
    /// A parameter that is given and not empty, as `parse` reads it.
    pub(super) fn optional<T>(
        &self,
        name: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let invalid = |text| {
            error!(
                InvalidParameterValue,
                "invalid parameter \"{name}\": cannot parse {text:?} to a valid {what}"
            )
        };
        let given = self.0.parameter(name).filter(|text| !text.is_empty());
        given.map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }

    /// Unix seconds or RFC 3339, to the millisecond.
    pub(super) fn time(&self, name: &str) -> Result<Option<i64>> {
        self.optional(name, "timestamp", |text| match text {
            // Prometheus's clients send its own extremes for a range without an end.
            "-292273086-05-16T16:47:06Z" => Some(-HORIZON),
            "292277025-08-18T07:12:54.999999999Z" => Some(HORIZON),
            _ if text.parse::<f64>().is_ok() => parse_duration(text),
            _ => Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis() * 1000),
        })
    }

    pub(super) fn timeout(&self) -> Result<Option<Duration>> {
        let given =
            self.optional("timeout", "duration", |text| u64::try_from(parse_duration(text)?).ok())?;
        let of_role = self.0.session.statement_timeout().unwrap_or(TIMEOUT);
        Ok(Some(given.map(Duration::from_micros).map_or(of_role, |given| given.min(of_role))))
    }

    /// Cuts `results` down to the request's `limit`, and returns the warning if that left any out.
    pub(super) fn limit<T>(&self, results: &mut Vec<T>) -> Result<Option<&'static str>> {
        let limit = self.optional("limit", "count", |text| text.parse::<usize>().ok())?;
        let limit = limit.filter(|limit| (1..results.len()).contains(limit));
        Ok(limit
            .inspect(|limit| results.truncate(*limit))
            .and(Some("results truncated due to limit")))
    }
}

pub(super) fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value
        .ok_or_else(|| error!(InvalidParameterValue, "invalid parameter \"{name}\": it is missing"))
}

pub(super) fn success(data: impl Serialize) -> Response {
    success_with(data, Vec::new(), Vec::new())
}

pub(super) fn success_with(
    data: impl Serialize,
    warnings: Vec<&str>,
    infos: Vec<&str>,
) -> Response {
    #[derive(Serialize)]
    struct Envelope<'a, T> {
        status: &'a str,
        data: T,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        infos: Vec<&'a str>,
    }
    Json(Envelope { status: "success", data, warnings, infos }).into_response()
}

pub(super) struct Failure(ErrorResponse);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(mut failure) = self;
        let kind = match (failure.error.state, failure.status) {
            (SqlState::CardinalityViolation | SqlState::DataException, _) => {
                failure.status = StatusCode::UNPROCESSABLE_ENTITY;
                "execution"
            }
            (SqlState::QueryCanceled, _) => "timeout",
            (_, StatusCode::SERVICE_UNAVAILABLE) => "unavailable",
            (_, StatusCode::INTERNAL_SERVER_ERROR) => "internal",
            _ => "bad_data",
        };
        failure.with_body(|message| {
            Json(json!({ "status": "error", "errorType": kind, "error": message }))
        })
    }
}
