//! Every object, stored or built-in, by its oid. The system catalogs read this.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use skein_base::cache::CacheUsage;
use skein_base::types::{Column, PgType};
use skein_catalog::{
    ColumnDef, ColumnId, Definition, FunctionDef, Index, IndexValue, Name, ObjectName, Privilege,
    RoleDef, SchemaDef, SequenceDef, TableDef, TableId, ViewDef,
};

use super::portable::portable;
use super::{Environment, PREDEFINED_ROLES, Rights, SUPERUSER, SystemTable};
use crate::environment::builtin::{BUILTINS, SCHEMAS};

/// Built-in objects are numbered from here, below the stored ones.
const FIRST_BUILTIN_OID: u32 = 10_000;

/// What is part of another object's definition is numbered from here by a hash, so that its oid
/// stays the same while other objects come and go.
const FIRST_PART_OID: u32 = 1 << 30;

/// PostgreSQL's index methods, with their oids. skein treats them all alike.
pub(crate) const INDEX_METHODS: [(&str, u32); 6] =
    [("btree", 403), ("hash", 405), ("gist", 783), ("gin", 2742), ("spgist", 4000), ("brin", 3580)];

/// How many rows a block of `ctid` and `pg_class.relpages` stands for.
pub(crate) const ROWS_PER_BLOCK: u64 = i16::MAX as u64;

/// The most recently built inventory, with its snapshot's `definitions_id` and its temporary schema.
#[derive(Default)]
pub(crate) struct InventoryCache(Mutex<Option<(InventoryKey, Arc<Inventory>)>>);

type InventoryKey = (u64, Option<String>);

#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) roles: BTreeMap<u32, Arc<RoleDef>>,
    pub(crate) schemas: BTreeMap<u32, Arc<SchemaDef>>,
    pub(crate) classes: BTreeMap<u32, Class>,
    pub(crate) functions: BTreeMap<u32, Arc<FunctionDef>>,
    /// Each with the oid of the relation that it is part of.
    pub(crate) parts: BTreeMap<u32, (u32, Part)>,
    oids: HashMap<ObjectName, u32>,
    /// Filled on demand, since describing a view means planning it.
    view_descriptions: Mutex<HashMap<Name, Arc<ViewDescription>>>,
}

/// A row of `pg_class`.
#[derive(Clone)]
pub(crate) enum Class {
    /// In its [portable] form.
    Table(Arc<TableDef>),
    View(Arc<ViewDef>),
    Sequence(Arc<SequenceDef>),
    System(&'static SystemTable),
    Index(Name, Arc<TableDef>, Arc<Index>),
}

/// What is part of a relation's definition here, and in PostgreSQL an object with an oid.
#[derive(Hash)]
pub(crate) enum Part {
    Index(String),
    /// The constraint that the index with this oid stands for.
    Key(u32),
    Check(String),
    Policy(String),
    /// The default or generation expression of the column at this position.
    Default(usize),
    /// A view's query.
    Rule,
}

/// A view's columns and the tables that it reads. Empty if the view can no longer be planned.
#[derive(Default)]
pub(crate) struct ViewDescription {
    pub(crate) columns: Vec<Column>,
    pub(crate) tables: Vec<Arc<TableDef>>,
    pub(crate) columns_read: BTreeSet<(TableId, ColumnId)>,
    /// Whether a `*` in the query has come to mean more columns than the view has.
    pub(crate) has_grown: bool,
}

impl Environment {
    pub fn cache_usage(self: &Arc<Self>) -> Vec<CacheUsage> {
        if self.may_see_cache() { self.services.cache.usage() } else { Vec::new() }
    }

    /// False if the login reads a view or a table through a security barrier. From the cache's
    /// figures it could count the segments that a condition prunes, and so find their bounds.
    pub(crate) fn may_see_cache(self: &Arc<Self>) -> bool {
        let rights = Rights::of(&self.settings.session_user, &self.auth_snapshot);
        let is_readable = |table: &Arc<TableDef>| rights.may_read(table);
        let inventory = self.inventory();
        let is_barrier = |class: &Class| {
            rights.has(Privilege::Select, &class.object(), class.owner())
                && match class {
                    Class::View(view) => {
                        !inventory.describe_view(view, self).tables.iter().all(is_readable)
                    }
                    Class::Table(table) => rights.is_restricted(table),
                    _ => false,
                }
        };
        let reads_all = self.snapshot.tables().all(|table| is_readable(&table.def));
        reads_all || !inventory.classes.values().any(is_barrier)
    }

