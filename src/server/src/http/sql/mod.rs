//! `POST /sql`: statements in a session of their own, and the last one's rows as JSON or CSV.
//!
//! Rows are computed only as fast as the client takes them. The status is sent with the first piece of
//! the body, so a later failure shows as a body that cannot be mistaken for a whole one.

mod format;
mod statements;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use skein_base::error::Result;

use super::error::ErrorResponse;
use super::request::{ApiRequest, text_of};
use super::{ServerState, dispatch, origin};
use crate::listener::ClientThreads;
use format::Format;
use statements::Statements;

/// About how much of the body is made at a time.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    sql: String,
    /// As they were written, so that a number keeps its digits.
    params: Option<Vec<Box<RawValue>>>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// The most rows to send.
    limit: Option<u64>,
}

pub(super) async fn post(
    State(state): State<ServerState>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Result<ApiRequest, ErrorResponse>,
) -> Response {
    let response = async { respond(&state, peer, request?).await };
    response.await.unwrap_or_else(|failure| {
        let body = format::error(&failure.error, failure.status);
        failure.with_body(|_| Json(body))
    })
}

async fn respond(
    state: &ServerState,
    peer: SocketAddr,
    request: ApiRequest,
) -> Result<Response, ErrorResponse> {
    origin::require_own(&request.headers)?;
    let asked: SqlRequest = request.json()?;
    let format = match text_of(&request.headers, header::ACCEPT).contains("text/csv") {
        true => Format::csv()?,
        false => Format::Json,
    };
    let headers = [
        (header::CONTENT_TYPE, format.media_type()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let statements = Box::pin(Statements::run(request.session, peer, &asked)).await?;
    let mut writer = Box::new(BodyWriter { statements, format, is_started: false, is_done: false });
    let first = writer.piece().await?;
    if writer.is_done {
        return Ok((headers, first).into_response());
    }
    let threads = state.config.threads.clone();
    let rest = stream::try_unfold(Some(writer), move |writer| later_piece(threads.clone(), writer));
    Ok((headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))).into_response())
}

/// The next piece of the body, and the writer if it has more.
async fn later_piece(
    threads: Arc<ClientThreads>,
    writer: Option<Box<BodyWriter>>,
) -> Result<Option<(Bytes, Option<Box<BodyWriter>>)>> {
    let Some(mut writer) = writer else { return Ok(None) };
    let write = async move {
        Ok(Some(match writer.piece().await {
            Ok(piece) => (piece, (!writer.is_done).then_some(writer)),
            Err(error) => (writer.format.interruption(error)?.into(), None),
        }))
    };
    dispatch::until_dropped(&threads, write).await?
}

struct BodyWriter {
    statements: Statements,
    format: Format,
    is_started: bool,
    is_done: bool,
}

impl BodyWriter {
    async fn piece(&mut self) -> Result<Bytes> {
        let (statements, mut out) = (&mut self.statements, Vec::new());
        if !std::mem::replace(&mut self.is_started, true) {
            self.format.start(&mut out, &statements.columns)?;
        }
        while out.len() < PIECE_BYTES && !self.is_done {
            let sent = statements.sent;
            match statements.peek().await? {
                Some(rows) => {
                    let (columns, zone) = (&statements.columns, statements.zone());
                    let written = self.format.rows(&mut out, &rows, columns, zone, sent)?;
                    statements.consume(written);
                }
                None => {
                    self.format.end(&mut out, &Box::pin(statements.commit()).await?)?;
                    self.is_done = true;
                }
            }
        }
        Ok(out.into())
    }
}
