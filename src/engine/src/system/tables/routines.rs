//! The catalog of types and functions.

use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::PgType;
use skein_catalog::FunctionDef;
use skein_planner::parser::Returns;

use super::server::SQL_LANGUAGE;
use crate::environment::inventory::Inventory;
use crate::environment::stored_sql::current_body;
use crate::environment::{Environment, SUPERUSER, function_definition};
use crate::system::table::{Row, row};

const DEFAULT_COLLATION: u32 = 100;
const FIRST_CODEC_OID: u32 = 7000;

/// The names of the functions with which PostgreSQL reads and writes a type. Drivers tell arrays
/// from other types by them.
fn codec_names(ty: PgType) -> [String; 4] {
    use PgType::*;
    let stem = match ty {
        Array(_) => "array_".into(),
        Date | Time | Timestamp | Timestamptz | Interval | Numeric(_) | Json | Jsonb | Uuid
        | Inet | Cidr | Record | Void => format!("{}_", ty.name()),
        _ => ty.name(),
    };
    ["in", "out", "recv", "send"].map(|direction| format!("{stem}{direction}"))
}

/// Every type input and output function, with its oid.
pub(in crate::system) fn codecs() -> impl Iterator<Item = (u32, String)> {
    (FIRST_CODEC_OID..).zip(PgType::all().flat_map(codec_names).unique())
}

pub(super) fn collation(ty: PgType) -> u32 {
    let element = ty.element().unwrap_or(ty);
    if element.is_string() && element != PgType::Char { DEFAULT_COLLATION } else { 0 }
}

fn category(ty: PgType) -> char {
    use PgType::*;
    match ty {
        Bool => 'B',
        Char => 'Z',
        Date | Time | Timestamp | Timestamptz => 'D',
        Interval => 'T',
        Inet | Cidr => 'I',
        Record | Void | Trigger => 'P',
        Unknown => 'X',
        _ if ty.element().is_some() => 'A',
        _ if ty.is_string() => 'S',
        _ if ty.is_number() || ty.is_object_name() || ty == Oid => 'N',
        _ => 'U',
    }
}

pub(super) fn types(inventory: &Inventory) -> Vec<Row> {
    use PgType::{Bool, Float8, Interval, Oid, Text, Timestamptz};
    let codecs = codecs().collect_vec();
    let codec = |name: String| codecs.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid);
    let rows = PgType::all().sorted_by_key(|ty| ty.oid()).map(|ty| {
        let [input, output, receive, send] = codec_names(ty).map(codec);
        row! {
            oid: ty.oid(),
            typname: ty.name(),
            typowner: inventory.role_oid(SUPERUSER),
            typlen: ty.length(),
            typbyval: (1..=8).contains(&ty.length()),
            typtype: if matches!(category(ty), 'P' | 'X') { 'p' } else { 'b' },
            typcategory: category(ty),
            typispreferred: matches!(ty, Bool | Float8 | Interval | Oid | Text | Timestamptz),
            typelem: ty.element().map_or(0, PgType::oid),
            typarray: ty.array().map_or(0, PgType::oid),
            typinput: input,
            typoutput: output,
            typreceive: receive,
            typsend: send,
            typcollation: collation(ty),
        }
    });
    rows.collect()
}

pub(super) fn functions(inventory: &Inventory, environment: &Environment) -> Result<Vec<Row>> {
    let owner = inventory.role_oid(SUPERUSER);
    let codecs = codecs().map(|(oid, name)| {
        Ok(row! { oid: oid, proname: name, proowner: owner, prosrc: name, prorettype: PgType::Void.oid() })
    });
    let sql_functions = inventory
        .functions
        .iter()
        .map(|(&oid, function)| sql_function_row(oid, function, inventory, environment));
    codecs.chain(sql_functions).collect()
}

fn sql_function_row(
    oid: u32,
    function: &FunctionDef,
    inventory: &Inventory,
    environment: &Environment,
) -> Result<Row> {
    let definition = function_definition(function)?;
    let parameters = &definition.parameters;
    let (result, columns) = match &definition.returns {
        Returns::Scalar(ty) => (*ty, &[][..]),
        Returns::Table(columns) => (PgType::Record, &columns[..]),
    };
    let inputs = parameters.iter().map(|p| (p.name.as_deref().unwrap_or(""), p.ty.oid(), 'i'));
    let outputs = columns.iter().map(|column| (column.name.as_str(), column.ty.oid(), 't'));
    let (names, types, modes): (Vec<_>, Vec<_>, Vec<_>) = inputs.chain(outputs).multiunzip();
    let is_table = !columns.is_empty();
    Ok(row! {
        oid: oid,
        proname: function.name.name,
        pronamespace: inventory.schema_oid(&function.name.schema),
        proowner: inventory.role_oid(&function.owner),
        prolang: SQL_LANGUAGE,
        proisstrict: definition.strict,
        proretset: is_table,
        prorettype: result.oid(),
        pronargs: parameters.len(),
        pronargdefaults: parameters.iter().filter(|p| p.default.is_some()).count(),
        proargtypes: parameters.iter().map(|p| p.ty.oid()).join(" "),
        proallargtypes: is_table.then_some(&types),
        proargmodes: is_table.then_some(&modes),
        proargnames: names.iter().any(|name| !name.is_empty()).then_some(&names),
        prosrc: current_body(function, environment)?,
        procost: 100,
        prorows: if is_table { 1000 } else { 0 },
    })
}
