//! The tables of the `skein` schema.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use skein_catalog::{Bound, ColumnType, Segment, Table, TableDef};

use crate::environment::Environment;
use crate::system::table::{Row, row};

/// The tables that the user may read, in order of name.
fn readable(environment: &Environment) -> impl Iterator<Item = (String, &Table)> {
    let rights = environment.rights();
    let tables = environment.snapshot.tables();
    let readable = tables.filter(|table| rights.may_read(&table.def));
    let named = readable.map(|table| match table.def.name.schema.as_str() {
        "public" => (table.def.name.name.clone(), &**table),
        _ => (table.def.name.to_string(), &**table),
    });
    named.sorted_by(|a, b| a.0.cmp(&b.0))
}

pub(super) fn partitions(environment: &Environment) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, table) in readable(environment) {
        for (day, segments) in &table.segments().chunk_by(|segment| segment.day) {
            let segments = segments.collect_vec();
            rows.push(row! {
                table_name: name,
                day: day,
                segments: segments.len(),
                rows: segments.iter().map(|segment| segment.rows).sum::<u64>(),
                bytes: segments.iter().map(|segment| segment.bytes).sum::<u64>(),
            });
        }
    }
    rows
}

pub(super) fn segments(environment: &Environment) -> Vec<Row> {
    let of_table = |(name, table): (String, &Table)| {
        let row = |segment: &Segment| {
            let (min_ts, max_ts) = time_range(&table.def, segment).unzip();
            row! {
                table_name: name,
                day: segment.day,
                path: segment.path.to_string(),
                rows: segment.rows,
                bytes: segment.bytes,
                min_ts: min_ts,
                max_ts: max_ts,
            }
        };
        table.segments().map(|segment| row(segment)).collect_vec()
    };
    readable(environment).flat_map(of_table).collect()
}

fn time_range(table: &TableDef, segment: &Segment) -> Option<(DateTime<Utc>, DateTime<Utc>)> {
    let column = &table.columns[table.position(table.partition_by?)?];
    let (Bound::Integer(min), Bound::Integer(max)) = segment.range(column.id)? else {
        return None;
    };
    let unit = if column.column_type == ColumnType::Date { 86_400_000_000 } else { 1 };
    let instant = |value: &i64| DateTime::from_timestamp_micros(value.checked_mul(unit)?);
    instant(min).zip(instant(max))
}

pub(super) fn loads(environment: &Environment) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, table) in readable(environment) {
        for load in table.loads().sorted_by_key(|load| load.loaded_at) {
            let (source, loaded_at) = (&load.source, load.loaded_at);
            rows.push(
                row! { table_name: name, source: source, loaded_at: loaded_at, rows: load.rows },
            );
        }
    }
    rows
}

pub(super) fn cache(environment: &Arc<Environment>) -> Vec<Row> {
    let usage = environment.cache_usage().into_iter();
    usage
        .map(|u| row! { kind: u.kind, entries: u.entries, bytes: u.bytes, hits: u.hits, misses: u.misses })
        .collect()
}
