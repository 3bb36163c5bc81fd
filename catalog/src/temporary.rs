//! Temporary schemas.
//!
//! Their objects go through the log like any others, but no history or backup keeps them. A schema
//! names its process's lease, so that another process can tell when it has been left behind.

use std::sync::Arc;

use crate::action::Action;
use crate::{Catalog, Definition, Result, SchemaDef, Snapshot, is_temporary_schema};

impl Catalog {
    /// The definition of a temporary schema for a connection of this process.
    pub fn temporary_schema(&self, name: &str, owner: &str) -> SchemaDef {
        SchemaDef { lease: self.lease(), ..SchemaDef::new(name, owner) }
    }

    /// Whether another process that is still alive has made the schema.
    pub async fn is_used_elsewhere(&self, schema: &SchemaDef) -> Result<bool> {
        Ok(schema.lease != self.lease() && self.is_alive(schema.lease).await?)
    }
}

impl Snapshot {
    pub fn temporary_schemas(&self) -> impl Iterator<Item = &Arc<SchemaDef>> {
        self.definitions().filter_map(|(_, definition)| match definition {
            Definition::Schema(schema) if is_temporary_schema(&schema.name) => Some(schema),
            _ => None,
        })
    }

    pub(crate) fn without_temporary(&self) -> Self {
        let mut kept = self.clone();
        for (oid, definition) in self.definitions().filter(|(_, own)| own.is_temporary()) {
            kept.grants.remove(&definition.name());
            kept.comments.remove(&definition.name());
            kept.replay(Action::Undefine { oid }).expect("an object can always be removed");
        }
        kept
    }
}
