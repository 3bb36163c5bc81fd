//! `CREATE [MATERIALIZED] VIEW`.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::error::{Error, Result, bail};
use skein_base::types::Column;
use skein_catalog::{Change, Definition, Name, ObjectName, ViewDef};
use skein_planner::binder::{Binder, Parameters};
use skein_planner::parser;

use super::create::{dependencies, is_temporary, unchanged_tables};
use super::dependents::no_new_dependents;
use super::{Outcome, Session};
use crate::environment::{Environment, Relation};
use crate::resolve;

impl Session {
    pub(super) async fn create_view(
        &mut self,
        create: &ast::CreateView,
        text: &str,
    ) -> Result<Outcome> {
        let materialized = create.materialized;
        let kind = if materialized { "materialized view" } else { "view" };
        let tag = &format!("CREATE {}", kind.to_uppercase());
        let options = match &create.options {
            ast::CreateTableOptions::With(options) => resolve::view_options(options, materialized)?,
            ast::CreateTableOptions::None => Default::default(),
            _ => bail!(FeatureNotSupported, "a view takes its options in WITH"),
        };
        let mut temporary = create.temporary;
        if self.temporary.is_some() && !materialized {
            // As in PostgreSQL, a view of a temporary table is temporary itself.
            let bind = |binder: &Binder| binder.query(&create.query).map(drop);
            let (_, references) = self.environment().await?.plan(Parameters::default(), bind)?;
            temporary |= references.direct.iter().any(is_temporary);
        }
        let parts = parser::qualified_name(&create.name)?;
        let (environment, name) = self.name_for_create(tag, &parts, temporary).await?;
        let old = match environment.relation_named(&name) {
            None if environment.is_taken(&name) => {
                return self.already_exists(ObjectName::Relation(name), create.if_not_exists, tag);
            }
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
                self.check_appended_columns(&environment, old, &view).await?;
                let name = ObjectName::Relation(view.name.clone());
                preconditions.push(no_new_dependents(&environment, name));
            }
        }
        self.stage(preconditions).await?;
        view.materialized = materialized;
        view.security_invoker = options.security_invoker == Some(true);
        if let Some(retention) = options.retention {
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

    /// Fails if the columns that `new` appends would change what another view or function reads, as
    /// in a `NATURAL JOIN`.
    async fn check_appended_columns(
        &self,
        environment: &Environment,
        old: &Arc<ViewDef>,
        new: &ViewDef,
    ) -> Result<()> {
        let with_columns = async |count: usize| {
            let mut view = new.clone();
            view.columns.truncate(count);
            view.query_columns.truncate(count);
            let (old, new) = (Definition::View(old.clone()), Definition::View(view.into()));
            let snapshot = environment.snapshot.apply(&[Change::Alter { old, new }]).await?.into();
            Ok::<_, Error>(Arc::new(Environment { snapshot, ..environment.clone() }))
        };
        let (without, with) =
            (with_columns(old.columns.len()).await?, with_columns(new.columns.len()).await?);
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
        security_invoker: false,
        renamed: Vec::new(),
        archive: None,
        sql: sql.to_owned(),
        columns: names(&columns),
        query_columns,
        time_zone: Some(environment.settings.zone.to_string()),
        search_path: environment.lookup_path(),
    };
    Ok((view, columns, preconditions))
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
