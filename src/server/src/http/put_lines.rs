//! OpenTSDB's `put` lines, on the port of the HTTP routes.
//!
//! The protocol has no login and no acknowledgement. So the lines are written as a role that the
//! server was told, and a store that is busy slows the sender down in place of losing its points.

use std::time::Duration;

use skein_base::error::{Result, bail};
use skein_engine::environment::SUPERUSER;
use skein_engine::session::Session;
use skein_ingest::{Points, opentsdb};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::ServerState;
use super::error::ErrorResponse;
use super::store::Stored;

/// Lines are gathered for so long, or up to so many bytes, and then make one commit.
const GATHER_TIME: Duration = Duration::from_millis(200);
const GATHER_BYTES: usize = 1 << 20;

const MAX_LINE_BYTES: usize = 64 << 10;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Whether a connection that starts with this byte sends commands. HTTP's methods are in capitals.
pub(super) fn is_command(first: u8) -> bool {
    first.is_ascii_lowercase()
}

pub(super) async fn serve(
    mut socket: TcpStream,
    state: &ServerState,
    role: Option<&str>,
    draining: &CancellationToken,
) {
    if let Err(error) = take_lines(&mut socket, state, role, draining).await {
        tracing::warn!(error = error.message, "closing a connection that sends put lines");
        reply(&socket, &format!("put: {}", error.message));
    }
}

async fn take_lines(
    socket: &mut TcpStream,
    state: &ServerState,
    role: Option<&str>,
    draining: &CancellationToken,
) -> Result<()> {
    if role.is_none() && state.config.logins.verifier(SUPERUSER).await?.is_some() {
        bail!(
            InvalidAuthorizationSpecification,
            "these lines carry no login: name a role for them with --put-role"
        );
    }
    let (mut unread, mut is_open) = (Vec::new(), true);
    while is_open {
        is_open = draining.run_until_cancelled(gather(socket, &mut unread)).await == Some(true);
        // A line without its end may have been cut short, and would be a wrong point.
        let whole = memchr::memrchr(b'\n', &unread).map_or(0, |last| last + 1);
        let mut points = Points::default();
        for line in unread[..whole].split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            match line.split(u8::is_ascii_whitespace).next().unwrap_or_default() {
                b"" => {}
                b"put" => opentsdb::add_line(&mut points, line)?,
                b"version" => reply(socket, concat!("skein ", env!("CARGO_PKG_VERSION"))),
                b"exit" => is_open = false,
                _ => reply(socket, "unknown command: the commands are put, version and exit"),
            }
        }
        unread.drain(..whole);
        if points.count() + points.refused.count > 0 {
            let session = state.engine.session(role.unwrap_or(SUPERUSER), &[]).await?;
            let stored =
                state.config.threads.run(store(session, points, draining.clone())).await??;
            for reason in &stored.refused.reasons {
                reply(socket, &format!("put: illegal argument: {reason}"));
            }
            stored.complaint().inspect(|complaint| tracing::warn!("put lines: {complaint}"));
        }
        if unread.len() > MAX_LINE_BYTES {
            bail!(ProgramLimitExceeded, "a line is longer than {MAX_LINE_BYTES} bytes");
        }
    }
    if !unread.trim_ascii().is_empty() {
        bail!(ProtocolViolation, "the last line has no end, and was not stored");
    }
    Ok(())
}

/// Waits for bytes, and adds those that follow soon. Returns whether more may come.
async fn gather(socket: &mut TcpStream, bytes: &mut Vec<u8>) -> bool {
    let mut is_open = socket.read_buf(bytes).await.is_ok_and(|count| count > 0);
    let deadline = Instant::now() + GATHER_TIME;
    while is_open && bytes.len() < GATHER_BYTES {
        let Ok(read) = timeout_at(deadline, socket.read_buf(bytes)).await else { break };
        is_open = read.is_ok_and(|count| count > 0);
    }
    is_open
}

async fn store(
    mut session: Session,
    points: Points,
    draining: CancellationToken,
) -> Result<Stored> {
    let (columns, refused) = points.finish();
    loop {
        match Stored::insert(&mut session, columns.clone(), refused.clone())
            .await
            .map_err(ErrorResponse::from)
        {
            Err(failure) if failure.status.is_server_error() && !draining.is_cancelled() => {
                tracing::warn!(error = failure.error.message, "put lines wait to be stored");
                sleep(RETRY_DELAY).await;
            }
            outcome => return outcome.map_err(|failure| failure.error),
        }
    }
}

/// Many senders never read. What does not fit into the socket is dropped, so that they are not held up.
fn reply(socket: &TcpStream, line: &str) {
    socket.try_write(format!("{line}\n").as_bytes()).ok();
}
