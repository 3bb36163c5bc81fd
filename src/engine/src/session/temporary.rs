//! Temporary objects, which lie in a schema of their connection's own.
//!
//! The schema is dropped when its session ends or, after a crash, by the upkeep of any process.

use std::sync::Arc;

use skein_base::error::{Result, bail};
use skein_catalog::{Change, Definition, Name, ObjectName, OnCommit, Snapshot};

use super::drop::Removal;
use super::{Engine, Outcome, Session};
use crate::environment::namespace::TEMPORARY;
use crate::environment::{Environment, SUPERUSER};

/// Keeps a session's temporary schema until it is dropped.
pub(super) struct TemporarySchema {
    engine: Arc<Engine>,
    name: String,
}

impl TemporarySchema {
    fn new(engine: Arc<Engine>, name: String) -> Self {
        engine.services.temporary_schemas.lock().get_or_insert_default().insert(name.clone());
        Self { engine, name }
    }
}

impl Drop for TemporarySchema {
    fn drop(&mut self) {
        let engine = self.engine.clone();
        engine.services.temporary_schemas.lock().as_mut().map(|open| open.remove(&self.name));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // If this fails, upkeep tries again.
            runtime.spawn(async move { engine.drop_abandoned_schemas().await });
        }
    }
}

impl Session {
    /// The full name of a new object, and an environment that has its schema.
    pub(super) async fn name_for_create(
        &mut self,
        tag: &str,
        parts: &[String],
        is_temporary: bool,
    ) -> Result<(Arc<Environment>, Name)> {
        let mut environment = self.environment_for_write(tag).await?;
        let own = self.connection.temporary_schema.clone();
        let name = match parts {
            [name]
                if is_temporary
                    || environment
                        .settings
                        .search_path
                        .first()
                        .is_some_and(|own| own == TEMPORARY) =>
            {
                name
            }
            [.., schema, name] if schema == TEMPORARY || *schema == own => name,
            _ if is_temporary => {
                bail!(
                    InvalidTableDefinition,
                    "cannot create temporary relation in non-temporary schema"
                )
            }
            _ => return environment.name_for_create(parts).map(|name| (environment, name)),
        };
        if !environment.has_schema(&own) {
            let engine = self.engine.clone();
            let schema = engine.catalog().temporary_schema(&own, SUPERUSER);
            self.temporary.get_or_insert_with(|| TemporarySchema::new(engine, own.clone()));
            self.stage(vec![Change::Create(Definition::Schema(schema.into()))]).await?;
            environment = self.environment().await?;
        }
        environment.name_for_create(&[own, name.clone()]).map(|name| (environment, name))
    }

    /// Stages what the `ON COMMIT` clauses of the session's tables ask for.
    pub(super) async fn stage_on_commit(&mut self) -> Result<()> {
        if self.temporary.is_none() {
            return Ok(());
        }
        self.stage_pending().await?;
        let view = self.view().await?;
        let (mut changes, mut removal) = (Vec::new(), Removal::new(&view));
        let own = &self.connection.temporary_schema;
        for table in view.tables().filter(|table| table.def.name.schema == *own) {
            match table.def.on_commit {
                Some(OnCommit::Drop) => {
                    removal.cascade(&ObjectName::Relation(table.def.name.clone()))
                }
                Some(OnCommit::DeleteRows) if !table.is_empty() => {
                    changes.push(Change::Truncate(table.def.id));
                }
                _ => {}
            }
        }
        changes.extend(removal.changes());
        self.stage(changes).await
    }

    pub(super) async fn discard_temporary(&mut self) -> Result<Outcome> {
        if self.temporary.is_some() {
            self.stage_pending().await?;
            let environment = self.environment_before_pending().await?;
            self.stage(drop_schema(&environment.snapshot, &self.connection.temporary_schema))
                .await?;
        }
        Ok(Outcome::done("DISCARD TEMP"))
    }
}

impl Engine {
    /// Drops the temporary schemas of connections that have ended, in any process.
    pub(super) async fn drop_abandoned_schemas(&self) -> Result<()> {
        let catalog = self.catalog();
        let latest = catalog.snapshot().await?;
        let is_open =
            |name| self.services.temporary_schemas.lock().iter().any(|own| own.contains(name));
        for schema in Vec::from_iter(latest.temporary_schemas()) {
            if !is_open(&schema.name) && !catalog.is_used_elsewhere(schema).await? {
                match catalog.commit(drop_schema(&latest, &schema.name)).await {
                    // Another has dropped it first.
                    Ok(_) | Err(skein_catalog::Error::Conflict(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}

fn drop_schema(snapshot: &Snapshot, name: &str) -> Vec<Change> {
    let mut removal = Removal::new(snapshot);
    removal.cascade(&ObjectName::Schema(name.into()));
    removal.changes()
}
