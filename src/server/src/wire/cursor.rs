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
use super::prepared::{Prepared, Shape};
use super::request::Formats;
use super::rows::Rows;

const MAX_PORTALS: usize = 256;
const MAX_BOUND_BYTES: usize = 128 << 20;

pub(super) struct Portal {
    pub(super) progress: Progress,
    pub(super) formats: Formats,
    life: Life,
    /// How many of the transaction's savepoints were made before it.
    depth: usize,
}

pub(super) enum Progress {
    Bound(Arc<Prepared>, Vec<ScalarValue>),
    Rows(Rows),
    /// It has run, and may not run again.
    Spent,
}

impl Progress {
    fn bound_bytes(&self) -> usize {
        match self {
            Self::Bound(_, values) => values.iter().map(ScalarValue::size).sum(),
            Self::Rows(_) | Self::Spent => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Transaction,
    /// Declared `WITH HOLD` by a transaction that has yet to commit.
    ToHold,
    Held,
}

/// By name. The unnamed portal, which each Bind replaces, has the empty name.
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

    pub(super) fn add(&mut self, name: &str, progress: Progress, formats: Formats) -> Result<()> {
        if !name.is_empty() {
            if self.open.contains_key(name) {
                bail!(DuplicateCursor, "cursor \"{name}\" already exists");
            }
            let bound: usize = self.open.values().map(|portal| portal.progress.bound_bytes()).sum();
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
            Portal { progress, formats, life: Life::Transaction, depth: self.depth },
        );
        Ok(())
    }

    pub(super) fn close(&mut self, name: &str) {
        self.open.remove(name);
    }

    /// `None` stands for `ALL`. Gives the command tag.
    pub(super) fn close_cursor(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.open.clear();
            return Ok("CLOSE CURSOR ALL");
        };
        self.open.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| unknown(name))
    }

    pub(super) fn commit(&mut self) {
        self.open.retain(|_, portal| portal.life != Life::Transaction);
        self.open.values_mut().for_each(|portal| portal.life = Life::Held);
        self.keep_savepoints(0);
    }

    /// Closes what was opened since the `depth`th savepoint or, for 0, since the transaction began.
    pub(super) fn roll_back(&mut self, depth: usize) {
        self.open.retain(|_, portal| portal.life == Life::Held || portal.depth < depth);
        self.keep_savepoints(depth);
    }

    /// What was opened after a savepoint that is released belongs to the one before.
    pub(super) fn keep_savepoints(&mut self, depth: usize) {
        self.depth = depth;
        self.open.values_mut().for_each(|portal| portal.depth = portal.depth.min(depth));
    }
}

fn unknown(name: &str) -> Error {
    error!(InvalidCursorName, "cursor \"{name}\" does not exist")
}

impl Connection {
    /// Runs a portal's statement if that has not been done. Gives the tag of one without rows.
    pub(super) async fn start(&mut self, name: &str) -> Result<Option<String>> {
        let portal = self.portals.get(name)?;
        let (prepared, values) = match std::mem::replace(&mut portal.progress, Progress::Spent) {
            Progress::Bound(prepared, values) => (prepared, values),
            Progress::Spent => {
                bail!(ObjectNotInPrerequisiteState, "portal \"{name}\" cannot be run")
            }
            rows @ Progress::Rows(_) => {
                portal.progress = rows;
                return self.session.check_usable().map(|()| None);
            }
        };
        let Some(statement) = &prepared.statement else { return Ok(Some(String::new())) };
        // Boxed because a FETCH, which is run from here, starts its cursor from here too.
        match prepared.check(Box::pin(self.run(statement, &prepared.parameters, values)).await?)? {
            Reply::Done(tag) => Ok(Some(tag)),
            Reply::Rows(rows) => {
                self.portals.get(name)?.progress = Progress::Rows(rows);
                Ok(None)
            }
        }
    }

    /// Has no effects: the only statements that it may start are queries.
    pub(super) async fn portal_columns(&mut self, name: &str) -> Result<Option<Vec<Column>>> {
        if let Progress::Bound(prepared, _) = &self.portals.get(name)?.progress
            && matches!(prepared.shape, Shape::Unplanned)
        {
            self.start(name).await?;
        }
        Ok(match &self.portals.get(name)?.progress {
            Progress::Bound(prepared, _) => prepared.columns().map(<[_]>::to_vec),
            Progress::Rows(rows) => Some(rows.columns.clone()),
            Progress::Spent => None,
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
        let rows = self.open(query, types, values).await?;
        self.portals.add(name, Progress::Rows(rows), Formats::default())?;
        if hold {
            self.portals.get(name)?.life = Life::ToHold;
        }
        Ok(())
    }

    pub(super) async fn fetch(&mut self, name: &str, count: u64) -> Result<Rows> {
        if self.portal_columns(name).await?.is_some() {
            self.start(name).await?;
        }
        match &self.portals.get(name)?.progress {
            Progress::Rows(rows) => Ok(rows.fetch(count)),
            _ => bail!(ObjectNotInPrerequisiteState, "portal \"{name}\" has no rows to fetch"),
        }
    }
}
