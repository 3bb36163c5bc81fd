//! Keeps other sites' pages out.
//!
//! A server without a password trusts whatever reaches loopback, and any page in a browser on the same machine
//! can. A page of another origin names itself in `Origin`. One whose own name was made to resolve to
//! loopback counts as the same origin, but has that name in `Host`.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use skein_base::error::{Result, bail};

use super::ServerState;
use super::error::ErrorResponse;
use super::request::text_of;
use crate::listener::is_loopback;

pub(super) async fn refuse_foreign(
    State(state): State<ServerState>,
    request: Request,
    next: Next,
) -> Result<Response, ErrorResponse> {
    if !state.config.logins.has_password() {
        check(request.headers())?;
    }
    Ok(next.run(request).await)
}

/// Refuses a request that a browser makes for a page of another origin, to which it may have added a
/// login that it remembers. Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback.
pub(super) fn require_own(headers: &HeaderMap) -> Result<()> {
    let [origin, host] = [header::ORIGIN, header::HOST].map(|name| text_of(headers, name));
    let is_own = match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin" || site == "none",
        None if !headers.contains_key(header::ORIGIN) => true,
        None => origin.split_once("://").is_some_and(|(_, authority)| authority == host),
    };
    if !is_own {
        bail!(InsufficientPrivilege, "a page on another site may not post to skein");
    }
    Ok(())
}

fn check(headers: &HeaderMap) -> Result<()> {
    let values = |name| headers.get_all(name).iter().map(|value| value.to_str().unwrap_or(""));
    // Every browser sends a `Host`, so a request without one is no page's.
    let mut own_port = None;
    for host in values(header::HOST) {
        let Some(host) = loopback_authority(host) else {
            bail!(
                InsufficientPrivilege,
                "without a password, Host must be localhost or a loopback address; \
                 set SKEIN_PASSWORD to serve other names"
            );
        };
        own_port = Some(host.port_u16());
    }
    let is_own = |origin: &str| {
        let authority = origin.split_once("://").and_then(|(_, rest)| loopback_authority(rest));
        authority.is_some_and(|authority| Some(authority.port_u16()) == own_port)
    };
    if !values(header::ORIGIN).all(is_own) {
        bail!(InsufficientPrivilege, "without a password, a page of another origin is not served");
    }
    Ok(())
}

/// Parses `HOST[:PORT]`, if the host can only be this machine. No name is looked up.
fn loopback_authority(text: &str) -> Option<Authority> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains('@'))?;
    let host = authority.host().trim_matches(['[', ']']);
    let is_localhost = host.strip_suffix('.').unwrap_or(host).eq_ignore_ascii_case("localhost");
    (is_localhost || host.parse::<IpAddr>().is_ok_and(is_loopback)).then_some(authority)
}
