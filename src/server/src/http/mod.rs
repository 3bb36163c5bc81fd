//! OpenTSDB's and Splicer's HTTP routes, for the clients that already speak them, and the
//! monitoring routes.
//!
//! A request is a short session: it logs in as on the wire, runs under that role's rights, and
//! reads and writes `metrics` by the same paths as SQL.

mod dispatch;
mod monitoring;
mod names;
mod origin;
mod put;
mod query;
mod request;
mod results;
mod server;
mod unsupported;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;
use skein_base::error::{Error, SqlState};
use skein_engine::session::Engine;

pub(crate) use server::Server;

use crate::listener::ListenerConfig;

#[derive(Clone)]
struct ServerState {
    engine: Arc<Engine>,
    config: Arc<ListenerConfig>,
}

fn routes(state: ServerState) -> Router {
    let query = get(query::from_url).post(query::from_body);
    let api = Router::new()
        .route("/query", query.clone())
        .route("/query/query", query.clone())
        .route("/query/qexp", query)
        .route("/put", post(put::put))
        .route("/suggest", get(names::suggest).post(names::suggest))
        .route("/search/lookup", get(names::lookup))
        .route("/aggregators", get(names::aggregators))
        .route("/config/filters", get(names::filters));
    let refuse = |status: StatusCode| {
        move |request: Request| async move {
            failure(status, &format!("there is no {} {}", request.method(), request.uri().path()))
        }
    };
    Router::new()
        .route("/health", get(monitoring::health))
        .route("/metrics", get(monitoring::metrics))
        .nest("/api", api.clone())
        .nest("/splicer/api", api)
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(state.clone(), origin::refuse_foreign))
        .layer(middleware::from_fn_with_state(state.clone(), dispatch::on_own_thread))
        .with_state(state)
}

fn failure(status: StatusCode, message: &str) -> Response {
    let body = json!({ "error": { "code": status.as_u16(), "message": message } });
    let mut response = (status, Json(body)).into_response();
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"skein\", charset=\"UTF-8\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

/// An error as a route returns it. axum's trait cannot be implemented for [`Error`] in this crate.
struct ErrorResponse(Error);

impl<E: Into<Error>> From<E> for ErrorResponse {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = match &error.state.code()[..2] {
            _ if error.state == SqlState::InsufficientPrivilege => StatusCode::FORBIDDEN,
            "28" => StatusCode::UNAUTHORIZED,
            "08" | "0A" | "21" | "22" | "23" | "42" | "54" => StatusCode::BAD_REQUEST,
            "40" | "53" | "57" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!(?error, "HTTP request failed");
        }
        failure(status, &error.message)
    }
}
