//! Prometheus's HTTP API and its remote read.

mod metadata;
mod query;
mod remote_read;
mod request;

use axum::Router;
use axum::routing::{get, post};
use serde_json::json;

use super::ServerState;
use request::{Form, success};

pub(super) fn routes() -> Router<ServerState> {
    // Grafana asks for these, of which skein keeps none.
    let fixed = |data: serde_json::Value| {
        let answer = move |_: Form| async move { success(data) };
        get(answer.clone()).post(answer)
    };
    // Clients compare the version to tell what they may ask.
    let build =
        json!({ "version": "3.8.0", "revision": concat!("skein-", env!("CARGO_PKG_VERSION")) });
    Router::new()
        .route("/query", get(query::instant).post(query::instant))
        .route("/query_range", get(query::range).post(query::range))
        .route("/series", get(metadata::series).post(metadata::series))
        .route("/labels", get(metadata::labels).post(metadata::labels))
        .route("/label/{name}/values", get(metadata::values).post(metadata::values))
        .route("/read", post(remote_read::read))
        .route("/status/buildinfo", fixed(build))
        .route("/metadata", fixed(json!({})))
        .route("/query_exemplars", fixed(json!([])))
        .route("/rules", fixed(json!({ "groups": [] })))
}
