//! The engine and its sessions, which run statements.
//!
//! An [`Engine`] is opened once; each connection has a [`Session`], which owns its settings and its
//! transaction. `dispatch` lists the statements that skein runs. No other statement is handed to
//! DataFusion, whose own `COPY`, `SET` and `DELETE` would reach files, options and rows that they
//! must not.

mod alter;
mod alter_table;
mod alter_type;
mod answer;
mod batch;
mod comment;
mod commit;
mod copy;
mod create;
mod create_as;
mod create_function;
mod create_view;
mod dependents;
mod dispatch;
mod drop;
mod engine;
mod expire;
mod explain;
#[cfg(test)]
mod fault_tests;
mod grants;
mod insert;
mod insert_valid;
mod locks;
#[cfg(test)]
mod manifest_tests;
mod materialized;
mod modify;
mod query;
mod replay;
#[cfg(test)]
mod resource_tests;
mod restore;
mod roles;
mod series;
mod settings;
mod statistics;
mod temporary;
mod transaction;
mod truncate;
mod upkeep;
mod vacuum;
mod write_rows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::memory::MemoryStream;
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, SqlState};
use skein_base::types::{Column, PgType};
use skein_planner::binder::Parameters;
use skein_planner::parser::Statement;

pub use engine::{Engine, EngineConfig};
pub use transaction::TransactionStatus;

use crate::environment::Connection;
use crate::settings::{MessageLevel, Scope, SettingValues};
use statistics::CacheUse;
use temporary::TemporarySchema;
use transaction::Transaction;

/// One client's state: its role, settings and open transaction.
pub struct Session {
    engine: Arc<Engine>,
    connection: Arc<Connection>,
    /// The oid of the role that logged in, if any. Unlike a name, an oid is never reused.
    role_id: Option<u32>,
    transaction: Option<Transaction>,
    /// Set once the session has made a temporary object.
    temporary: Option<TemporarySchema>,
    cache_use: CacheUse,
    /// Whether statements outside `BEGIN` stay uncommitted until [`Session::end_implicit`].
    in_implicit_block: bool,
    /// Whether the front end has said that [`Session::end_implicit`] follows the next statement.
    ends_block: bool,
    notices: Vec<Notice>,
    /// The settings as last reported to the client.
    reported: Option<Arc<SettingValues>>,
}

/// The types of a statement's parameters and result columns.
pub struct Description {
    pub parameters: Vec<PgType>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<Column>>,
}

/// The result of a statement.
pub enum Outcome {
    /// A result set. `tag` is the command tag without its row count, such as `SELECT` or `SHOW`.
    Rows { columns: Vec<Column>, stream: SendableRecordBatchStream, tag: &'static str },
    /// The whole command tag of a statement that returns no rows.
    Done(String),
    /// A command that also affects the connection's portals or prepared statements.
    Control(Control),
}

/// The commands that a front end must track to manage portals and prepared statements.
#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Commit,
    /// `ROLLBACK` or `ROLLBACK TO SAVEPOINT`.
    Rollback,
    Savepoint,
    Release,
    DiscardAll,
}

impl Control {
    pub fn command_tag(self) -> &'static str {
        match self {
            Self::Commit => "COMMIT",
            Self::Rollback => "ROLLBACK",
            Self::Savepoint => "SAVEPOINT",
            Self::Release => "RELEASE",
            Self::DiscardAll => "DISCARD ALL",
        }
    }
}

/// A `NOTICE` or `WARNING` for the client.
pub struct Notice {
    pub state: SqlState,
    pub warning: bool,
    pub message: String,
}

impl Session {
    /// Plans a statement without running it. `declared` holds the types that the client gave.
    pub async fn describe(
        &mut self,
        statement: &Statement,
        declared: &[Option<PgType>],
    ) -> Result<Description> {
        let parameters = Parameters { types: declared.to_vec(), values: None };
        loop {
            match self.describe_statement(statement, parameters.clone()).await {
                Err(conflict) if self.may_replay(&conflict) => {
                    drop(Box::pin(self.replay(conflict)).await?)
                }
                outcome => return outcome,
            }
        }
    }

