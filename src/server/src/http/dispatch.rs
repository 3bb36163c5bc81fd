//! Each request runs on a thread of its own, as a statement on the wire does, so that neither its
//! planning nor its JSON delays another client.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use skein_base::error::Result;
use tokio_util::sync::CancellationToken;

use super::ServerState;
use super::error::ErrorResponse;
use crate::listener::{ClientThreads, panic_error};

/// How much of a request's target is logged.
const MAX_LOGGED_TARGET_BYTES: usize = 1023;

/// Middleware that runs a request on a blocking thread, counts it, and logs it if it is slow.
pub(super) async fn on_own_thread(
    State(state): State<ServerState>,
    request: Request,
    next: Next,
) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let answered = until_dropped(&state.config.threads, next.run(request)).await;
    let response = answered.unwrap_or_else(|error| ErrorResponse::from(error).into_response());

    let (took, status) = (began.elapsed(), response.status().as_u16());
    *state.config.counters.lock().http_requests.entry(status).or_default() += 1;
    if took >= state.config.slow_query_time {
        // A password may stand before the path, or be InfluxDB's parameter `p`.
        let mut parameters =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let whole = uri.path_and_query().filter(|_| parameters.all(|(name, _)| name != "p"));
        let target = whole.map_or(uri.path(), |target| target.as_str());
        let target = &target[..target.floor_char_boundary(MAX_LOGGED_TARGET_BYTES)];
        let milliseconds = took.as_millis() as u64;
        tracing::info!(milliseconds, %method, path = target, status, "slow request");
    }
    response
}

/// Runs work on a blocking thread until this future is dropped, as it is when the client leaves.
pub(super) async fn until_dropped<T: Send + 'static>(
    threads: &Arc<ClientThreads>,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    let dropped = CancellationToken::new();
    let _cancel_on_drop = dropped.clone().drop_guard();
    threads
        .run(dropped.run_until_cancelled_owned(work))
        .await
        .ok()
        .flatten()
        .ok_or_else(panic_error)
}
