//! The statements of one request. As in a query string on the wire they are one transaction, which
//! commits after the last row unless that would keep a write waiting.

use std::net::SocketAddr;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::value::RawValue;
use skein_base::codec::{self, Zone};
use skein_base::error::{Result, bail, error};
use skein_base::types::{Column, PgType};
use skein_engine::activity::{Backend, Registration, with_timeout};
use skein_engine::session::{Outcome, Session, TransactionStatus};
use skein_planner::parser::{self, Command, Statement, StatementKind};

use super::SqlRequest;

pub(super) struct Statements {
    session: Session,
    pub(super) backend: Registration,
    began: Instant,
    /// The rest describes the last statement's result.
    pub(super) columns: Vec<Column>,
    command: String,
    stream: Option<SendableRecordBatchStream>,
    unsent: Option<RecordBatch>,
    pub(super) sent: u64,
    limit: u64,
}

/// What is known once the rows have been sent.
#[derive(Serialize)]
pub(super) struct Summary {
    command: String,
    truncated: bool,
    notices: Vec<String>,
    milliseconds: f64,
}

impl Statements {
    /// Runs the statements, up to the first row of the last.
    pub(super) async fn run(
        session: Session,
        peer: SocketAddr,
        asked: &SqlRequest,
    ) -> Result<Self> {
        let user = session.settings().user().into();
        let mut own = Self {
            backend: session.engine().activity().register(session.pid(), user, peer),
            session,
            began: Instant::now(),
            columns: Vec::new(),
            command: String::new(),
            stream: None,
            unsent: None,
            sent: 0,
            limit: asked.limit.unwrap_or(u64::MAX),
        };
        let mut settings = Vec::new();
        for (name, value) in &asked.settings {
            settings.extend(text(value, false)?.map(|value| (name.clone(), value)));
        }
        if asked.read_only {
            own.session.forbid_writes();
        }
        own.session.set_all(&settings).await?;
        let statements = parser::parse(&asked.sql)?;
        let params = asked.params.as_deref().unwrap_or_default();
        if statements.len() != 1 && !params.is_empty() {
            bail!(SyntaxError, "parameters need exactly one statement");
        }
        for (index, statement) in statements.iter().enumerate() {
            // The rows that nobody sees are computed too, since they may fail.
            while own.next_batch().await?.is_some() {}
            own.session.set_ends_block(index + 1 == statements.len());
            own.execute(statement, params).await?;
        }
        if own.session.transaction_status() != TransactionStatus::Idle {
            bail!(FeatureNotSupported, "a transaction ends with its request: add COMMIT");
        }
        Ok(own)
    }

    async fn execute(&mut self, statement: &Statement, params: &[Box<RawValue>]) -> Result<()> {
        let Self { session, backend, .. } = self;
        if let StatementKind::Client(_) = statement.kind {
            bail!(
                FeatureNotSupported,
                "cursors, PREPARE and COPY to or from the client need the Postgres wire"
            );
        }
        require_wanted(backend).await?;
        backend.begin_query(statement.loggable());
        backend.set_timeout(session.statement_timeout());
        session.begin_implicit();
        let (mut types, mut values) = (Vec::new(), Vec::new());
        if !params.is_empty() {
            types = interruptible(backend, session.describe(statement, &[])).await?.parameters;
            values = parameter_values(params, &types, session.zone())?;
        }
        let running = session.execute(statement, &types, values);
        let mut outcome = match statement.kind {
            StatementKind::Command(Command::Transaction(_)) => running.await?,
            _ => interruptible(backend, running).await?,
        };
        if session.is_commit_due() {
            require_wanted(backend).await?;
            outcome = session.end_implicit().await?.unwrap_or(outcome);
        }
        (self.columns, self.stream, self.command) = match outcome {
            Outcome::Rows { columns, stream, tag } => {
                (columns, Some(stream), tag.split(' ').take(1).collect())
            }
            Outcome::Done(tag) => (Vec::new(), None, tag),
            Outcome::Control(control) => (Vec::new(), None, control.command_tag().into()),
        };
        Ok(())
    }

