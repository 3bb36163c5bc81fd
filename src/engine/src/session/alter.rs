//! `ALTER` of any object but a role: names, owners and options. A table's other clauses are in
//! `alter_table`.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail, error};
use skein_catalog::{
    Change, Conflict, Definition, Name, ObjectName, Privilege, SequenceDef, TableDef, ViewDef,
    is_temporary_schema,
};
use skein_planner::parser::{self, Alter, Alteration, ObjectKind};

use super::dependents::{ColumnChange, moved_comment};
use super::{Outcome, Session};
use crate::environment::stored_sql::with_sequence_renamed;
use crate::environment::{Environment, Rights};
use crate::resolve;

impl Session {
    pub(super) async fn alter(&mut self, alter: &Alter) -> Result<Outcome> {
        let Alter { tag, name, alterations, .. } = alter;
        let environment = self.environment_for_write(tag).await?;
        let mut kind = alter.kind;
        // As in PostgreSQL, `ALTER TABLE` takes any relation.
        if *tag == ObjectKind::Table.tag("ALTER") {
            let index = environment.find_indexed_table(name)?.map(|_| ObjectKind::Index);
            kind = environment.find_relation(name)?.map(|own| own.kind()).or(index).unwrap_or(kind);
        }
        let Some(mut object) = environment.find_owned(kind, name)?.cloned() else {
            if !alter.if_exists {
                return Err(kind.missing(name));
            }
            self.notify_skipped(kind.missing(name));
            return Ok(Outcome::done(tag));
        };
        let is_type = |alteration: &&Alteration| matches!(alteration, Alteration::SetType { .. });
        let (mut types, mut alterations) =
            (Vec::from_iter(alterations.iter().filter(is_type)), Vec::from_iter(alterations));
        if !types.is_empty() {
            // As in PostgreSQL: first what is dropped, then all types together, then the rest.
            alterations.sort_by_key(|own| (!is_drop(own), !is_type(own)));
            alterations.dedup_by(|a, b| is_type(a) && is_type(b));
        }
        for alteration in alterations {
            object = match (kind, alteration, name.last()) {
                (_, Alteration::SetType { .. }, _) if let Definition::Table(table) = &object => {
                    Definition::Table(self.set_types(table, &std::mem::take(&mut types)).await?)
                }
                (ObjectKind::Index, Alteration::Rename(new), Some(old)) => {
                    let rename = Alteration::RenameIndex { old: old.clone(), new: new.clone() };
                    self.alter_object(object, &rename).await?
                }
                (ObjectKind::Index, ..) => {
                    bail!(FeatureNotSupported, "an index can only be renamed")
                }
                _ => self.alter_object(object, alteration).await?,
            };
        }
        Ok(Outcome::done(tag))
    }

    pub(super) async fn create_index(&mut self, create: &ast::CreateIndex) -> Result<Outcome> {
        let name = parser::qualified_name(&create.table_name)?;
        if self.environment().await?.relation(&name)?.kind() == ObjectKind::MaterializedView {
            bail!(FeatureNotSupported, "a materialized view cannot have an index");
        }
        let (tag, alterations) =
            ("CREATE INDEX".into(), vec![Alteration::AddIndex(create.clone().into())]);
        self.alter(&Alter { tag, kind: ObjectKind::Table, name, if_exists: false, alterations })
            .await
    }

