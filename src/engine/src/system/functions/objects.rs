//! Conversions between object names and oids: the `reg*` types, and the `pg_*_is_visible`
//! functions.

use skein_base::error::{Result, SqlState, bail, error};
use skein_base::types::PgType::{
    self, Bool, Oid, Regclass, Regnamespace, Regproc, Regrole, Regtype, Text,
};
use skein_catalog::{Name, ObjectName};
use skein_planner::parser;

use super::{Function, FunctionCall, function, text_result};
use crate::environment::namespace::searched_schemas;
use crate::identifiers::{qualified, quote, split_names};
use crate::system::tables::codecs;

pub(super) const FUNCTIONS: &[Function] = &[
    function("pg_collation_is_visible", &[Oid], Bool, |_| text_result(true)),
    function("pg_function_is_visible", &[Oid], Bool, |call| match codec_name(call.oid(0)) {
        Some(_) => text_result(true),
        None => visibility(call),
    }),
    function("pg_operator_is_visible", &[Oid], Bool, visibility),
    function("pg_statistics_obj_is_visible", &[Oid], Bool, visibility),
    function("pg_table_is_visible", &[Oid], Bool, visibility),
    function("pg_type_is_visible", &[Oid], Bool, |call| {
        text_result(PgType::from_oid(call.oid(0)).map(|_| true))
    }),
    function("to_regclass", &[Text], Regclass, id_or_null),
    function("to_regnamespace", &[Text], Regnamespace, id_or_null),
    function("to_regproc", &[Text], Regproc, id_or_null),
    function("to_regrole", &[Text], Regrole, id_or_null),
    function("to_regtype", &[Text], Regtype, id_or_null),
];

fn codec_name(oid: u32) -> Option<String> {
    codecs().find(|(known, _)| *known == oid).map(|(_, name)| name)
}

fn visibility(call: &FunctionCall) -> Result<Option<String>> {
    let oid = call.oid(0);
    text_result(call.inventory.object(oid).map(|object| is_visible(call, oid, &object)))
}

/// Whether the object's unqualified name resolves to the object.
fn is_visible(call: &FunctionCall, oid: u32, object: &ObjectName) -> bool {
    match object {
        ObjectName::Relation(name) => {
            search(call, None, &name.name, ObjectName::Relation) == Some(oid)
        }
        ObjectName::Function(name) => {
            search(call, None, &name.name, ObjectName::Function) == Some(oid)
        }
        _ => true,
    }
}

fn search(
    call: &FunctionCall,
    schema: Option<&str>,
    name: &str,
    kind: fn(Name) -> ObjectName,
) -> Option<u32> {
    let find = |schema: &str| {
        Some(call.inventory.oid(&kind(call.environment.unaliased(&Name::new(schema, name)))))
            .filter(|&oid| oid != 0)
    };
    match schema {
        Some(schema) => find(schema),
        None => searched_schemas(&call.environment.lookup_path()).find_map(find),
    }
}

/// The oid for the name in the first argument, looked up as the call's `reg*` result type.
pub(super) fn id(call: &FunctionCall) -> Result<Option<String>> {
    text_result(look_up(call, call.text(0), call.returns)?)
}

fn id_or_null(call: &FunctionCall) -> Result<Option<String>> {
    match id(call) {
        Err(error) if error.state != SqlState::InvalidName => Ok(None),
        found => found,
    }
}

/// The oid of the object of kind `ty` that `text` names, or spells in digits.
pub(super) fn look_up(call: &FunctionCall, text: &str, ty: PgType) -> Result<u32> {
    if let Ok(oid) = text.parse() {
        return Ok(oid);
    }
    if text == "-" {
        return Ok(0);
    }
    if ty == Regtype {
        let known = parser::parse_type(text).and_then(|ty| parser::pg_type(&ty));
        return known
            .map(PgType::oid)
            .map_err(|_| error!(UndefinedObject, "type \"{text}\" does not exist"));
    }
    let parts = split_names(text, '.').unwrap_or_default();
    let (schema, name) = match parts.as_slice() {
        [name] => (None, name),
        [.., schema, name] => (Some(schema.as_str()), name),
        [] => bail!(InvalidName, "invalid name syntax"),
    };
    let (shown, exists) = (parts.join("."), |oid| Some(oid).filter(|&oid| oid != 0));
    match ty {
        Regnamespace => exists(call.inventory.schema_oid(&shown))
            .ok_or_else(|| error!(InvalidSchemaName, "schema \"{shown}\" does not exist")),
        Regrole => exists(call.inventory.role_oid(&shown))
            .ok_or_else(|| error!(UndefinedObject, "role \"{shown}\" does not exist")),
        Regproc => search(call, schema, name, ObjectName::Function)
            .or_else(|| codecs().find(|(_, codec)| codec == name).map(|(oid, _)| oid))
            .ok_or_else(|| error!(UndefinedFunction, "function \"{shown}\" does not exist")),
        _ => search(call, schema, name, ObjectName::Relation)
            .ok_or_else(|| error!(UndefinedTable, "relation \"{shown}\" does not exist")),
    }
}

/// The shortest name that means the object, or its oid if there is none.
pub(super) fn name(call: &FunctionCall) -> Result<Option<String>> {
    let oid = call.oid(0);
    let name = match (call.types[0], call.inventory.object(oid)) {
        _ if oid == 0 => Some("-".into()),
        (Regtype, _) => PgType::from_oid(oid).map(|ty| ty.to_string()),
        (Regnamespace, Some(ObjectName::Schema(name)))
        | (Regrole, Some(ObjectName::Role(name))) => Some(quote(&name)),
        (Regclass, Some(ref object @ ObjectName::Relation(ref name)))
        | (Regproc, Some(ref object @ ObjectName::Function(ref name))) => {
            Some(if is_visible(call, oid, object) { quote(&name.name) } else { qualified(name) })
        }
        (Regproc, _) => codec_name(oid),
        _ => None,
    };
    text_result(name.unwrap_or_else(|| oid.to_string()))
}

pub(super) fn shortest_name(call: &FunctionCall, relation: &Name) -> String {
    let object = ObjectName::Relation(relation.clone());
    if is_visible(call, call.inventory.oid(&object), &object) {
        quote(&relation.name)
    } else {
        qualified(relation)
    }
}
