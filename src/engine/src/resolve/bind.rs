//! Binding a statement or a view in an environment.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::types::Column;
use skein_catalog::ViewDef;
use skein_planner::binder::{BindContext, Binder, BoundQuery, Parameters};
use skein_query::splice::MaterializedView;

use super::resolver::{References, Resolver};
use crate::environment::inventory::ViewDescription;
use crate::environment::{Environment, SUPERUSER};

impl Environment {
    pub(crate) fn plan_query(
        self: &Arc<Self>,
        query: &ast::Query,
        parameters: Parameters,
    ) -> Result<BoundQuery> {
        Ok(self.plan(parameters, |binder| binder.finish(binder.query(query)?))?.0)
    }

    /// Runs `work` with a binder that resolves names as the current user. Also returns the objects
    /// that were referenced.
    pub fn plan<T>(
        self: &Arc<Self>,
        parameters: Parameters,
        work: impl FnOnce(&Binder) -> Result<T>,
    ) -> Result<(T, References)> {
        let (planned, references) = self.resolve(self.user(), parameters, |_, own| work(own))?;
        references.require_no_locks(None).map(|()| (planned, references))
    }

    /// Plans a `SELECT` statement, whose caller takes the locks that it asks for.
    pub(crate) fn plan_select(
        self: &Arc<Self>,
        query: &ast::Query,
        parameters: Parameters,
    ) -> Result<(BoundQuery, References)> {
        self.resolve(self.user(), parameters, |_, binder| binder.finish(binder.query(query)?))
    }

    /// A view's columns and the objects that it references, regardless of the user's rights.
    pub(crate) fn view_columns(
        self: &Arc<Self>,
        view: &Arc<ViewDef>,
    ) -> Result<(Vec<Column>, References)> {
        self.resolve(SUPERUSER, Parameters::default(), |resolver, binder| {
            Ok(resolver.view(view, binder)?.columns)
        })
    }

    /// A materialized view's plan and the objects that it references. As in a query, it has its
    /// owner's rights, and so the same security barriers.
    pub(crate) fn materialized(
        self: &Arc<Self>,
        view: &ViewDef,
    ) -> Result<(MaterializedView, References)> {
        self.resolve(self.user(), Parameters::default(), |resolver, _| {
            Ok(resolver.materialized(view, &view.owner)?.0)
        })
    }

    pub(crate) fn resolve<T>(
        self: &Arc<Self>,
        user: &str,
        parameters: Parameters,
        work: impl FnOnce(&Resolver, &Binder) -> Result<T>,
    ) -> Result<(T, References)> {
        let references = RefCell::default();
        let resolver = Resolver::new(self, user, &references);
        let context = BindContext::new(self.settings.zone, self.now, parameters);
        let outcome = work(&resolver, &Binder::new(&resolver, &context))?;
        Ok((outcome, references.take()))
    }
}

/// Implements `Services::describe_view`.
pub(crate) fn describe_view(
    environment: &Arc<Environment>,
    view: &Arc<ViewDef>,
) -> Result<ViewDescription> {
    let (rows, references) =
        environment.resolve(SUPERUSER, Parameters::default(), |resolver, binder| {
            resolver.inlined(view, binder)
        })?;
    let unnamed =
        ViewDef { columns: Vec::new(), query_columns: Vec::new(), ..ViewDef::clone(view) };
    let width = |resolver: &Resolver, binder: &Binder| {
        Ok(resolver.inlined(&unnamed, binder)?.columns.len())
    };
    let may_grow = view.sql.contains('*') && !view.query_columns.is_empty();
    Ok(ViewDescription {
        has_grown: may_grow
            && environment.resolve(SUPERUSER, Parameters::default(), width)?.0 > rows.columns.len(),
        columns_read: super::fingerprint::columns_read(&rows.plan).into_iter().collect(),
        columns: rows.columns,
        tables: references.tables.iter().map(|table| table.def.clone()).collect(),
    })
}
