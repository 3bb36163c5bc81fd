//! An error with its HTTP status. Each protocol writes the body in its own way, by default OpenTSDB's.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use skein_base::error::{Error, SqlState};

pub(super) struct ErrorResponse {
    pub(super) status: StatusCode,
    pub(super) error: Error,
}

impl<E: Into<Error>> From<E> for ErrorResponse {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match &error.state.code()[..2] {
            _ if error.state == SqlState::InsufficientPrivilege => StatusCode::FORBIDDEN,
            "28" => StatusCode::UNAUTHORIZED,
            "08" | "0A" | "21" | "22" | "23" | "25" | "2B" | "3F" | "42" | "54" => {
                StatusCode::BAD_REQUEST
            }
            "40" | "53" | "57" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl ErrorResponse {
    /// The response whose body is made of the message.
    pub(super) fn with_body<B: IntoResponse>(self, body: impl FnOnce(String) -> B) -> Response {
        let Self { status, error } = self;
        if status.is_server_error() {
            tracing::warn!(?error, "HTTP request failed");
        }
        let header = match status {
            StatusCode::UNAUTHORIZED => {
                Some((header::WWW_AUTHENTICATE, "Basic realm=\"skein\", charset=\"UTF-8\""))
            }
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let mut response = (status, body(error.message)).into_response();
        response
            .headers_mut()
            .extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let code = self.status.as_u16();
        self.with_body(|message| Json(json!({ "error": { "code": code, "message": message } })))
    }
}
