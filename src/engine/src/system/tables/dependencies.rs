//! `pg_depend`, and the rules and the extension that it refers to.
//!
//! The schemas `skein` and `analytics` are shown as members of a built-in extension, which is how
//! `pg_dump` knows to leave them out.

use std::sync::Arc;

use skein_catalog::{Name, ObjectName, ViewDef};

use super::{
    PG_ATTRDEF, PG_CLASS, PG_CONSTRAINT, PG_EXTENSION, PG_NAMESPACE, PG_POLICY, PG_PROC, PG_REWRITE,
};
use crate::environment::inventory::{Class, Inventory, Part, index_positions};
use crate::environment::stored_sql::sequences_in;
use crate::environment::{Environment, SUPERUSER, builtin};
use crate::system::table::{Row, row};

const EXTENSION: Address = (PG_EXTENSION, 15, 0);
const EXTENSION_SCHEMAS: [&str; 2] = ["skein", "analytics"];

/// An object's catalog and oid, and the number of a column or else 0.
type Address = (u32, u32, usize);

/// The values of `deptype`.
const NORMAL: char = 'n';
const AUTOMATIC: char = 'a';
const INTERNAL: char = 'i';
const MEMBER: char = 'e';

struct Dependencies<'a> {
    inventory: &'a Inventory,
    environment: &'a Arc<Environment>,
    rows: Vec<Row>,
}

pub(super) fn extensions(inventory: &Inventory) -> Vec<Row> {
    vec![row! {
        oid: EXTENSION.1,
        extname: "skein",
        extowner: inventory.role_oid(SUPERUSER),
        extnamespace: inventory.schema_oid("pg_catalog"),
        extversion: env!("CARGO_PKG_VERSION"),
    }]
}

pub(super) fn rules(inventory: &Inventory) -> Vec<Row> {
    let rules = inventory.parts.iter().filter(|(_, (_, part))| matches!(part, Part::Rule));
    rules.map(|(oid, (view, _))| row! { oid: oid, ev_class: view }).collect()
}

pub(super) fn dependencies(inventory: &Inventory, environment: &Arc<Environment>) -> Vec<Row> {
    let mut all = Dependencies { inventory, environment, rows: Vec::new() };
    for schema in EXTENSION_SCHEMAS {
        all.add((PG_NAMESPACE, inventory.schema_oid(schema), 0), EXTENSION, MEMBER);
    }
    for (&oid, function) in &inventory.functions {
        all.add_schema((PG_PROC, oid, 0), &function.name);
        all.add_objects((PG_PROC, oid, 0), &function.depends_on);
    }
    for (&oid, class) in
        inventory.classes.iter().filter(|(_, own)| !matches!(own, Class::Index(..)))
    {
        all.add_schema((PG_CLASS, oid, 0), class.name());
        if let Class::Sequence(sequence) = class
            && let Some((table, at)) = environment.snapshot.owning_column(sequence)
        {
            let column =
                (PG_CLASS, inventory.oid(&ObjectName::Relation(table.name.clone())), at + 1);
            all.add(
                (PG_CLASS, oid, 0),
                column,
                table.columns[at].identity.map_or(AUTOMATIC, |_| INTERNAL),
            );
        }
    }
    inventory.parts.iter().for_each(|(oid, (of, part))| all.add_part(*oid, *of, part));
    all.rows
}

impl Dependencies<'_> {
    fn add(&mut self, (classid, objid, _): Address, on: Address, kind: char) {
        self.rows.push(row! {
            classid: classid, objid: objid, refclassid: on.0, refobjid: on.1, refobjsubid: on.2, deptype: kind,
        });
    }

    fn add_schema(&mut self, object: Address, Name { schema, .. }: &Name) {
        if EXTENSION_SCHEMAS.contains(&&**schema) {
            self.add(object, EXTENSION, MEMBER);
        } else if !builtin::has_schema(schema) {
            self.add(object, (PG_NAMESPACE, self.inventory.schema_oid(schema), 0), NORMAL);
        }
    }

    fn add_objects<'o>(&mut self, object: Address, used: impl IntoIterator<Item = &'o ObjectName>) {
        for name in used {
            let catalog = if let ObjectName::Function(_) = name { PG_PROC } else { PG_CLASS };
            self.add(object, (catalog, self.inventory.oid(name), 0), NORMAL);
        }
    }

    fn add_part(&mut self, oid: u32, of: u32, part: &Part) {
        let (inventory, relation) = (self.inventory, (PG_CLASS, of, 0));
        match (part, &inventory.classes[&of]) {
            (Part::Rule, Class::View(view)) => {
                self.add((PG_REWRITE, oid, 0), relation, INTERNAL);
                self.add_query((PG_REWRITE, oid, 0), view);
            }
            (Part::Index(_), _)
                if inventory.index(oid).is_some_and(|(_, own)| own.constraint.is_none()) =>
            {
                self.add_keys((PG_CLASS, oid, 0), of, oid);
            }
            (Part::Key(index), _) => {
                self.add((PG_CLASS, *index, 0), (PG_CONSTRAINT, oid, 0), INTERNAL);
                self.add_keys((PG_CONSTRAINT, oid, 0), of, *index);
            }
            (Part::Check(_), _) => self.add((PG_CONSTRAINT, oid, 0), relation, AUTOMATIC),
            (Part::Policy(name), Class::Table(table)) => {
                self.add((PG_POLICY, oid, 0), relation, AUTOMATIC);
                let policies = table.row_security.policies.iter().filter(|own| own.name == *name);
                self.add_objects((PG_POLICY, oid, 0), policies.flat_map(|own| &own.depends_on));
            }
            (Part::Default(at), Class::Table(table)) => {
                let column = &table.columns[*at];
                let kind = if column.generated.is_some() { INTERNAL } else { AUTOMATIC };
                self.add((PG_ATTRDEF, oid, 0), (PG_CLASS, of, at + 1), kind);
                self.add_objects((PG_ATTRDEF, oid, 0), &sequences_in(column));
            }
            _ => {}
        }
    }

    fn add_keys(&mut self, object: Address, table: u32, index: u32) {
        for at in
            self.inventory.index(index).into_iter().flat_map(|(of, own)| index_positions(of, own))
        {
            self.add(object, (PG_CLASS, table, at.map_or(0, |at| at + 1)), AUTOMATIC);
        }
    }

    /// A view depends on the columns of a table that it reads, and on anything else as a whole.
    fn add_query(&mut self, rule: Address, view: &Arc<ViewDef>) {
        for used in &view.depends_on {
            let (oid, before) = (self.inventory.oid(used), self.rows.len());
            if let Some(table) = self.inventory.table(oid) {
                let description = self.inventory.describe_view(view, self.environment);
                let read = description.columns_read.iter().filter(|(of, _)| *of == table.id);
                for at in read.filter_map(|(_, column)| table.position(*column)) {
                    self.add(rule, (PG_CLASS, oid, at + 1), NORMAL);
                }
            }
            if self.rows.len() == before {
                self.add_objects(rule, [used]);
            }
        }
    }
}
