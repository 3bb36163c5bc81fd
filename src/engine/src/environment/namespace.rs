//! Finding an object by a name that may lack its schema.

use std::sync::Arc;

use skein_base::error::{Error, Result, bail, error};
use skein_catalog::{
    Definition, FunctionDef, Name, ObjectName, Policy, Privilege, Renamed, SequenceDef, Table,
    TableDef, ViewDef, is_temporary_schema,
};
use skein_planner::parser::ObjectKind;

use super::builtin::{self, BUILTINS};
use super::rights::{PREDEFINED_ROLES, Rights};
use super::{Environment, SystemTable};

/// The name of the one database.
pub const DATABASE: &str = "skein";
/// The role that every store starts with.
pub const SUPERUSER: &str = "skein";

/// What every connection may call its temporary schema.
pub(crate) const TEMPORARY: &str = "pg_temp";

#[derive(Clone)]
pub(crate) enum Relation {
    Table(Arc<Table>),
    View(Arc<ViewDef>),
    Sequence(Arc<SequenceDef>),
    System(&'static SystemTable),
}

impl Relation {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Table(table) => &table.def.name,
            Self::View(view) => &view.name,
            Self::Sequence(sequence) => &sequence.name,
            Self::System(table) => &table.name,
        }
    }

    pub(crate) fn object(&self) -> ObjectName {
        ObjectName::Relation(self.name().clone())
    }

    pub(crate) fn owner(&self) -> &str {
        match self {
            Self::Table(table) => &table.def.owner,
            Self::View(view) => &view.owner,
            Self::Sequence(sequence) => &sequence.owner,
            Self::System(_) => SUPERUSER,
        }
    }

    pub(crate) fn kind(&self) -> ObjectKind {
        match self {
            Self::View(view) if view.materialized => ObjectKind::MaterializedView,
            Self::View(_) => ObjectKind::View,
            Self::Sequence(_) => ObjectKind::Sequence,
            _ => ObjectKind::Table,
        }
    }

    pub(crate) fn allows(&self, privilege: Privilege, rights: &Rights) -> bool {
        rights.has(privilege, &self.object(), self.owner())
    }

    pub(crate) fn require(&self, privilege: Privilege, rights: &Rights) -> Result<()> {
        if !self.allows(privilege, rights) {
            let (kind, name) = (self.kind().noun(), &self.name().name);
            bail!(InsufficientPrivilege, "permission denied for {kind} {name}");
        }
        Ok(())
    }
}

/// Where an unqualified name is looked up.
#[derive(Clone, Copy)]
pub(crate) struct SearchScope<'a> {
    pub(crate) schemas: &'a [String],
    /// For a stored definition, the objects that its names meant when it was created. Only these
    /// match, so that a newer object earlier on the path cannot capture a name.
    candidates: Option<&'a [ObjectName]>,
    renamed: &'a [Renamed],
}

impl<'a> SearchScope<'a> {
    pub(crate) fn of_path(schemas: &'a [String]) -> Self {
        Self { schemas, candidates: None, renamed: &[] }
    }

    pub(crate) fn of_view(view: &'a ViewDef) -> Self {
        let candidates = (!builtin::has_schema(&view.name.schema)).then_some(&*view.depends_on);
        Self { schemas: &view.search_path, candidates, renamed: &view.renamed }
    }

    pub(crate) fn of_function(function: &'a FunctionDef) -> Self {
        let is_fixed = !builtin::has_schema(&function.name.schema) && !function.is_late_bound;
        let candidates = is_fixed.then_some(&*function.depends_on);
        Self { schemas: &function.search_path, candidates, renamed: &function.renamed }
    }

    pub(crate) fn of_policy(policy: &'a Policy) -> Self {
        let candidates = Some(&*policy.depends_on);
        Self { schemas: &policy.search_path, candidates, renamed: &policy.renamed }
    }

    fn find<T>(
        self,
        parts: &[String],
        object: fn(Name) -> ObjectName,
        get: impl Fn(&Name) -> Option<T>,
    ) -> Result<Option<T>> {
        let (schema, name) = split(parts)?;
        let find_in = |within: &str| {
            let written = Name::new(within, name);
            let key = object(written.clone());
            if let Some(Renamed { now: ObjectName::Relation(now), .. }) =
                self.renamed.iter().find(|own| own.written == key)
            {
                return get(now);
            }
            let was_meant = |candidates: &[ObjectName]| {
                candidates.contains(&key) && self.renamed.iter().all(|own| own.now != key)
            };
            (schema.is_some() || self.candidates.is_none_or(was_meant)).then(|| get(&written))?
        };
        Ok(match schema {
            Some(schema) => find_in(schema),
            None => searched_schemas(self.schemas).find_map(find_in),
        })
    }
}

