//! Each request runs on a thread of its own, as a statement on the wire does, so that neither its
//! planning nor its JSON delays another client.

use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{ErrorResponse, Shared};
use crate::listener::unexpected;

/// How much of a request's target is logged.
const TARGET_BYTES: usize = 1023;

pub(super) async fn take(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let left = CancellationToken::new();
    // hyper drops this future when the client leaves.
    let _waiting = left.clone().drop_guard();
    let (queries, memory) = (shared.queries.clone(), shared.engine.memory().clone());
    let turn = move || {
        let response = queries.block_on(left.run_until_cancelled(next.run(request)));
        memory.trim_thread_heap();
        response
    };
    let answered = spawn_blocking(turn).await.ok().flatten();
    let response = answered.unwrap_or_else(|| ErrorResponse(unexpected()).into_response());

    let (took, status) = (began.elapsed(), response.status().as_u16());
    *shared.config.counters.lock().http_requests.entry(status).or_default() += 1;
    if took >= shared.config.slow_query_time {
        // The rest of a URL can hold a password.
        let target = uri.path_and_query().map_or("", |target| target.as_str());
        let target = &target[..target.floor_char_boundary(TARGET_BYTES)];
        let milliseconds = took.as_millis() as u64;
        tracing::info!(milliseconds, %method, path = target, status, "slow request");
    }
    response
}
