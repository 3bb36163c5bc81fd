//! Prepared statements, which the protocol's Parse and SQL's `PREPARE` share.
//!
//! A prepared statement keeps no plan. Each execution resolves its tables afresh, and fails if its
//! rows would no longer be what the client was told to expect.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use skein_base::codec::{parse_column, to_text};
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::{Column, PgType};
use skein_planner::parser::{Statement, StatementKind, max_text_bytes};

use super::connection::{Connection, Reply};

const MAX_STATEMENTS: usize = 1024;

pub(super) struct PreparedStatement {
    /// `None` for an empty query string.
    pub(super) statement: Option<Statement>,
    pub(super) parameters: Vec<PgType>,
    pub(super) schema: ResultSchema,
}

/// The result that the client was told to expect.
pub(super) enum ResultSchema {
    NoRows,
    Rows(Vec<Column>),
    /// A query that is about to run, and so is not planned an extra time to describe it.
    Unplanned,
}

impl PreparedStatement {
    pub(super) fn columns(&self) -> Option<&[Column]> {
        match &self.schema {
            ResultSchema::Rows(columns) => Some(columns),
            ResultSchema::NoRows | ResultSchema::Unplanned => None,
        }
    }

    /// Fails if `reply` does not have the columns that the client was told to expect.
    pub(super) fn check_result(&self, reply: Reply) -> Result<Reply> {
        let same = |a: &Column, b: &Column| a.name == b.name && a.ty.oid() == b.ty.oid();
        let fits = match (&self.schema, &reply) {
            (ResultSchema::Rows(described), Reply::Rows(rows)) => {
                described.len() == rows.columns.len()
                    && described.iter().zip(&rows.columns).all(|(a, b)| same(a, b))
            }
            (ResultSchema::NoRows, Reply::Rows(_)) | (ResultSchema::Rows(_), Reply::Done(_)) => {
                false
            }
            _ => true,
        };
        if !fits {
            bail!(ResultTypeChanged, "cached plan must not change result type");
        }
        Ok(reply)
    }

    fn text_bytes(&self) -> usize {
        self.statement.as_ref().map_or(0, |statement| statement.text.len())
    }
}

/// A connection's prepared statements by name. The unnamed statement, which each Parse replaces,
/// has the empty name.
#[derive(Default)]
pub(super) struct PreparedStatements(HashMap<String, Arc<PreparedStatement>>);

impl PreparedStatements {
    pub(super) fn get(&self, name: &str) -> Result<Arc<PreparedStatement>> {
        self.0.get(name).cloned().ok_or_else(|| unknown(name))
    }

    pub(super) fn add(&mut self, name: &str, prepared: PreparedStatement) -> Result<()> {
        if !name.is_empty() {
            if self.0.contains_key(name) {
                bail!(DuplicatePreparedStatement, "prepared statement \"{name}\" already exists");
            }
            let stored = self.0.iter().map(|(name, stored)| name.len() + stored.text_bytes());
            let bytes = stored.sum::<usize>() + name.len() + prepared.text_bytes();
            if self.0.len() >= MAX_STATEMENTS || bytes > max_text_bytes() {
                bail!(
                    ProgramLimitExceeded,
                    "a connection can hold at most {MAX_STATEMENTS} prepared statements, of {} \
                     bytes in all",
                    max_text_bytes()
                );
            }
        }
        self.0.insert(name.to_owned(), Arc::new(prepared));
        Ok(())
    }

    pub(super) fn close(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Runs `DEALLOCATE`, where `None` stands for `ALL`. Returns the command tag.
    pub(super) fn deallocate(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.0.retain(|name, _| name.is_empty());
            return Ok("DEALLOCATE ALL");
        };
        self.0.remove(name).map(|_| "DEALLOCATE").ok_or_else(|| unknown(name))
    }
}

fn unknown(name: &str) -> Error {
    error!(InvalidSqlStatementName, "prepared statement \"{name}\" does not exist")
}

impl Connection {
    pub(super) async fn prepare(
        &mut self,
        name: &str,
        statement: Statement,
        declared: &[Option<PgType>],
    ) -> Result<()> {
        let description = self.describe(&statement, declared).await?;
        if description.parameters.len() > u16::MAX.into() {
            bail!(ProgramLimitExceeded, "a statement can have at most {} parameters", u16::MAX);
        }
        let prepared = PreparedStatement {
            statement: Some(statement),
            parameters: description.parameters,
            schema: description.columns.map_or(ResultSchema::NoRows, ResultSchema::Rows),
        };
        self.statements.add(name, prepared)
    }

    /// Runs `EXECUTE`. `arguments` is a one-row query, whose own parameters are `types` and
    /// `values`.
    pub(super) async fn execute_prepared(
        &mut self,
        name: &str,
        arguments: Option<Statement>,
        types: &[PgType],
        values: Vec<ScalarValue>,
    ) -> Result<Reply> {
        let prepared = self.statements.get(name)?;
        let is_plain = |statement: &&Statement| !matches!(statement.kind, StatementKind::Client(_));
        let Some(statement) = prepared.statement.as_ref().filter(is_plain) else {
            bail!(FeatureNotSupported, "prepared statement \"{name}\" cannot be run by EXECUTE");
        };
        let mut evaluated = Vec::new();
        if let Some(arguments) = arguments {
            let mut rows = self.open_query(&arguments, types, values).await?;
            if let Some(row) = rows.first(&mut self.client).await? {
                evaluated.extend(rows.columns.iter().map(|c| c.ty).zip(row.columns().to_vec()));
            }
        }
        if evaluated.len() != prepared.parameters.len() {
            bail!(SyntaxError, "wrong number of parameters for prepared statement \"{name}\"");
        }
        // A value takes its parameter's type by way of its text, as a driver's would.
        let zone = self.session.zone();
        let mut values = Vec::new();
        for ((from, value), to) in evaluated.into_iter().zip(&prepared.parameters) {
            let text = Arc::new(to_text(&value, from, zone)?) as _;
            values.push(ScalarValue::try_from_array(&parse_column(&text, *to, zone)?, 0)?);
        }
        prepared.check_result(self.run_in_session(statement, &prepared.parameters, values).await?)
    }
}
