//! `TRUNCATE`, which opens no file.

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_catalog::{Change, Privilege};
use skein_planner::parser;

use super::{Outcome, Session};

impl Session {
    /// There are no sequences or foreign keys, so `RESTART IDENTITY` and `CASCADE` add nothing.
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
                changes.extend(guard.into_iter().chain([Change::Truncate(table)]));
            }
        }
        self.stage(changes).await?;
        Ok(Outcome::done(TAG))
    }
}
