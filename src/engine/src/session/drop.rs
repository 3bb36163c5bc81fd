//! `DROP` of schemas, tables, views and functions.

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Error, Result, bail, error};
use skein_catalog::{Change, Definition, ObjectName, Snapshot};
use skein_planner::parser;

use super::{Outcome, Session};
use crate::environment::Environment;

/// The kind of object that a statement names, as in `DROP TABLE` or `COMMENT ON VIEW`.
#[derive(Clone, Copy)]
pub(super) enum ObjectKind {
    Schema,
    Table,
    View,
    MaterializedView,
    Function,
}

impl From<ast::ObjectType> for ObjectKind {
    fn from(kind: ast::ObjectType) -> Self {
        match kind {
            ast::ObjectType::Schema => Self::Schema,
            ast::ObjectType::Table => Self::Table,
            ast::ObjectType::MaterializedView => Self::MaterializedView,
            _ => Self::View,
        }
    }
}

impl ObjectKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Function => "function",
        }
    }

    /// The "does not exist" error for an object of this kind.
    pub(super) fn missing(self, name: &[String]) -> Error {
        let message = format!("{} \"{}\" does not exist", self.noun(), name.join("."));
        match self {
            Self::Schema => error!(InvalidSchemaName, "{message}"),
            Self::Table | Self::View | Self::MaterializedView => {
                error!(UndefinedTable, "{message}")
            }
            Self::Function => error!(UndefinedFunction, "{message}"),
        }
    }

    /// Finds the stored object of this kind and name. Fails unless the user owns it.
    pub(super) fn find_owned(
        self,
        environment: &Environment,
        name: &[String],
    ) -> Result<Option<ObjectName>> {
        let object = match self {
            Self::Schema => {
                Some(name.join(".")).filter(|s| environment.has_schema(s)).map(ObjectName::Schema)
            }
            Self::Function => environment
                .find_function(name)?
                .map(|found| ObjectName::Function(found.name.clone())),
            Self::Table | Self::View | Self::MaterializedView => {
                match environment.find_relation(name)? {
                    Some(found) if found.kind() != self.noun() => {
                        bail!(WrongObjectType, "\"{}\" is not a {}", found.name().name, self.noun())
                    }
                    found => found.map(|found| found.object()),
                }
            }
        };
        let Some(object) = object else { return Ok(None) };
        match environment.snapshot.definition(&object).and_then(Definition::owner) {
            Some(owner) => environment.rights().require_owner(&object, owner)?,
            None => bail!(InsufficientPrivilege, "{object} ships with skein and cannot be changed"),
        }
        Ok(Some(object))
    }
}

impl Session {
    pub(super) async fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: Vec<&ast::ObjectName>,
        if_exists: bool,
        cascade: bool,
    ) -> Result<Outcome> {
        let tag = format!("DROP {}", kind.noun().to_uppercase());
        let environment = self.environment_for_write(&tag).await?;
        let mut named = Vec::new();
        for name in names {
            let name = parser::qualified_name(name)?;
            match kind.find_owned(&environment, &name)? {
                Some(object) => named.push(object),
                None if if_exists => self.notify_skipped(kind.missing(&name)),
                None => return Err(kind.missing(&name)),
            }
        }
        let mut to_drop = Vec::new();
        for object in &named {
            let may_drop = |dependent: &ObjectName| cascade || named.contains(dependent);
            dependents_first(&environment.snapshot, object, &may_drop, &mut to_drop)?;
        }
        for dependent in to_drop.iter().filter(|object| !named.contains(object)) {
            self.notify(error!(SuccessfulCompletion, "drop cascades to {dependent}"));
        }
        let mut changes = Vec::new();
        for old in to_drop.iter().filter_map(|name| environment.snapshot.definition(name)) {
            if let Definition::Table(table) = old {
                changes.extend(
                    self.transaction().concurrent_insert_guard(table.id, &environment.snapshot),
                );
            }
            changes.extend([Change::Require(old.clone()), Change::Drop(old.name())]);
        }
        self.stage(changes).await?;
        Ok(Outcome::Done(tag))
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
                names.push(&function.name);
            }
        }
        let cascade = drop.drop_behavior == Some(ast::DropBehavior::Cascade);
        self.drop_objects(ObjectKind::Function, names, drop.if_exists, cascade).await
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

/// Appends `object` to `to_drop`, after everything that depends on it. Fails if `may_drop` rejects
/// a dependent.
pub(super) fn dependents_first(
    snapshot: &Snapshot,
    object: &ObjectName,
    may_drop: &dyn Fn(&ObjectName) -> bool,
    to_drop: &mut Vec<ObjectName>,
) -> Result<()> {
    if to_drop.contains(object) {
        return Ok(());
    }
    let depends = |other: &Definition| match object {
        ObjectName::Schema(schema) => other.schema() == Some(schema),
        _ => other.depends_on().contains(object),
    };
    for (_, dependent) in snapshot.definitions().filter(|(_, other)| depends(other)) {
        let dependent = dependent.name();
        if !may_drop(&dependent) {
            bail!(
                DependentObjectsStillExist,
                "cannot drop {object} because {dependent} depends on it; CASCADE drops both"
            );
        }
        dependents_first(snapshot, &dependent, may_drop, to_drop)?;
    }
    to_drop.push(object.clone());
    Ok(())
}
