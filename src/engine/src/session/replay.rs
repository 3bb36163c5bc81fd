//! Outside a transaction block, a transaction that loses a race is run again in place of failing.
//!
//! It first takes the exclusive locks of the tables that it changes, so it does not lose twice. What
//! the client has been told must stay true: a statement whose command tag was sent must give the same
//! one again, and a transaction that has sent rows after its first change is not replayed.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Error, Result, SqlState, error};
use skein_base::types::Column;
use skein_catalog::{Change, Segment, TableDef};
use skein_planner::binder::{Modify, Parameters};
use skein_planner::parser::{self, Command, Statement, StatementKind};

use super::{Outcome, Session, TransactionStatus};
use crate::settings::Settings;

/// Only changes of definitions can make a transaction lose again.
const MAX_REPLAYS: usize = 100;
/// Bounds the memory of a long transaction, which is then not replayed.
const MAX_STEPS: usize = 100_000;

#[derive(Default)]
pub(super) struct ReplayLog {
    steps: Vec<Step>,
    /// Whether the client has been sent rows that may depend on the transaction's changes.
    pub(super) has_read: bool,
    replays: usize,
    is_replaying: bool,
    /// Whether the running statement only adds rows, which are steps by themselves.
    pub(super) is_rows_only: bool,
    /// How many statements have changed something.
    statements: usize,
    /// The insert that is all of the transaction, for when its rows cannot be taken as they are.
    pub(super) only_insert: Option<Box<OnlyInsert>>,
}

/// It is kept as text: the syntax trees of all the inserts that wait for a commit would fill memory.
pub(super) struct OnlyInsert {
    settings: Settings,
    text: String,
    parameters: Parameters,
    expected: Expected,
}

impl OnlyInsert {
    fn into_step(self) -> Result<Step> {
        let Self { settings, text, parameters, expected } = self;
        let statement = parser::parse(&text)?
            .pop()
            .ok_or_else(|| error!(InternalError, "an insert has no text"))?;
        Ok(Step { settings, action: Action::Statement(statement, parameters, expected) })
    }
}

impl ReplayLog {
    pub(super) fn count_statement(&mut self) {
        (self.statements, self.only_insert) = (self.statements + 1, None);
    }
}

#[derive(Clone)]
pub(super) struct Step {
    settings: Settings,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Statement(Statement, Parameters, Expected),
    /// Rows that depend on no other step, as the segments that they became.
    Rows(Arc<TableDef>, Vec<Arc<Segment>>),
}

/// What a statement must give again.
#[derive(Clone)]
enum Expected {
    Tag(String),
    /// Its outcome has not been sent, but its columns, if it has any, may have been described.
    Unsent(Option<Vec<Column>>),
}

impl Session {
    /// Runs a statement, and again if the transaction turns out to have lost a race.
    pub(super) async fn run_replayably(
        &mut self,
        statement: &Statement,
        parameters: Parameters,
    ) -> Result<Outcome> {
        loop {
            let open = self.transaction();
            (open.log.is_rows_only, open.altered_table) = (false, None);
            open.locks.set_idle(false);
            match self.run(statement, parameters.clone()).await {
                Err(conflict) if self.may_replay(&conflict) => {
                    drop(Box::pin(self.replay(conflict)).await?)
                }
                outcome => {
                    return outcome.inspect(|own| self.log_statement(statement, parameters, own));
                }
            }
        }
    }

    /// For a transaction whose changes are staged directly, and so are no steps.
    pub(crate) fn forbid_replay(&mut self) {
        self.transaction().log.replays = MAX_REPLAYS;
    }

    pub(super) fn may_replay(&self, error: &Error) -> bool {
        error.state == SqlState::SerializationFailure && self.is_replayable()
    }

    pub(super) fn is_replayable(&self) -> bool {
        let Some(log) = self.transaction.as_ref().map(|open| &open.log) else { return false };
        self.transaction_status() == TransactionStatus::Idle
            && !log.has_read
            && log.steps.len() < MAX_STEPS
            && log.replays < MAX_REPLAYS
    }

