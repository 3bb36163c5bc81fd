//! `GRANT` and `REVOKE` of privileges, which an object's owner may give and take.

use itertools::{Itertools, iproduct};
use skein_base::error::{Result, bail, error};
use skein_catalog::{Change, Defaults, DefaultsKind, Definition, Grant, ObjectName, Privilege};
use skein_planner::parser::{ObjectKind, Securables};

use super::{Outcome, Session};
use crate::environment::builtin::BUILTINS;
use crate::environment::{
    DATABASE, EVERYONE, Environment, Relation, SUPERUSER, privilege_named, privileges_on,
};

impl Session {
    pub(super) async fn change_privileges(
        &mut self,
        grant: bool,
        privileges: &[String],
        on: &Securables,
        roles: &[String],
    ) -> Result<Outcome> {
        let tag = match on {
            Securables::Future { .. } => "ALTER DEFAULT PRIVILEGES",
            _ if grant => "GRANT",
            _ => "REVOKE",
        };
        let environment = self.environment_for_write(tag).await?;
        let roles: Vec<_> = roles.iter().map(|role| environment.role_name(role)).collect();
        for role in roles.iter().filter(|role| **role != EVERYONE) {
            environment.require_role(role)?;
        }
        let privileges = match on {
            Securables::Databases(names) => {
                check_connect(grant, privileges, names)?;
                Vec::new()
            }
            Securables::Functions(names) => {
                check_execute(&environment, grant, privileges, names)?;
                Vec::new()
            }
            Securables::Schemas(_) => parse_privileges(privileges, DefaultsKind::Schemas)?,
            Securables::Sequences(_) => parse_privileges(privileges, DefaultsKind::Sequences)?,
            Securables::Relations(names)
                if names.iter().all(|name| {
                    matches!(environment.relation(name), Ok(Relation::Sequence(_)))
                }) =>
            {
                parse_privileges(privileges, DefaultsKind::Sequences)?
            }
            Securables::Relations(_) => parse_privileges(privileges, DefaultsKind::Tables)?,
            Securables::AllIn(kind, _) | Securables::Future { kind, .. } => {
                parse_privileges(privileges, *kind)?
            }
        };
        let objects = objects(&environment, on)?;
        for object in &objects {
            let owner = match object {
                ObjectName::Defaults(defaults) => Some(&*defaults.creator),
                _ => environment.snapshot.definition(object).and_then(Definition::owner),
            };
            environment.rights().require_owner(object, owner.unwrap_or(SUPERUSER))?;
        }
        // A grant must not pass to a later object or role of the same name.
        let grantees: Vec<_> = roles.iter().map(|role| ObjectName::Role((*role).into())).collect();
        let stored =
            objects.iter().chain(&grantees).filter_map(|o| environment.snapshot.definition(o));
        let mut changes: Vec<_> = stored.cloned().map(Change::Require).collect();
        for (on, role, privilege) in iproduct!(objects, roles, privileges) {
            let right = Grant { role: role.to_owned(), privilege };
            changes.push(match grant {
                true => Change::Grant { on, grant: right },
                false => Change::Revoke { on, grant: right },
            });
        }
        self.stage(changes).await?;
        Ok(Outcome::done(tag))
    }
}

/// The privileges in `names`, which must apply to this kind of object. No names means `ALL`.
fn parse_privileges(names: &[String], kind: DefaultsKind) -> Result<Vec<Privilege>> {
    let applicable = privileges_on(kind);
    if names.is_empty() {
        return Ok(applicable.to_vec());
    }
    let privilege = |name: &String| {
        let found = privilege_named(name).filter(|found| applicable.contains(found));
        found.ok_or_else(|| {
            error!(InvalidGrantOperation, "invalid privilege {name} for this object")
        })
    };
    // There are no foreign keys and no triggers, so these two would allow nothing.
    let is_void = |name: &&String| {
        kind == DefaultsKind::Tables && ["references", "trigger"].contains(&&***name)
    };
    names.iter().filter(|name| !is_void(name)).map(privilege).collect()
}

/// A function runs with its caller's rights, so every role may call it.
fn check_execute(
    environment: &Environment,
    grant: bool,
    privileges: &[String],
    names: &[Vec<String>],
) -> Result<()> {
    for name in names {
        environment.find_function(name)?.ok_or_else(|| ObjectKind::Function.missing(name))?;
    }
    if !grant || privileges.iter().any(|privilege| privilege != "execute") {
        bail!(
            FeatureNotSupported,
            "only GRANT EXECUTE applies to a function: every role may call it"
        );
    }
    Ok(())
}

/// Every role that can log in may connect, so the database accepts only `GRANT CONNECT`, a no-op.
fn check_connect(grant: bool, privileges: &[String], databases: &[String]) -> Result<()> {
    if let Some(other) = databases.iter().find(|name| *name != DATABASE) {
        bail!(InvalidCatalogName, "database \"{other}\" does not exist");
    }
    if !grant || privileges != ["connect"] {
        bail!(
            FeatureNotSupported,
            "only GRANT CONNECT applies to the database; NOLOGIN keeps a role out"
        );
    }
    Ok(())
}

fn objects(environment: &Environment, on: &Securables) -> Result<Vec<ObjectName>> {
    let mut objects = Vec::new();
    match on {
        Securables::Databases(_) | Securables::Functions(_) => {}
        Securables::Future { kind, creators, schemas } => {
            schemas.iter().try_for_each(|schema| environment.require_schema(schema))?;
            if *kind == DefaultsKind::Schemas && !schemas.is_empty() {
                bail!(
                    InvalidGrantOperation,
                    "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS"
                );
            }
            let creators = creators
                .iter()
                .map(|role| environment.role_name(role))
                .pad_using(1, |_| environment.user());
            let schemas = schemas.iter().cloned().map(Some).pad_using(1, |_| None);
            for (creator, schema) in iproduct!(creators, schemas) {
                environment.require_role(creator)?;
                objects.push(ObjectName::Defaults(Box::new(Defaults {
                    creator: creator.into(),
                    schema,
                    kind: *kind,
                })));
            }
        }
        Securables::Relations(names) | Securables::Sequences(names) => {
            for name in names {
                objects.push(environment.relation(name)?.object());
            }
        }
        Securables::Schemas(schemas) => {
            for schema in schemas {
                environment.require_schema(schema)?;
                objects.push(ObjectName::Schema(schema.clone()));
            }
        }
        Securables::AllIn(kind, schemas) => {
            schemas.iter().try_for_each(|schema| environment.require_schema(schema))?;
            let stored = environment.snapshot.definitions().map(|(_, own)| own.clone());
            let all = stored.chain(BUILTINS.views.values().cloned().map(Definition::View));
            let is_meant = |own: &Definition| {
                matches!(own, Definition::Sequence(_)) == (*kind == DefaultsKind::Sequences)
            };
            objects.extend(all.filter(is_meant).map(|own| own.name()).filter(
                |object| matches!(object, ObjectName::Relation(name) if schemas.contains(&name.schema)),
            ));
        }
    }
    Ok(objects)
}
