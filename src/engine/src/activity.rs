//! The connections of one engine: what each is doing, and the signals that stop it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use parking_lot::Mutex;
use skein_base::error::{Error, Result, bail, error};
use tokio::sync::watch;

/// How much of a statement's text is kept for `pg_stat_activity`.
const MAX_QUERY_BYTES: usize = 1023;

/// The open connections, by pid.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<BTreeMap<i32, Arc<Backend>>>>);

impl Activity {
    pub fn register(&self, pid: i32, user: String, client: SocketAddr) -> Registration {
        let backend = Arc::new(Backend {
            pid,
            secret: rand::random(),
            user,
            client,
            started: now(),
            status: Mutex::default(),
            signal: watch::Sender::new(Signal::None),
            deadline: Mutex::default(),
        });
        self.0.lock().insert(pid, backend.clone());
        Registration { activity: self.clone(), backend }
    }

    pub fn find(&self, pid: i32) -> Option<Arc<Backend>> {
        self.0.lock().get(&pid).cloned()
    }

    pub fn backends(&self) -> Vec<Arc<Backend>> {
        self.0.lock().values().cloned().collect()
    }

    pub fn terminate_all(&self) {
        self.0.lock().values().for_each(|backend| backend.terminate());
    }
}

/// Keeps a connection listed until it is dropped.
pub struct Registration {
    activity: Activity,
    backend: Arc<Backend>,
}

impl Deref for Registration {
    type Target = Arc<Backend>;

    fn deref(&self) -> &Arc<Backend> {
        &self.backend
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.activity.0.lock().remove(&self.backend.pid);
    }
}

/// The server's side of one connection, which PostgreSQL calls a backend.
pub struct Backend {
    pub pid: i32,
    /// The key that a cancel request must present with the pid.
    pub secret: u32,
    pub user: String,
    pub(super) client: SocketAddr,
    pub(super) started: i64,
    pub(super) status: Mutex<BackendStatus>,
    signal: watch::Sender<Signal>,
    /// When the running statement times out.
    deadline: Mutex<Option<Instant>>,
}

/// What `pg_stat_activity` shows of a backend. Times are in microseconds since 1970.
#[derive(Clone, Default)]
pub(super) struct BackendStatus {
    pub(super) application: String,
    pub(super) state: State,
    pub(super) state_changed: Option<i64>,
    pub(super) transaction_began: Option<i64>,
    /// The statement that runs now or ran last.
    pub(super) query: String,
    pub(super) query_began: Option<i64>,
}

/// `pg_stat_activity.state`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Idle,
    Active,
    InTransaction,
    InFailedTransaction,
}

/// Ordered by severity.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Signal {
    None,
    Cancel,
    Terminate,
}

impl Backend {
    pub fn set_application_name(&self, name: String) {
        self.status.lock().application = name;
    }

    /// Records that the backend has started to run `query`.
    pub fn begin_query(&self, query: &str) {
        let mut status = self.status.lock();
        query[..query.floor_char_boundary(MAX_QUERY_BYTES)].clone_into(&mut status.query);
        status.set_state(State::Active);
        status.query_began = status.state_changed;
    }

    /// The text of the current or last statement, cut to `MAX_QUERY_BYTES`.
    pub fn query(&self) -> String {
        self.status.lock().query.clone()
    }

    pub fn set_state(&self, state: State) {
        self.status.lock().set_state(state);
    }

    /// Ends the statement that is running, if one is.
    pub fn cancel(&self) {
        self.replace_signal(Signal::None, Signal::Cancel);
    }

    /// Clears a cancel request that has been handled, or that came when nothing was running.
    pub fn clear_cancel(&self) {
        self.replace_signal(Signal::Cancel, Signal::None);
    }

    fn replace_signal(&self, old: Signal, new: Signal) {
        self.signal.send_if_modified(|signal| {
            let found = *signal == old;
            *signal = if found { new } else { *signal };
            found
        });
    }

    /// Ends the connection.
    pub fn terminate(&self) {
        self.signal.send_replace(Signal::Terminate);
    }

    pub fn is_terminated(&self) -> bool {
        *self.signal.borrow() == Signal::Terminate
    }

    /// Starts the statement timeout from now, or with `None` clears it.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        *self.deadline.lock() = timeout.map(|timeout| Instant::now() + timeout);
    }

    /// The time until the statement times out, or `None` if it has no timeout.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.lock().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Fails if the running statement must stop.
    pub fn check(&self) -> Result<()> {
        match *self.signal.borrow() {
            Signal::Terminate => Err(terminated()),
            Signal::Cancel => bail!(QueryCanceled, "canceling statement due to user request"),
            Signal::None if self.time_left() == Some(Duration::ZERO) => Err(timed_out()),
            Signal::None => Ok(()),
        }
    }

    /// Waits until the connection is terminated or, if `cancellable`, its statement is cancelled.
    pub async fn signalled(&self, cancellable: bool) {
        let min_signal = if cancellable { Signal::Cancel } else { Signal::Terminate };
        let _ = self.signal.subscribe().wait_for(|signal| *signal >= min_signal).await;
    }
}

impl BackendStatus {
    fn set_state(&mut self, state: State) {
        let now = now();
        (self.state, self.state_changed) = (state, Some(now));
        self.transaction_began =
            (state != State::Idle).then(|| self.transaction_began.unwrap_or(now));
    }
}

/// The error sent to a connection that has been terminated.
pub fn terminated() -> Error {
    error!(AdminShutdown, "terminating connection due to administrator command")
}

/// Awaits `work` within what is left of a `statement_timeout`.
pub async fn with_timeout<T>(
    timeout: Option<Duration>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(timeout) = timeout else { return work.await };
    tokio::time::timeout(timeout, work).await.map_err(|_| timed_out())?
}

/// The error of a statement that exceeds `statement_timeout`.
pub fn timed_out() -> Error {
    error!(QueryCanceled, "canceling statement due to statement timeout")
}

fn now() -> i64 {
    Utc::now().timestamp_micros()
}
