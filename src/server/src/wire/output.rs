//! The messages that the server sends, buffered so that a small answer leaves in one write.

use std::io;

use bytes::BufMut;
use skein_base::codec::{ColumnWriter, Format};
use skein_base::copy::put_row;
use skein_base::error::{Error, SqlState};
use skein_base::types::{Column, PgType};
use skein_engine::session::{Notice, TransactionStatus};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::request::Formats;

/// A result is flushed, and waits for its reader, whenever this much is buffered.
const FLUSH_BYTES: usize = 64 << 10;

/// The messages that have no body.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum BodilessMessage {
    ParseComplete = b'1',
    BindComplete = b'2',
    CloseComplete = b'3',
    CopyDone = b'c',
    EmptyQuery = b'I',
    NoData = b'n',
    PortalSuspended = b's',
}

#[derive(Default)]
pub(super) struct OutputBuffer {
    bytes: Vec<u8>,
    sent: usize,
    /// The end of the last whole message. A panic may have left part of another after it.
    end: usize,
}

impl OutputBuffer {
    pub(super) fn is_full(&self) -> bool {
        self.end >= FLUSH_BYTES
    }

    /// Writes part of the buffer and returns whether to call again. Cancel-safe.
    pub(super) async fn send_some(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<bool> {
        if self.sent < self.end {
            match socket.write(&self.bytes[self.sent..self.end]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.sent += written,
            }
            return Ok(true);
        }
        socket.flush().await?;
        (self.sent, self.end) = (0, 0);
        self.bytes.clear();
        self.bytes.shrink_to(4 * FLUSH_BYTES);
        Ok(false)
    }

    pub(super) async fn send(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while self.send_some(socket).await? {}
        Ok(())
    }

    fn message(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.truncate(self.end);
        self.bytes.extend_from_slice(&[tag, 0, 0, 0, 0]);
        body(&mut self.bytes);
        let length = (self.bytes.len() - self.end - 1) as u32;
        self.bytes[self.end + 1..self.end + 5].copy_from_slice(&length.to_be_bytes());
        self.end = self.bytes.len();
    }

    pub(super) fn bodiless(&mut self, message: BodilessMessage) {
        self.message(message as u8, |_| {});
    }

    pub(super) fn authentication(&mut self, step: u32, data: &[u8]) {
        self.message(b'R', |out| {
            out.put_u32(step);
            out.put_slice(data);
        });
    }

    /// Sends NegotiateProtocolVersion: the client gets `version`, and none of `options`.
    pub(super) fn negotiate(&mut self, version: u32, options: &[String]) {
        self.message(b'v', |out| {
            out.put_u32(version);
            out.put_u32(options.len() as u32);
            options.iter().for_each(|option| put_text(out, option));
        });
    }

    pub(super) fn cancel_key(&mut self, pid: i32, secret: u32) {
        self.message(b'K', |out| {
            out.put_i32(pid);
            out.put_u32(secret);
        });
    }

    pub(super) fn setting(&mut self, name: &str, value: &str) {
        self.message(b'S', |out| [name, value].into_iter().for_each(|text| put_text(out, text)));
    }

    pub(super) fn ready(&mut self, status: TransactionStatus) {
        let status = match status {
            TransactionStatus::Idle => b'I',
            TransactionStatus::Open => b'T',
            TransactionStatus::Failed => b'E',
        };
        self.message(b'Z', |out| out.push(status));
    }

    pub(super) fn complete(&mut self, tag: &str) {
        self.message(b'C', |out| put_text(out, tag));
    }

    pub(super) fn parameters(&mut self, types: &[PgType]) {
        self.message(b't', |out| {
            out.put_u16(types.len() as u16);
            types.iter().for_each(|ty| out.put_u32(ty.oid()));
        });
    }

    pub(super) fn columns(&mut self, columns: Option<&[Column]>, formats: &Formats) {
        let Some(columns) = columns else { return self.bodiless(BodilessMessage::NoData) };
        self.message(b'T', |out| {
            out.put_u16(columns.len() as u16);
            for (index, Column { name, ty }) in columns.iter().enumerate() {
                put_text(out, name);
                // The source table's OID and column number are not reported.
                out.put_bytes(0, 6);
                out.put_u32(ty.oid());
                out.put_i16(ty.length());
                out.put_i32(ty.modifier());
                out.put_u16((formats.of(index) == Format::Binary).into());
            }
        });
    }

    pub(super) fn row(&mut self, columns: &[ColumnWriter], row: usize) {
        self.message(b'D', |out| put_row(out, columns, row));
    }

    pub(super) fn begin_copy_in(&mut self, format: Format, columns: usize) {
        self.begin_copy(b'G', format, columns);
    }

    pub(super) fn begin_copy_out(&mut self, format: Format, columns: usize) {
        self.begin_copy(b'H', format, columns);
    }

    fn begin_copy(&mut self, tag: u8, format: Format, columns: usize) {
        let is_binary = format == Format::Binary;
        self.message(tag, |out| {
            out.push(is_binary.into());
            out.put_u16(columns as u16);
            (0..columns).for_each(|_| out.put_u16(is_binary.into()));
        });
    }

    pub(super) fn copy_data(&mut self, data: impl FnOnce(&mut Vec<u8>)) {
        self.message(b'd', data);
    }

    pub(super) fn error(&mut self, error: &Error) {
        self.report(b'E', "ERROR", error.state, &error.message);
    }

    /// Sends an error after which the connection is closed.
    pub(super) fn fatal(&mut self, error: &Error) {
        self.report(b'E', "FATAL", error.state, &error.message);
    }

    pub(super) fn notice(&mut self, notice: &Notice) {
        let severity = if notice.warning { "WARNING" } else { "NOTICE" };
        self.report(b'N', severity, notice.state, &notice.message);
    }

    fn report(&mut self, tag: u8, severity: &str, state: SqlState, message: &str) {
        let fields = [(b'S', severity), (b'V', severity), (b'C', state.code()), (b'M', message)];
        // JDBC and asyncpg prepare a statement again when they see this routine of PostgreSQL's.
        let routine = (state == SqlState::ResultTypeChanged).then_some("RevalidateCachedQuery");
        self.message(tag, |out| {
            for (field, text) in fields.into_iter().chain(routine.map(|name| (b'R', name))) {
                out.push(field);
                put_text(out, text);
            }
            out.push(0);
        });
    }
}

/// Appends `text` as a C string, dropping any NUL bytes in it.
fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().filter(|byte| *byte != 0));
    out.push(0);
}
