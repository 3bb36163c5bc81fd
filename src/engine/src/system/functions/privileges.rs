//! `has_table_privilege` and its kin. Each may name a role first; otherwise it asks about the user.

use skein_base::error::{Result, bail, error};
use skein_base::types::PgType::{self, Bool, Regclass, Text};
use skein_catalog::Privilege;

use super::{Call, Function, NAME_OR_OID, function, give};
use crate::environment::inventory::Class;
use crate::environment::{EVERYONE, Rights, privilege_named, shipped};

const ASKED: &[PgType] = &[NAME_OR_OID; 3];

pub(super) const FUNCTIONS: &[Function] = &[
    function("has_any_column_privilege", ASKED, Bool, |call| on_table(call, 2)).optional(1),
    function("has_column_privilege", &[NAME_OR_OID; 4], Bool, |call| on_table(call, 3)).optional(1),
    function("has_database_privilege", ASKED, Bool, on_database).optional(1),
    function("has_function_privilege", ASKED, Bool, |_| give(true)).optional(1),
    function("has_schema_privilege", ASKED, Bool, on_schema).optional(1),
    function("has_table_privilege", ASKED, Bool, |call| on_table(call, 2)).optional(1),
    function("pg_has_role", ASKED, Bool, has_role).optional(1),
];

/// The name of the role at `place`. Unlike other names in text, it is taken as it stands.
fn role<'a>(call: &'a Call, place: usize) -> Result<&'a str> {
    let (text, roles) = (call.text(place), &call.inventory.roles);
    let oid = match call.types[place] {
        Text if text == EVERYONE => return Ok(EVERYONE),
        Text => call.inventory.role_oid(text),
        _ => call.oid(place),
    };
    let role = roles.get(&oid).map(|role| role.name.as_str());
    role.ok_or_else(|| error!(UndefinedObject, "role \"{text}\" does not exist"))
}

/// Whose rights are meant, and the place of the first of the `rest` other arguments.
fn asker<'a>(call: &'a Call, rest: usize) -> Result<(Rights<'a>, usize)> {
    let place = call.args.len() - rest;
    let role = if place == 0 { call.environment.user() } else { role(call, 0)? };
    Ok((Rights::of(role, &call.environment.authority), place))
}

/// The words of the last argument.
fn asked<'a>(call: &'a Call) -> impl Iterator<Item = String> + 'a {
    call.text(call.args.len() - 1).split(',').map(|word| word.trim().to_ascii_lowercase())
}

/// Whether any of the privileges asked about is held. Those that skein never grants are the owner's.
fn any_held(
    call: &Call,
    is_owner: bool,
    holds: impl Fn(Privilege) -> bool,
) -> Result<Option<String>> {
    let mut held = false;
    for word in asked(call) {
        held |= match privilege_named(&word) {
            Some(privilege) => holds(privilege),
            None if matches!(&*word, "references" | "trigger") || word.ends_with("option") => {
                is_owner
            }
            None => bail!(InvalidParameterValue, "unrecognized privilege type: \"{word}\""),
        };
    }
    give(held)
}

fn on_table(call: &Call, rest: usize) -> Result<Option<String>> {
    let (rights, place) = asker(call, rest)?;
    let Some(class) = call.inventory.classes.get(&call.object(place, Regclass)?) else {
        return Ok(None);
    };
    let has = |privilege, class: &Class| rights.has(privilege, &class.object(), class.owner());
    let reads_as_itself = || match class {
        Class::System(_) => true,
        Class::View(view) if shipped::has_schema(&view.name.schema) => {
            let tables = &call.inventory.shape(view, call.environment).tables;
            tables.iter().all(|table| has(Privilege::Select, &Class::Table(table.clone())))
        }
        _ => false,
    };
    any_held(call, rights.acts_as(class.owner()), |privilege| {
        has(privilege, class) || (privilege == Privilege::Select && reads_as_itself())
    })
}

fn on_schema(call: &Call) -> Result<Option<String>> {
    let (rights, place) = asker(call, 2)?;
    let oid = if call.types[place] == Text {
        call.environment.require_schema(call.text(place))?;
        call.inventory.schema_oid(call.text(place))
    } else {
        call.oid(place)
    };
    let Some(schema) = call.inventory.schemas.get(&oid) else { return Ok(None) };
    any_held(call, rights.acts_as(&schema.owner), |privilege| {
        rights.has_on_schema(privilege, &schema.name)
    })
}

fn on_database(call: &Call) -> Result<Option<String>> {
    let (rights, _) = asker(call, 2)?;
    give(asked(call).any(|word| word == "connect" || (word == "create" && rights.superuser)))
}

fn has_role(call: &Call) -> Result<Option<String>> {
    let (rights, place) = asker(call, 2)?;
    give(rights.acts_as(role(call, place)?))
}
