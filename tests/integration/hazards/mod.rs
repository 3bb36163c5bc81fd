//! Ways in which one client could harm itself or the others, each tried on a [`Capped`] server.

mod changes;
mod fairness;
mod memory;
mod operations;
mod protocol;
mod separation;
mod size;
mod stopping;

use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio_postgres::Client;

use crate::harness::Server;
use crate::raw::{Raw, query};

/// A debug build's own code takes a third of it.
const MEMORY_LIMIT: u64 = 400_000_000;

/// Resident memory may pass the limit for a moment, but never this.
const MEMORY_CAP: u64 = MEMORY_LIMIT / 2 * 3;

/// Far longer than any test takes. A server that hangs is killed, which fails its test.
const TIME_CAP: Duration = Duration::from_secs(300);

/// It would not end by itself.
const COMPUTING: &str = "SELECT sum(n % 7) FROM generate_series(1, 100000000000000) AS n";

/// Runs SQL, which must fail, and gives its SQLSTATE and its message.
async fn message(client: &Client, sql: &str) -> String {
    let error = client.batch_execute(sql).await.unwrap_err();
    let error = error.as_db_error().unwrap();
    format!("{} {}", error.code().code(), error.message())
}

/// A server with little memory and two threads. When its test ends, it must still answer, and must
/// never have passed the cap on memory.
pub(crate) struct Capped {
    server: Server,
    _watchdog: Sender<()>,
}

impl Capped {
    pub(crate) fn start() -> Self {
        Self::start_with(|serve| serve)
    }

    fn start_with(adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let server = Server::start_with(|serve| {
            serve.env("SKEIN_MEMORY_LIMIT", MEMORY_LIMIT.to_string());
            adjust(serve.env("TOKIO_WORKER_THREADS", "2"))
        });
        let (watchdog, ended) = mpsc::channel();
        let kill = format!("kill -KILL {}", server.pid());
        std::thread::spawn(move || {
            if ended.recv_timeout(TIME_CAP) == Err(RecvTimeoutError::Timeout) {
                Command::new("sh").args(["-c", &kill]).status().unwrap();
            }
        });
        Self { server, _watchdog: watchdog }
    }

    /// The most memory that has been resident, where the system tells.
    fn peak_memory(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
        Some(kibibytes.parse::<u64>().ok()? << 10)
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(Raw::connect(self).ask(&[query("SELECT 1")]), "T D(1) C(SELECT 1) Z(I)");
            let peak = self.peak_memory();
            assert!(peak.is_none_or(|peak| peak < MEMORY_CAP), "{peak:?} bytes were resident");
        }
    }
}

impl Deref for Capped {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Capped {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