    /// Runs a statement whose parameters have the `types` that [`Self::describe`] gave.
    pub async fn execute(
        &mut self,
        statement: &Statement,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<Outcome> {
        let types = types.iter().copied().map(Some).collect();
        let parameters = Parameters { types, values: Some(values) };
        let began = Instant::now();
        self.cache_use = CacheUse::None;
        let outcome = Box::pin(self.run_replayably(statement, parameters)).await;
        let (outcome, replayed) = self.finish_statement(outcome).await?;
        Ok(self.record_call(statement, began, replayed.unwrap_or(outcome)))
    }

    /// Changes settings for the whole session, as a client's startup message does.
    pub async fn set_all(&mut self, settings: &[(String, String)]) -> Result<()> {
        let snapshot = self.engine.catalog().snapshot().await?;
        for (name, value) in settings {
            self.connection.set(name, Some(value), Scope::Session, &snapshot)?;
        }
        self.connection.settings.lock().save_as_initial();
        Ok(())
    }

    /// Makes every transaction of the session read-only, whatever its statements set.
    pub fn forbid_writes(&mut self) {
        self.connection.settings.lock().forbid_writes();
    }

    /// Whether the open transaction has anything to commit.
    pub fn has_changes(&self) -> bool {
        self.transaction.as_ref().is_some_and(Transaction::has_changes)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn pid(&self) -> i32 {
        self.connection.pid
    }

    pub fn role_id(&self) -> Option<u32> {
        self.role_id
    }

    pub fn settings(&self) -> Arc<SettingValues> {
        self.connection.settings.lock().current().clone()
    }

    pub fn zone(&self) -> Zone {
        self.settings().zone
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.settings().statement_timeout
    }

    /// The reported settings that have changed since the last call: at first, all of them.
    pub fn take_reported(&mut self) -> Vec<(&'static str, String)> {
        let now = self.settings();
        match self.reported.replace(now.clone()) {
            Some(before) if Arc::ptr_eq(&before, &now) => Vec::new(),
            before => now.changed_reported_settings(before.as_deref()),
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Reports as a notice an error that `IF EXISTS` or `IF NOT EXISTS` suppresses.
    fn notify_skipped(&mut self, reason: Error) {
        self.notify(Error::new(SqlState::SuccessfulCompletion, format!("{reason}, skipping")));
    }

    fn notify(&mut self, notice: Error) {
        if self.settings().min_messages <= MessageLevel::Notice {
            let Error { state, message, .. } = notice;
            self.notices.push(Notice { state, warning: false, message });
        }
    }

    fn warn(&mut self, warning: Error) {
        if self.settings().min_messages <= MessageLevel::Warning {
            let Error { state, message, .. } = warning;
            self.notices.push(Notice { state, warning: true, message });
        }
    }
}

impl Outcome {
    fn done(tag: &str) -> Self {
        Self::Done(tag.to_owned())
    }

    fn columns(&self) -> Option<&[Column]> {
        match self {
            Self::Rows { columns, .. } => Some(columns),
            _ => None,
        }
    }

    /// A result set of text values that are already in memory.
    fn text_rows(tag: &'static str, columns: Vec<Column>, rows: &[Vec<&str>]) -> Result<Self> {
        let fields: Vec<_> = columns.iter().map(|column| column.ty.field(&column.name)).collect();
        let schema = Arc::new(Schema::new(fields));
        let column_at =
            |index| StringViewArray::from_iter_values(rows.iter().map(|row| row[index]));
        let arrays = (0..columns.len()).map(|index: usize| Arc::new(column_at(index)) as ArrayRef);
        let batch = RecordBatch::try_new(schema.clone(), arrays.collect())?;
        let stream = Box::pin(MemoryStream::try_new(vec![batch], schema, None)?);
        Ok(Self::Rows { columns, stream, tag })
    }
}

fn text_columns(names: &[&str]) -> Vec<Column> {
    names.iter().map(|name| Column { name: (*name).to_owned(), ty: PgType::Text }).collect()
}
