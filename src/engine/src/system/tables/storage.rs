//! The tables of the `skein` schema.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{ALL_DAYS, Author, Bound, ColumnType, Commit, Name, Segment, Table, TableDef};

use crate::environment::{Environment, portable};
use crate::system::table::{Row, row};

/// The tables that the user may read, in order of name.
fn readable(environment: &Environment) -> impl Iterator<Item = (String, &Table)> {
    let rights = environment.rights();
    let tables = environment.snapshot.tables();
    let readable = tables
        .filter(|table| rights.may_read(&table.def) && environment.sees(&table.def.name.schema));
    let named = readable.map(|table| (shown(&table.def.name), &**table));
    named.sorted_by(|a, b| a.0.cmp(&b.0))
}

fn shown(name: &Name) -> String {
    if name.schema == "public" { name.name.clone() } else { name.to_string() }
}

/// A role sees its own commits whole, and others' as far as it may read their tables today.
pub(crate) fn commits(environment: &Environment, commits: &[Commit]) -> Vec<Row> {
    let (rights, mut rows) = (environment.rights(), Vec::new());
    let is_readable =
        |id| environment.snapshot.table_by_id(id).is_some_and(|t| rights.may_read(&t.def));
    for Commit { version, time, authors, .. } in commits {
        for Author { role, tables } in authors.iter() {
            let is_own = role.as_ref().map_or(rights.superuser, |role| rights.acts_as(role));
            let tables = tables.iter().filter(|(id, _)| is_own || is_readable(*id));
            let tables = tables.map(|(_, name)| shown(name)).sorted().dedup().collect_vec();
            if is_own || !tables.is_empty() {
                rows.push(row! { version: version, time: time, role: role, tables: tables });
            }
        }
    }
    rows
}

pub(super) fn table_options(environment: &Environment) -> Vec<Row> {
    let tables = environment.snapshot.tables().map(|table| &table.def);
    let tables = tables
        .filter(|table| environment.sees(&table.name.schema))
        .sorted_by_key(|table| &table.name);
    tables
        .map(|table| row! { table_name: shown(&table.name), options: portable::options(table) })
        .collect()
}

pub(super) async fn partitions(environment: &Environment) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, table) in readable(environment).collect_vec() {
        for (day, totals) in table.totals_by_day().await? {
            rows.push(row! {
                table_name: name,
                day: day,
                segments: totals.segments,
                rows: totals.live_rows(),
                bytes: totals.bytes,
            });
        }
    }
    Ok(rows)
}

pub(super) async fn segments(environment: &Environment) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, table) in readable(environment).collect_vec() {
        for segment in table.segments(ALL_DAYS).await? {
            let (min_ts, max_ts) = time_range(&table.def, &segment).unzip();
            rows.push(row! {
                table_name: name,
                day: segment.day,
                path: segment.path().map(ToString::to_string),
                rows: segment.live_rows(),
                bytes: segment.bytes,
                min_ts: min_ts,
                max_ts: max_ts,
                deleted: segment.deleted.rows().iter().collect_vec(),
            });
        }
    }
    Ok(rows)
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
