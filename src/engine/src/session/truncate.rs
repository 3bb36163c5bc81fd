//! `TRUNCATE`, which opens no file.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_catalog::{Change, Definition, ObjectName, Privilege, SequenceDef, TableId};
use skein_planner::parser::{self, SequenceOption};

use super::{Outcome, Session};
use crate::environment::Environment;
use crate::resolve;

impl Session {
    /// `CASCADE` empties the archives.
    pub(super) async fn truncate(&mut self, truncate: &ast::Truncate) -> Result<Outcome> {
        const TAG: &str = "TRUNCATE TABLE";
        if truncate.partitions.is_some() || truncate.on_cluster.is_some() || truncate.if_exists {
            bail!(SyntaxError, "TRUNCATE takes only tables: DELETE removes some of their days");
        }
        let environment = self.environment_for_write(TAG).await?;
        let mut changes = Vec::new();
        for target in &truncate.table_names {
            let name = parser::qualified_name(&target.name)?;
            let table = environment.table(&name, Privilege::Truncate)?.def.id;
            let guard = self.transaction().concurrent_insert_guard(table, &environment.snapshot);
            if !self.check_batch_retry(table) {
                let cascades = truncate.cascade == Some(ast::CascadeOption::Cascade);
                changes.extend(truncate_archives(&environment, table, cascades)?);
                changes.extend(guard.into_iter().chain([Change::Truncate(table)]));
                if truncate.identity == Some(ast::TruncateIdentityOption::Restart) {
                    changes.extend(restart_sequences(&environment, table)?);
                }
            }
        }
        self.stage(changes).await?;
        Ok(Outcome::done(TAG))
    }
}

fn restart_sequences(environment: &Environment, of: TableId) -> Result<Vec<Change>> {
    let restart = |sequence: &Arc<SequenceDef>| {
        let old = Definition::Sequence(sequence.clone());
        environment.rights().require_owner(&old.name(), &sequence.owner)?;
        let new = resolve::alter_sequence(environment, sequence, &[SequenceOption::Restart(None)])?;
        Ok(Change::Alter { old, new: Definition::Sequence(new.into()) })
    };
    environment.snapshot.sequences_of(of).map(restart).collect()
}

/// A truncated table forgets what it has loaded, so an archive that stayed could count rows twice.
fn truncate_archives(
    environment: &Environment,
    of: TableId,
    cascades: bool,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for archive in environment.snapshot.archives_of(of).filter(|own| !own.is_empty()) {
        let name = &archive.def.name;
        if !cascades {
            bail!(
                DependentObjectsStillExist,
                "materialized view {name} keeps expired days of the table: DELETE leaves them, and \
                 TRUNCATE ... CASCADE removes them too"
            );
        }
        environment
            .rights()
            .require_owner(&ObjectName::Relation(name.clone()), &archive.def.owner)?;
        changes.push(Change::Truncate(archive.def.id));
    }
    Ok(changes)
}
