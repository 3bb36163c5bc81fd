//! Portals: statements that are bound or under way. A cursor is a portal that SQL declared.
//!
//! A portal holds its query's stream and nothing more, so cursors only move forwards. It ends with
//! its transaction, unless it was declared `WITH HOLD`: then it keeps reading the snapshot that it
//! began with.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::{Column, PgType};
use skein_engine::session::TransactionStatus;
use skein_planner::parser::Statement;

use super::connection::{Connection, Reply};
use super::prepared::{PreparedStatement, ResultSchema};
use super::request::Formats;
use super::result::ResultReader;

const MAX_PORTALS: usize = 256;
const MAX_BOUND_BYTES: usize = 128 << 20;

pub(super) struct Portal {
    pub(super) state: PortalState,
    pub(super) formats: Formats,
    lifetime: PortalLifetime,
    /// How many of the transaction's savepoints were made before this portal was opened.
    depth: usize,
}

pub(super) enum PortalState {
    Bound(Arc<PreparedStatement>, Vec<ScalarValue>),
    Running(ResultReader),
    /// The statement has run, and may not run again.
    Done,
}

impl PortalState {
    fn bound_bytes(&self) -> usize {
        match self {
            Self::Bound(_, values) => values.iter().map(ScalarValue::size).sum(),
            Self::Running(_) | Self::Done => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PortalLifetime {
    Transaction,
    /// Declared `WITH HOLD` by a transaction that has yet to commit.
    HoldPending,
    /// Declared `WITH HOLD` and committed, so the cursor lasts until it is closed.
    Held,
}

/// A connection's portals by name. The unnamed portal, which each Bind replaces, has the empty
/// name.
#[derive(Default)]
pub(super) struct Portals {
    open: HashMap<String, Portal>,
    /// How many savepoints the transaction has.
    depth: usize,
}

impl Portals {
    pub(super) fn get(&mut self, name: &str) -> Result<&mut Portal> {
        self.open.get_mut(name).ok_or_else(|| unknown(name))
    }

    pub(super) fn add(&mut self, name: &str, state: PortalState, formats: Formats) -> Result<()> {
        if !name.is_empty() {
            if self.open.contains_key(name) {
                bail!(DuplicateCursor, "cursor \"{name}\" already exists");
            }
            let bound: usize = self.open.values().map(|portal| portal.state.bound_bytes()).sum();
            if self.open.len() >= MAX_PORTALS || bound > MAX_BOUND_BYTES {
                bail!(
                    ProgramLimitExceeded,
                    "a connection can have at most {MAX_PORTALS} portals and cursors open, with \
                     {} MiB of parameters waiting",
                    MAX_BOUND_BYTES >> 20
                );
            }
        }
        self.open.insert(
            name.to_owned(),
            Portal { state, formats, lifetime: PortalLifetime::Transaction, depth: self.depth },
        );
        Ok(())
    }

    pub(super) fn close(&mut self, name: &str) {
        self.open.remove(name);
    }

    /// Runs `CLOSE`, where `None` stands for `ALL`. Returns the command tag.
    pub(super) fn close_cursor(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.open.clear();
            return Ok("CLOSE CURSOR ALL");
        };
        self.open.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| unknown(name))
    }

    pub(super) fn commit(&mut self) {
        self.open.retain(|_, portal| portal.lifetime != PortalLifetime::Transaction);
        self.open.values_mut().for_each(|portal| portal.lifetime = PortalLifetime::Held);
        self.keep_savepoints(0);
    }

    /// Closes the portals opened since the `depth`th savepoint or, for 0, since the transaction
    /// began.
    pub(super) fn roll_back(&mut self, depth: usize) {
        self.open
            .retain(|_, portal| portal.lifetime == PortalLifetime::Held || portal.depth < depth);
        self.keep_savepoints(depth);
    }

    /// Sets the number of savepoints. Portals opened after a released savepoint pass to the one
    /// before it.
    pub(super) fn keep_savepoints(&mut self, depth: usize) {
        self.depth = depth;
        self.open.values_mut().for_each(|portal| portal.depth = portal.depth.min(depth));
    }
}

fn unknown(name: &str) -> Error {
    error!(InvalidCursorName, "cursor \"{name}\" does not exist")
}

impl Connection {
    /// Runs a portal's statement, unless it has started. Returns the command tag of a statement
    /// that gives no rows.
    pub(super) async fn start(&mut self, name: &str) -> Result<Option<String>> {
        let portal = self.portals.get(name)?;
        let (prepared, values) = match std::mem::replace(&mut portal.state, PortalState::Done) {
            PortalState::Bound(prepared, values) => (prepared, values),
            PortalState::Done => {
                bail!(ObjectNotInPrerequisiteState, "portal \"{name}\" cannot be run")
            }
            rows @ PortalState::Running(_) => {
                portal.state = rows;
                return self.session.check_usable().map(|()| None);
            }
        };
        let Some(statement) = &prepared.statement else { return Ok(Some(String::new())) };
        // Boxed because a FETCH, which is run from here, starts its cursor from here too.
        let reply = Box::pin(self.run(statement, &prepared.parameters, values)).await?;
        match self.commit_before(prepared.check_result(reply)?).await? {
            Reply::Done(tag) => Ok(Some(tag)),
            Reply::Rows(rows) => {
                self.portals.get(name)?.state = PortalState::Running(rows);
                Ok(None)
            }
        }
    }

    /// A portal's result columns. Has no side effects: the only statements that it may start are
    /// queries.
    pub(super) async fn portal_columns(&mut self, name: &str) -> Result<Option<Vec<Column>>> {
        if let PortalState::Bound(prepared, _) = &self.portals.get(name)?.state
            && matches!(prepared.schema, ResultSchema::Unplanned)
        {
            self.start(name).await?;
        }
        Ok(match &self.portals.get(name)?.state {
            PortalState::Bound(prepared, _) => prepared.columns().map(<[_]>::to_vec),
            PortalState::Running(rows) => Some(rows.columns.clone()),
            PortalState::Done => None,
        })
    }

    pub(super) async fn declare(
        &mut self,
        name: &str,
        hold: bool,
        query: &Statement,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<()> {
        if !hold
            && !self.is_in_block
            && self.session.transaction_status() == TransactionStatus::Idle
        {
            bail!(NoActiveSqlTransaction, "DECLARE CURSOR can only be used in transaction blocks");
        }
        let rows = self.open_query(query, types, values).await?;
        self.portals.add(name, PortalState::Running(rows), Formats::default())?;
        if hold {
            self.portals.get(name)?.lifetime = PortalLifetime::HoldPending;
        }
        Ok(())
    }

    pub(super) async fn fetch(&mut self, name: &str, count: u64) -> Result<ResultReader> {
        if self.portal_columns(name).await?.is_some() {
            self.start(name).await?;
        }
        match &self.portals.get(name)?.state {
            PortalState::Running(rows) => Ok(rows.fetch(count)),
            _ => bail!(ObjectNotInPrerequisiteState, "portal \"{name}\" has no rows to fetch"),
        }
    }
}