    pub(super) fn zone(&self) -> Zone {
        self.session.zone()
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(stream) = &mut self.stream else { return Ok(None) };
        interruptible(&self.backend, async { Ok(stream.try_next().await?) }).await
    }

    /// Some of the rows that are still to be sent, or `None` at their end or at the limit.
    pub(super) async fn peek(&mut self) -> Result<Option<RecordBatch>> {
        while self.unsent.as_ref().is_none_or(|rows| rows.num_rows() == 0) {
            self.unsent = self.next_batch().await?;
            if self.unsent.is_none() {
                return Ok(None);
            }
        }
        let room = usize::try_from(self.limit - self.sent).unwrap_or(usize::MAX);
        let rows = self.unsent.as_ref().filter(|_| room > 0);
        Ok(rows.map(|rows| rows.slice(0, rows.num_rows().min(room))))
    }

    /// Records that the first `count` rows from [`Self::peek`] have been sent.
    pub(super) fn consume(&mut self, count: usize) {
        self.unsent = self.unsent.take().map(|rows| rows.slice(count, rows.num_rows() - count));
        self.sent += count as u64;
    }

    pub(super) async fn commit(&mut self) -> Result<Summary> {
        if self.session.has_changes() {
            // A failure beyond the limit must undo them too.
            while self.next_batch().await?.is_some() {}
            require_wanted(&self.backend).await?;
        }
        self.stream = None;
        self.session.end_implicit().await?;
        Ok(Summary {
            command: std::mem::take(&mut self.command),
            truncated: self.unsent.is_some(),
            notices: self.session.take_notices().into_iter().map(|own| own.message).collect(),
            milliseconds: self.began.elapsed().as_micros() as f64 / 1000.0,
        })
    }
}

/// Stops here if the client has left or cancelled during work that never yielded, such as `pg_sleep`.
async fn require_wanted(backend: &Backend) -> Result<()> {
    tokio::task::yield_now().await;
    backend.check()
}

/// Awaits `work` until the statement times out, or `pg_cancel_backend` or its kin stop it.
pub(super) async fn interruptible<T>(
    backend: &Backend,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let signal = async {
        loop {
            backend.check()?;
            backend.signalled(true).await;
        }
    };
    tokio::select! {
        biased;
        stopped = signal => stopped,
        done = with_timeout(backend.time_left(), work) => done,
    }
}

/// Each parameter takes the type that its place calls for by way of its text, as a driver's would.
fn parameter_values(
    params: &[Box<RawValue>],
    types: &[PgType],
    zone: Zone,
) -> Result<Vec<ScalarValue>> {
    if params.len() != types.len() {
        let (takes, given) = (types.len(), params.len());
        bail!(ProtocolViolation, "the statement takes {takes} parameters, not {given}");
    }
    let value = |(json, ty): (&RawValue, &PgType)| match text(json, ty.element().is_some())? {
        Some(text) => codec::from_text(&text, *ty, zone),
        None => Ok(ScalarValue::try_from(ty.data_type())?),
    };
    params.iter().map(|json| &**json).zip(types).map(value).collect()
}

/// A string's content, an array as PostgreSQL writes one if `is_array`, and other JSON as it stands.
fn text(json: &RawValue, is_array: bool) -> Result<Option<String>> {
    let invalid = |cause| error!(InvalidTextRepresentation, "invalid parameter: {cause}");
    Ok(Some(match json.get() {
        "null" => return Ok(None),
        json if json.starts_with('"') => serde_json::from_str(json).map_err(invalid)?,
        json if json.starts_with('[') && is_array => {
            let quoted =
                |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
            let items =
                items.into_iter().map(|item| Ok(text(item, false)?.map_or("NULL".into(), quoted)));
            format!("{{{}}}", items.collect::<Result<Vec<_>>>()?.join(","))
        }
        json => json.into(),
    }))
}
