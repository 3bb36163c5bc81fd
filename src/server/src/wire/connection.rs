//! One client's connection: the message loop, the simple protocol, and the path of every statement.

use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use skein_base::error::{Error, Result, SqlState, error};
use skein_base::types::PgType;
use skein_engine::activity::{Registration, State, terminated};
use skein_engine::session::{Control, Description, Outcome, Session, TransactionStatus};
use skein_planner::parser::{self, ClientCommand, Command, Statement, StatementKind};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::client::ClientSocket;
use super::cursor::Portals;
use super::output::BodilessMessage;
use super::prepared::PreparedStatements;
use super::request::{Formats, Request};
use super::result::ResultReader;
use crate::listener::{ListenerConfig, panic_error};

pub(super) struct Connection {
    pub(super) client: ClientSocket,
    pub(super) session: Session,
    pub(super) backend: Registration,
    pub(super) statements: PreparedStatements,
    pub(super) portals: Portals,
    /// Whether a string of several statements is running, which makes them a transaction block.
    pub(super) is_in_block: bool,
    /// After an error in the extended protocol, everything up to the next Sync is ignored.
    skip_until_sync: bool,
    /// Whether the last thing that the client was told is that the server is ready.
    is_idle: bool,
    /// When the statement that is running began.
    statement_start: Option<Instant>,
    config: Arc<ListenerConfig>,
    /// This connection's share of `--max-connections`.
    _slot: OwnedSemaphorePermit,
}

/// What is left to tell the client once a statement has run.
pub(super) enum Reply {
    Rows(ResultReader),
    Done(String),
}

/// Whether the connection goes on, or ends with a reason or at the client's wish.
type NextStep = ControlFlow<Option<Error>>;

impl Connection {
    pub(super) fn new(
        client: ClientSocket,
        session: Session,
        backend: Registration,
        config: Arc<ListenerConfig>,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let (statements, portals) = Default::default();
        let (is_in_block, skip_until_sync, is_idle) = (false, false, true);
        Self {
            client,
            session,
            backend,
            statements,
            portals,
            is_in_block,
            skip_until_sync,
            is_idle,
            statement_start: None,
            config,
            _slot: slot,
        }
    }

    /// Serves the client until it leaves or, once `draining`, until it is between statements.
    pub(super) async fn serve(mut self: Box<Self>, draining: CancellationToken) {
        self.client.output.cancel_key(self.backend.pid, self.backend.secret);
        self.ready();
        let (threads, mut next) = (self.config.threads.clone(), self.flush().await);
        while next.is_continue() {
            if let Err(error) = self.wait_for_message(&draining).await {
                next = Break(Some(error));
                break;
            }
            let answering = threads.run(async move { (self.answer_pending().await, self) });
            let Ok(answered) = answering.await else { return };
            (next, self) = answered;
        }
        let client = { self }.client;
        client.close(next.break_value().flatten().as_ref()).await;
    }

    /// Waits for the client's next message.
    async fn wait_for_message(&mut self, draining: &CancellationToken) -> Result<()> {
        let in_transaction = self.session.transaction_status() != TransactionStatus::Idle;
        let timeout = self.session.settings().idle_in_transaction_timeout;
        let timeout = timeout.filter(|_| in_transaction && self.is_idle);
        tokio::select! {
            biased;
            () = draining.cancelled(), if self.is_idle => Err(terminated()),
            arrived = self.client.fill() => arrived,
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => Err(error!(
                IdleInTransactionSessionTimeout,
                "terminating connection due to idle-in-transaction timeout"
            )),
        }
    }

    /// Answers every message that has arrived.
    async fn answer_pending(&mut self) -> NextStep {
        loop {
            match self.client.take() {
                Ok(Some((tag, body))) => self.answer(tag, &body).await?,
                Ok(None) => return self.flush().await,
                Err(error) => return Break(Some(error)),
            }
            if self.client.output.is_full() {
                self.flush().await?;
            }
        }
    }

