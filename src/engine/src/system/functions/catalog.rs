//! The functions that give the comments, sizes and types of objects.

use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::PgType::{self, Bool, Int4, Int8, Name, Oid, Regclass, Text};
use skein_catalog::ObjectName;

use super::{Function, FunctionCall, NAME_OR_OID, always_null, function, text_result};
use crate::environment::inventory::Class;
use crate::system::tables::stored_bytes;

pub(super) const FUNCTIONS: &[Function] = &[
    function("col_description", &[Oid, Int4], Text, column_description),
    function("format_type", &[Oid, Int4], Text, format_type).non_strict(),
    function("obj_description", &[Oid, Name], Text, description).optional(1),
    function("pg_database_size", &[NAME_OR_OID], Int8, database_size),
    function("pg_encoding_to_char", &[Int4], Name, |call| {
        text_result(if call.oid(0) == 6 { "UTF8" } else { "" })
    }),
    function("pg_get_userbyid", &[Oid], Name, user_name),
    function("pg_indexes_size", &[Regclass], Int8, |_| text_result(0)),
    function("pg_relation_is_publishable", &[Regclass], Bool, |_| text_result(false)),
    function("pg_relation_size", &[Regclass, Text], Int8, relation_size).optional(1),
    function("pg_size_pretty", &[PgType::Numeric(None)], Text, pretty_size),
    function("pg_stat_get_numscans", &[Oid], Int8, always_null),
    function("pg_table_size", &[Regclass], Int8, relation_size),
    function("pg_tablespace_location", &[Oid], Text, |_| text_result("")),
    function("pg_total_relation_size", &[Regclass], Int8, relation_size),
    function("shobj_description", &[Oid, Name], Text, description),
];

fn format_type(call: &FunctionCall) -> Result<Option<String>> {
    let modifier = call.text(1).parse().unwrap_or(-1);
    text_result(call.optional(0).map(|_| match PgType::from_oid(call.oid(0)) {
        Some(PgType::Bpchar(_)) if call.text(1) == "-1" => "bpchar".into(),
        Some(ty @ (PgType::Time | PgType::Timestamp | PgType::Timestamptz | PgType::Interval))
            if modifier >= 0 =>
        {
            let name = ty.to_string();
            let (word, zone) = name.split_at(name.find(' ').unwrap_or(name.len()));
            format!("{word}({modifier}){zone}")
        }
        Some(ty) => ty.with_modifier(modifier).to_string(),
        None if call.oid(0) == 0 => "-".into(),
        None => "???".into(),
    }))
}

fn user_name(call: &FunctionCall) -> Result<Option<String>> {
    match call.inventory.roles.get(&call.oid(0)) {
        Some(role) => text_result(&role.name),
        None => text_result(format!("unknown (OID={})", call.oid(0))),
    }
}

fn description(call: &FunctionCall) -> Result<Option<String>> {
    let is_in_catalog = |object: &ObjectName| {
        let catalog = match object {
            ObjectName::Role(_) => "pg_authid",
            ObjectName::Schema(_) => "pg_namespace",
            ObjectName::Relation(_) => "pg_class",
            ObjectName::Function(_) => "pg_proc",
            ObjectName::Defaults(_) => "pg_default_acl",
        };
        call.optional(1).is_none_or(|asked| asked == catalog)
    };
    let object = call.inventory.object(call.oid(0)).filter(is_in_catalog);
    text_result(object.and_then(|object| call.environment.comment(&object, None)))
}

fn column_description(call: &FunctionCall) -> Result<Option<String>> {
    let Some(class) = call.inventory.classes.get(&call.oid(0)) else { return Ok(None) };
    let Some(position) = (call.oid(1) as usize).checked_sub(1) else {
        return text_result(call.environment.comment(&class.object(), None));
    };
    let column = match class {
        Class::Table(table) => table.columns.get(position).map(|column| column.name.clone()),
        Class::View(view) if !view.columns.is_empty() => view.columns.get(position).cloned(),
        _ => call.inventory.columns(class, call.environment).get(position).map(|c| c.name.clone()),
    };
    text_result(column.and_then(|column| call.environment.comment(&class.object(), Some(&column))))
}

fn relation_size(call: &FunctionCall) -> Result<Option<String>> {
    text_result(call.inventory.classes.get(&call.oid(0)).map(|class| match class {
        Class::Table(table) => stored_bytes(table, call.environment),
        _ => 0,
    }))
}

fn database_size(call: &FunctionCall) -> Result<Option<String>> {
    let tables = call.environment.snapshot.tables();
    text_result(tables.map(|table| stored_bytes(&table.def, call.environment)).sum::<u64>())
}

/// `pg_size_pretty`: moves to the next unit at 10,240 of the last, rounding halves away from zero.
fn pretty_size(call: &FunctionCall) -> Result<Option<String>> {
    let bytes: f64 = call.text(0).parse().unwrap_or_default();
    if bytes.abs() < 10_240.0 {
        return text_result(format!("{} bytes", call.text(0)));
    }
    let sizes = ["kB", "MB", "GB", "TB", "PB"]
        .into_iter()
        .zip(1..)
        .map(|(unit, power)| ((bytes / 1024_f64.powi(power)).round(), unit));
    text_result(
        sizes
            .find_or_last(|(size, _)| size.abs() < 10_240.0)
            .map(|(size, unit)| format!("{size} {unit}")),
    )
}
