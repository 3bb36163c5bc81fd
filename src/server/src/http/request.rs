//! What every route takes: a logged-in session, the URL's parameters and the body.

use std::io::Read;
use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Query, Request};
use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use skein_base::error::{Error, Result, bail, error};
pub(super) use skein_engine::activity::with_timeout;
use skein_engine::environment::SUPERUSER;
use skein_engine::session::Session;

use super::unsupported::{self, is_on};
use super::{ErrorResponse, ServerState};

/// The limit on a body's size, both before and after decompression.
const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct ApiRequest {
    pub(super) session: Session,
    pub(super) parameters: Vec<(String, String)>,
    pub(super) body: Bytes,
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
        let (user, password) = credentials(&head.headers)?;
        state.config.logins.check_password(&user, &password).await?;
        let session = state.engine.session(&user, &[]).await?;

        let Query::<Vec<_>>(parameters) =
            Query::try_from_uri(&head.uri).map_err(|cause| error!(ProtocolViolation, "{cause}"))?;
        unsupported::check_parameters(&parameters)?;
        let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await;
        let body =
            body.map_err(|_| error!(ProtocolViolation, "the body took more than a minute"))?;
        let body = decompress(body.map_err(|_| too_large())?, &head.headers)?;
        Ok(Self { session, parameters, body })
    }
}

impl ApiRequest {
    /// Of several values the last counts, as in OpenTSDB.
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(is_on)
    }

    /// Parses the body as JSON, whatever the content type says.
    pub(super) fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| error!(InvalidTextRepresentation, "invalid request body: {cause}"))
    }
}

/// The user and password of Basic authentication. A request without them is the superuser with an
/// empty password, which only a server without a password accepts.
fn credentials(headers: &HeaderMap) -> Result<(String, String)> {
    let Some(given) = headers.get(header::AUTHORIZATION) else {
        return Ok((SUPERUSER.into(), String::new()));
    };
    let basic = || {
        let (scheme, encoded) = given.to_str().ok()?.split_once(' ')?;
        let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        let (user, password) = text.split_once(':')?;
        scheme.eq_ignore_ascii_case("basic").then(|| (user.into(), password.into()))
    };
    basic().ok_or_else(|| error!(InvalidAuthorizationSpecification, "use Basic authentication"))
}

fn decompress(body: Bytes, headers: &HeaderMap) -> Result<Bytes> {
    if headers.get(header::CONTENT_ENCODING).is_none_or(|coding| coding != "gzip") {
        return Ok(body);
    }
    let mut decompressed = Vec::new();
    let read =
        MultiGzDecoder::new(&*body).take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut decompressed);
    read.map_err(|cause| error!(ProtocolViolation, "cannot unpack the body: {cause}"))?;
    if decompressed.len() > MAX_BODY_BYTES { Err(too_large()) } else { Ok(decompressed.into()) }
}

fn too_large() -> Error {
    error!(
        ProgramLimitExceeded,
        "the body is cut short, or larger than {} MB",
        MAX_BODY_BYTES >> 20
    )
}

/// The text of a JSON string, or of a number as it was written: clients send either.
pub(super) fn scalar_text(value: &serde_json::value::RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}