    async fn flush(&mut self) -> NextStep {
        self.client.flush().await.map_or_else(|error| Break(Some(error)), Continue)
    }

    async fn answer(&mut self, tag: u8, body: &[u8]) -> NextStep {
        let request = Request::decode(tag, body);
        match request {
            Ok(Request::Terminate) => return Break(None),
            Ok(Request::Flush) => return self.flush().await,
            // A client may still send these messages after its COPY has failed.
            Ok(Request::CopyData(_) | Request::CopyDone | Request::CopyFail(_)) => {
                return Continue(());
            }
            _ if self.skip_until_sync && tag != b'S' => return Continue(()),
            _ => {}
        }
        let is_last = tag == b'E' && matches!(self.client.peek(), Ok(Some((b'S', _))));
        self.session.set_ends_block(is_last);
        if std::mem::take(&mut self.is_idle) {
            self.backend.clear_cancel();
        }
        self.client.begin_statement(self.session.statement_timeout());
        let handled = AssertUnwindSafe(async { self.handle(request?).await }).catch_unwind().await;
        self.client.end_statement();
        let handled = handled.unwrap_or_else(|_| Err(panic_error()));
        if handled.is_err() || matches!(tag, b'Q' | b'E' | b'S') {
            self.record_statement(handled.as_ref().err());
        }
        if let Err(error) = handled {
            if self.client.is_broken() {
                return Break(Some(error));
            }
            self.fail(&error);
        }
        if matches!(tag, b'Q' | b'S' | b'F') {
            self.ready();
        }
        Continue(())
    }

    async fn handle(&mut self, request: Request<'_>) -> Result<()> {
        match request {
            Request::Query(sql) => self.query(sql).await,
            Request::Parse { name, sql, types } => self.parse(name, sql, &types).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(target) => self.describe_target(target).await,
            Request::Execute { portal, limit } => self.execute(portal, limit).await,
            Request::Close(target) => {
                self.close(target);
                Ok(())
            }
            _ => self.commit().await,
        }
    }

    /// Counts the statement that has ended, and logs it if it was slow. Neither its parameters nor
    /// its error's text are logged, since either may hold a secret.
    fn record_statement(&mut self, error: Option<&Error>) {
        error.inspect(|error| self.config.counters.lock().add_error(error.state));
        let Some(took) = self.statement_start.take().map(|start| start.elapsed()) else { return };
        self.config.counters.lock().statements.add(took);
        if took >= self.config.slow_query_time {
            tracing::info!(
                milliseconds = took.as_millis() as u64,
                pid = self.backend.pid,
                user = self.backend.user,
                sqlstate = error.map(|error| error.state.code()),
                query = self.backend.query(),
                "slow query"
            );
        }
    }

    /// Fails the transaction and sends `error` to the client.
    fn fail(&mut self, error: &Error) {
        if error.state == SqlState::InternalError {
            tracing::error!(pid = self.backend.pid, ?error, "statement failed");
        }
        self.session.fail();
        if self.session.transaction_status() == TransactionStatus::Idle {
            self.portals.roll_back(0);
        }
        self.send_notices();
        self.client.output.error(error);
        self.skip_until_sync = true;
    }

    /// Ends the implicit transaction, if there is one, and its portals.
    async fn commit(&mut self) -> Result<()> {
        self.end_implicit().await?;
        if self.session.transaction_status() == TransactionStatus::Idle {
            self.portals.commit();
        }
        Ok(())
    }

    /// Commits before the `reply` to a transaction's last write is sent, which a replay may change.
    pub(super) async fn commit_before(&mut self, reply: Reply) -> Result<Reply> {
        match self.session.is_commit_due() {
            true => self.end_implicit().await?.map_or(Ok(reply), |replayed| self.reply(replayed)),
            false => Ok(reply),
        }
    }

