//! `VACUUM`: the server's background upkeep, done at once. `VACUUM FULL` also erases.

use skein_base::error::{Result, bail, error};
use skein_catalog::{ObjectName, Privilege, TableId};
use skein_storage::write::CompactionEffort;

use super::{Outcome, Session};
use crate::environment::Environment;

impl Session {
    pub(super) async fn vacuum(&mut self, full: bool, names: &[Vec<String>]) -> Result<Outcome> {
        if !self.transaction().is_implicit_and_empty() {
            bail!(ActiveSqlTransaction, "VACUUM cannot run inside a transaction block");
        }
        let environment = self.environment_for_write("VACUUM").await?;
        let tables = tables_to_vacuum(&environment, names)?;
        let clears_history = full && may_clear_history(&environment, &tables).await?;
        if full && !clears_history {
            self.warn(error!(
                InsufficientPrivilege,
                "the history was not erased, since it is also that of other roles' tables: a \
                 superuser can erase it"
            ));
        }
        drop(environment);
        // Otherwise the statement's own snapshot would keep alive the files that it is to remove.
        self.transaction().release_snapshot();
        let effort = if full { CompactionEffort::Full } else { CompactionEffort::Now };
        for warning in self.engine.vacuum(tables, effort, clears_history).await? {
            self.warn(warning);
        }
        Ok(Outcome::done("VACUUM"))
    }

    /// `ANALYZE` has nothing to gather: each segment's statistics are written with it.
    pub(super) async fn analyze(&mut self, names: &[Vec<String>]) -> Result<Outcome> {
        let environment = self.environment().await?;
        names.iter().try_for_each(|name| environment.relation(name).map(drop))?;
        Ok(Outcome::done("ANALYZE"))
    }
}

/// A store has one history. An owner may give it up unless others could restore a table from it.
async fn may_clear_history(environment: &Environment, vacuumed: &[TableId]) -> Result<bool> {
    let (snapshot, rights) = (&environment.snapshot, environment.rights());
    let is_owned =
        |id| snapshot.table_by_id(id).is_some_and(|table| rights.acts_as(&table.def.owner));
    let catalog = &environment.services.catalog;
    Ok(rights.superuser
        || !vacuumed.is_empty()
            && catalog.tables_with_history(snapshot).await?.into_iter().all(is_owned))
}

/// The named tables, which the user must own. No names means every table that the user owns.
fn tables_to_vacuum(environment: &Environment, names: &[Vec<String>]) -> Result<Vec<TableId>> {
    let rights = environment.rights();
    if names.is_empty() {
        let owned = environment.snapshot.tables().filter(|table| rights.acts_as(&table.def.owner));
        return Ok(owned.map(|table| table.def.id).collect());
    }
    let owned = |name: &Vec<String>| {
        let def = &environment.table(name, Privilege::Select)?.def;
        rights.require_owner(&ObjectName::Relation(def.name.clone()), &def.owner)?;
        Ok(def.id)
    };
    names.iter().map(owned).collect()
}
