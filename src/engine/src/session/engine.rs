//! An open store, and all that its sessions share.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionState;
use object_store::ObjectStore;
use parking_lot::Mutex;
use skein_base::Resources;
use skein_base::codec::Zone;
use skein_base::error::{Result, bail};
use skein_base::memory::Budget;
use skein_catalog::{
    Catalog, Change, ColumnId, Definition, Grant, ObjectName, Privilege, RoleDef, SchemaDef,
    Snapshot, TableDef,
};
use skein_files::FileAccess;
use skein_planner::binder::Parameters;
use skein_planner::parser;
use skein_query::cluster::Cluster;
use skein_query::runtime;
use skein_query::splice::Mode;
use skein_storage::scan::{DiskCache, SegmentReader};
use skein_storage::write::Storage;

use super::Session;
use super::statistics::CacheUse;
use crate::activity::Activity;
use crate::counters::WriteCounters;
use crate::environment::builtin::BUILTINS;
use crate::environment::{Connection, EVERYONE, SUPERUSER, Services};
use crate::resolve::{NullPolicy, RowBuilder};
use crate::series::SeriesPlanner;
use crate::settings::{Scope, Settings};

pub struct EngineConfig {
    /// The time zone of a session that sets none.
    pub time_zone: Zone,
    /// The files that a superuser's statements may reach.
    pub files: FileAccess,
    /// The workers, if there are any.
    pub cluster: Option<Arc<Cluster>>,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self { time_zone: Zone::UTC, files: FileAccess::default(), cluster: None }
    }
}

/// An open store, from which sessions are created.
pub struct Engine {
    config: EngineConfig,
    storage: Arc<Storage>,
    pub(super) services: Arc<Services>,
    /// DataFusion's optimiser rules and options. Nothing in it is per session, so all share it.
    pub(super) state: SessionState,
    /// Variants of `state` for `skein.distribute = auto` and `always`, if there are workers.
    pub(super) distributed_states: Option<[SessionState; 2]>,
    pub counters: Mutex<WriteCounters>,
    last_pid: AtomicI32,
}

impl Engine {
    /// Gives a store that is still empty its first commit.
    pub async fn open(
        catalog: Catalog,
        disk: Option<DiskCache>,
        resources: Resources,
        config: EngineConfig,
    ) -> Result<Arc<Self>> {
        // So that the first query does not wait for it.
        LazyLock::force(&BUILTINS);
        let reader = SegmentReader::new(catalog.store().clone(), disk, resources);
        let state =
            runtime::state(&reader.resources).with_query_planner(Arc::new(SeriesPlanner)).build();
        let engine = Arc::new(Self {
            storage: Storage::new(catalog.clone(), reader.memory().clone()),
            distributed_states: config.cluster.as_ref().map(|cluster| {
                [Mode::Auto, Mode::Always].map(|mode| cluster.distribute(&state, mode))
            }),
            services: Arc::new(Services {
                catalog,
                cache: reader.cache.clone(),
                reader,
                inventory: Default::default(),
                started: chrono::Utc::now(),
                activity: Activity::default(),
                describe_view: crate::resolve::describe_view,
                files: config.files.clone(),
                statements: Default::default(),
                exported: Default::default(),
                temporary_schemas: Default::default(),
            }),
            config,
            state,
            counters: Mutex::default(),
            last_pid: AtomicI32::new(0),
        });
        if engine.is_new().await? {
            let bootstrapped = engine.bootstrap().await;
            // Another process that opened the new store at the same moment may have been first.
            if engine.is_new().await? {
                bootstrapped?;
            }
        }
        Ok(engine)
    }

    async fn is_new(&self) -> Result<bool> {
        Ok(self.catalog().snapshot().await?.version() == 0)
    }

    /// Makes the first commit: the superuser, the schema `public` and the built-in tables.
    async fn bootstrap(self: &Arc<Self>) -> Result<()> {
        let superuser = RoleDef { login: true, superuser: true, ..RoleDef::new(SUPERUSER) };
        let public = SchemaDef::new("public", SUPERUSER);
        let usage = Grant { role: EVERYONE.into(), privilege: Privilege::Usage };
        let changes = vec![
            Change::Create(Definition::Role(superuser.into())),
            Change::Create(Definition::Schema(public.into())),
            Change::Grant { on: ObjectName::Schema("public".into()), grant: usage },
        ];
        let mut session = self.connect(SUPERUSER);
        session.begin_implicit();
        session.forbid_replay();
        session.stage(changes).await?;
        for statement in parser::parse(skein_sql::TABLES)? {
            session.execute(&statement, &[], Vec::new()).await?;
        }
        session.end_implicit().await.map(drop)
    }

