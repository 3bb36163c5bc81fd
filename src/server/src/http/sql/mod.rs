//! `POST /sql`: statements in a session of their own, and the last one's rows as JSON or CSV.
//!
//! Rows are computed only as fast as the client takes them. The status is sent with the first piece of
//! the body, so a later failure shows as a body that cannot be mistaken for a whole one.

mod format;
mod statements;

use std::collections::BTreeMap;
use std::future::{poll_fn, ready};
use std::net::SocketAddr;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use skein_base::error::{Result, error};

use super::error::ErrorResponse;
use super::request::{ApiRequest, text_of};
use super::{ServerState, dispatch, origin};
use format::Format;
use statements::{Statements, interruptible};

/// About how much of the body is made at a time.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    sql: String,
    /// As they were written, so that a number keeps its digits.
    params: Option<Vec<Box<RawValue>>>,
    #[serde(default)]
    settings: BTreeMap<String, Box<RawValue>>,
    /// Unlike the setting, the statements cannot turn this off.
    #[serde(default)]
    read_only: bool,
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
    let (threads, (sender, rest)) = (state.config.threads.clone(), mpsc::channel(1));
    let writing = async move { dispatch::until_dropped(&threads, writer.send_rest(sender)).await };
    let panic = stream::once(writing).filter_map(|ended| ready(ended.err().map(Err)));
    let body = stream::iter([Ok(first)]).chain(stream::select(rest, panic));
    Ok((headers, Body::from_stream(body)).into_response())
}

struct BodyWriter {
    statements: Statements,
    format: Format,
    is_started: bool,
    is_done: bool,
}

impl BodyWriter {
    /// A client that stops reading keeps its query only until that is cancelled or times out.
    async fn send_rest(mut self: Box<Self>, mut body: mpsc::Sender<Result<Bytes>>) {
        let sending = async {
            while !self.is_done {
                let gone = |_| error!(QueryCanceled, "the client has gone");
                let room = poll_fn(|context| body.poll_ready(context).map_err(gone));
                interruptible(&self.statements.backend, room).await?;
                body.start_send(Ok(self.piece().await?)).map_err(gone)?;
            }
            Ok(())
        };
        if let Err(cause) = sending.await {
            let last = self.format.interruption(cause).map(Bytes::from);
            drop(self);
            body.send(last).await.ok();
        }
    }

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
