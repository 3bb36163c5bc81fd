//! Every object, stored or built-in, by its oid. The system catalogs read this.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skein_base::cache::CacheUsage;
use skein_base::types::{Column, PgType};
use skein_catalog::{
    Check, Definition, FunctionDef, Name, ObjectName, Privilege, RoleDef, SchemaDef, Snapshot,
    TableDef, ViewDef,
};

use super::{Environment, PREDEFINED_ROLES, Rights, SUPERUSER, SystemTable};
use crate::environment::builtin::{BUILTINS, SCHEMAS};

/// Built-in objects are numbered from here, below the stored ones.
const FIRST_BUILTIN_OID: u32 = 10_000;

/// A primary key is part of its table's definition, but PostgreSQL shows it as an index and a
/// constraint. Their oids are the table's oid plus these offsets.
pub(crate) const INDEX_OFFSET: u32 = 1 << 29;
pub(crate) const CONSTRAINT_OFFSET: u32 = 1 << 30;
/// `CHECK` constraints are numbered from here, across all tables.
const CHECK_OFFSET: u32 = 1 << 31;

/// The most recently built inventory, keyed by its snapshot's `definitions_id`.
#[derive(Default)]
pub(crate) struct InventoryCache(Mutex<Option<(u64, Arc<Inventory>)>>);

#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) roles: BTreeMap<u32, Arc<RoleDef>>,
    pub(crate) schemas: BTreeMap<u32, Arc<SchemaDef>>,
    pub(crate) classes: BTreeMap<u32, Class>,
    pub(crate) functions: BTreeMap<u32, Arc<FunctionDef>>,
    oids: HashMap<ObjectName, u32>,
    /// Filled on demand, since describing a view means planning it.
    view_descriptions: Mutex<HashMap<Name, Arc<ViewDescription>>>,
}

/// A row of `pg_class`.
#[derive(Clone)]
pub(crate) enum Class {
    Table(Arc<TableDef>),
    View(Arc<ViewDef>),
    System(&'static SystemTable),
    /// The primary key of a table.
    Index(Name, Arc<TableDef>),
}

/// A view's columns and the tables that it reads. Empty if the view can no longer be planned.
#[derive(Default)]
pub(crate) struct ViewDescription {
    pub(crate) columns: Vec<Column>,
    pub(crate) tables: Vec<Arc<TableDef>>,
}

impl Environment {
    /// What the cache holds and has counted, unless the login reads a view through a security
    /// barrier. It could then count the segments that a condition prunes, and so find their bounds.
    pub fn cache_usage(self: &Arc<Self>) -> Vec<CacheUsage> {
        let rights = Rights::of(&self.settings.session_user, &self.auth_snapshot);
        let is_readable = |table: &Arc<TableDef>| rights.may_read(table);
        let inventory = self.inventory();
        let is_barrier = |class: &Class| {
            let Class::View(view) = class else { return false };
            rights.has(Privilege::Select, &class.object(), &view.owner)
                && !inventory.describe_view(view, self).tables.iter().all(is_readable)
        };
        let reads_all = self.snapshot.tables().all(|table| is_readable(&table.def));
        if !reads_all && inventory.classes.values().any(is_barrier) {
            return Vec::new();
        }
        self.services.cache.usage()
    }

    pub(crate) fn inventory(&self) -> Arc<Inventory> {
        let id = self.snapshot.definitions_id();
        let mut last = self.services.inventory.0.lock();
        match &*last {
            Some((last_id, inventory)) if *last_id == id => inventory.clone(),
            _ => last.insert((id, Arc::new(Inventory::of(&self.snapshot)))).1.clone(),
        }
    }
}

impl Inventory {
    fn of(snapshot: &Snapshot) -> Self {
        let mut inventory = Self::default();
        for (name, oid) in PREDEFINED_ROLES {
            inventory.add(oid, Definition::Role(RoleDef::new(name).into()));
        }
        for (name, oid, _) in SCHEMAS {
            let schema = SchemaDef { name: name.into(), owner: SUPERUSER.into() };
            inventory.add(oid, Definition::Schema(schema.into()));
        }
        let mut oids = FIRST_BUILTIN_OID..;
        for (table, oid) in BUILTINS.tables.values().zip(&mut oids) {
            inventory.add_class(table.oid.unwrap_or(oid), Class::System(table));
        }
        let views = BUILTINS.views.values().cloned().map(Definition::View);
        let functions = BUILTINS.functions.values().cloned().map(Definition::Function);
        let stored = snapshot.definitions().map(|(oid, definition)| (oid, definition.clone()));
        for (oid, definition) in oids.zip(views.chain(functions)).chain(stored) {
            inventory.add(oid, definition);
        }
        inventory
    }

