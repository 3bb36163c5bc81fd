//! `VACUUM`: the server's background upkeep, done at once. `VACUUM FULL` also erases.

use skein_base::error::{Result, bail};
use skein_catalog::{ObjectName, Privilege, TableId};
use skein_storage::write::CompactionEffort;

use super::{Outcome, Session};
use crate::environment::Environment;

impl Session {
    pub(super) async fn vacuum(&mut self, full: bool, names: &[Vec<String>]) -> Result<Outcome> {
        if !self.transaction().is_implicit_and_empty() {
            bail!(ActiveSqlTransaction, "VACUUM cannot run inside a transaction block");
        }
        let tables = tables_to_vacuum(&*self.environment_for_write("VACUUM").await?, names)?;
        // Otherwise the statement's own snapshot would keep alive the files that it is to remove.
        self.transaction().release_snapshot();
        let effort = if full { CompactionEffort::Full } else { CompactionEffort::Now };
        for warning in self.engine.vacuum(tables, effort).await? {
            self.warn(warning);
        }
        Ok(Outcome::done("VACUUM"))
    }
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
