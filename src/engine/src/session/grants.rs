//! `GRANT` and `REVOKE` of privileges, which an object's owner may give and take.

use itertools::iproduct;
use skein_base::error::{Result, bail, error};
use skein_catalog::Privilege::{self, Create, Delete, Insert, Select, Truncate, Update, Usage};
use skein_catalog::{Change, Definition, Grant, ObjectName};
use skein_planner::parser::Securables;

use super::{Outcome, Session};
use crate::environment::builtin::BUILTINS;
use crate::environment::{DATABASE, EVERYONE, Environment, SUPERUSER, privilege_named};

impl Session {
    pub(super) async fn change_privileges(
        &mut self,
        grant: bool,
        privileges: &[String],
        on: &Securables,
        roles: &[String],
    ) -> Result<Outcome> {
        let tag = if grant { "GRANT" } else { "REVOKE" };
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
            Securables::Schemas(_) => parse_privileges(privileges, &[Usage, Create])?,
            _ => parse_privileges(privileges, &[Select, Insert, Update, Delete, Truncate])?,
        };
        let objects = objects(&environment, on)?;
        for object in &objects {
            let owner = environment.snapshot.definition(object).and_then(Definition::owner);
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

/// The privileges in `names`, which must be `applicable` to the object. No names means `ALL`.
fn parse_privileges(names: &[String], applicable: &[Privilege]) -> Result<Vec<Privilege>> {
    if names.is_empty() {
        return Ok(applicable.to_vec());
    }
    let privilege = |name: &String| {
        let found = privilege_named(name).filter(|found| applicable.contains(found));
        found.ok_or_else(|| {
            error!(InvalidGrantOperation, "invalid privilege {name} for this object")
        })
    };
    names.iter().map(privilege).collect()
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
        Securables::Databases(_) => {}
        Securables::Relations(names) => {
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
        Securables::RelationsIn(schemas) => {
            schemas.iter().try_for_each(|schema| environment.require_schema(schema))?;
            let stored =
                environment.snapshot.definitions().map(|(_, definition)| definition.name());
            let builtin = BUILTINS.views.keys().cloned().map(ObjectName::Relation);
            objects.extend(stored.chain(builtin).filter(
                |object| matches!(object, ObjectName::Relation(name) if schemas.contains(&name.schema)),
            ));
        }
    }
    Ok(objects)
}
