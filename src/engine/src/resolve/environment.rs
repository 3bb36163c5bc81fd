//! Everything that one statement can see.

use std::cell::RefCell;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;
use skein_base::cache::Cache;
use skein_base::error::{Result, bail};
use skein_base::types::Column;
use skein_catalog::{Snapshot, ViewDef};
use skein_files::FileAccess;
use skein_planner::binder::{BindContext, Binder, BoundQuery, Parameters};
use skein_query::splice::MaterializedView;
use skein_storage::scan::SegmentReader;

use super::namespace::SUPERUSER;
use super::resolver::{Reads, Resolver};
use super::rights::Rights;
use crate::system::InventoryCache;
use crate::system::activity::Activity;
use crate::system::settings::{Scope, Settings, Values};

/// What all connections share.
pub struct Services {
    pub cache: Arc<Cache>,
    pub reader: Arc<SegmentReader>,
    pub inventory: InventoryCache,
    pub started: DateTime<Utc>,
    pub activity: Activity,
    pub files: FileAccess,
}

/// What a running statement may read and change of its connection.
pub struct Connection {
    pub pid: i32,
    pub settings: Mutex<Settings>,
}

#[derive(Clone)]
pub struct Environment {
    pub services: Arc<Services>,
    pub connection: Arc<Connection>,
    /// As they were when the statement began.
    pub settings: Arc<Values>,
    /// The store, with the transaction's own changes.
    pub snapshot: Arc<Snapshot>,
    /// Where rights are read. It is newer than a pinned `snapshot`, so that a `REVOKE` bites at once.
    pub authority: Arc<Snapshot>,
    /// When the transaction began, in microseconds.
    pub now: i64,
}

impl Connection {
    /// Sets or, with `None`, resets a setting, if the roles in `snapshot` allow it.
    pub fn set(
        &self,
        name: &str,
        value: Option<&str>,
        scope: Scope,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let mut settings = self.settings.lock();
        let login = settings.current().session_user().to_owned();
        match (name.to_ascii_lowercase().as_str(), value) {
            ("role", Some(role)) if role != "none" => {
                if snapshot.role(role).is_none() {
                    bail!(InvalidParameterValue, "role \"{role}\" does not exist");
                }
                if !Rights::of(&login, snapshot).acts_as(role) {
                    bail!(InsufficientPrivilege, "permission denied to set role \"{role}\"");
                }
            }
            ("session_authorization", Some(user)) if user != login => {
                bail!(
                    FeatureNotSupported,
                    "SET SESSION AUTHORIZATION is not supported: use SET ROLE"
                )
            }
            ("session_authorization", _) => settings.set("role", Some("none"), scope)?,
            _ => {}
        }
        settings.set(name, value, scope)?;
        let superuser = Rights::of(settings.current().user(), snapshot).superuser;
        settings.note_superuser(superuser, scope);
        Ok(())
    }
}

impl Environment {
    pub fn user(&self) -> &str {
        self.settings.user()
    }

    pub fn rights(&self) -> Rights<'_> {
        Rights::of(self.user(), &self.authority)
    }

    pub fn plan_query(
        self: &Arc<Self>,
        query: &ast::Query,
        parameters: Parameters,
    ) -> Result<BoundQuery> {
        Ok(self.plan(parameters, |binder| binder.finish(binder.query(query)?))?.0)
    }

    /// Runs `work` with a binder that resolves names as the current user, and says what it read.
    pub fn plan<T>(
        self: &Arc<Self>,
        parameters: Parameters,
        work: impl FnOnce(&Binder) -> Result<T>,
    ) -> Result<(T, Reads)> {
        self.resolve(self.user(), parameters, |_, binder| work(binder))
    }

    /// A view's columns and what it reads, whoever asks.
    pub fn view_columns(self: &Arc<Self>, view: &Arc<ViewDef>) -> Result<(Vec<Column>, Reads)> {
        self.resolve(SUPERUSER, Parameters::default(), |resolver, binder| {
            Ok(resolver.view(view, binder)?.columns)
        })
    }

    /// A materialized view as queries read it, and what it reads, whoever asks.
    pub fn materialized(self: &Arc<Self>, view: &ViewDef) -> Result<(MaterializedView, Reads)> {
        self.resolve(SUPERUSER, Parameters::default(), |resolver, _| {
            Ok(resolver.materialized(view, SUPERUSER)?.0)
        })
    }

    pub(super) fn resolve<T>(
        self: &Arc<Self>,
        user: &str,
        parameters: Parameters,
        work: impl FnOnce(&Resolver, &Binder) -> Result<T>,
    ) -> Result<(T, Reads)> {
        let reads = RefCell::default();
        let resolver = Resolver::new(self, user, &reads);
        let context = BindContext::new(self.settings.zone, self.now, parameters);
        let outcome = work(&resolver, &Binder::new(&resolver, &context))?;
        Ok((outcome, reads.take()))
    }
}
