//! The routes that face the internet: the script, and Segment's tracking API.
//!
//! They read nothing for a client, and an answer tells nothing of the store. A write key is no secret, so
//! pages of any origin may post.

mod limits;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use chrono::Utc;
use itertools::Itertools;
use serde_json::json;
use skein_base::error::{Error, SqlState, error};
use skein_engine::hits::{AddressOptions, Collector};
use skein_engine::session::Engine;
use skein_functions::web::is_client_library;
use skein_ingest::segment::{self, Calls, Origin};

pub(super) use limits::Limits;

use super::error::ErrorResponse;
use super::request::{credentials, read_body};
use crate::listener::ListenerConfig;

/// How long a client may take to start a request, and so how long an idle connection stays.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const MAX_HEAD_BYTES: usize = 32 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// About what an event takes in memory, beside its share of the body.
const EVENT_BYTES: usize = 1 << 10;
const MAX_NAMED_REFUSALS: usize = 10;

#[derive(Clone, clap::Args)]
#[group(id = "collect")]
pub(crate) struct Options {
    /// How many events a second one address may send [default: 1000, and any number from loopback]
    #[arg(long, env = "SKEIN_COLLECT_RATE", value_name = "N")]
    collect_rate: Option<NonZeroU32>,

    #[command(flatten)]
    addresses: AddressOptions,
}

#[derive(Clone)]
struct Collect {
    engine: Arc<Engine>,
    collector: Collector,
    limits: Arc<Limits>,
}

pub(super) fn routes(
    engine: &Arc<Engine>,
    config: &ListenerConfig,
    options: &Options,
) -> (Router, Arc<Limits>) {
    let AddressOptions { geoip, trusted_proxy } = options.addresses.clone();
    let limits = Arc::new(Limits::new(options.collect_rate, trusted_proxy, config.max_connections));
    let collector = Collector::start(engine.clone(), geoip);
    let mut routes = Router::new().route("/skein.js", get(script));
    for route in ["batch", "page", "track", "identify"] {
        let take = move |State(state), request| async move {
            take(state, route, request).await.unwrap_or_else(refusal)
        };
        routes = routes.route(&format!("/v1/{route}"), post(take).options(preflight));
    }
    let refuse = |status| {
        let routes = "GET /skein.js and POST /v1/batch, /v1/page, /v1/track and /v1/identify";
        move || async move {
            refusal(ErrorResponse {
                status,
                error: error!(ProtocolViolation, "there is only {routes}"),
            })
        }
    };
    let counters = config.counters.clone();
    let finish = move |mut response: Response| {
        *counters.lock().http_requests.entry(response.status().as_u16()).or_default() += 1;
        response
            .headers_mut()
            .insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        response
            .headers_mut()
            .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        std::future::ready(response)
    };
    let routes = routes
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::map_response(finish))
        .with_state(Collect { engine: engine.clone(), collector, limits: limits.clone() });
    (routes, limits)
}

async fn script() -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (header::CACHE_CONTROL, "public, max-age=3600"),
    ];
    (headers, include_str!("skein.js"))
}

async fn preflight() -> impl IntoResponse {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "POST"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, content-encoding"),
        (header::ACCESS_CONTROL_MAX_AGE, "86400"),
    ];
    (StatusCode::NO_CONTENT, headers)
}

async fn take(state: Collect, route: &str, request: Request) -> Result<Response, ErrorResponse> {
    let (received, (head, body)) = (Utc::now().timestamp_micros(), request.into_parts());
    let Some(ConnectInfo(peer)) = head.extensions.get::<ConnectInfo<SocketAddr>>() else {
        return Err(error!(InternalError, "a request has no peer").into());
    };
    let forwarded = head
        .headers
        .get_all("x-forwarded-for")
        .iter()
        .map(|hops| hops.to_str().unwrap_or("?"))
        .join(",");
    let address = state.limits.proxies.client(peer.ip(), &forwarded);
    state.limits.admit_events(address, 1)?;

    let memory = state.engine.memory().reserve("collected events");
    let body =
        read_body(&head.headers, body, (segment::MAX_BODY_BYTES, BODY_TIMEOUT), &memory).await?;
    let agent =
        head.headers.get(header::USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()));
    let user_agent =
        agent.as_deref().filter(|agent| !agent.is_empty() && !is_client_library(agent));
    let Calls { write_key, events, refused } =
        segment::decode(route, &body, &Origin { received, address, user_agent })?;
    state.limits.admit_events(address, (events.len() + refused.len()).saturating_sub(1))?;
    let shared =
        events.iter().flat_map(|event| [&event.user_agent, &event.url, &event.referrer]).flatten();
    memory.try_grow(events.len() * EVENT_BYTES + shared.map(String::len).sum::<usize>())?;

    let has_login = head.headers.contains_key(header::AUTHORIZATION);
    let write_key = write_key.or_else(|| {
        credentials(&head.headers, &[]).ok().filter(|_| has_login).map(|(user, _)| user)
    });
    let missing = || {
        error!(
            InvalidAuthorizationSpecification,
            "give the site's key as \"writeKey\", or as the user of Basic authentication"
        )
    };
    let count = events.len();
    state.collector.store(write_key.ok_or_else(missing)?, events).await.map_err(for_the_public)?;
    if refused.is_empty() {
        return Ok(Json(json!({ "success": true })).into_response());
    }
    state.engine.counters.lock().rows_refused += refused.len() as u64;
    let reasons = refused.iter().take(MAX_NAMED_REFUSALS).join("; ");
    Err(error!(
        InvalidParameterValue,
        "{count} calls were stored and {} refused: {reasons}",
        refused.len()
    )
    .into())
}

/// The answer to a commit that failed. Its cause may quote stored rows, so it goes to the log alone.
fn for_the_public(error: Error) -> ErrorResponse {
    let (status, message) = match (error.state, &error.state.code()[..2]) {
        (SqlState::InvalidAuthorizationSpecification, _) => {
            (StatusCode::UNAUTHORIZED, "no site has this write key")
        }
        (SqlState::InsufficientPrivilege, _) => {
            (StatusCode::FORBIDDEN, "this site may not add these hits")
        }
        (_, "22" | "23" | "54" | "55") => (
            StatusCode::BAD_REQUEST,
            "the table refuses these hits; the server's log has the cause",
        ),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the hits cannot be stored now; send them again"),
    };
    if status != StatusCode::UNAUTHORIZED {
        tracing::warn!(%error, "events were not stored");
    }
    ErrorResponse { status, error: Error::new(error.state, message) }
}

/// An error in the form that Segment's SDKs read.
fn refusal(ErrorResponse { mut status, error }: ErrorResponse) -> Response {
    if status == StatusCode::BAD_REQUEST && error.state == SqlState::ProgramLimitExceeded {
        status = StatusCode::PAYLOAD_TOO_LARGE;
    }
    let is_retried =
        matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let body = json!({ "success": false, "code": status.as_u16(), "message": error.message });
    (status, is_retried.then_some([(header::RETRY_AFTER, "1")]), Json(body)).into_response()
}
