//! `DROP` of any object but a role.

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail, error};
use skein_catalog::{Change, Definition, ObjectName, Snapshot};
use skein_planner::parser::{self, Alteration, ObjectKind};

use super::{Outcome, Session};
use crate::environment::Environment;
use crate::resolve;

/// Some objects that are to be dropped, each after all that depend on it.
pub(super) struct Removal<'a> {
    snapshot: &'a Snapshot,
    objects: Vec<&'a Definition>,
}

impl Session {
    pub(super) async fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: &[Vec<String>],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Outcome> {
        let tag = kind.tag("DROP");
        let mut environment = self.environment_for_write(&tag).await?;
        let mut named = Vec::new();
        for name in names {
            match (environment.find_owned(kind, name)?.cloned(), name.last()) {
                (Some(Definition::Table(table)), Some(index)) if kind == ObjectKind::Index => {
                    Box::pin(self.alter_table(table, &Alteration::DropIndex(index.clone())))
                        .await?;
                    environment = self.environment().await?;
                }
                (Some(object), _) => named.push(object),
                (None, _) if if_exists => self.notify_skipped(kind.missing(name)),
                (None, _) => return Err(kind.missing(name)),
            }
        }
        let mut removal = Removal::new(&environment.snapshot);
        for object in &named {
            if let Definition::Sequence(sequence) = object
                && let Some((table, at)) = environment.snapshot.owning_column(sequence)
                && table.columns[at].identity.is_some()
            {
                bail!(
                    DependentObjectsStillExist,
                    "cannot drop {} because an identity column requires it",
                    object.name()
                );
            }
            let is_refused = |dependent: &Definition| !cascade && !named.contains(dependent);
            if let Some((object, dependent)) = removal.add(&object.name(), &is_refused) {
                bail!(
                    DependentObjectsStillExist,
                    "cannot drop {object} because {dependent} depends on it; CASCADE drops both"
                );
            }
        }
        self.stage_removal(removal, &named).await?;
        Ok(Outcome::Done(tag))
    }

    /// Tells the client of each object that goes although it was not `named`.
    pub(super) async fn stage_removal(
        &mut self,
        removal: Removal<'_>,
        named: &[Definition],
    ) -> Result<()> {
        let mut changes = Vec::new();
        for &object in &removal.objects {
            if let Definition::Table(table) = object {
                changes
                    .extend(self.transaction().concurrent_insert_guard(table.id, removal.snapshot));
            }
            let is_part = matches!(object, Definition::Sequence(own) if own.owned_by.is_some());
            if !is_part && !named.contains(object) {
                self.notify(error!(SuccessfulCompletion, "drop cascades to {}", object.name()));
            }
        }
        changes.extend(removal.changes());
        self.stage(changes).await
    }

    pub(super) async fn drop_functions(&mut self, drop: &ast::DropFunction) -> Result<Outcome> {
        let environment = self.environment().await?;
        let mut names = Vec::new();
        for function in &drop.func_desc {
            if takes_other_types(&environment, function)? {
                let missing = error!(UndefinedFunction, "function {function} does not exist");
                if !drop.if_exists {
                    return Err(missing);
                }
                self.notify_skipped(missing);
            } else {
                names.push(parser::qualified_name(&function.name)?);
            }
        }
        let cascade = drop.drop_behavior == Some(ast::DropBehavior::Cascade);
        self.drop_objects(ObjectKind::Function, &names, drop.if_exists, cascade).await
    }
}

/// Whether the function exists, but with other parameter types than the statement lists.
fn takes_other_types(environment: &Environment, named: &ast::FunctionDesc) -> Result<bool> {
    let found = environment.find_function(&parser::qualified_name(&named.name)?)?;
    let (Some(function), Some(args)) = (found, &named.args) else { return Ok(false) };
    let given = args.iter().map(|arg| Ok(parser::pg_type(&arg.data_type)?.base()));
    let declared = crate::environment::function_definition(&function)?;
    let declared = declared.parameters.iter().map(|parameter| parameter.ty.base());
    Ok(!declared.eq(given.collect::<Result<Vec<_>>>()?))
}

impl<'a> Removal<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, objects: Vec::new() }
    }

    /// Adds an object, with whatever depends on it.
    pub(super) fn cascade(&mut self, object: &ObjectName) {
        self.add(object, &|_| false);
    }

    /// Stops at the first dependent that `is_refused`, and returns it after what it depends on.
    fn add(
        &mut self,
        name: &ObjectName,
        is_refused: &dyn Fn(&Definition) -> bool,
    ) -> Option<(ObjectName, ObjectName)> {
        let snapshot = self.snapshot;
        let object = snapshot.definition(name).filter(|own| !self.objects.contains(own))?;
        let is_member = |other: &Definition| matches!(name, ObjectName::Schema(own) if other.schema() == Some(own));
        for (_, other) in snapshot.definitions() {
            if !(is_member(other) || other.depends_on().contains(name))
                || self.objects.contains(&other)
            {
                continue;
            } else if is_refused(other) {
                return Some((name.clone(), other.name()));
            }
            // A table that uses the object loses only the default or the policy that does.
            if (is_member(other) || !matches!(other, Definition::Table(_)))
                && let refused @ Some(_) = self.add(&other.name(), is_refused)
            {
                return refused;
            }
        }
        self.objects.push(object);
        let mut sequences =
            object.stored_table().into_iter().flat_map(|table| snapshot.sequences_of(table.id));
        sequences.find_map(|own| self.add(&ObjectName::Relation(own.name.clone()), is_refused))
    }

    pub(super) fn changes(&self) -> Vec<Change> {
        let mut changes: Vec<_> =
            self.objects.iter().copied().cloned().map(Change::Require).collect();
        let tables = self.snapshot.tables().map(|table| table.def.clone());
        let mut users: Vec<_> = tables.filter(|table| !table.depends_on.is_empty()).collect();
        for name in self.objects.iter().map(|object| object.name()) {
            users.retain(|table| name != ObjectName::Relation(table.name.clone()));
            for table in users.iter_mut().filter(|table| table.depends_on.contains(&name)) {
                let old = Definition::Table(table.clone());
                *table = resolve::without_dependencies_on(table, &name).into();
                changes.push(Change::Alter { old, new: Definition::Table(table.clone()) });
            }
            changes.push(Change::Drop(name));
        }
        changes
    }
}
