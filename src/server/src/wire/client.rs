//! A logged-in client's socket, and everything that can cut a statement short.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use skein_base::error::{Error, Result, bail, error};
use skein_base::memory::Budget;
use skein_engine::activity::Backend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::select;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;

use super::output::OutputBuffer;
use super::request::Request;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = 5;

/// How much is read at a time. Every connection has a buffer, so it is large only while data flows.
const MIN_READ_SIZE: usize = 4 << 10;
const READ_SIZE: usize = 64 << 10;
/// How far the socket is read ahead while a statement runs.
const READ_AHEAD: usize = 1 << 20;

/// The byte budget that all connections share for partly received messages longer than
/// [`READ_AHEAD`]. A long message that does not fit waits in its socket.
pub(super) fn long_message_budget(memory: &Budget) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(MAX_MESSAGE_BYTES.max(memory.limit() / 8)))
}

/// A client that reads nothing of its result, or sends nothing more of a long message, for this
/// long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a client has to read the error that closes its connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) struct ClientSocket {
    socket: Box<dyn Socket>,
    input: BytesMut,
    /// The part of `long_message_budget` taken by the long message that is arriving.
    reservation: Option<OwnedSemaphorePermit>,
    long_message_budget: Arc<Semaphore>,
    pub(super) output: OutputBuffer,
    interrupts: Interrupts,
    is_broken: bool,
}

impl ClientSocket {
    /// Must be called on the listener's runtime, whose timers stay punctual however busy queries
    /// are.
    pub(super) fn new(
        socket: Box<dyn Socket>,
        output: OutputBuffer,
        backend: Arc<Backend>,
        long_message_budget: Arc<Semaphore>,
    ) -> Self {
        let timers = Handle::current();
        let interrupts = Interrupts { backend, timers, in_statement: false };
        Self {
            socket,
            input: BytesMut::new(),
            reservation: None,
            long_message_budget,
            output,
            interrupts,
            is_broken: false,
        }
    }

    /// Whether the connection must end with the error that was just returned.
    pub(super) fn is_broken(&self) -> bool {
        self.is_broken || self.interrupts.backend.is_terminated()
    }

    pub(super) fn begin_statement(&mut self, timeout: Option<Duration>) {
        self.interrupts.in_statement = true;
        self.interrupts.backend.set_timeout(timeout);
    }

    pub(super) fn end_statement(&mut self) {
        self.interrupts.in_statement = false;
        self.interrupts.backend.set_timeout(None);
    }

