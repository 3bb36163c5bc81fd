//! `CREATE` of schemas, tables and sequences, and what every `CREATE` does.

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Result, bail};
use skein_catalog::{
    Change, ColumnType, Conflict, Definition, Name, ObjectName, SchemaDef, TableDef,
    is_temporary_schema,
};
use skein_planner::parser::{self, ObjectKind, SequenceOption};

use super::{Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{self, References};

impl Session {
    pub(super) async fn create_schema(
        &mut self,
        schema: &ast::SchemaName,
        if_not_exists: bool,
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE SCHEMA";
        let environment = self.environment_for_write(TAG).await?;
        environment.rights().require_superuser("create a schema")?;
        let plain = |name| parser::qualified_name(name).map(|parts| parts.join("."));
        let role = |name| environment.role_name(&parser::identifier(name)).to_owned();
        let (name, owner) = match schema {
            ast::SchemaName::Simple(name) => (plain(name)?, environment.user().to_owned()),
            ast::SchemaName::NamedAuthorization(name, owner) => (plain(name)?, role(owner)),
            ast::SchemaName::UnnamedAuthorization(owner) => (role(owner), role(owner)),
        };
        environment.require_role(&owner)?;
        if environment.has_schema(&name) {
            return self.already_exists(ObjectName::Schema(name), if_not_exists, TAG);
        }
        if name.is_empty() {
            bail!(SyntaxError, "zero-length delimited identifier");
        }
        if name.starts_with("pg_") {
            bail!(ReservedName, "the prefix \"pg_\" is reserved for system schemas");
        }
        self.define(&environment, None, Definition::Schema(SchemaDef::new(name, owner).into()))
            .await?;
        Ok(Outcome::done(TAG))
    }

    pub(super) async fn create_table(&mut self, create: &ast::CreateTable) -> Result<Outcome> {
        const TAG: &str = "CREATE TABLE";
        let parts = parser::qualified_name(&create.name)?;
        let (mut environment, name) = self.name_for_create(TAG, &parts, create.temporary).await?;
        if resolve::has_options_constraint(create)
            && self.is_unused_builtin(&environment, &name).await?
        {
            // A dump has the tables that every store starts with.
            self.drop_objects(ObjectKind::Table, &[parts], false, false).await?;
            environment = self.environment().await?;
        }
        if environment.is_taken(&name) {
            return self.already_exists(ObjectName::Relation(name), create.if_not_exists, TAG);
        }
        let draft = resolve::define_table(&environment, name, create)?;
        let on = ObjectName::Relation(draft.table.name.clone());
        for sequence in draft.sequences {
            self.define(&environment, None, Definition::Sequence(sequence.into())).await?;
        }
        self.define(&environment, None, Definition::Table(draft.table.into())).await?;
        let comments = draft.comments.into_iter().map(|(column, text)| Change::Comment {
            on: on.clone(),
            column: Some(column),
            text: Some(text),
        });
        self.stage(comments.collect()).await?;
        Ok(Outcome::done(TAG))
    }

    /// Whether this is one of the tables that a store starts with, as it was then.
    async fn is_unused_builtin(&self, environment: &Environment, name: &Name) -> Result<bool> {
        let Some(table) = environment.snapshot.table(name) else { return Ok(false) };
        let fresh = self.engine.builtin_table(name).await?;
        Ok(table.is_empty()
            && environment.snapshot.grants(&ObjectName::Relation(name.clone())).next().is_none()
            && fresh.is_some_and(|fresh| {
                TableDef { id: table.def.id, key_name: None, ..fresh } == *table.def
            }))
    }

    pub(super) async fn create_sequence(
        &mut self,
        parts: &[String],
        is_temporary: bool,
        if_not_exists: bool,
        options: &[SequenceOption],
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE SEQUENCE";
        let (environment, name) = self.name_for_create(TAG, parts, is_temporary).await?;
        if environment.is_taken(&name) {
            return self.already_exists(ObjectName::Relation(name), if_not_exists, TAG);
        }
        let sequence = resolve::define_sequence(&environment, name, ColumnType::Bigint, options)?;
        self.define(&environment, None, Definition::Sequence(sequence.into())).await?;
        Ok(Outcome::done(TAG))
    }

    /// Fails because the object exists, or under `IF NOT EXISTS` only sends a notice.
    pub(super) fn already_exists(
        &mut self,
        name: ObjectName,
        if_not_exists: bool,
        tag: &str,
    ) -> Result<Outcome> {
        let error = Conflict::Exists(name).into();
        if !if_not_exists {
            return Err(error);
        }
        self.notify_skipped(error);
        Ok(Outcome::done(tag))
    }

    /// Stages a new object or a replacement of `old`. The commit fails if the object's owner or one
    /// of its dependencies has changed meanwhile.
    pub(super) async fn define(
        &mut self,
        environment: &Environment,
        old: Option<Definition>,
        new: Definition,
    ) -> Result<()> {
        if let Some(used) =
            new.depends_on().iter().find(|used| is_temporary(used) && !new.is_temporary())
        {
            bail!(
                FeatureNotSupported,
                "{} is permanent, and cannot use the temporary {used}",
                new.name()
            );
        }
        let owner = new.owner().map(|owner| ObjectName::Role(owner.into()));
        let relied_on = new.depends_on().iter().chain(&owner);
        let stored = relied_on.filter_map(|name| environment.snapshot.definition(name));
        let mut changes: Vec<_> = stored.cloned().map(Change::Require).collect();
        changes.push(match old {
            Some(old) => {
                environment.rights().require_owner(&old.name(), old.owner().unwrap_or_default())?;
                Change::Alter { old, new }
            }
            None => Change::Create(new),
        });
        self.stage(changes).await
    }
}

pub(super) fn is_temporary(object: &ObjectName) -> bool {
    matches!(object, ObjectName::Relation(name) | ObjectName::Function(name) if is_temporary_schema(&name.schema))
}

/// Preconditions that fail the commit if others have altered a table that a definition reads, even
/// through other definitions.
pub(super) fn unchanged_tables(references: &References) -> Vec<Change> {
    let tables = references.tables.iter().unique_by(|table| table.def.id);
    tables.map(|table| Change::Require(Definition::Table(table.def.clone()))).collect()
}

pub(super) fn dependencies(of: ObjectName, references: References) -> Result<Vec<ObjectName>> {
    if references.transitive.contains(&of) {
        bail!(InvalidObjectDefinition, "{of} would depend on itself");
    }
    Ok(references.direct.union(&references.literals).filter(|used| **used != of).cloned().collect())
}