    fn add(&mut self, oid: u32, definition: Definition) {
        self.oids.insert(definition.name(), oid);
        match definition {
            Definition::Role(role) => self.roles.extend([(oid, role)]),
            Definition::Schema(schema) => self.schemas.extend([(oid, schema)]),
            Definition::Function(function) => self.functions.extend([(oid, function)]),
            Definition::View(view) => self.add_class(oid, Class::View(view)),
            Definition::Table(table) => {
                if !table.primary_key.is_empty() {
                    let name = Name::new(&table.name.schema, table.key_constraint());
                    self.add_class(oid + INDEX_OFFSET, Class::Index(name, table.clone()));
                }
                self.add_class(oid, Class::Table(table));
            }
        }
    }

    fn add_class(&mut self, oid: u32, class: Class) {
        self.oids.entry(class.object()).or_insert(oid);
        self.classes.insert(oid, class);
    }

    /// Every `CHECK` constraint, as its oid, its table's oid, the table and the constraint.
    pub(crate) fn checks(&self) -> impl Iterator<Item = (u32, u32, &TableDef, &Check)> {
        let tables = self.classes.iter().filter_map(|(&oid, class)| match class {
            Class::Table(table) => Some((oid, &**table)),
            _ => None,
        });
        let checks =
            tables.flat_map(|(oid, table)| table.checks.iter().map(move |c| (oid, table, c)));
        (CHECK_OFFSET..).zip(checks).map(|(own, (oid, table, check))| (own, oid, table, check))
    }

    /// The object's oid, or 0 if it does not exist, as in PostgreSQL's catalog.
    pub(crate) fn oid(&self, object: &ObjectName) -> u32 {
        self.oids.get(object).copied().unwrap_or(0)
    }

    pub(crate) fn role_oid(&self, role: &str) -> u32 {
        self.oid(&ObjectName::Role(role.into()))
    }

    pub(crate) fn schema_oid(&self, schema: &str) -> u32 {
        self.oid(&ObjectName::Schema(schema.into()))
    }

    pub(crate) fn object(&self, oid: u32) -> Option<ObjectName> {
        let role = || Some(ObjectName::Role(self.roles.get(&oid)?.name.clone()));
        let schema = || Some(ObjectName::Schema(self.schemas.get(&oid)?.name.clone()));
        let function = || Some(ObjectName::Function(self.functions.get(&oid)?.name.clone()));
        self.classes.get(&oid).map(Class::object).or_else(role).or_else(schema).or_else(function)
    }

    /// The tables that have a primary key, with their oids and the key's name.
    pub(crate) fn keyed_tables(&self) -> impl Iterator<Item = (u32, &Name, &TableDef)> {
        self.classes.iter().filter_map(|(oid, class)| match class {
            Class::Index(name, table) => Some((oid - INDEX_OFFSET, name, &**table)),
            _ => None,
        })
    }

    pub(crate) fn describe_view(
        &self,
        view: &Arc<ViewDef>,
        environment: &Arc<Environment>,
    ) -> Arc<ViewDescription> {
        if let Some(description) = self.view_descriptions.lock().get(&view.name) {
            return description.clone();
        }
        let description = (environment.services.describe_view)(environment, view);
        let description = Arc::new(description.unwrap_or_default());
        self.view_descriptions.lock().insert(view.name.clone(), description.clone());
        description
    }

    pub(crate) fn columns(&self, class: &Class, environment: &Arc<Environment>) -> Vec<Column> {
        let stored = |table: &TableDef, index: usize| {
            let column = &table.columns[index];
            Column { name: column.name.clone(), ty: PgType::from(&column.column_type) }
        };
        match class {
            Class::Table(table) => (0..table.columns.len()).map(|i| stored(table, i)).collect(),
            Class::Index(_, table) => key_indices(table).map(|i| stored(table, i)).collect(),
            Class::View(view) => self.describe_view(view, environment).columns.clone(),
            Class::System(table) => table.columns.clone(),
        }
    }
}

/// The indices in the table of the primary key's columns.
pub(crate) fn key_indices(table: &TableDef) -> impl Iterator<Item = usize> {
    table.primary_key.iter().filter_map(|&id| table.position(id))
}

impl Class {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
            Self::System(table) => &table.name,
            Self::Index(name, _) => name,
        }
    }

    pub(crate) fn object(&self) -> ObjectName {
        ObjectName::Relation(self.name().clone())
    }

    pub(crate) fn owner(&self) -> &str {
        match self {
            Self::Table(table) | Self::Index(_, table) => &table.owner,
            Self::View(view) => &view.owner,
            Self::System(_) => SUPERUSER,
        }
    }
}
