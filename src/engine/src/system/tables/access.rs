//! The catalog of roles, schemas and who may use what. It never shows a password verifier.

use std::collections::BTreeMap;

use itertools::Itertools;
use skein_base::error::Result;
use skein_catalog::{DefaultsKind, Definition, ObjectName, Privilege, RoleDef};

use crate::environment::inventory::{Class, Inventory, Part};
use crate::environment::namespace::SearchScope;
use crate::environment::stored_sql::StoredSql;
use crate::environment::{DATABASE, EVERYONE, Environment, PRIVILEGES, SUPERUSER, privileges_on};
use crate::identifiers::quote;
use crate::system::table::{Row, row};

const PG_AUTHID: u32 = 1260;
/// Above the oids of all else.
const FIRST_DEFAULTS_OID: u32 = 1 << 31;

pub(super) fn roles(inventory: &Inventory) -> Vec<Row> {
    let rows = inventory.roles.iter().map(|(oid, role)| {
        row! {
            oid: oid,
            rolname: role.name,
            rolsuper: role.superuser,
            rolcanlogin: role.login,
            rolbypassrls: role.superuser || role.bypasses_policies,
            rolconfig: role_settings(role),
        }
    });
    rows.collect()
}

fn role_settings(role: &RoleDef) -> Option<Vec<String>> {
    let settings = role.settings.iter().map(|(name, value)| format!("{name}={value}"));
    (!role.settings.is_empty()).then(|| settings.collect())
}

pub(super) fn settings(inventory: &Inventory) -> Vec<Row> {
    let roles = inventory.roles.iter();
    roles
        .filter_map(|(oid, role)| Some(row! { setrole: oid, setconfig: role_settings(role)? }))
        .collect()
}

pub(super) fn members(inventory: &Inventory) -> Vec<Row> {
    let grantor = inventory.role_oid(SUPERUSER);
    let rows = inventory.roles.iter().flat_map(|(oid, role)| {
        let groups = role.member_of.iter().map(|group| inventory.role_oid(group));
        groups.map(move |group| row! { roleid: group, member: oid, grantor: grantor })
    });
    rows.collect()
}

pub(super) fn role_descriptions(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let rows = inventory.roles.iter().filter_map(|(oid, role)| {
        let text = environment.comment(&ObjectName::Role(role.name.clone()), None)?;
        Some(row! { objoid: oid, classoid: PG_AUTHID, description: text })
    });
    rows.collect()
}

pub(super) fn schemas(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let rows = inventory.schemas.iter().map(|(oid, schema)| {
        let object = ObjectName::Schema(schema.name.clone());
        row! {
            oid: oid,
            nspname: schema.name,
            nspowner: inventory.role_oid(&schema.owner),
            nspacl: access_list(&object, &schema.owner, environment),
        }
    });
    rows.collect()
}

/// Each role's privileges on an object, the owner's included.
fn privileges_by_role<'a>(
    on: &ObjectName,
    owner: &'a str,
    environment: &'a Environment,
) -> BTreeMap<&'a str, Vec<Privilege>> {
    let mut privileges_by_role = BTreeMap::<_, Vec<_>>::new();
    for grant in environment.snapshot.grants(on) {
        privileges_by_role.entry(grant.role.as_str()).or_default().push(grant.privilege);
    }
    let kind = match (on, environment.snapshot.definition(on)) {
        // What is set for one schema only adds to the rest.
        (ObjectName::Defaults(own), _) if own.schema.is_some() => return privileges_by_role,
        (ObjectName::Defaults(own), _) => own.kind,
        (ObjectName::Schema(_), _) => DefaultsKind::Schemas,
        (_, Some(Definition::Sequence(_))) => DefaultsKind::Sequences,
        _ => DefaultsKind::Tables,
    };
    privileges_by_role.insert(owner, privileges_on(kind).to_vec());
    privileges_by_role
}

/// An object's ACL in PostgreSQL's notation, such as `grafana=r/skein`. `None` until a first grant.
pub(super) fn access_list(
    on: &ObjectName,
    owner: &str,
    environment: &Environment,
) -> Option<Vec<String>> {
    environment.snapshot.grants(on).next()?;
    let entries = privileges_by_role(on, owner, environment).into_iter();
    Some(entries.map(|(role, held)| acl_item(role, &held, owner)).collect())
}

pub(in crate::system) fn acl_item(role: &str, held: &[Privilege], grantor: &str) -> String {
    let letters = PRIVILEGES.iter().filter(|(p, ..)| held.contains(p)).map(|(.., letter)| letter);
    let role = if role == EVERYONE { String::new() } else { quote(role) };
    format!("{role}={}/{}", letters.collect::<String>(), quote(grantor))
}

pub(super) fn default_privileges(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let objects = environment.snapshot.all_grants().map(|(on, _)| on).dedup();
    let row = |(on, oid): (&ObjectName, u32)| {
        let ObjectName::Defaults(defaults) = on else { return None };
        Some(row! {
            oid: oid,
            defaclrole: inventory.role_oid(&defaults.creator),
            defaclnamespace: defaults.schema.as_ref().map_or(0, |schema| inventory.schema_oid(schema)),
            defaclobjtype: match defaults.kind {
                DefaultsKind::Tables => 'r',
                DefaultsKind::Sequences => 'S',
                DefaultsKind::Schemas => 'n',
            },
            defaclacl: access_list(on, &defaults.creator, environment),
        })
    };
    objects.zip(FIRST_DEFAULTS_OID..).filter_map(row).collect()
}

pub(super) fn policies(inventory: &Inventory, environment: &Environment) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (oid, of, table, part) in inventory.table_parts() {
        let Part::Policy(name) = part else { continue };
        for policy in table.row_security.policies.iter().filter(|own| own.name == *name) {
            let current = |sql| {
                StoredSql::expression(sql, SearchScope::of_policy(policy))?
                    .with_current_names(environment)
            };
            let command = PRIVILEGES.iter().find(|(own, ..)| Some(*own) == policy.command);
            rows.push(row! {
                oid: oid,
                polname: name,
                polrelid: of,
                polcmd: command.map_or('*', |(.., letter)| *letter),
                polpermissive: policy.is_permissive,
                polroles: policy.roles.iter().map(|role| inventory.role_oid(role)).collect_vec(),
                polqual: policy.using.as_deref().map(current).transpose()?,
                polwithcheck: policy.check.as_deref().map(current).transpose()?,
            });
        }
    }
    Ok(rows)
}

pub(super) fn table_privileges(inventory: &Inventory, environment: &Environment) -> Vec<Row> {
    let rights = environment.rights();
    let yes_or_no = |yes| if yes { "YES" } else { "NO" };
    let mut rows = Vec::new();
    for class in
        inventory.classes.values().filter(|c| matches!(c, Class::Table(_) | Class::View(_)))
    {
        let (name, owner) = (class.name(), class.owner());
        for (role, held) in privileges_by_role(&class.object(), owner, environment) {
            let concerns_user = role == EVERYONE || rights.acts_as(role) || rights.acts_as(owner);
            let shown = PRIVILEGES.iter().filter(|(p, ..)| concerns_user && held.contains(p));
            rows.extend(shown.map(|(privilege, word, _)| {
                row! {
                    grantor: owner,
                    grantee: if role == EVERYONE { "PUBLIC" } else { role },
                    table_catalog: DATABASE,
                    table_schema: name.schema,
                    table_name: name.name,
                    privilege_type: word.to_uppercase(),
                    is_grantable: yes_or_no(role == owner),
                    with_hierarchy: yes_or_no(*privilege == Privilege::Select),
                }
            }));
        }
    }
    rows
}
