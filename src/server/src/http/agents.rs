//! The routes that agents write to: Prometheus's remote write, OTLP and InfluxDB's line protocol.
//!
//! An agent sends a request again after 503, and drops it after any 4xx. So only what is wrong with the
//! request itself is a 4xx, and its good points have been stored by then.

use axum::extract::FromRequest;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use chrono::Utc;
use serde_json::json;
use skein_base::error::{Result, SqlState, bail};
use skein_ingest::otlp::Encoding;
use skein_ingest::{Points, influx, prometheus};

use super::ServerState;
use super::error::ErrorResponse;
use super::request::{ApiRequest, text_of, unsupported_media};
use super::store::Stored;

type Checked<T> = Result<T, ErrorResponse>;

pub(super) fn routes() -> Router<ServerState> {
    Router::new()
        .route("/api/v1/write", post(remote_write))
        .route("/v1/metrics", post(otlp))
        .route("/write", post(line_protocol))
        .route("/api/v2/write", post(line_protocol))
        .route("/ping", get(ping))
}

async fn remote_write(request: Checked<ApiRequest>) -> Response {
    let stored = store(request, |request| {
        let media = text_of(&request.headers, header::CONTENT_TYPE);
        let mut parts = media.split(';').map(str::trim);
        let decode = match parts
            .find_map(|part| part.strip_prefix("proto="))
            .map(|own| own.trim_matches('"'))
        {
            None | Some("prometheus.writerequest") => prometheus::decode_write_v1,
            Some("io.prometheus.write.v2.request") => prometheus::decode_write_v2,
            Some(_) => return Err(unsupported_media(&media)),
        };
        Ok(decode(&request.body)?)
    });
    let stored = stored.await;
    let written = [
        (
            "x-prometheus-remote-write-samples-written",
            stored.as_ref().map_or(0, |own| own.count).to_string(),
        ),
        ("x-prometheus-remote-write-histograms-written", "0".into()),
        ("x-prometheus-remote-write-exemplars-written", "0".into()),
    ];
    match stored.and_then(require_whole) {
        Ok(()) => (StatusCode::NO_CONTENT, written).into_response(),
        Err(failure) => failure.with_body(|message| (written, message)),
    }
}

async fn otlp(State(state): State<ServerState>, request: Request) -> Response {
    let given = text_of(request.headers(), header::CONTENT_TYPE);
    let (encoding, media) = match given.starts_with("application/json") {
        true => (Encoding::Json, "application/json"),
        false => (Encoding::Protobuf, "application/x-protobuf"),
    };
    let stored = store(ApiRequest::from_request(request, &state).await, |request| {
        match given.starts_with(media) {
            true => Ok(encoding.decode(request.body.clone())?),
            false => Err(unsupported_media(format_args!("the content type \"{given}\""))),
        }
    });
    let media = [(header::CONTENT_TYPE, media)];
    match stored.await {
        Ok(stored) => {
            let complaint = stored.complaint().unwrap_or_default();
            if stored.refused.count > 0 {
                // Some exporters show nothing of a partial success.
                tracing::warn!("OTLP: {complaint}");
            }
            (media, encoding.success(stored.refused.count, complaint)).into_response()
        }
        Err(failure) => failure.with_body(|message| (media, encoding.failure(message))),
    }
}

async fn line_protocol(request: Checked<ApiRequest>) -> Response {
    let stored = store(request, |request| {
        let precision = influx::precision(request.parameter("precision"))?;
        Ok(influx::decode(&request.body, precision, Utc::now().timestamp_micros())?)
    });
    let failure = match stored.await {
        Ok(stored) => match require_whole(stored) {
            Ok(()) => return ping().await,
            // By these words Telegraf knows not to send the lines again.
            Err(failure) => ErrorResponse { error: failure.error.at("partial write"), ..failure },
        },
        Err(failure) => failure,
    };
    let code = match failure.status {
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "invalid",
    };
    // Version 1 reads `error`, and version 2 the others.
    failure.with_body(|message| Json(json!({ "code": code, "message": message, "error": message })))
}

async fn ping() -> Response {
    let version = [("x-influxdb-version", concat!("skein-", env!("CARGO_PKG_VERSION")))];
    (StatusCode::NO_CONTENT, version).into_response()
}

async fn store(
    request: Checked<ApiRequest>,
    decode: impl FnOnce(&ApiRequest) -> Checked<Points>,
) -> Checked<Stored> {
    let mut request = request.map_err(for_an_agent)?;
    let points = decode(&request).map_err(for_an_agent)?;
    // The writer's buffers take as much again.
    request.memory.try_resize(2 * points.bytes())?;
    let (columns, refused) = points.finish();
    Stored::insert(&mut request.session, columns, refused).await.map_err(|error| {
        match error.state {
            SqlState::InsufficientPrivilege => error.into(),
            _ => ErrorResponse { status: StatusCode::SERVICE_UNAVAILABLE, error },
        }
    })
}

/// OTLP's exporters do not retry after 500, and InfluxDB's clients halve a batch after 413.
fn for_an_agent(ErrorResponse { status, error }: ErrorResponse) -> ErrorResponse {
    let status = match error.state {
        SqlState::ProgramLimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
        _ if status.is_server_error() => StatusCode::SERVICE_UNAVAILABLE,
        _ => status,
    };
    ErrorResponse { status, error }
}

fn require_whole(stored: Stored) -> Checked<()> {
    match stored.complaint() {
        Some(complaint) => bail!(InvalidParameterValue, "{complaint}"),
        None => Ok(()),
    }
}