    /// Awaits `work`, unless the statement is cut short or the client goes away first.
    pub(super) async fn interruptible<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let closed = async {
            while self.input.len() < READ_AHEAD {
                if let Err(error) = read(&mut self.socket, &mut self.input, MIN_READ_SIZE).await {
                    self.is_broken = true;
                    return error;
                }
            }
            pending().await
        };
        select! {
            biased;
            error = self.interrupts.next() => Err(error),
            done = work => done,
            // Busy work yields by using up the task's budget, which would starve this read.
            error = unconstrained(closed) => Err(error),
        }
    }

    /// The tag and body of the next message, if all of it has arrived.
    pub(super) fn peek(&self) -> Result<Option<(u8, &[u8])>> {
        let body = |(tag, length)| Some((tag, self.input[HEADER_BYTES..].get(..length)?));
        Ok(self.header()?.and_then(body))
    }

    /// The tag of the next message and the length of its body, if those have arrived.
    fn header(&self) -> Result<Option<(u8, usize)>> {
        let Some(&[tag, length @ ..]) = self.input.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        if !Request::TAGS.contains(&tag) {
            bail!(ProtocolViolation, "invalid frontend message type {tag}");
        }
        match usize::try_from(i32::from_be_bytes(length)).ok().and_then(|n| n.checked_sub(4)) {
            None => bail!(ProtocolViolation, "invalid message length"),
            Some(length) if length > MAX_MESSAGE_BYTES => {
                bail!(
                    ProgramLimitExceeded,
                    "message is longer than {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                )
            }
            Some(length) => Ok(Some((tag, length))),
        }
    }

    /// Reads until [`Self::peek`] returns a message or an error.
    pub(super) async fn fill(&mut self) -> Result<()> {
        while let Ok(None) = self.peek() {
            self.reserve_long_message().await?;
            let size = if self.interrupts.in_statement { READ_SIZE } else { MIN_READ_SIZE };
            select! {
                biased;
                error = self.interrupts.next() => return Err(error),
                read = read(&mut self.socket, &mut self.input, size) => {
                    read.inspect_err(|_| self.is_broken = true)?;
                }
                () = self.interrupts.sleep(STALL_TIMEOUT), if self.reservation.is_some() => {
                    self.is_broken = true;
                    bail!(ConnectionFailure, "the client has stopped in the middle of a message");
                }
            }
        }
        Ok(())
    }

    async fn reserve_long_message(&mut self) -> Result<()> {
        if let Some((_, length)) = self.header()?
            && length > READ_AHEAD
            && self.reservation.is_none()
        {
            self.reservation = select! {
                error = self.interrupts.next() => return Err(error),
                permit = self.long_message_budget.clone().acquire_many_owned(length as u32) => {
                    permit.ok()
                }
            };
            // Allocate in one step, since growing by steps would take twice the memory.
            self.input.reserve(length + READ_SIZE);
        }
        Ok(())
    }

    /// Takes the next message, if all of it has arrived.
    pub(super) fn take(&mut self) -> Result<Option<(u8, Bytes)>> {
        let next = self.peek().map(|next| next.map(|(tag, body)| (tag, body.len())));
        let Some((tag, length)) = next.inspect_err(|_| self.is_broken = true)? else {
            return Ok(None);
        };
        self.input.advance(HEADER_BYTES);
        let body = self.input.split_to(length).freeze();
        if length > READ_AHEAD || length > MIN_READ_SIZE && self.input.is_empty() {
            // Free the message's buffer, and its reservation if it has one.
            (self.input, self.reservation) = (BytesMut::from(&self.input[..]), None);
        }
        Ok(Some((tag, body)))
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        loop {
            let sent = select! {
                biased;
                error = self.interrupts.next() => return Err(error),
                sent = self.output.send_some(&mut self.socket) => sent.map_err(connection_lost),
                () = self.interrupts.sleep(STALL_TIMEOUT) => {
                    Err(error!(ConnectionFailure, "the client has stopped reading"))
                }
            };
            if !sent.inspect_err(|_| self.is_broken = true)? {
                return Ok(());
            }
        }
    }

    /// Tells the client why its connection ends, if it still listens.
    pub(super) async fn close(mut self, reason: Option<&Error>) {
        reason.inspect(|reason| self.output.fatal(reason));
        let send = async {
            self.output.send(&mut self.socket).await?;
            self.socket.shutdown().await
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, send).await;
    }
}

async fn read(socket: &mut Box<dyn Socket>, input: &mut BytesMut, size: usize) -> Result<()> {
    if input.capacity() - input.len() < size / 8 {
        input.reserve(size);
    }
    match socket.read_buf(input).await.map_err(connection_lost)? {
        0 => Err(connection_lost(std::io::ErrorKind::UnexpectedEof.into())),
        _ => Ok(()),
    }
}

pub(super) fn connection_lost(cause: std::io::Error) -> Error {
    error!(ConnectionFailure, "connection to the client was lost: {cause}")
}

/// Watches for a cancel, a termination or the statement timeout.
struct Interrupts {
    backend: Arc<Backend>,
    timers: Handle,
    /// Whether a statement is running. A cancel between statements does nothing.
    in_statement: bool,
}

impl Interrupts {
    async fn next(&self) -> Error {
        loop {
            match self.backend.time_left() {
                None => self.backend.signalled(self.in_statement).await,
                Some(Duration::ZERO) => {}
                Some(left) => select! {
                    () = self.backend.signalled(true) => {}
                    () = self.sleep(left) => {}
                },
            }
            if let Err(error) = self.backend.check() {
                return error;
            }
        }
    }

    async fn sleep(&self, time: Duration) {
        let timer = {
            let _timers = self.timers.enter();
            tokio::time::sleep(time)
        };
        timer.await;
    }
}
