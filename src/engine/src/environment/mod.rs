//! Everything that one statement can see: a snapshot, the stored and built-in objects by name and
//! by oid, the user's rights and the connection's settings.
//!
//! Both `resolve` and `system` depend on this module. It parses stored SQL but binds none.

pub(crate) mod builtin;
pub(crate) mod inventory;
pub(crate) mod namespace;
pub(crate) mod parsed;
pub(crate) mod portable;
mod rights;
pub(crate) mod stored_sql;
mod system_table;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use skein_base::cache::Cache;
use skein_base::error::{Result, bail};
use skein_catalog::{Catalog, SequenceId, Snapshot, TEMPORARY_PREFIX, TableId, ViewDef};
use skein_files::FileAccess;
use skein_storage::scan::SegmentReader;

pub(crate) use namespace::Relation;
pub use namespace::{DATABASE, SUPERUSER};
pub(crate) use parsed::{function_definition, view_query_text};
pub(crate) use rights::{
    EVERYONE, PREDEFINED_ROLES, PRIVILEGES, Rights, privilege_named, privileges_on,
};
pub(crate) use system_table::SystemTable;

use crate::activity::Activity;
use crate::settings::{Scope, SettingValues, Settings};
use crate::statements::StatementStatistics;
use inventory::{InventoryCache, ViewDescription};

/// What all connections of an engine share.
pub(crate) struct Services {
    pub(crate) catalog: Catalog,
    pub cache: Arc<Cache>,
    pub reader: Arc<SegmentReader>,
    pub(crate) inventory: InventoryCache,
    pub(crate) started: DateTime<Utc>,
    pub activity: Activity,
    pub files: FileAccess,
    pub(crate) statements: StatementStatistics,
    /// The snapshots of `pg_export_snapshot`, by id. Each lasts while a transaction has it.
    pub(crate) exported: Mutex<HashMap<String, Weak<Snapshot>>>,
    /// The temporary schemas of open connections. `None` until one has been made.
    pub(crate) temporary_schemas: Mutex<Option<HashSet<String>>>,
    /// Binds a view to learn its columns, for the system catalogs. `resolve` supplies the function,
    /// since this module cannot import it.
    pub(crate) describe_view: fn(&Arc<Environment>, &Arc<ViewDef>) -> Result<ViewDescription>,
}

/// What a running statement may read and change of its connection.
pub struct Connection {
    pub pid: i32,
    pub settings: Mutex<Settings>,
    /// The name of its temporary schema, which exists once it has been needed.
    pub(crate) temporary_schema: String,
    pub(crate) drawn: Mutex<Drawn>,
}

/// What `currval` and `lastval` give.
#[derive(Default)]
pub(crate) struct Drawn {
    pub(crate) current: HashMap<SequenceId, i64>,
    pub(crate) last: Option<SequenceId>,
}

/// The context in which one statement is bound and run.
#[derive(Clone)]
pub struct Environment {
    pub(crate) services: Arc<Services>,
    pub connection: Arc<Connection>,
    /// The settings as they were when the statement began.
    pub settings: Arc<SettingValues>,
    /// The store, with the transaction's own changes.
    pub snapshot: Arc<Snapshot>,
    /// The snapshot from which roles and grants are read. Under `REPEATABLE READ` it may be newer
    /// than `snapshot`, so that a `REVOKE` takes effect at once.
    pub(crate) auth_snapshot: Arc<Snapshot>,
    /// `snapshot` without the transaction's own changes.
    pub(crate) committed: Arc<Snapshot>,
    /// The table whose rows `ALTER TABLE` is checking or rewriting, whatever its policies.
    pub(crate) altered_table: Option<TableId>,
    /// When the transaction began, in microseconds since 1970.
    pub now: i64,
}

impl Connection {
    pub(crate) fn new(pid: i32, settings: Settings) -> Self {
        // Other processes name their schemas in the same store.
        let temporary_schema = format!("{TEMPORARY_PREFIX}{}", rand::random::<u64>());
        Self { pid, settings: settings.into(), temporary_schema, drawn: Mutex::default() }
    }

    /// Sets or, with `None`, resets a setting, if the roles in `snapshot` allow it.
    pub fn set(
        &self,
        name: &str,
        value: Option<&str>,
        scope: Scope,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let mut settings = self.settings.lock();
        let login = settings.current().session_user.clone();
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
        settings.set_superuser(superuser, scope);
        Ok(())
    }
}

impl Environment {
    pub fn user(&self) -> &str {
        self.settings.user()
    }

    pub(crate) fn rights(&self) -> Rights<'_> {
        Rights::of(self.user(), &self.auth_snapshot)
    }
}
