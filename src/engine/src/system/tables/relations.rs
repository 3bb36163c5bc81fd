//! The catalog of tables and views, their columns, keys and comments.

use std::sync::Arc;

use itertools::Itertools;
use skein_catalog::{ColumnId, ObjectName, OnConflict, TableDef};

use super::access::access_list;
use super::routines::collation;
use super::server::{KEY_METHOD, TABLE_METHOD};
use crate::environment::Environment;
use crate::environment::inventory::{
    CONSTRAINT_OFFSET, Class, INDEX_OFFSET, Inventory, key_indices,
};
use crate::identifiers::quote;
use crate::system::table::{Row, row};

const PAGE_BYTES: u64 = 8192;

/// The oids of the catalogs that a comment's object may be in.
const PG_CLASS: u32 = 1259;
const PG_PROC: u32 = 1255;
const PG_NAMESPACE: u32 = 2615;

pub(in crate::system) fn stored_bytes(table: &TableDef, environment: &Environment) -> u64 {
    let table = environment.snapshot.table_by_id(table.id);
    table.into_iter().flat_map(|table| table.segments()).map(|segment| segment.bytes).sum()
}

/// `None` unless the user may read the table: unlike PostgreSQL's estimate, the count is exact.
fn row_count(table: &TableDef, environment: &Environment) -> Option<u64> {
    let segments = environment.snapshot.table_by_id(table.id)?.segments();
    environment.rights().may_read(table).then(|| segments.map(|segment| segment.live_rows()).sum())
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
        };
        row.extend(match class {
            Class::Table(table) => {
                let (rows, bytes) =
                    (row_count(table, environment), stored_bytes(table, environment));
                row! {
                    relkind: 'r',
                    relam: TABLE_METHOD,
                    reltuples: rows.map_or("-1".into(), |rows| rows.to_string()),
                    relpages: bytes.div_ceil(PAGE_BYTES).min(i32::MAX as u64),
                    relchecks: table.checks.len(),
                    relhasindex: !table.primary_key.is_empty(),
                    reloptions: Some(options(table)).filter(|options| !options.is_empty()),
                }
            }
            Class::Index(..) => row! { relkind: 'i', relam: KEY_METHOD, relreplident: 'n' },
            Class::System(table) if table.name.schema == "pg_catalog" => row! { relkind: 'r' },
            Class::View(view) if view.materialized => row! { relkind: 'm' },
            Class::View(_) | Class::System(_) => row! { relkind: 'v', relreplident: 'n' },
        });
        row
    };
    inventory.classes.iter().map(row).collect()
}

/// `pg_class.reloptions`: the table's layout options, which `\d+` shows.
fn options(table: &TableDef) -> Vec<String> {
    let listed = |option: &str, columns: &[ColumnId]| {
        let indices = columns.iter().filter_map(|&id| table.position(id));
        let names = indices.map(|index| quote(&table.columns[index].name)).join(", ");
        (!names.is_empty()).then(|| format!("{option}={names}"))
    };
    let options = [
        listed("partition_by", table.partition_by.as_slice()),
        listed("cluster_by", &table.cluster_by),
        listed("order_by", &table.order_by),
        (table.on_conflict == OnConflict::Replace).then(|| "on_conflict=replace".into()),
        table.retention.map(|period| format!("retention={period}")),
    ];
    options.into_iter().flatten().collect()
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
                atttypmod: column.ty.modifier(),
                attlen: column.ty.length(),
                attndims: u32::from(column.ty.element().is_some()),
                attcollation: collation(column.ty),
                attnotnull: stored.is_some_and(|stored| stored.not_null),
                atthasdef: is_generated || stored.is_some_and(|stored| stored.default.is_some()),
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

pub(super) fn defaults(inventory: &Inventory) -> Vec<Row> {
    let mut rows = Vec::new();
    for (oid, table) in tables(inventory) {
        for (index, column) in table.columns.iter().enumerate() {
            if let Some(sql) = column.generated.as_ref().or(column.default.as_ref()) {
                rows.push(row! { oid: rows.len() + 1, adrelid: oid, adnum: index + 1, adbin: sql });
            }
        }
    }
    rows
}

pub(super) fn indexes(inventory: &Inventory) -> Vec<Row> {
    let row = |(oid, _, table): (u32, _, &TableDef)| {
        let zeros = table.primary_key.iter().map(|_| 0).join(" ");
        row! {
            indexrelid: oid + INDEX_OFFSET,
            indrelid: oid,
            indnatts: table.primary_key.len(),
            indnkeyatts: table.primary_key.len(),
            indkey: key_indices(table).map(|index| index + 1).join(" "),
            indcollation: zeros,
            indclass: zeros,
            indoption: zeros,
        }
    };
    inventory.keyed_tables().map(row).collect()
}

pub(super) fn constraints(inventory: &Inventory) -> Vec<Row> {
    let rows = inventory.keyed_tables().map(|(oid, name, table)| {
        row! {
            oid: oid + CONSTRAINT_OFFSET,
            conname: name.name,
            connamespace: inventory.schema_oid(&name.schema),
            conrelid: oid,
            conindid: oid + INDEX_OFFSET,
            conkey: key_indices(table).map(|index| index + 1).collect_vec(),
        }
    });
    let checks = inventory.checks().map(|(oid, relation, table, check)| {
        row! {
            oid: oid,
            conname: check.name,
            connamespace: inventory.schema_oid(&table.name.schema),
            contype: "c",
            conrelid: relation,
            conbin: check.sql,
        }
    });
    rows.chain(checks).collect()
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
