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
use super::cursor::Progress;
use super::output::Bare;
use super::prepared::{Prepared, Shape};
use super::request::{Bind, Formats, Request, Target};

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
                let empty = Prepared { statement: None, parameters, shape: Shape::NoRows };
                self.statements.add(name, empty)?;
            }
            Some(query) if name.is_empty() && self.is_about_to_run(&query, &declared) => {
                self.session.check_usable()?;
                let shape = Shape::Unplanned;
                self.statements
                    .add(name, Prepared { statement: Some(query), parameters, shape })?;
            }
            Some(statement) => self.prepare(name, statement, &declared).await?,
        }
        self.link.output.bare(Bare::ParseComplete);
        Ok(())
    }

    /// Whether the next message binds the unnamed query and needs nothing from its plan to do so.
    fn is_about_to_run(&self, statement: &Statement, declared: &[Option<PgType>]) -> bool {
        let Ok(Some((tag, body))) = self.link.peek() else { return false };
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
            false => self.planned(bind.statement).await?,
        };
        let (given, wanted) = (bind.values.len(), prepared.parameters.len());
        if given != wanted {
            bail!(
                ProtocolViolation,
                "bind message supplies {given} parameters, but prepared statement \"{}\" requires \
                 {wanted}",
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
        self.portals.add(bind.portal, Progress::Bound(prepared, values), bind.result_formats)?;
        self.link.output.bare(Bare::BindComplete);
        Ok(())
    }

    /// A prepared statement whose columns are known.
    async fn planned(&mut self, name: &str) -> Result<Arc<Prepared>> {
        if let Prepared { statement: Some(query), parameters, shape: Shape::Unplanned } =
            &*self.statements.get(name)?
        {
            let declared: Vec<_> = parameters.iter().copied().map(Some).collect();
            self.prepare(name, query.clone(), &declared).await?;
        }
        self.statements.get(name)
    }

    pub(super) async fn describe_target(&mut self, target: Target<'_>) -> Result<()> {
        match target {
            Target::Statement(name) => {
                let prepared = self.planned(name).await?;
                self.link.output.parameters(&prepared.parameters);
                self.link.output.columns(prepared.columns(), &Formats::default());
            }
            Target::Portal(name) => {
                let columns = self.portal_columns(name).await?;
                self.link.output.columns(columns.as_deref(), &self.portals.get(name)?.formats);
            }
        }
        Ok(())
    }

    pub(super) async fn execute(&mut self, name: &str, limit: u64) -> Result<()> {
        if let Progress::Bound(prepared, _) = &self.portals.get(name)?.progress
            && prepared.statement.is_none()
        {
            self.link.output.bare(Bare::EmptyQuery);
            return Ok(());
        }
        if let Some(tag) = self.start(name).await? {
            self.link.output.complete(&tag);
            return Ok(());
        }
        self.backend.enter(State::Active);
        let portal = self.portals.get(name)?;
        let Progress::Rows(rows) = &mut portal.progress else {
            bail!(InternalError, "portal \"{name}\" has no rows");
        };
        match rows.send_data(&mut self.link, limit, self.session.zone(), &portal.formats).await? {
            sent if sent == limit => self.link.output.bare(Bare::PortalSuspended),
            sent => self.link.output.complete(&rows.tag(sent)),
        }
        Ok(())
    }

    pub(super) fn close(&mut self, target: Target) {
        match target {
            Target::Statement(name) => self.statements.close(name),
            Target::Portal(name) => self.portals.close(name),
        }
        self.link.output.bare(Bare::CloseComplete);
    }
}

/// `None` leaves the type to the statement.
fn declared_type(oid: u32) -> Result<Option<PgType>> {
    if oid == 0 || oid == PgType::Unknown.oid() {
        return Ok(None);
    }
    let unknown = || error!(FeatureNotSupported, "parameters of type {oid} are not supported");
    PgType::from_oid(oid).map(Some).ok_or_else(unknown)
}