    async fn alter_object(
        &mut self,
        old: Definition,
        alteration: &Alteration,
    ) -> Result<Definition> {
        let environment = self.environment().await?;
        let new = match (&old, old.name(), alteration) {
            (_, _, Alteration::SetOwner(owner)) => {
                return self.set_owner(&environment, old, owner).await;
            }
            (_, ObjectName::Relation(name), Alteration::Rename(new)) => {
                return self.rename(&environment, old, Name::new(name.schema, new)).await;
            }
            (_, ObjectName::Relation(name), Alteration::SetSchema(schema)) => {
                return self.set_schema(&environment, old, name, schema).await;
            }
            (Definition::Table(table), ..) => {
                return self.alter_table(table.clone(), alteration).await.map(Definition::Table);
            }
            (Definition::View(view), _, Alteration::RenameColumn { old, new }) => {
                return self.rename_view_column(&environment, view, old, new).await;
            }
            (Definition::View(view), _, Alteration::SetOptions(options)) => {
                Definition::View(with_options(&environment, view, options)?.into())
            }
            (Definition::View(view), _, Alteration::ResetOptions(names))
                if names == &["security_invoker"] =>
            {
                Definition::View(ViewDef { security_invoker: false, ..ViewDef::clone(view) }.into())
            }
            (Definition::Sequence(sequence), _, Alteration::SetSequence(options)) => {
                Definition::Sequence(
                    resolve::alter_sequence(&environment, sequence, options)?.into(),
                )
            }
            (
                _,
                name,
                Alteration::AddColumn { .. }
                | Alteration::DropColumn { .. }
                | Alteration::SetType { .. },
            ) => {
                bail!(WrongObjectType, "{name} is not a table")
            }
            (_, name, _) => {
                bail!(FeatureNotSupported, "this form of ALTER is not supported for {name}")
            }
        };
        self.define(&environment, Some(old), new.clone()).await.map(|()| new)
    }

    /// A table's sequences follow it.
    async fn set_owner(
        &mut self,
        environment: &Environment,
        old: Definition,
        owner: &str,
    ) -> Result<Definition> {
        let (owner, rights) = (environment.role_name(owner), environment.rights());
        if old.owner() == Some(owner) {
            return Ok(old);
        }
        environment.require_role(owner)?;
        require_unowned(&old)?;
        if !rights.acts_as(owner) {
            bail!(InsufficientPrivilege, "must be member of role \"{owner}\"");
        } else if let Some(schema) = old.schema().filter(|_| !rights.superuser) {
            Rights::of(owner, &environment.auth_snapshot)
                .require_on_schema(Privilege::Create, schema)?;
        }
        for object in [old.clone()].into_iter().chain(sequences_of(environment, &old)) {
            self.define(environment, Some(object.clone()), object.with_owner(owner)).await?;
        }
        let new = old.with_owner(owner);
        if let Definition::View(view) = &new
            && view.materialized
        {
            // The new owner's policies may be such that the view cannot be kept.
            self.environment().await?.materialized(view)?;
        }
        Ok(new)
    }

    /// A table's indexes and sequences follow it.
    async fn set_schema(
        &mut self,
        environment: &Environment,
        old: Definition,
        name: Name,
        schema: &str,
    ) -> Result<Definition> {
        let new = environment.name_for_create(&[schema.into(), name.name.clone()])?;
        if new == name {
            return Ok(old);
        } else if old.is_temporary() || is_temporary_schema(&new.schema) {
            bail!(FeatureNotSupported, "cannot move objects into or out of temporary schemas");
        }
        require_unowned(&old)?;
        if let Definition::Table(table) = &old {
            table
                .all_indexes()
                .try_for_each(|index| require_free(environment, &Name::new(schema, &index.name)))?;
        }
        for sequence in sequences_of(environment, &old) {
            if let ObjectName::Relation(own) = sequence.name() {
                self.rename(environment, sequence, Name::new(schema, own.name)).await?;
            }
        }
        let now = self.environment().await?;
        self.rename(&now, now.snapshot.definition(&old.name()).cloned().unwrap_or(old), new).await
    }

