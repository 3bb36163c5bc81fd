//! OpenTSDB's and Splicer's routes.

mod last;
mod names;
mod put;
mod query;
mod request;
mod results;
mod unsupported;

use axum::Router;
use axum::routing::{get, post};

use super::ServerState;

pub(super) fn routes() -> Router<ServerState> {
    let query = get(query::from_url).post(query::from_body);
    Router::new()
        .route("/query", query.clone())
        .route("/query/query", query.clone())
        .route("/query/qexp", query)
        .route("/query/last", get(last::last).post(last::last))
        .route("/put", post(put::put))
        .route("/suggest", get(names::suggest).post(names::suggest))
        .route("/search/lookup", get(names::lookup))
        .route("/aggregators", get(names::aggregators))
        .route("/config/filters", get(names::filters))
        .route("/version", get(names::version).post(names::version))
}
