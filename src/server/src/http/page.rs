//! The files of the page in the browser, which are built into the binary.
//!
//! They hold no data, so they need no login. The page gets its data from `POST /sql` and Prometheus's API.

use std::io::{self, Read};
use std::sync::LazyLock;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::Compression;
use flate2::read::GzEncoder;
use xxhash_rust::xxh3::xxh3_64;

use super::ServerState;
use super::request::text_of;

/// Only the page's own files, and no frame around it. The hash is that of the empty `<style>` into
/// which plotly.js puts its rules.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; \
    style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../page/", $name)))),*]
    };
}

const INDEX: &str = include_str!("../../page/index.html");

const FILES: &[(&str, &str)] = files![
    "address.js",
    "api.js",
    "base.css",
    "chart.js",
    "console/console.css",
    "console/editor.js",
    "console/grid.js",
    "console/history.js",
    "console/link.js",
    "console/output.js",
    "console/screen.js",
    "console/syntax.js",
    "console/tables.js",
    "controls.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "login.js",
    "main.js",
    "metrics/builder.js",
    "metrics/screen.js",
    "panel.js",
    "report/filters.js",
    "report/journeys.js",
    "report/overview.js",
    "report/period.js",
    "report/ranking.js",
    "report/report.css",
    "report/scope.js",
    "report/screen.js",
    "report/sections.js",
    "sql.js",
];

/// The crate gives its libraries as `<script>` elements, of which plotly.js is the first.
static PLOTLY: LazyLock<String> = LazyLock::new(|| {
    let elements = plotly::Plot::offline_js_sources();
    let first = elements.split("</script>").next().and_then(|first| first.split_once('>'));
    first.map_or("", |(_, script)| script).to_owned()
});

static PACKED_PLOTLY: LazyLock<io::Result<Vec<u8>>> = LazyLock::new(|| {
    let mut packed = Vec::new();
    GzEncoder::new(PLOTLY.as_bytes(), Compression::fast()).read_to_end(&mut packed).map(|_| packed)
});

pub(super) fn routes() -> Router<ServerState> {
    let serve = |name, text: &'static str| {
        get(move |request: HeaderMap| async move { file(&request, name, text.as_bytes()) })
    };
    let routes =
        Router::new().route("/", serve("index.html", INDEX)).route("/page/plotly.js", get(plotly));
    FILES.iter().fold(routes, |routes, (name, text)| {
        routes.route(&format!("/page/{name}"), serve(name, text))
    })
}

async fn plotly(request: HeaderMap) -> Response {
    let vary = [(header::VARY, "accept-encoding")];
    if text_of(&request, header::ACCEPT_ENCODING).contains("gzip")
        && let Ok(packed) = &*PACKED_PLOTLY
    {
        let encoding = [(header::CONTENT_ENCODING, "gzip")];
        return (vary, encoding, file(&request, "plotly.js", packed)).into_response();
    }
    (vary, file(&request, "plotly.js", PLOTLY.as_bytes())).into_response()
}

/// A browser keeps the file and asks each time whether it has changed, so an upgrade shows at once.
fn file(request: &HeaderMap, name: &str, content: &'static [u8]) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let tag = format!("\"{:x}\"", xxh3_64(content));
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
    ];
    match text_of(request, header::IF_NONE_MATCH).contains(&tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, Bytes::from_static(content)).into_response(),
    }
}