/// The schemas of a search path, after `pg_catalog` unless the path gives that a place.
pub(crate) fn searched_schemas(path: &[String]) -> impl Iterator<Item = &str> {
    let implicit = Some("pg_catalog").filter(|first| !path.iter().any(|schema| schema == first));
    implicit.into_iter().chain(path.iter().map(String::as_str))
}

/// A name's schema, if it gives one, and its last part.
fn split(parts: &[String]) -> Result<(Option<&str>, &str)> {
    match parts {
        [name] => Ok((None, name)),
        [schema, name] => Ok((Some(schema), name)),
        [database, schema, name] if database == DATABASE => Ok((Some(schema), name)),
        [_, _, _] => bail!(
            FeatureNotSupported,
            "cross-database references are not implemented: \"{}\"",
            parts.join(".")
        ),
        _ => bail!(SyntaxError, "improper qualified name: {}", parts.join(".")),
    }
}

pub(crate) fn undefined_relation(parts: &[String]) -> Error {
    error!(UndefinedTable, "relation \"{}\" does not exist", parts.join("."))
}

impl Environment {
    pub(crate) fn has_schema(&self, schema: &str) -> bool {
        builtin::has_schema(schema) || self.snapshot.schema(schema).is_some() && self.sees(schema)
    }

    /// False for the temporary schema of another connection.
    pub(crate) fn sees(&self, schema: &str) -> bool {
        !is_temporary_schema(schema) || schema == self.connection.temporary_schema
    }

    /// A name with the connection's temporary schema in place of `pg_temp`.
    pub(crate) fn unaliased(&self, name: &Name) -> Name {
        let schema =
            if name.schema == TEMPORARY { &self.connection.temporary_schema } else { &name.schema };
        Name::new(schema, &name.name)
    }

    /// The connection's temporary schema, if it has made one.
    pub(crate) fn temporary_schema(&self) -> Option<&String> {
        Some(&self.connection.temporary_schema).filter(|own| self.has_schema(own))
    }

    /// [`Self::search_path`], after the temporary schema unless the path gives that a place.
    pub(crate) fn lookup_path(&self) -> Vec<String> {
        let path = self.search_path();
        self.temporary_schema()
            .filter(|own| !path.contains(own))
            .cloned()
            .into_iter()
            .chain(path)
            .collect()
    }

    pub(crate) fn require_schema(&self, schema: &str) -> Result<()> {
        if !self.has_schema(schema) {
            bail!(InvalidSchemaName, "schema \"{schema}\" does not exist");
        }
        Ok(())
    }

    /// Resolves `current_user`, `current_role` and `session_user` where a statement takes a role.
    pub(crate) fn role_name<'a>(&'a self, name: &'a str) -> &'a str {
        match name {
            "current_user" | "current_role" => self.user(),
            "session_user" => &self.settings.session_user,
            _ => name,
        }
    }

    pub(crate) fn require_role(&self, role: &str) -> Result<()> {
        let predefined = PREDEFINED_ROLES.iter().any(|(name, _)| *name == role);
        if !predefined && self.snapshot.role(role).is_none() {
            bail!(UndefinedObject, "role \"{role}\" does not exist");
        }
        Ok(())
    }

    /// The schemas of `search_path` that exist and that the user may use.
    pub(crate) fn search_path(&self) -> Vec<String> {
        let rights = self.rights();
        // The superuser's name is also that of a built-in schema, which `$user` must not select.
        let own_schema =
            Some(self.user()).filter(|user| !builtin::has_schema(user)).unwrap_or_default();
        let named = self.settings.search_path.iter();
        named
            .map(|schema| match schema.as_str() {
                "$user" => own_schema,
                TEMPORARY => &self.connection.temporary_schema,
                other => other,
            })
            .filter(|s| self.has_schema(s) && rights.has_on_schema(Privilege::Usage, s))
            .map(String::from)
            .collect()
    }

    /// The built-in or stored relation with this full name. Checks no rights.
    pub(crate) fn relation_named(&self, name: &Name) -> Option<Relation> {
        if builtin::has_schema(&name.schema) {
            return BUILTINS.relation(name);
        }
        let object = ObjectName::Relation(self.unaliased(name));
        match self.snapshot.definition(&object).filter(|_| self.sees(&name.schema))? {
            Definition::Table(table) => {
                self.snapshot.table_by_id(table.id).cloned().map(Relation::Table)
            }
            Definition::View(view) => Some(Relation::View(view.clone())),
            Definition::Sequence(sequence) => Some(Relation::Sequence(sequence.clone())),
            _ => None,
        }
    }

