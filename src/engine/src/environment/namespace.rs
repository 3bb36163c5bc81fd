//! Finding an object by a name that may lack its schema.

use std::sync::Arc;

use skein_base::error::{Error, Result, bail, error};
use skein_catalog::{FunctionDef, Name, ObjectName, Privilege, Table, ViewDef};

use super::builtin::{self, BUILTINS};
use super::rights::{PREDEFINED_ROLES, Rights};
use super::{Environment, SystemTable};

/// The name of the one database.
pub const DATABASE: &str = "skein";
/// The role that every store starts with.
pub const SUPERUSER: &str = "skein";

#[derive(Clone)]
pub(crate) enum Relation {
    Table(Arc<Table>),
    View(Arc<ViewDef>),
    System(&'static SystemTable),
}

impl Relation {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Table(table) => &table.def.name,
            Self::View(view) => &view.name,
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
            Self::System(_) => SUPERUSER,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::View(view) if view.materialized => "materialized view",
            Self::View(_) => "view",
            _ => "table",
        }
    }

    pub(crate) fn allows(&self, privilege: Privilege, rights: &Rights) -> bool {
        rights.has(privilege, &self.object(), self.owner())
    }

    pub(crate) fn require(&self, privilege: Privilege, rights: &Rights) -> Result<()> {
        if !self.allows(privilege, rights) {
            let (kind, name) = (self.kind(), &self.name().name);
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
    pub(crate) candidates: Option<&'a [ObjectName]>,
}

impl SearchScope<'_> {
    fn find<T>(
        self,
        parts: &[String],
        object: fn(Name) -> ObjectName,
        get: impl Fn(&Name) -> Option<T>,
    ) -> Result<Option<T>> {
        let (schema, name) = split(parts)?;
        if let Some(schema) = schema {
            return Ok(get(&Name::new(schema, name)));
        }
        Ok(searched_schemas(self.schemas)
            .map(|schema| Name::new(schema, name))
            .filter(|name| {
                self.candidates.is_none_or(|candidates| candidates.contains(&object(name.clone())))
            })
            .find_map(|name| get(&name)))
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
        builtin::has_schema(schema) || self.snapshot.schema(schema).is_some()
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
            .map(|schema| if schema == "$user" { own_schema } else { schema })
            .filter(|s| self.has_schema(s) && rights.has_on_schema(Privilege::Usage, s))
            .map(String::from)
            .collect()
    }

    /// The built-in or stored relation with this full name. Checks no rights.
    pub(crate) fn relation_named(&self, name: &Name) -> Option<Relation> {
        if builtin::has_schema(&name.schema) {
            return BUILTINS.relation(name);
        }
        match self.snapshot.table(name) {
            Some(table) => Some(Relation::Table(table.clone())),
            None => self.snapshot.view(name).cloned().map(Relation::View),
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
            BUILTINS.functions.get(name).or_else(|| self.snapshot.function(name)).cloned()
        })
    }

    pub(crate) fn find_relation(&self, name: &[String]) -> Result<Option<Relation>> {
        self.search_relation(SearchScope { schemas: &self.search_path(), candidates: None }, name)
    }

    pub(crate) fn find_function(&self, name: &[String]) -> Result<Option<Arc<FunctionDef>>> {
        self.search_function(SearchScope { schemas: &self.search_path(), candidates: None }, name)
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
                "\"{}\" is a view, which cannot be written",
                relation.name().name
            );
        };
        relation.require(privilege, &self.rights())?;
        Ok(table.clone())
    }

    /// The full name for a new object. Fails unless the user may create in its schema.
    pub(crate) fn name_for_create(&self, parts: &[String]) -> Result<Name> {
        let name = match split(parts)? {
            (Some(schema), name) => Name::new(schema, name),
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