    fn log_statement(&mut self, statement: &Statement, parameters: Parameters, outcome: &Outcome) {
        let (commits_next, keeps_snapshot) =
            (self.commits_next(), self.settings().is_repeatable_read);
        let Some(open) =
            self.transaction.as_mut().filter(|open| open.has_changes() || keeps_snapshot)
        else {
            return;
        };
        let is_query = match &statement.kind {
            StatementKind::Sql(sql) => {
                matches!(**sql, ast::Statement::Query(_)) && matches!(Modify::of(sql), Ok(None))
            }
            StatementKind::Command(Command::Set { .. } | Command::Reset(_) | Command::Show(_)) => {
                return;
            }
            _ => false,
        };
        open.log.count_statement();
        let expected = match outcome {
            Outcome::Rows { .. } if is_query || !commits_next => return open.log.has_read = true,
            _ if open.log.is_rows_only => {
                let expected = match outcome {
                    Outcome::Done(tag) if !commits_next => Expected::Tag(tag.clone()),
                    _ => Expected::Unsent(None),
                };
                let insert = || OnlyInsert {
                    settings: self.connection.settings.lock().clone(),
                    text: statement.text.clone(),
                    parameters,
                    expected,
                };
                return open.log.only_insert = (open.log.statements == 1).then(|| insert().into());
            }
            Outcome::Rows { columns, .. } => Expected::Unsent(Some(columns.clone())),
            Outcome::Done(_) if commits_next => Expected::Unsent(None),
            Outcome::Done(tag) => Expected::Tag(tag.clone()),
            Outcome::Control(_) => return,
        };
        self.log(Action::Statement(statement.clone(), parameters, expected));
    }

    /// Notes the rows that these changes insert.
    pub(super) fn log_rows(&mut self, table: Arc<TableDef>, changes: &[Change]) {
        let segments = changes.iter().flat_map(|change| match change {
            Change::Insert(insert) => insert.segments.clone(),
            _ => Vec::new(),
        });
        self.log(Action::Rows(table, segments.collect()));
    }

    fn log(&mut self, action: Action) {
        if self.is_replayable() && !self.transaction().log.is_replaying {
            let settings = self.connection.settings.lock().clone();
            self.transaction().log.steps.push(Step { settings, action });
        }
    }

    /// Gives up the staged changes, and makes them anew. Fails with the `conflict` if the client has
    /// been told something else. Returns the outcome that it has not been sent, if there is one.
    pub(super) async fn replay(&mut self, conflict: Error) -> Result<Option<Outcome>> {
        let settings = self.connection.settings.lock().clone();
        let open = self.transaction();
        let (mut steps, rows_offered) = (open.log.steps.clone(), open.rows_offered);
        open.log.is_replaying = true;
        let outcome = loop {
            match self.replay_once(&steps).await {
                Ok(Some(outcome)) => break outcome,
                Ok(None) => return Err(conflict),
                Err(error) if self.may_replay(&error) => {
                    let log = &mut self.transaction().log;
                    if let Some(insert) = log.only_insert.take() {
                        steps = vec![insert.into_step()?];
                        log.steps.clone_from(&steps);
                    }
                }
                Err(error) => return Err(error),
            }
        };
        let open = self.transaction();
        (open.log.is_replaying, open.rows_offered) = (false, rows_offered);
        *self.connection.settings.lock() = settings;
        Ok(outcome)
    }

    /// `None` if a step does not give what it must.
    async fn replay_once(&mut self, steps: &[Step]) -> Result<Option<Option<Outcome>>> {
        let open = self.transaction();
        let tables = open.changes.drain(..).filter_map(|change| change.table()).sorted().dedup();
        (open.base, open.working, open.pending, open.is_retry) = (None, None, None, false);
        open.locks.keep_only_exclusive();
        open.log.replays += 1;
        // Rows alone lose only to a change of their table's definition.
        if !steps.iter().all(|step| matches!(step.action, Action::Rows(..))) {
            for table in tables {
                self.lock_exclusively(table).await?;
            }
        }

        let mut unsent = None;
        for Step { settings, action } in steps {
            *self.connection.settings.lock() = settings.clone();
            match action {
                Action::Rows(table, segments) => self.insert_again(table, segments).await?,
                Action::Statement(statement, parameters, expected) => {
                    match (Box::pin(self.run(statement, parameters.clone())).await?, expected) {
                        (Outcome::Done(tag), Expected::Tag(sent)) if tag == *sent => {}
                        (outcome, Expected::Unsent(columns))
                            if outcome.columns() == columns.as_deref() =>
                        {
                            unsent = Some(outcome);
                        }
                        _ => return Ok(None),
                    }
                }
            }
            self.stage_pending().await?;
        }
        Ok(Some(unsent))
    }
}