    /// The table that has the index with this full name.
    fn indexed_table(&self, name: &Name) -> Option<Arc<TableDef>> {
        let (name, tables) = (self.unaliased(name), self.snapshot.tables().map(|table| &table.def));
        let mut tables =
            tables.filter(|table| table.name.schema == name.schema && self.sees(&name.schema));
        tables.find(|table| table.all_indexes().any(|index| index.name == name.name)).cloned()
    }

    pub(crate) fn find_indexed_table(&self, index: &[String]) -> Result<Option<Arc<TableDef>>> {
        let path = self.lookup_path();
        SearchScope::of_path(&path)
            .find(index, ObjectName::Relation, |name| self.indexed_table(name))
    }

    /// Whether a relation or an index has this name. They share one namespace.
    pub(crate) fn is_taken(&self, name: &Name) -> bool {
        self.relation_named(name).is_some() || self.indexed_table(name).is_some()
    }

    /// Finds the stored object of this kind and name. Fails unless the user owns it.
    pub(crate) fn find_owned(
        &self,
        kind: ObjectKind,
        name: &[String],
    ) -> Result<Option<&Definition>> {
        let object = match kind {
            ObjectKind::Schema => {
                Some(name.join(".")).filter(|s| self.has_schema(s)).map(ObjectName::Schema)
            }
            ObjectKind::Function => {
                self.find_function(name)?.map(|found| ObjectName::Function(found.name.clone()))
            }
            ObjectKind::Index => {
                self.find_indexed_table(name)?.map(|table| ObjectName::Relation(table.name.clone()))
            }
            _ => match self.find_relation(name)? {
                Some(found) if found.kind() != kind => {
                    bail!(WrongObjectType, "\"{}\" is not a {}", found.name().name, kind.noun())
                }
                found => found.map(|found| found.object()),
            },
        };
        let Some(object) = object else { return Ok(None) };
        let definition = self.snapshot.definition(&object);
        match definition.and_then(Definition::owner) {
            Some(owner) => self.rights().require_owner(&object, owner).map(|()| definition),
            None => bail!(InsufficientPrivilege, "{object} ships with skein and cannot be changed"),
        }
    }

    pub(crate) fn search_relation(
        &self,
        search: SearchScope,
        name: &[String],
    ) -> Result<Option<Relation>> {
        search.find(name, ObjectName::Relation, |name| self.relation_named(name))
    }

    pub(crate) fn search_function(
        &self,
        search: SearchScope,
        name: &[String],
    ) -> Result<Option<Arc<FunctionDef>>> {
        search.find(name, ObjectName::Function, |name| {
            let stored = || {
                self.snapshot.function(&self.unaliased(name)).filter(|_| self.sees(&name.schema))
            };
            BUILTINS.functions.get(name).or_else(stored).cloned()
        })
    }

    pub(crate) fn find_relation(&self, name: &[String]) -> Result<Option<Relation>> {
        self.search_relation(SearchScope::of_path(&self.lookup_path()), name)
    }

    pub(crate) fn find_function(&self, name: &[String]) -> Result<Option<Arc<FunctionDef>>> {
        self.search_function(SearchScope::of_path(&self.lookup_path()), name)
    }

    /// The relation of that name, in a schema that the user may use.
    pub(crate) fn relation(&self, name: &[String]) -> Result<Relation> {
        let relation = self.find_relation(name)?.ok_or_else(|| undefined_relation(name))?;
        self.rights().require_on_schema(Privilege::Usage, &relation.name().schema)?;
        Ok(relation)
    }

    /// The stored table of that name, on which the user has `privilege`.
    pub fn table(&self, name: &[String], privilege: Privilege) -> Result<Arc<Table>> {
        let relation = self.relation(name)?;
        let Relation::Table(table) = &relation else {
            bail!(
                FeatureNotSupported,
                "\"{}\" is a {}, which cannot be written",
                relation.name().name,
                if let Relation::Sequence(_) = relation { "sequence" } else { "view" }
            );
        };
        relation.require(privilege, &self.rights())?;
        Ok(table.clone())
    }

    /// The full name for a new object. Fails unless the user may create in its schema.
    pub(crate) fn name_for_create(&self, parts: &[String]) -> Result<Name> {
        let name = match split(parts)? {
            (Some(schema), name) => self.unaliased(&Name::new(schema, name)),
            (None, name) => match self.search_path().first() {
                Some(schema) => Name::new(schema, name),
                None => bail!(InvalidSchemaName, "no schema has been selected to create in"),
            },
        };
        if name.name.is_empty() {
            bail!(SyntaxError, "zero-length delimited identifier");
        }
        self.require_schema(&name.schema)?;
        self.rights().require_on_schema(Privilege::Create, &name.schema)?;
        Ok(name)
    }

    pub(crate) fn comment(&self, on: &ObjectName, column: Option<&str>) -> Option<&str> {
        self.snapshot.comment(on, column).or_else(|| BUILTINS.comment(on, column))
    }
}
