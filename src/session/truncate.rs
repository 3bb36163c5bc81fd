//! `TRUNCATE`, which opens no file.

use datafusion::sql::sqlparser::ast;
use skein_catalog::{Change, Privilege};

use super::{Outcome, Session};
use crate::error::{Result, bail};
use crate::postgres;

impl Session {
    /// There are no sequences or foreign keys, so `RESTART IDENTITY` and `CASCADE` add nothing.
    pub(super) async fn truncate(&mut self, truncate: &ast::Truncate) -> Result<Outcome> {
        const TAG: &str = "TRUNCATE TABLE";
        if truncate.partitions.is_some() || truncate.on_cluster.is_some() || truncate.if_exists {
            bail!(SyntaxError, "TRUNCATE takes only tables: DELETE removes some of their days");
        }
        let environment = self.writing(TAG).await?;
        let empty = |target: &ast::TruncateTableTarget| {
            let name = postgres::qualified_name(&target.name)?;
            Ok(Change::Truncate(environment.table(&name, Privilege::Truncate)?.def.id))
        };
        self.stage(truncate.table_names.iter().map(empty).collect::<Result<_>>()?).await?;
        Ok(Outcome::done(TAG))
    }
}