    /// A fresh definition of the built-in table `name`, if new stores start with such a table.
    pub(crate) async fn builtin_table(
        self: &Arc<Self>,
        name: &skein_catalog::Name,
    ) -> Result<Option<TableDef>> {
        use datafusion::sql::sqlparser::ast::Statement::CreateTable;
        for statement in parser::parse(skein_sql::TABLES)? {
            if let Some(CreateTable(create)) = statement.sql()
                && name.schema == "public"
                && name.name == create.name.to_string()
            {
                let environment = self.connect(SUPERUSER).environment().await?;
                return Ok(Some(
                    crate::resolve::define_table(&environment, name.clone(), create)?.table,
                ));
            }
        }
        Ok(None)
    }

    /// Call before the process exits, so that other processes need not keep files for it.
    pub async fn close(&self) {
        let had_any = self.services.temporary_schemas.lock().take().is_some();
        if had_any && let Err(error) = self.drop_abandoned_schemas().await {
            tracing::warn!(%error, "temporary tables were left for the next process to drop");
        }
        self.catalog().close().await;
    }

    pub fn catalog(&self) -> &Catalog {
        &self.storage.catalog
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub(crate) fn reader(&self) -> &SegmentReader {
        &self.services.reader
    }

    pub fn resources(&self) -> &Resources {
        &self.services.reader.resources
    }

    pub fn memory(&self) -> &Arc<Budget> {
        &self.resources().memory
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.config.cluster.as_deref()
    }

    pub fn activity(&self) -> &Activity {
        &self.services.activity
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        self.catalog().store()
    }

    /// The password verifier of a role that has one and may log in.
    pub async fn password_verifier(&self, user: &str) -> Result<Option<String>> {
        let snapshot = self.catalog().snapshot().await?;
        Ok(snapshot.role(user).filter(|role| role.login).and_then(|role| role.verifier.clone()))
    }

    pub async fn role_id(&self, user: &str) -> Result<Option<u32>> {
        Ok(self.catalog().snapshot().await?.oid(&ObjectName::Role(user.into())))
    }

    /// Opens a session for an authenticated user. `startup` settings override those of the role.
    pub async fn session(
        self: &Arc<Self>,
        user: &str,
        startup: &[(String, String)],
    ) -> Result<Session> {
        let snapshot = self.catalog().snapshot().await?;
        let Some(role) = snapshot.role(user) else {
            bail!(InvalidAuthorizationSpecification, "role \"{user}\" does not exist");
        };
        if !role.login {
            bail!(InvalidAuthorizationSpecification, "role \"{user}\" is not permitted to log in");
        }
        self.session_of(role, startup, &snapshot)
    }

    /// Opens a session with a role's settings, whether or not the role may log in.
    pub(crate) fn session_of(
        self: &Arc<Self>,
        role: &RoleDef,
        startup: &[(String, String)],
        snapshot: &Snapshot,
    ) -> Result<Session> {
        let mut session = self.connect(&role.name);
        session.role_id = snapshot.oid(&ObjectName::Role(role.name.clone()));
        session.connection.settings.lock().set_superuser(role.superuser, Scope::Session);
        for (name, value) in role.settings.iter().chain(startup.iter().map(|(n, v)| (n, v))) {
            session.connection.set(name, Some(value), Scope::Session, snapshot)?;
        }
        session.connection.settings.lock().save_as_initial();
        Ok(session)
    }

    /// Opens a session as `user`, with default settings and without checking the role.
    pub(crate) fn connect(self: &Arc<Self>, user: &str) -> Session {
        let pid = self.last_pid.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        Session {
            engine: self.clone(),
            connection: Arc::new(Connection::new(pid, Settings::new(user, self.config.time_zone))),
            temporary: None,
            cache_use: CacheUse::None,
            role_id: None,
            transaction: None,
            in_implicit_block: false,
            ends_block: false,
            notices: Vec::new(),
            reported: None,
        }
    }

    /// A row builder for use outside any session. `table` need not be committed yet.
    pub(crate) async fn row_builder(
        self: &Arc<Self>,
        table: &TableDef,
        supplied: &[ColumnId],
        zone: Zone,
        nulls: NullPolicy,
    ) -> Result<RowBuilder> {
        let mut session = self.connect(SUPERUSER);
        *session.connection.settings.lock() = Settings::new(SUPERUSER, zone);
        let environment = session.environment().await?;
        let row_builder = environment
            .plan(Parameters::default(), |binder| RowBuilder::new(table, supplied, nulls, binder));
        Ok(row_builder?.0)
    }
}