    /// Nothing interrupts a commit, but what comes between two attempts may be.
    async fn end_implicit(&mut self) -> Result<Option<Outcome>> {
        let mut replayed = None;
        while !self.session.try_end_implicit().await? {
            replayed = self.client.interruptible(self.session.resume()).await?.or(replayed);
        }
        Ok(replayed)
    }

    /// Reports changed settings and sends ReadyForQuery.
    fn ready(&mut self) {
        let reported = self.session.take_reported();
        if !reported.is_empty() {
            self.backend.set_application_name(self.session.settings().application_name.clone());
        }
        for (name, value) in reported {
            self.client.output.setting(name, &value);
        }
        let status = self.session.transaction_status();
        self.backend.set_state(match status {
            TransactionStatus::Idle => State::Idle,
            TransactionStatus::Open => State::InTransaction,
            TransactionStatus::Failed => State::InFailedTransaction,
        });
        self.client.output.ready(status);
        (self.is_in_block, self.skip_until_sync, self.is_idle) = (false, false, true);
    }

    fn send_notices(&mut self) {
        for notice in self.session.take_notices() {
            self.client.output.notice(&notice);
        }
    }

    /// Runs a query string of the simple protocol. Its statements are one transaction unless they
    /// say otherwise, and the last is not acknowledged until that transaction commits.
    async fn query(&mut self, sql: &str) -> Result<()> {
        self.statements.close("");
        self.portals.close("");
        let statements = parser::parse(sql)?;
        if statements.is_empty() {
            self.client.output.bodiless(BodilessMessage::EmptyQuery);
            return self.commit().await;
        }
        self.is_in_block = statements.len() > 1;
        let mut statements = statements.into_iter().peekable();
        while let Some(statement) = statements.next() {
            let is_last = statements.peek().is_none();
            self.client.begin_statement(self.session.statement_timeout());
            self.session.set_ends_block(is_last);
            let reply = self.run(&statement, &[], Vec::new()).await?;
            // Its tree is many times the size of its rows, and the commit may have to wait.
            drop(statement);
            let tag = match self.commit_before(reply).await? {
                Reply::Done(tag) => tag,
                Reply::Rows(mut rows) => {
                    let (text, zone) = (Formats::default(), self.session.zone());
                    self.client.output.columns(Some(&rows.columns), &text);
                    let sent = rows.send_data(&mut self.client, u64::MAX, zone, &text).await?;
                    rows.tag(sent)
                }
            };
            if is_last {
                self.commit().await?;
            }
            self.client.output.complete(&tag);
        }
        Ok(())
    }

    /// Runs a statement of either protocol, up to its first row.
    pub(super) async fn run(
        &mut self,
        statement: &Statement,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        self.record_statement(None);
        self.statement_start = Some(Instant::now());
        self.backend.begin_query(statement.loggable());
        self.session.begin_implicit();
        let StatementKind::Client(command) = &statement.kind else {
            return self.run_in_session(statement, types, values).await;
        };
        self.session.check_usable()?;
        let inner = |kind: &StatementKind| statement.with_kind(kind.clone());
        let done = |tag: &str| Reply::Done(tag.to_owned());
        Ok(match &**command {
            ClientCommand::Prepare { name, types, body } => {
                self.prepare(name, inner(body), types).await.map(|()| done("PREPARE"))?
            }
            ClientCommand::Execute { name, arguments } => {
                self.execute_prepared(name, arguments.as_ref().map(inner), types, values).await?
            }
            ClientCommand::Deallocate(name) => done(self.statements.deallocate(name.as_deref())?),
            ClientCommand::Declare { name, hold, query } => {
                self.declare(name, *hold, &inner(query), types, values).await?;
                done("DECLARE CURSOR")
            }
            ClientCommand::Fetch { name, count } => Reply::Rows(self.fetch(name, *count).await?),
            ClientCommand::Move { name, count } => {
                let mut rows = self.fetch(name, *count).await?;
                Reply::Done(format!("MOVE {}", rows.skip(&mut self.client).await?))
            }
            ClientCommand::Close(name) => done(self.portals.close_cursor(name.as_deref())?),
            ClientCommand::CopyFrom { table, columns, options } => {
                Reply::Done(format!("COPY {}", self.copy_in(table, columns, options).await?))
            }
            ClientCommand::CopyTo { query, options } => {
                let rows = self.open_query(&inner(query), types, values).await?;
                Reply::Done(format!("COPY {}", self.copy_out(rows, options).await?))
            }
            ClientCommand::CopyTableTo { table, columns, options } => {
                let query = Box::new(self.session.select_for_copy(table, columns).await?);
                let query = StatementKind::Sql(Arc::new(ast::Statement::Query(query)));
                let rows = self.open_query(&statement.with_kind(query), &[], Vec::new()).await?;
                Reply::Done(format!("COPY {}", self.copy_out(rows, options).await?))
            }
        })
    }

