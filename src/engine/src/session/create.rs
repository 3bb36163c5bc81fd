//! `CREATE` of schemas, tables, views and functions.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_base::types::Column;
use skein_catalog::{
    Change, Conflict, Definition, FunctionDef, Name, ObjectName, SchemaDef, ViewDef,
};
use skein_planner::binder::{self, Binder, Parameters};
use skein_planner::parser::{self, FunctionDefinition};

use super::alter::no_new_dependents;
use super::{Outcome, Session};
use crate::environment::{Environment, Relation};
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
        self.define(&environment, None, Definition::Schema(SchemaDef { name, owner }.into()))
            .await?;
        Ok(Outcome::done(TAG))
    }

    pub(super) async fn create_table(&mut self, create: &ast::CreateTable) -> Result<Outcome> {
        const TAG: &str = "CREATE TABLE";
        let environment = self.environment_for_write(TAG).await?;
        let name = environment.name_for_create(&parser::qualified_name(&create.name)?)?;
        if let Some(existing) = environment.relation_named(&name) {
            return self.already_exists(existing.object(), create.if_not_exists, TAG);
        }
        let table = resolve::define_table(&environment, name, create)?;
        self.define(&environment, None, Definition::Table(table.into())).await?;
        Ok(Outcome::done(TAG))
    }

    pub(super) async fn create_view(
        &mut self,
        create: &ast::CreateView,
        text: &str,
    ) -> Result<Outcome> {
        let materialized = create.materialized;
        let kind = if materialized { "materialized view" } else { "view" };
        let tag = &format!("CREATE {}", kind.to_uppercase());
        let retention = match &create.options {
            ast::CreateTableOptions::None if !create.temporary => None,
            ast::CreateTableOptions::With(options) if materialized && !create.temporary => {
                resolve::view_retention(options)?
            }
            _ => bail!(FeatureNotSupported, "temporary views and view options are not supported"),
        };
        let environment = self.environment_for_write(tag).await?;
        let name = environment.name_for_create(&parser::qualified_name(&create.name)?)?;
        let old = match environment.relation_named(&name) {
            None => None,
            Some(Relation::View(old)) if create.or_replace && old.materialized == materialized => {
                Some(old)
            }
            Some(_) if create.or_replace => {
                bail!(WrongObjectType, "\"{}\" is not a {kind}", name.name)
            }
            Some(old) => return self.already_exists(old.object(), create.if_not_exists, tag),
        };
        let sql = crate::environment::view_query_text(text)?;
        let (mut view, columns, mut preconditions) =
            define_view(&environment, name, sql, &create.columns)?;
        if let Some(old) = &old {
            if old.archive.is_some() {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "{} keeps the groups of expired days, so its query cannot be replaced",
                    old.name
                );
            }
            check_same_columns(&environment, old, &columns)?;
            view.owner.clone_from(&old.owner);
            if view.columns.len() > old.columns.len() {
                self.check_appended_columns(&environment, old, &view)?;
                let name = ObjectName::Relation(view.name.clone());
                preconditions.push(no_new_dependents(&environment, name));
            }
        }
        self.stage(preconditions).await?;
        view.materialized = materialized;
        if let Some(retention) = retention {
            view.archive = Some(resolve::define_archive(&environment, &view, retention)?);
        }
        let view = Arc::new(view);
        self.define(&environment, old.map(Definition::View), Definition::View(view.clone()))
            .await?;
        if materialized {
            self.materialize(&environment, &view).await?;
        }
        Ok(Outcome::done(tag))
    }

    pub(super) async fn create_function(
        &mut self,
        create: &FunctionDefinition,
        text: &str,
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE FUNCTION";
        let environment = self.environment_for_write(TAG).await?;
        let name = environment.name_for_create(&parser::qualified_name(&create.name)?)?;
        if binder::is_builtin(&name.name) {
            bail!(
                FeatureNotSupported,
                "functions cannot be overloaded, and {} is built in",
                name.name
            );
        }
        let old = environment.snapshot.function(&name).cloned();
        if let Some(old) = &old {
            check_same_signature(&name, &*crate::environment::function_definition(old)?, create)?;
        }
        let references = resolve::check_function(&environment, &name.name, create)?;
        self.stage(unchanged_tables(&references)).await?;
        let function = FunctionDef {
            depends_on: dependencies(ObjectName::Function(name.clone()), references)?,
            name,
            owner: old.as_ref().map_or(environment.user(), |old| &old.owner).to_owned(),
            sql: text.to_owned(),
            search_path: environment.search_path(),
        };
        let new = Definition::Function(function.into());
        if old.as_ref().is_some_and(|old| Definition::Function(old.clone()) != new) {
            resolve::require_no_archive_on(&environment.snapshot, &new.name())?;
        }
        self.define(&environment, old.map(Definition::Function), new).await?;
        Ok(Outcome::done(TAG))
    }

    /// Fails if the columns that `new` appends would change what another view or function reads, as
    /// in a `NATURAL JOIN`.
    fn check_appended_columns(
        &self,
        environment: &Environment,
        old: &Arc<ViewDef>,
        new: &ViewDef,
    ) -> Result<()> {
        let with_columns = |count: usize| {
            let mut view = new.clone();
            view.columns.truncate(count);
            view.query_columns.truncate(count);
            let (old, new) = (Definition::View(old.clone()), Definition::View(view.into()));
            let snapshot = environment.snapshot.apply(&[Change::Alter { old, new }])?.into();
            Ok::<_, Error>(Arc::new(Environment { snapshot, ..environment.clone() }))
        };
        let (without, with) = (with_columns(old.columns.len())?, with_columns(new.columns.len())?);
        let name = ObjectName::Relation(old.name.clone());
        let definitions = environment.snapshot.definitions().map(|(_, definition)| definition);
        for dependent in definitions.filter(|other| other.depends_on().contains(&name)) {
            let [was, is] = [&without, &with].map(|environment| {
                resolve::PlanFingerprint::of(dependent, environment, &self.engine.state)
            });
            if was.is_some() && was != is {
                bail!(
                    DependentObjectsStillExist,
                    "cannot add columns to {name} because {} would change or fail",
                    dependent.name()
                );
            }
        }
        Ok(())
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

/// The view, its columns, and the preconditions for committing it.
fn define_view(
    environment: &Arc<Environment>,
    name: Name,
    sql: &str,
    aliases: &[ast::ViewColumnDef],
) -> Result<(ViewDef, Vec<Column>, Vec<Change>)> {
    let query = parser::parse_query(sql)?;
    let no_parameters = Parameters { types: Vec::new(), values: Some(Vec::new()) };
    let (mut columns, references) =
        environment.plan(no_parameters, |binder: &Binder| Ok(binder.query(&query)?.columns))?;
    let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect_vec();
    let query_columns = names(&columns);
    if aliases.len() > columns.len() {
        bail!(SyntaxError, "CREATE VIEW specifies more column names than columns");
    }
    for (column, alias) in columns.iter_mut().zip(aliases) {
        column.name = parser::identifier(&alias.name);
    }
    if let Some(repeated) = columns.iter().map(|column| &column.name).duplicates().next() {
        bail!(DuplicateColumn, "column \"{repeated}\" specified more than once");
    }
    let preconditions = unchanged_tables(&references);
    let view = ViewDef {
        depends_on: dependencies(ObjectName::Relation(name.clone()), references)?,
        name,
        owner: environment.user().to_owned(),
        materialized: false,
        archive: None,
        sql: sql.to_owned(),
        columns: names(&columns),
        query_columns,
        time_zone: Some(environment.settings.zone.to_string()),
        search_path: environment.search_path(),
    };
    Ok((view, columns, preconditions))
}

/// Preconditions that fail the commit if others have altered a table that a definition reads, even
/// through other definitions.
fn unchanged_tables(references: &References) -> Vec<Change> {
    let tables = references.tables.iter().unique_by(|table| table.def.id);
    tables.map(|table| Change::Require(Definition::Table(table.def.clone()))).collect()
}

fn dependencies(of: ObjectName, references: References) -> Result<Vec<ObjectName>> {
    if references.transitive.contains(&of) {
        bail!(InvalidObjectDefinition, "{of} would depend on itself");
    }
    Ok(references.direct.into_iter().collect())
}

/// A replacement view may only append columns, so that its dependents still work.
fn check_same_columns(
    environment: &Arc<Environment>,
    old: &Arc<ViewDef>,
    new: &[Column],
) -> Result<()> {
    let (old, _) = environment.view_columns(old)?;
    if new.len() < old.len() {
        bail!(InvalidTableDefinition, "cannot drop columns from view");
    }
    if let Some((old, new)) = old.iter().zip(new).find(|(old, new)| old != new) {
        let (was, is) = (format!("{} {}", old.name, old.ty), format!("{} {}", new.name, new.ty));
        bail!(InvalidTableDefinition, "cannot change view column \"{was}\" to \"{is}\"");
    }
    Ok(())
}

fn check_same_signature(
    name: &Name,
    old: &FunctionDefinition,
    new: &FunctionDefinition,
) -> Result<()> {
    let (name, takes) = (&name.name, old.signature());
    let pairs = || old.parameters.iter().zip(&new.parameters);
    if old.parameters.len() != new.parameters.len() || pairs().any(|(old, new)| old.ty != new.ty) {
        bail!(FeatureNotSupported, "functions cannot be overloaded, and {name}({takes}) exists");
    }
    if !new.or_replace {
        bail!(DuplicateFunction, "function \"{name}\" already exists with same argument types");
    }
    let breaks_calls = pairs().any(|(old, new)| {
        (old.name.is_some() && old.name != new.name)
            || (old.default.is_some() && new.default.is_none())
    });
    if breaks_calls || old.returns != new.returns {
        bail!(
            InvalidFunctionDefinition,
            "cannot change the result, names or defaults of function {name}: drop it first"
        );
    }
    Ok(())
}
