//! Roles and their members. Only a superuser manages them, but anyone may change their own password
//! and settings.

use std::sync::Arc;

use skein_base::codec::Zone;
use skein_base::error::{Result, bail, error};
use skein_catalog::{Change, Definition, ObjectName, RoleDef, Snapshot};
use skein_planner::parser::{Assignment, Password, RoleOption};

use super::{Outcome, Session};
use crate::environment::{EVERYONE, Environment, Rights, SUPERUSER};
use crate::password::Verifier;
use crate::settings::{self, Scope, Settings, WRITE_KEY};

impl Session {
    /// Rights are granted by role name, and a name can be reused. So this checks that the login
    /// name still means the role that logged in, and that this role may still act as the current
    /// user.
    pub(super) fn check_roles(&self, auth_snapshot: &Snapshot) -> Result<()> {
        let settings = self.settings();
        let (login, user) = (settings.session_user.as_str(), settings.user());
        if self.role_id.is_some()
            && self.role_id != auth_snapshot.oid(&ObjectName::Role(login.into()))
        {
            bail!(InvalidAuthorizationSpecification, "role \"{login}\" was dropped; log in again");
        }
        if user != login && !Rights::of(login, auth_snapshot).acts_as(user) {
            bail!(InsufficientPrivilege, "permission denied to use role \"{user}\"; RESET ROLE");
        }
        Ok(())
    }

    pub(super) async fn create_role(
        &mut self,
        name: &str,
        options: &[RoleOption],
    ) -> Result<Outcome> {
        const TAG: &str = "CREATE ROLE";
        let environment = self.environment_for_write(TAG).await?;
        environment.rights().require_superuser("create a role")?;
        if name.starts_with("pg_")
            || name == "none"
            || name == EVERYONE
            || environment.role_name(name) != name
        {
            bail!(ReservedName, "role name \"{name}\" is reserved");
        }
        let mut role = RoleDef::new(name);
        let mut changes = apply_options(&environment, &mut role, options)?;
        changes.push(Change::Create(Definition::Role(role.into())));
        self.stage(changes).await?;
        Ok(Outcome::done(TAG))
    }

    pub(super) async fn alter_role(
        &mut self,
        name: &str,
        options: &[RoleOption],
    ) -> Result<Outcome> {
        const TAG: &str = "ALTER ROLE";
        let environment = self.environment_for_write(TAG).await?;
        let old = stored_role(&environment, name)?;
        let is_personal = |option: &_| {
            matches!(option, RoleOption::Password(_) | RoleOption::Set(_) | RoleOption::ResetAll)
        };
        if !(options.iter().all(is_personal)
            && old.name == environment.settings.session_user.as_str())
        {
            environment.rights().require_superuser("alter a role")?;
        }
        let mut role = RoleDef::clone(&old);
        let mut changes = apply_options(&environment, &mut role, options)?;
        if role.name == SUPERUSER && !(role.superuser && role.login) {
            bail!(
                InsufficientPrivilege,
                "role \"{SUPERUSER}\" must remain a superuser that can log in"
            );
        }
        changes.push(alter_change(old, role));
        self.stage(changes).await?;
        Ok(Outcome::done(TAG))
    }

    /// Drops roles with their grants and memberships. A role that owns an object cannot be dropped.
    pub(super) async fn drop_roles(
        &mut self,
        names: &[String],
        if_exists: bool,
    ) -> Result<Outcome> {
        const TAG: &str = "DROP ROLE";
        for name in names {
            let environment = self.environment_for_write(TAG).await?;
            environment.rights().require_superuser("drop a role")?;
            let role = match stored_role(&environment, name) {
                Err(missing) if if_exists => {
                    self.notify_skipped(missing);
                    continue;
                }
                role => role?.name.clone(),
            };
            if [SUPERUSER, environment.user(), environment.settings.session_user.as_str()]
                .contains(&&*role)
            {
                bail!(ObjectInUse, "role \"{role}\" is in use and cannot be dropped");
            }
            let members = environment.snapshot.definitions().filter_map(|(_, other)| match other {
                Definition::Role(member) if member.member_of.contains(&role) => Some(member),
                _ => None,
            });
            let mut changes: Vec<_> =
                members.map(|member| remove_membership(member.clone(), &role)).collect();
            changes.push(Change::Drop(ObjectName::Role(role)));
            self.stage(changes).await?;
        }
        Ok(Outcome::done(TAG))
    }

    pub(super) async fn change_membership(
        &mut self,
        grant: bool,
        groups: &[String],
        members: &[String],
    ) -> Result<Outcome> {
        let tag = if grant { "GRANT ROLE" } else { "REVOKE ROLE" };
        for (group, member) in
            groups.iter().flat_map(|g| members.iter().map(move |m| (g, m))).collect::<Vec<_>>()
        {
            let environment = self.environment_for_write(tag).await?;
            environment.rights().require_superuser("change a role's members")?;
            environment.require_role(group)?;
            let old = stored_role(&environment, member)?;
            let changes = if grant {
                let mut role = RoleDef::clone(&old);
                let unchanged = add_membership(&environment, &mut role, group)?;
                unchanged.into_iter().chain([alter_change(old, role)]).collect()
            } else {
                vec![remove_membership(old, group)]
            };
            self.stage(changes).await?;
        }
        Ok(Outcome::done(tag))
    }
}