    pub(crate) fn inventory(&self) -> Arc<Inventory> {
        let key = (self.snapshot.definitions_id(), self.temporary_schema().cloned());
        let mut last = self.services.inventory.0.lock();
        match &*last {
            Some((last_key, inventory)) if *last_key == key => inventory.clone(),
            _ => last.insert((key, Arc::new(Inventory::of(self)))).1.clone(),
        }
    }
}

impl Inventory {
    fn of(environment: &Environment) -> Self {
        let mut inventory = Self::default();
        for (name, oid) in PREDEFINED_ROLES {
            inventory.add(oid, Definition::Role(RoleDef::new(name).into()));
        }
        for (name, oid, _) in SCHEMAS {
            inventory.add(oid, Definition::Schema(SchemaDef::new(name, SUPERUSER).into()));
        }
        let mut oids = FIRST_BUILTIN_OID..;
        for (table, oid) in BUILTINS.tables.values().zip(&mut oids) {
            inventory.add_class(table.oid.unwrap_or(oid), Class::System(table));
        }
        let views = BUILTINS.views.values().cloned().map(Definition::View);
        let functions = BUILTINS.functions.values().cloned().map(Definition::Function);
        let is_seen = |definition: &Definition| match definition {
            Definition::Schema(schema) => environment.sees(&schema.name),
            other => other.schema().is_none_or(|schema| environment.sees(schema)),
        };
        let stored = environment.snapshot.definitions().filter(|(_, own)| is_seen(own));
        let stored = stored.map(|(oid, definition)| (oid, definition.clone()));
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
            Definition::Sequence(sequence) => self.add_class(oid, Class::Sequence(sequence)),
            Definition::View(view) => {
                self.add_part(oid, Part::Rule);
                self.add_class(oid, Class::View(view));
            }
            Definition::Table(table) => self.add_table(oid, portable(&table).into()),
        }
    }

    fn add_table(&mut self, oid: u32, table: Arc<TableDef>) {
        for index in table.all_indexes() {
            let name = Name::new(&table.name.schema, &index.name);
            let own = self.add_part(oid, Part::Index(index.name.clone()));
            if index.constraint.is_some() {
                self.add_part(oid, Part::Key(own));
            }
            self.add_class(own, Class::Index(name, table.clone(), index.into_owned().into()));
        }
        let checks = table.checks.iter().map(|check| Part::Check(check.name.clone()));
        let policies = table.row_security.policies.iter().map(|own| Part::Policy(own.name.clone()));
        let defaults = table.columns.iter().positions(has_expression).map(Part::Default);
        for part in checks.chain(policies).chain(defaults) {
            self.add_part(oid, part);
        }
        self.add_class(oid, Class::Table(table));
    }

    fn add_part(&mut self, of: u32, part: Part) -> u32 {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((of, &part));
        let mut candidates = (FIRST_PART_OID + hash as u32 % FIRST_PART_OID / 2)..;
        let oid = candidates.find(|oid| !self.parts.contains_key(oid)).unwrap_or_default();
        self.parts.insert(oid, (of, part));
        oid
    }

    fn add_class(&mut self, oid: u32, class: Class) {
        self.oids.entry(class.object()).or_insert(oid);
        self.classes.insert(oid, class);
    }

    pub(crate) fn table(&self, oid: u32) -> Option<&Arc<TableDef>> {
        match self.classes.get(&oid)? {
            Class::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The parts of tables' definitions, each as its oid, its table's oid, the table and the part.
    pub(crate) fn table_parts(&self) -> impl Iterator<Item = (u32, u32, &TableDef, &Part)> {
        self.parts
            .iter()
            .filter_map(|(oid, (of, part))| Some((*oid, *of, &**self.table(*of)?, part)))
    }

    pub(crate) fn index(&self, oid: u32) -> Option<(&TableDef, &Index)> {
        match self.classes.get(&oid)? {
            Class::Index(_, table, index) => Some((table, index)),
            _ => None,
        }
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
            Class::Index(_, table, index) => {
                let expression = || Column { name: "expr".into(), ty: PgType::Text };
                let positions = index_positions(table, index).into_iter();
                positions.map(|at| at.map_or_else(expression, |at| stored(table, at))).collect()
            }
            Class::Sequence(_) => sequence_columns(),
            Class::View(view) => self.describe_view(view, environment).columns.clone(),
            Class::System(table) => table.columns.clone(),
        }
    }
}

/// Whether `pg_attrdef` has a row for the column. An identity column has none.
pub(crate) fn has_expression(column: &ColumnDef) -> bool {
    column.generated.is_some() || column.default.is_some() && column.identity.is_none()
}

/// The position in its table of each column of an index, or `None` for an expression.
pub(crate) fn index_positions(table: &TableDef, index: &Index) -> Vec<Option<usize>> {
    let keys = index.keys.iter().map(|key| match key.value {
        IndexValue::Column(id) => table.position(id),
        IndexValue::Expression(_) => None,
    });
    keys.chain(index.include.iter().map(|id| table.position(*id))).collect()
}

pub(crate) fn sequence_columns() -> Vec<Column> {
    let columns =
        [("last_value", PgType::Int8), ("log_cnt", PgType::Int8), ("is_called", PgType::Bool)];
    columns.map(|(name, ty)| Column { name: name.into(), ty }).into()
}

impl Class {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
            Self::System(table) => &table.name,
            Self::Sequence(sequence) => &sequence.name,
            Self::Index(name, ..) => name,
        }
    }

    pub(crate) fn object(&self) -> ObjectName {
        ObjectName::Relation(self.name().clone())
    }

    pub(crate) fn owner(&self) -> &str {
        match self {
            Self::Table(table) | Self::Index(_, table, _) => &table.owner,
            Self::Sequence(sequence) => &sequence.owner,
            Self::View(view) => &view.owner,
            Self::System(_) => SUPERUSER,
        }
    }
}