    /// Runs a statement that the engine executes, as opposed to a [`ClientCommand`].
    pub(super) async fn run_in_session(
        &mut self,
        statement: &Statement,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        let running = self.session.execute(statement, types, values);
        let outcome = match statement.kind {
            StatementKind::Command(Command::Transaction(_)) => running.await?,
            _ => self.client.interruptible(running).await?,
        };
        self.reply(outcome)
    }

    fn reply(&mut self, outcome: Outcome) -> Result<Reply> {
        self.send_notices();
        Ok(match outcome {
            Outcome::Rows { columns, stream, tag } => {
                Reply::Rows(ResultReader::new(columns, stream, tag)?)
            }
            Outcome::Done(tag) => Reply::Done(tag),
            Outcome::Control(control) => {
                self.apply_control(control);
                Reply::Done(control.command_tag().into())
            }
        })
    }

    /// Closes the portals and prepared statements that a transaction command or `DISCARD ALL` ends.
    fn apply_control(&mut self, control: Control) {
        let savepoints = self.session.savepoint_count();
        match control {
            Control::Commit => self.portals.commit(),
            Control::Rollback => self.portals.roll_back(savepoints),
            Control::Savepoint | Control::Release => self.portals.keep_savepoints(savepoints),
            Control::DiscardAll => (self.statements, self.portals) = Default::default(),
        }
    }

    /// Runs a statement that returns rows.
    pub(super) async fn open_query(
        &mut self,
        query: &Statement,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<ResultReader> {
        match self.run_in_session(query, types, values).await? {
            Reply::Rows(rows) => Ok(rows),
            Reply::Done(tag) => Err(error!(FeatureNotSupported, "{tag} returns no rows")),
        }
    }

    /// A statement's parameter types and result columns, without running it.
    pub(super) async fn describe(
        &mut self,
        statement: &Statement,
        declared: &[Option<PgType>],
    ) -> Result<Description> {
        let StatementKind::Client(command) = &statement.kind else {
            return self.client.interruptible(self.session.describe(statement, declared)).await;
        };
        self.session.check_usable()?;
        let (query, columns) = match &**command {
            ClientCommand::Declare { query, .. } | ClientCommand::CopyTo { query, .. } => {
                (Some(query), None)
            }
            ClientCommand::Fetch { name, .. } => (None, self.portal_columns(name).await?),
            ClientCommand::Execute { name, arguments } => {
                (arguments.as_ref(), self.statements.get(name)?.columns().map(<[_]>::to_vec))
            }
            _ => (None, None),
        };
        let parameters = match query.map(|query| statement.with_kind(query.clone())) {
            Some(query) => {
                self.client.interruptible(self.session.describe(&query, declared)).await?.parameters
            }
            None => declared.iter().map(|ty| ty.unwrap_or(PgType::Text)).collect(),
        };
        Ok(Description { parameters, columns })
    }
}