fn stored_role(environment: &Environment, name: &str) -> Result<Arc<RoleDef>> {
    let role = environment.snapshot.role(environment.role_name(name)).cloned();
    role.ok_or_else(|| error!(UndefinedObject, "role \"{name}\" does not exist"))
}

fn alter_change(old: Arc<RoleDef>, new: RoleDef) -> Change {
    Change::Alter { old: Definition::Role(old), new: Definition::Role(new.into()) }
}

fn remove_membership(member: Arc<RoleDef>, group: &str) -> Change {
    let mut role = RoleDef::clone(&member);
    role.member_of.retain(|other| other != group);
    alter_change(member, role)
}

/// Makes `role` a member of `group`. Returns the precondition that the group is unchanged at
/// commit.
fn add_membership(
    environment: &Environment,
    role: &mut RoleDef,
    group: &str,
) -> Result<Option<Change>> {
    environment.require_role(group)?;
    if Rights::of(group, &environment.snapshot).belongs_to(&role.name) {
        bail!(InvalidGrantOperation, "role \"{group}\" is a member of role \"{}\"", role.name);
    }
    if !role.member_of.iter().any(|other| other == group) {
        role.member_of.push(group.to_owned());
    }
    Ok(environment
        .snapshot
        .role(group)
        .map(|group| Change::Require(Definition::Role(group.clone()))))
}

/// Applies options to `role`, and returns the preconditions that the commit must check.
fn apply_options(
    environment: &Environment,
    role: &mut RoleDef,
    options: &[RoleOption],
) -> Result<Vec<Change>> {
    let mut conditions = Vec::new();
    for option in options {
        match option {
            RoleOption::Login(login) => role.login = *login,
            RoleOption::Superuser(superuser) => role.superuser = *superuser,
            RoleOption::BypassPolicies(bypasses) => role.bypasses_policies = *bypasses,
            RoleOption::Password(password) => {
                let password = password.as_ref().filter(|password| !password.0.is_empty());
                role.verifier = password.map(verifier).transpose()?;
            }
            RoleOption::Set(assignment) => {
                set_role_setting(role, assignment)?;
                check_write_key(role, &environment.snapshot)?;
            }
            RoleOption::ResetAll => role.settings.clear(),
            RoleOption::InRoles(groups) => {
                for group in groups {
                    conditions.extend(add_membership(environment, role, group)?);
                }
            }
        }
    }
    Ok(conditions)
}

/// Stores a setting for a role. The value is validated first, since a bad one would block logins.
fn set_role_setting(role: &mut RoleDef, Assignment { setting, values }: &Assignment) -> Result<()> {
    let setting = setting.to_ascii_lowercase();
    if matches!(&*setting, "role" | "session_authorization") || setting.starts_with("transaction_")
    {
        bail!(FeatureNotSupported, "\"{setting}\" cannot be set for a role");
    }
    let value = settings::join_values(&setting, values)?;
    let mut trial = Settings::new(&role.name, Zone::UTC);
    for (name, value) in &role.settings {
        trial.set(name, Some(value), Scope::Session)?;
    }
    trial.set(&setting, value.as_deref(), Scope::Session)?;
    match value {
        Some(value) => role.settings.insert(setting, value),
        None => role.settings.remove(&setting),
    };
    Ok(())
}

/// Keys are public, so a role could otherwise take over another's hits.
fn check_write_key(role: &RoleDef, snapshot: &Snapshot) -> Result<()> {
    let key = role.settings.get(WRITE_KEY).filter(|key| !key.is_empty());
    let has_it = |other: &Definition| matches!(other, Definition::Role(other) if other.name != role.name && other.settings.get(WRITE_KEY) == key);
    if key.is_some() && snapshot.definitions().any(|(_, other)| has_it(other)) {
        bail!(UniqueViolation, "another role has this {WRITE_KEY}");
    }
    Ok(())
}

/// The verifier to store for a password. The text may be a verifier already: psql's `\password`
/// sends one, so that the password never leaves the client.
fn verifier(Password(text): &Password) -> Result<String> {
    let is_md5 = |digest: &str| digest.len() == 32 && digest.bytes().all(|b| b.is_ascii_hexdigit());
    if text.strip_prefix("md5").is_some_and(is_md5) {
        bail!(FeatureNotSupported, "MD5 passwords are not supported");
    }
    Ok(text.parse().unwrap_or_else(|_| Verifier::new(text)).to_string())
}
