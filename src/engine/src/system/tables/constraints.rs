//! The catalog of indexes and constraints.

use itertools::Itertools;
use skein_catalog::{Constraint, Index, IndexKey, TableDef};

use crate::environment::inventory::{Inventory, Part, index_positions};
use crate::system::table::{Row, row};

/// The `attnum` of each of an index's columns. That of an expression is 0.
fn column_numbers(table: &TableDef, index: &Index) -> Vec<usize> {
    index_positions(table, index).into_iter().map(|at| at.map_or(0, |at| at + 1)).collect()
}

/// `indoption`: 1 for `DESC`, and 2 for nulls first.
fn order_flags(IndexKey { options, .. }: &IndexKey) -> u8 {
    let is_descending = options.contains("DESC");
    u8::from(is_descending) + 2 * u8::from(is_descending != options.contains("NULLS"))
}

pub(super) fn indexes(inventory: &Inventory) -> Vec<Row> {
    let row = |(oid, of, ..): (u32, u32, _, _)| {
        let (table, index) = inventory.index(oid)?;
        let (numbers, zeros) =
            (column_numbers(table, index), index.keys.iter().map(|_| 0).join(" "));
        let expressions = Index { predicate: None, ..index.clone() }.expressions().join(", ");
        Some(row! {
            indexrelid: oid,
            indrelid: of,
            indnatts: numbers.len(),
            indnkeyatts: index.keys.len(),
            indisunique: index.is_unique,
            indnullsnotdistinct: index.nulls_are_equal,
            indisprimary: index.constraint == Some(Constraint::PrimaryKey),
            indkey: numbers.iter().join(" "),
            indcollation: zeros,
            indclass: zeros,
            indoption: index.keys.iter().map(order_flags).join(" "),
            indexprs: Some(expressions).filter(|sql| !sql.is_empty()),
            indpred: index.predicate,
        })
    };
    inventory.table_parts().filter_map(row).collect()
}

pub(super) fn constraints(inventory: &Inventory) -> Vec<Row> {
    let row = |(oid, of, table, part): (u32, u32, &TableDef, &Part)| {
        let mut row = match part {
            Part::Key(index_oid) => {
                let (_, index) = inventory.index(*index_oid)?;
                row! {
                    conname: index.name,
                    contype: if index.constraint == Some(Constraint::PrimaryKey) { 'p' } else { 'u' },
                    conindid: index_oid,
                    conkey: column_numbers(table, index),
                }
            }
            Part::Check(name) => {
                let check = table.checks.iter().find(|check| check.name == *name)?;
                row! { conname: name, contype: 'c', conbin: check.sql, connoinherit: false }
            }
            _ => return None,
        };
        row.extend(
            row! { oid: oid, conrelid: of, connamespace: inventory.schema_oid(&table.name.schema) },
        );
        Some(row)
    };
    inventory.table_parts().filter_map(row).collect()
}
