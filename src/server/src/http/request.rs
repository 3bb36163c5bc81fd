//! What every route takes: a logged-in session, the URL's parameters and the body.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Query, Request};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::execution::memory_pool::MemoryReservation;
use flate2::read::MultiGzDecoder;
use futures::StreamExt;
use serde::Deserialize;
use skein_base::error::{Error, Result, bail, error};
pub(super) use skein_engine::activity::with_timeout;
use skein_engine::environment::SUPERUSER;
use skein_engine::session::Session;
use skein_ingest::MAX_BODY_BYTES;

use super::ServerState;
use super::error::ErrorResponse;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct ApiRequest {
    pub(super) session: Session,
    pub(super) parameters: Vec<(String, String)>,
    pub(super) headers: HeaderMap,
    /// Unpacked, unless it is in Snappy's format, which is part of Prometheus's protocols.
    pub(super) body: Bytes,
    /// What the request holds, which at first is its body.
    pub(super) memory: MemoryReservation,
}

impl FromRequest<ServerState> for ApiRequest {
    type Rejection = ErrorResponse;

    /// Nothing of the body is read before the login has passed.
    async fn from_request(request: Request, state: &ServerState) -> Result<Self, ErrorResponse> {
        let (head, body) = request.into_parts();
        // Any page may make a browser post here, with the browser's own access to this machine.
        let is_cross_site =
            head.headers.get("sec-fetch-site").is_some_and(|from| from == "cross-site");
        if is_cross_site && !head.method.is_safe() {
            bail!(InsufficientPrivilege, "a page on another site may not post to skein");
        }
        let Query::<Vec<_>>(parameters) =
            Query::try_from_uri(&head.uri).map_err(|cause| error!(ProtocolViolation, "{cause}"))?;
        let (user, password) = credentials(&head.headers, &parameters)?;
        state.config.logins.check_password(&user, &password).await?;
        let session = state.engine.session(&user, &[]).await?;

        let memory = state.engine.memory().reserve("HTTP request");
        let body = read_body(&head.headers, body, (MAX_BODY_BYTES, BODY_TIMEOUT), &memory).await?;
        Ok(Self { session, parameters, headers: head.headers, body: body.into(), memory })
    }
}

impl ApiRequest {
    /// Of several values the last counts, as in OpenTSDB.
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        last(&self.parameters, name)
    }

    pub(super) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Parses the body as JSON, whatever the content type says.
    pub(super) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| error!(InvalidTextRepresentation, "invalid request body: {cause}"))
    }
}

/// A header's value in lower case, or nothing.
pub(super) fn text_of(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
}

/// Senders that can, fall back on another format when they are told this.
pub(super) fn unsupported_media(what: impl std::fmt::Display) -> ErrorResponse {
    let error = error!(FeatureNotSupported, "{what} is not supported");
    ErrorResponse { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, error }
}

fn last<'a>(parameters: &'a [(String, String)], name: &str) -> Option<&'a str> {
    parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

/// The user and password: of Basic authentication, of a token `user:password`, or else of InfluxDB's
/// parameters. Without a user it is the superuser, whom only a server without a password trusts.
pub(super) fn credentials(
    headers: &HeaderMap,
    parameters: &[(String, String)],
) -> Result<(String, String)> {
    let Some(given) = headers.get(header::AUTHORIZATION) else {
        let (user, password) =
            (last(parameters, "u").filter(|own| !own.is_empty()), last(parameters, "p"));
        return Ok((user.unwrap_or(SUPERUSER).into(), password.unwrap_or_default().into()));
    };
    let read = || {
        let given = str::from_utf8(given.as_bytes()).ok()?;
        let (scheme, value) = given.split_once(' ').unwrap_or((given, ""));
        let text = match &*scheme.to_ascii_lowercase() {
            "basic" => String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?)
                .ok()
                .filter(|own| own.contains(':'))?,
            "bearer" | "token" => value.trim().into(),
            _ => return None,
        };
        let (user, password) = text.split_once(':').unwrap_or((SUPERUSER, &text));
        Some((user.into(), password.into()))
    };
    read().ok_or_else(|| {
        error!(
            InvalidAuthorizationSpecification,
            "use Basic authentication, or the token user:password"
        )
    })
}

/// A body of at most `limit` bytes, both packed and unpacked, which stays reserved in `memory`.
pub(super) async fn read_body(
    headers: &HeaderMap,
    body: Body,
    (limit, timeout): (usize, Duration),
    memory: &MemoryReservation,
) -> Result<Vec<u8>, ErrorResponse> {
    let too_slow =
        |_| error!(ProtocolViolation, "the body took more than {} seconds", timeout.as_secs());
    let body =
        tokio::time::timeout(timeout, read(body, limit, memory)).await.map_err(too_slow)??;
    let body = match text_of(headers, header::CONTENT_ENCODING).as_str() {
        "" | "identity" | "snappy" => body,
        "gzip" => gunzip(&body, limit)?,
        other => return Err(unsupported_media(format_args!("the content encoding {other}"))),
    };
    memory.try_resize(body.len())?;
    Ok(body)
}

async fn read(body: Body, limit: usize, memory: &MemoryReservation) -> Result<Vec<u8>> {
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|_| error!(ProtocolViolation, "the body is cut short"))?;
        if bytes.len() + piece.len() > limit {
            return Err(too_large(limit));
        }
        memory.try_grow(piece.len())?;
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

fn gunzip(body: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    let read = MultiGzDecoder::new(body).take(limit as u64 + 1).read_to_end(&mut unpacked);
    read.map_err(|cause| error!(ProtocolViolation, "cannot unpack the body: {cause}"))?;
    if unpacked.len() > limit { Err(too_large(limit)) } else { Ok(unpacked) }
}

fn too_large(limit: usize) -> Error {
    error!(ProgramLimitExceeded, "the body is larger than {} MB", limit as f64 / f64::from(1 << 20))
}