    /// The catalog makes dependents follow. Only defaults, which name sequences in strings, are edited.
    async fn rename(
        &mut self,
        environment: &Environment,
        old: Definition,
        name: Name,
    ) -> Result<Definition> {
        environment.name_for_create(&[name.schema.clone(), name.name.clone()])?;
        require_free(environment, &name)?;
        let mut new = old.with_table(|table| table.name = name.clone());
        match (&old, &mut new) {
            (Definition::Table(was), Definition::Table(is)) => {
                *is = resolve::renamed(was, name.clone())?.into()
            }
            (_, Definition::View(view)) => Arc::make_mut(view).name = name.clone(),
            (_, Definition::Sequence(sequence)) => Arc::make_mut(sequence).name = name.clone(),
            _ => {}
        }
        new = new.following(&old.name(), &new.name());
        let view = self
            .stage_and_snapshot(vec![Change::Alter { old: old.clone(), new: new.clone() }])
            .await?;
        if let Definition::Sequence(was) = &old {
            let users = view.tables().filter(|table| table.def.depends_on.contains(&new.name()));
            let follow = |table: &Arc<TableDef>| {
                let edited = with_sequence_renamed(table, &was.name, &name)?.into();
                Ok(Change::Alter {
                    old: Definition::Table(table.clone()),
                    new: Definition::Table(edited),
                })
            };
            let changes = users.map(|table| follow(&table.def)).collect::<Result<_>>()?;
            self.stage(changes).await?;
        }
        Ok(new)
    }

    async fn rename_view_column(
        &mut self,
        before: &Arc<Environment>,
        view: &Arc<ViewDef>,
        old: &str,
        new: &str,
    ) -> Result<Definition> {
        let at = view.columns.iter().position(|column| column == old);
        let at = at.ok_or_else(|| error!(UndefinedColumn, "column \"{old}\" does not exist"))?;
        if view.columns.iter().any(|column| column == new) {
            bail!(
                DuplicateColumn,
                "column \"{new}\" of relation \"{}\" already exists",
                view.name.name
            );
        }
        let mut changed = ViewDef::clone(view);
        changed.columns[at] = new.into();
        let (was, is) = (Definition::View(view.clone()), Definition::View(changed.into()));
        self.stage(moved_comment(before, &was.name(), old, Some(new))).await?;
        self.define(before, Some(was), is.clone()).await?;
        self.keep_dependents(before, &is.name(), ColumnChange::Renamed(&view.columns[..=at]))
            .await?;
        self.check_dependents(before, &is, false).await.map(|()| is)
    }
}

fn is_drop(alteration: &Alteration) -> bool {
    use Alteration::{DropColumn, DropConstraint, DropIdentity, SetDefault, SetNotNull};
    matches!(
        alteration,
        DropColumn { .. }
            | DropConstraint { .. }
            | DropIdentity { .. }
            | SetDefault(_, None)
            | SetNotNull(_, false)
    )
}

fn with_options(
    environment: &Arc<Environment>,
    old: &ViewDef,
    options: &[ast::SqlOption],
) -> Result<ViewDef> {
    let (mut view, options) = (old.clone(), resolve::view_options(options, old.materialized)?);
    view.security_invoker = options.security_invoker.unwrap_or(old.security_invoker);
    match (&mut view.archive, options.retention) {
        (_, None) => {}
        (Some(archive), period) => Arc::make_mut(archive).retention = period,
        (None, Some(period)) => {
            view.archive = Some(resolve::define_archive(environment, old, period)?)
        }
    }
    Ok(view)
}

fn sequences_of(environment: &Environment, object: &Definition) -> Vec<Definition> {
    let sequences = object
        .stored_table()
        .into_iter()
        .flat_map(|table| environment.snapshot.sequences_of(table.id));
    sequences.cloned().map(Definition::Sequence).collect()
}

fn require_unowned(object: &Definition) -> Result<()> {
    if let Definition::Sequence(sequence) = object
        && let SequenceDef { owned_by: Some(_), name, .. } = &**sequence
    {
        bail!(
            FeatureNotSupported,
            "sequence \"{}\" has the schema and the owner of its table",
            name.name
        );
    }
    Ok(())
}

fn require_free(environment: &Environment, name: &Name) -> Result<()> {
    match environment.is_taken(name) {
        true => Err(Conflict::Exists(ObjectName::Relation(name.clone())).into()),
        false => Ok(()),
    }
}
