//! The HTTP routes: the page and its SQL, what metric agents write to, OpenTSDB's and Prometheus's
//! APIs, and monitoring.
//!
//! A request is a short session: it logs in as on the wire, runs under that role's rights, and
//! reads and writes by the same paths.

mod agents;
pub(crate) mod collect;
mod dispatch;
mod error;
mod monitoring;
mod opentsdb;
mod origin;
mod page;
mod prometheus;
mod put_lines;
mod request;
mod server;
mod sql;
mod store;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use skein_base::error::error;
use skein_engine::session::Engine;

pub(crate) use server::Server;

use crate::listener::ListenerConfig;
use error::ErrorResponse;

#[derive(Clone)]
struct ServerState {
    engine: Arc<Engine>,
    config: Arc<ListenerConfig>,
}

fn routes(state: ServerState) -> Router {
    let refuse = |status: StatusCode| {
        move |request: Request| async move {
            let error = error!(
                ProtocolViolation,
                "there is no {} {}",
                request.method(),
                request.uri().path()
            );
            ErrorResponse { status, error }
        }
    };
    Router::new()
        .route("/health", get(monitoring::health))
        .route("/metrics", get(monitoring::metrics))
        .route("/sql", post(sql::post))
        .merge(page::routes())
        .merge(agents::routes())
        .nest("/api/v1", prometheus::routes())
        .nest("/api", opentsdb::routes())
        .nest("/splicer/api", opentsdb::routes())
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(state.clone(), origin::refuse_foreign))
        .layer(middleware::from_fn_with_state(state.clone(), dispatch::on_own_thread))
        .with_state(state)
}
