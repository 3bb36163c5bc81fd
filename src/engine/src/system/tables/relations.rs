//! The catalog of tables, views and sequences, with their columns and comments.

use std::sync::Arc;

use skein_base::error::Result;
use skein_base::types::PgType;
use skein_catalog::{Identity, ObjectName, TableDef, is_temporary_schema};

use super::access::access_list;
use super::routines::collation;
use super::server::TABLE_METHOD;
use super::{PG_CLASS, PG_NAMESPACE, PG_PROC};
use crate::environment::Environment;
use crate::environment::inventory::{
    Class, INDEX_METHODS, Inventory, Part, ROWS_PER_BLOCK, has_expression,
};
use crate::environment::stored_sql::map_sequences;
use crate::identifiers::{qualified, quote};
use crate::system::table::{Row, row};

pub(in crate::system) fn stored_bytes(table: &TableDef, environment: &Environment) -> u64 {
    let table = environment.snapshot.table_by_id(table.id);
    table.map_or(0, |table| table.totals().bytes)
}

/// `None` unless the user may read the table: unlike PostgreSQL's estimate, the count is exact.
fn row_count(table: &TableDef, environment: &Environment) -> Option<u64> {
    let totals = environment.snapshot.table_by_id(table.id)?.totals();
    environment.rights().may_read(table).then(|| totals.live_rows())
}

pub(super) fn classes(inventory: &Inventory, environment: &Arc<Environment>) -> Vec<Row> {
    let row = |(oid, class): (&u32, &Class)| {
        let mut row = row! {
            oid: oid,
            relname: class.name().name,
            relnamespace: inventory.schema_oid(&class.name().schema),
            relowner: inventory.role_oid(class.owner()),
            relnatts: inventory.columns(class, environment).len(),
            relacl: access_list(&class.object(), class.owner(), environment),
            relpersistence: if is_temporary_schema(&class.name().schema) { 't' } else { 'p' },
        };
        row.extend(match class {
            Class::Table(table) => {
                let rows = row_count(table, environment);
                row! {
                    relkind: 'r',
                    relam: TABLE_METHOD,
                    reltuples: rows.map_or("-1".into(), |rows| rows.to_string()),
                    relpages: rows.unwrap_or(0).div_ceil(ROWS_PER_BLOCK),
                    relchecks: table.checks.len(),
                    relhasindex: table.all_indexes().next().is_some(),
                    relrowsecurity: table.row_security.is_enabled,
                    relforcerowsecurity: table.row_security.is_forced,
                }
            }
            Class::Index(.., index) => {
                let method = INDEX_METHODS.iter().find(|(name, _)| *name == index.method);
                row! { relkind: 'i', relam: method.map(|own| own.1), relreplident: 'n' }
            }
            Class::Sequence(_) => row! { relkind: 'S', relreplident: 'n' },
            Class::System(table) if table.name.schema == "pg_catalog" => row! { relkind: 'r' },
            Class::View(view) if view.materialized => row! { relkind: 'm', relhasrules: true },
            Class::View(view) => {
                let options = view.security_invoker.then(|| vec!["security_invoker=true"]);
                row! { relkind: 'v', relreplident: 'n', relhasrules: true, reloptions: options }
            }
            Class::System(_) => row! { relkind: 'v', relreplident: 'n' },
        });
        row
    };
    inventory.classes.iter().map(row).collect()
}

pub(super) fn attributes(inventory: &Inventory, environment: &Arc<Environment>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (oid, class) in &inventory.classes {
        for (index, column) in inventory.columns(class, environment).iter().enumerate() {
            let stored = match class {
                Class::Table(table) => table.columns.get(index),
                _ => None,
            };
            let is_generated = stored.is_some_and(|stored| stored.generated.is_some());
            rows.push(row! {
                attrelid: oid,
                attname: column.name,
                attnum: index + 1,
                atttypid: column.ty.oid(),
                atttypmod: stored.and_then(|own| own.precision).map_or(column.ty.modifier(), i32::from),
                attlen: column.ty.length(),
                attndims: u32::from(column.ty.element().is_some()),
                attcollation: collation(column.ty),
                attnotnull: stored.is_some_and(|stored| stored.not_null),
                atthasdef: stored.is_some_and(has_expression),
                attidentity: match stored.and_then(|stored| stored.identity) {
                    Some(Identity::Always) => "a",
                    Some(Identity::ByDefault) => "d",
                    None => "",
                },
                attgenerated: if is_generated { "s" } else { "" },
            });
        }
    }
    rows
}

fn tables(inventory: &Inventory) -> impl Iterator<Item = (u32, &TableDef)> {
    inventory.classes.iter().filter_map(|(oid, class)| match class {
        Class::Table(table) => Some((*oid, &**table)),
        _ => None,
    })
}

pub(super) fn defaults(inventory: &Inventory, environment: &Environment) -> Result<Vec<Row>> {
    let shortest = |parts: &[String]| {
        let sequence = environment.find_relation(parts)?.map(|own| own.name().clone());
        let by_name = environment.find_relation(&parts[parts.len().saturating_sub(1)..])?;
        Ok(match sequence {
            Some(name) if by_name.is_some_and(|own| *own.name() == name) => quote(&name.name),
            Some(name) => qualified(&name),
            None => parts.join("."),
        })
    };
    let mut rows = Vec::new();
    for (oid, of, table, part) in inventory.table_parts() {
        let Part::Default(at) = *part else { continue };
        let column = &table.columns[at];
        let default =
            column.default.as_ref().map(|sql| map_sequences(sql, shortest)).transpose()?;
        rows.push(row! { oid: oid, adrelid: of, adnum: at + 1, adbin: column.generated.clone().or(default) });
    }
    Ok(rows)
}

pub(super) fn sequences(inventory: &Inventory) -> Vec<Row> {
    let row = |(oid, class): (&u32, &Class)| {
        let Class::Sequence(sequence) = class else { return None };
        Some(row! {
            seqrelid: oid,
            seqtypid: PgType::from(&sequence.value_type).oid(),
            seqstart: sequence.start,
            seqincrement: sequence.increment,
            seqmax: sequence.max,
            seqmin: sequence.min,
            seqcache: sequence.cache,
            seqcycle: sequence.cycles,
        })
    };
    inventory.classes.iter().filter_map(row).collect()
}

pub(super) fn statistics(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let rows = tables(inventory).map(|(oid, table)| {
        let rows = row_count(table, environment).unwrap_or(0);
        row! { relid: oid, schemaname: table.name.schema, relname: table.name.name, n_live_tup: rows }
    });
    rows.collect()
}

pub(super) fn descriptions(inventory: &Inventory, environment: &Arc<Environment>) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut describe =
        |oid: u32, catalog: u32, on: &ObjectName, number: usize, column: Option<&str>| {
            if let Some(text) = environment.comment(on, column) {
                rows.push(
                    row! { objoid: oid, classoid: catalog, objsubid: number, description: text },
                );
            }
        };
    for (&oid, schema) in &inventory.schemas {
        describe(oid, PG_NAMESPACE, &ObjectName::Schema(schema.name.clone()), 0, None);
    }
    for (&oid, function) in &inventory.functions {
        describe(oid, PG_PROC, &ObjectName::Function(function.name.clone()), 0, None);
    }
    for (&oid, class) in &inventory.classes {
        let object = class.object();
        describe(oid, PG_CLASS, &object, 0, None);
        for (index, column) in inventory.columns(class, environment).iter().enumerate() {
            describe(oid, PG_CLASS, &object, index + 1, Some(&column.name));
        }
    }
    rows
}
