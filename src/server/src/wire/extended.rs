//! The extended protocol: Parse, Bind, Describe, Execute and Close.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
use skein_base::codec::ColumnBuilder;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_engine::activity::State;
use skein_planner::binder;
use skein_planner::parser::{self, Statement};

use super::connection::Connection;
use super::cursor::PortalState;
use super::output::BodilessMessage;
use super::prepared::{PreparedStatement, ResultSchema};
use super::request::{Bind, Formats, Request, StatementOrPortal};

impl Connection {
    pub(super) async fn parse(&mut self, name: &str, sql: &str, oids: &[u32]) -> Result<()> {
        if name.is_empty() {
            self.statements.close(name);
        }
        let declared = oids.iter().map(|oid| declared_type(*oid)).collect::<Result<Vec<_>>>()?;
        let mut statements = parser::parse(sql)?;
        if statements.len() > 1 {
            bail!(SyntaxError, "cannot insert multiple commands into a prepared statement");
        }
        let parameters = declared.iter().map(|ty| ty.unwrap_or(PgType::Text)).collect();
        match statements.pop() {
            None => {
                let empty =
                    PreparedStatement { statement: None, parameters, schema: ResultSchema::NoRows };
                self.statements.add(name, empty)?;
            }
            Some(query) if name.is_empty() && self.is_about_to_run(&query, &declared) => {
                self.session.check_usable()?;
                let schema = ResultSchema::Unplanned;
                self.statements
                    .add(name, PreparedStatement { statement: Some(query), parameters, schema })?;
            }
            Some(statement) => self.prepare(name, statement, &declared).await?,
        }
        self.client.output.bodiless(BodilessMessage::ParseComplete);
        Ok(())
    }

    /// Whether the next message binds the unnamed query and needs nothing from its plan to do so.
    fn is_about_to_run(&self, statement: &Statement, declared: &[Option<PgType>]) -> bool {
        let Ok(Some((tag, body))) = self.client.peek() else { return false };
        matches!(statement.sql(), Some(sql @ ast::Statement::Query(_))
            if matches!(binder::Modify::of(sql), Ok(None)))
            && declared.iter().all(Option::is_some)
            && matches!(Request::decode(tag, body), Ok(Request::Bind(bind))
                if bind.statement.is_empty()
                    && bind.values.len() == declared.len()
                    && bind.result_formats.is_uniform())
    }

    pub(super) async fn bind(&mut self, bind: Bind<'_>) -> Result<()> {
        let prepared = match bind.result_formats.is_uniform() {
            true => self.statements.get(bind.statement)?,
            false => self.planned_statement(bind.statement).await?,
        };
        let (given, required) = (bind.values.len(), prepared.parameters.len());
        if given != required {
            bail!(
                ProtocolViolation,
                "bind message supplies {given} parameters, but prepared statement \"{}\" requires \
                 {required}",
                bind.statement
            );
        }
        bind.value_formats.check(given, "parameters")?;
        if let Some(columns) = prepared.columns() {
            bind.result_formats.check(columns.len(), "result columns")?;
        }
        let mut values = Vec::with_capacity(given);
        for (index, (bytes, ty)) in bind.values.iter().zip(&prepared.parameters).enumerate() {
            let mut value = ColumnBuilder::new(*ty, self.session.zone())?;
            value.push(*bytes, bind.value_formats.of(index))?;
            values.push(ScalarValue::try_from_array(&value.finish(), 0)?);
        }
        self.portals.add(bind.portal, PortalState::Bound(prepared, values), bind.result_formats)?;
        self.client.output.bodiless(BodilessMessage::BindComplete);
        Ok(())
    }

    /// Looks up a prepared statement, and plans it first if its columns are not yet known.
    async fn planned_statement(&mut self, name: &str) -> Result<Arc<PreparedStatement>> {
        if let PreparedStatement {
            statement: Some(query),
            parameters,
            schema: ResultSchema::Unplanned,
        } = &*self.statements.get(name)?
        {
            let declared: Vec<_> = parameters.iter().copied().map(Some).collect();
            self.prepare(name, query.clone(), &declared).await?;
        }
        self.statements.get(name)
    }

    pub(super) async fn describe_target(&mut self, target: StatementOrPortal<'_>) -> Result<()> {
        match target {
            StatementOrPortal::Statement(name) => {
                let prepared = self.planned_statement(name).await?;
                self.client.output.parameters(&prepared.parameters);
                self.client.output.columns(prepared.columns(), &Formats::default());
            }
            StatementOrPortal::Portal(name) => {
                let columns = self.portal_columns(name).await?;
                self.client.output.columns(columns.as_deref(), &self.portals.get(name)?.formats);
            }
        }
        Ok(())
    }

    pub(super) async fn execute(&mut self, name: &str, limit: u64) -> Result<()> {
        if let PortalState::Bound(prepared, _) = &self.portals.get(name)?.state
            && prepared.statement.is_none()
        {
            self.client.output.bodiless(BodilessMessage::EmptyQuery);
            return Ok(());
        }
        if let Some(tag) = self.start(name).await? {
            self.client.output.complete(&tag);
            return Ok(());
        }
        self.backend.set_state(State::Active);
        let portal = self.portals.get(name)?;
        let PortalState::Running(rows) = &mut portal.state else {
            bail!(InternalError, "portal \"{name}\" has no rows");
        };
        match rows.send_data(&mut self.client, limit, self.session.zone(), &portal.formats).await? {
            sent if sent == limit => self.client.output.bodiless(BodilessMessage::PortalSuspended),
            sent => self.client.output.complete(&rows.tag(sent)),
        }
        Ok(())
    }

    pub(super) fn close(&mut self, target: StatementOrPortal) {
        match target {
            StatementOrPortal::Statement(name) => self.statements.close(name),
            StatementOrPortal::Portal(name) => self.portals.close(name),
        }
        self.client.output.bodiless(BodilessMessage::CloseComplete);
    }
}

/// The parameter type that a Parse message declares. `None` leaves it to be inferred.
fn declared_type(oid: u32) -> Result<Option<PgType>> {
    if oid == 0 || oid == PgType::Unknown.oid() {
        return Ok(None);
    }
    let unknown = || error!(FeatureNotSupported, "parameters of type {oid} are not supported");
    PgType::from_oid(oid).map(Some).ok_or_else(unknown)
}
