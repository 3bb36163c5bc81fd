//! `has_table_privilege` and related functions. Each takes an optional role as its first argument,
//! which defaults to the current user.

use skein_base::error::{Result, bail, error};
use skein_base::types::PgType::{self, Array, Bool, Char, Oid, Regclass, Text};
use skein_catalog::{DefaultsKind, Privilege};

use super::{Function, FunctionCall, NAME_OR_OID, function, text_result};
use crate::environment::inventory::Class;
use crate::environment::{EVERYONE, Rights, builtin, privilege_named, privileges_on};
use crate::system::tables::acl_item;

/// An optional role, an object and a list of privileges.
const PARAMETERS: &[PgType] = &[NAME_OR_OID; 3];

pub(super) const FUNCTIONS: &[Function] = &[
    function("acldefault", &[Char, Oid], Array(&Text), default_access_list),
    function("has_sequence_privilege", PARAMETERS, Bool, |call| on_table(call, 2)).optional(1),
    function("row_security_active", &[Regclass], Bool, |call| {
        let table = call.inventory.table(call.oid(0));
        text_result(table.is_some_and(|table| call.environment.rights().is_restricted(table)))
    }),
    function("has_any_column_privilege", PARAMETERS, Bool, |call| on_table(call, 2)).optional(1),
    function("has_column_privilege", &[NAME_OR_OID; 4], Bool, |call| on_table(call, 3)).optional(1),
    function("has_database_privilege", PARAMETERS, Bool, on_database).optional(1),
    function("has_function_privilege", PARAMETERS, Bool, |_| text_result(true)).optional(1),
    function("has_schema_privilege", PARAMETERS, Bool, on_schema).optional(1),
    function("has_table_privilege", PARAMETERS, Bool, |call| on_table(call, 2)).optional(1),
    function("pg_has_role", PARAMETERS, Bool, has_role).optional(1),
];

/// The role that argument `index` names. Unlike other names in text, it is not folded or unquoted.
fn role<'a>(call: &'a FunctionCall, index: usize) -> Result<&'a str> {
    let (text, roles) = (call.text(index), &call.inventory.roles);
    let oid = match call.types[index] {
        Text if text == EVERYONE => return Ok(EVERYONE),
        Text => call.inventory.role_oid(text),
        _ => call.oid(index),
    };
    let role = roles.get(&oid).map(|role| role.name.as_str());
    role.ok_or_else(|| error!(UndefinedObject, "role \"{text}\" does not exist"))
}

/// The rights of the role asked about, and the index of the first of the `rest` other arguments.
fn subject_rights<'a>(call: &'a FunctionCall, rest: usize) -> Result<(Rights<'a>, usize)> {
    let index = call.args.len() - rest;
    let role = if index == 0 { call.environment.user() } else { role(call, 0)? };
    Ok((Rights::of(role, &call.environment.auth_snapshot), index))
}

/// The privilege names in the last argument, in lower case.
fn requested_privileges<'a>(call: &'a FunctionCall) -> impl Iterator<Item = String> + 'a {
    call.text(call.args.len() - 1).split(',').map(|word| word.trim().to_ascii_lowercase())
}

/// Whether any requested privilege is held. Only the owner holds those that skein never grants.
fn any_held(
    call: &FunctionCall,
    is_owner: bool,
    holds: impl Fn(Privilege) -> bool,
) -> Result<Option<String>> {
    let mut held = false;
    for word in requested_privileges(call) {
        held |= match privilege_named(&word) {
            Some(privilege) => holds(privilege),
            None if matches!(&*word, "references" | "trigger") || word.ends_with("option") => {
                is_owner
            }
            None => bail!(InvalidParameterValue, "unrecognized privilege type: \"{word}\""),
        };
    }
    text_result(held)
}

fn on_table(call: &FunctionCall, rest: usize) -> Result<Option<String>> {
    let (rights, index) = subject_rights(call, rest)?;
    let Some(class) = call.inventory.classes.get(&call.object(index, Regclass)?) else {
        return Ok(None);
    };
    let has = |privilege, class: &Class| rights.has(privilege, &class.object(), class.owner());
    let is_readable_without_grant = || match class {
        Class::System(_) => true,
        Class::View(view) if builtin::has_schema(&view.name.schema) => {
            let tables = &call.inventory.describe_view(view, call.environment).tables;
            tables.iter().all(|table| has(Privilege::Select, &Class::Table(table.clone())))
        }
        _ => false,
    };
    any_held(call, rights.acts_as(class.owner()), |privilege| {
        has(privilege, class) || (privilege == Privilege::Select && is_readable_without_grant())
    })
}

fn on_schema(call: &FunctionCall) -> Result<Option<String>> {
    let (rights, index) = subject_rights(call, 2)?;
    let oid = if call.types[index] == Text {
        call.environment.require_schema(call.text(index))?;
        call.inventory.schema_oid(call.text(index))
    } else {
        call.oid(index)
    };
    let Some(schema) = call.inventory.schemas.get(&oid) else { return Ok(None) };
    any_held(call, rights.acts_as(&schema.owner), |privilege| {
        rights.has_on_schema(privilege, &schema.name)
    })
}

fn on_database(call: &FunctionCall) -> Result<Option<String>> {
    let (rights, _) = subject_rights(call, 2)?;
    text_result(requested_privileges(call).any(|word| {
        matches!(&*word, "connect" | "temp" | "temporary") || (word == "create" && rights.superuser)
    }))
}

fn has_role(call: &FunctionCall) -> Result<Option<String>> {
    let (rights, index) = subject_rights(call, 2)?;
    text_result(rights.acts_as(role(call, index)?))
}

/// The access list of an object on which nothing has been granted.
fn default_access_list(call: &FunctionCall) -> Result<Option<String>> {
    let owner = role(call, 1)?;
    let (held, is_public) = match call.text(0) {
        "r" => (privileges_on(DefaultsKind::Tables), false),
        "s" => (privileges_on(DefaultsKind::Sequences), false),
        "n" => (privileges_on(DefaultsKind::Schemas), false),
        "f" => (&[Privilege::Execute][..], true),
        _ => (&[Privilege::Usage][..], true),
    };
    let roles = is_public.then_some(EVERYONE).into_iter().chain([owner]);
    text_result(Vec::from_iter(roles.map(|role| acl_item(role, held, owner))))
}
