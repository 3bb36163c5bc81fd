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
use crate::settings::{self, Scope, Settings};

impl Session {
    /// Rights go by name. So a session may use a name only while it means the role that logged in,
    /// or one that this role could take on now.
    pub(super) fn check_roles(&self, authority: &Snapshot) -> Result<()> {
        let settings = self.settings();
        let (login, user) = (settings.session_user.as_str(), settings.user());
        if self.role_id.is_some() && self.role_id != authority.oid(&ObjectName::Role(login.into()))
        {
            bail!(InvalidAuthorizationSpecification, "role \"{login}\" was dropped; log in again");
        }
        if user != login && !Rights::of(login, authority).acts_as(user) {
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
        let environment = self.writing(TAG).await?;
        environment.rights().require_superuser("create a role")?;
        if name.starts_with("pg_") || name == "none" || name == EVERYONE || means_user(name) {
            bail!(ReservedName, "role name \"{name}\" is reserved");
        }
        let mut role = RoleDef::new(name);
        let mut changes = apply(&environment, &mut role, options)?;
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
        let environment = self.writing(TAG).await?;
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
        let mut changes = apply(&environment, &mut role, options)?;
        if role.name == SUPERUSER && !(role.superuser && role.login) {
            bail!(
                InsufficientPrivilege,
                "role \"{SUPERUSER}\" must remain a superuser that can log in"
            );
        }
        changes.push(altered(old, role));
        self.stage(changes).await?;
        Ok(Outcome::done(TAG))
    }

    /// A role's grants and memberships go with it. One that owns something cannot be dropped.
    pub(super) async fn drop_roles(
        &mut self,
        names: &[String],
        if_exists: bool,
    ) -> Result<Outcome> {
        const TAG: &str = "DROP ROLE";
        for name in names {
            let environment = self.writing(TAG).await?;
            environment.rights().require_superuser("drop a role")?;
            let role = match stored_role(&environment, name) {
                Err(missing) if if_exists => {
                    self.skip(missing);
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
                members.map(|member| leaving(member.clone(), &role)).collect();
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
            let environment = self.writing(tag).await?;
            environment.rights().require_superuser("change a role's members")?;
            environment.require_role(group)?;
            let old = stored_role(&environment, member)?;
            let changes = if grant {
                let mut role = RoleDef::clone(&old);
                let unchanged = join(&environment, &mut role, group)?;
                unchanged.into_iter().chain([altered(old, role)]).collect()
            } else {
                vec![leaving(old, group)]
            };
            self.stage(changes).await?;
        }
        Ok(Outcome::done(tag))
    }
}

fn means_user(name: &str) -> bool {
    matches!(name, "current_user" | "current_role" | "session_user")
}

/// The role that `name` stands for where a statement takes one.
pub(super) fn role_name<'a>(environment: &'a Environment, name: &'a str) -> &'a str {
    match name {
        "session_user" => environment.settings.session_user.as_str(),
        _ if means_user(name) => environment.user(),
        _ => name,
    }
}

fn stored_role(environment: &Environment, name: &str) -> Result<Arc<RoleDef>> {
    let role = environment.snapshot.role(role_name(environment, name)).cloned();
    role.ok_or_else(|| error!(UndefinedObject, "role \"{name}\" does not exist"))
}

fn altered(old: Arc<RoleDef>, new: RoleDef) -> Change {
    Change::Alter { old: Definition::Role(old), new: Definition::Role(new.into()) }
}

fn leaving(member: Arc<RoleDef>, group: &str) -> Change {
    let mut role = RoleDef::clone(&member);
    role.member_of.retain(|other| other != group);
    altered(member, role)
}

/// Makes `role` a member of `group`, and gives the condition that the group is still there at commit.
fn join(environment: &Environment, role: &mut RoleDef, group: &str) -> Result<Option<Change>> {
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

/// Applies options to `role`, and gives the conditions that go with them.
fn apply(
    environment: &Environment,
    role: &mut RoleDef,
    options: &[RoleOption],
) -> Result<Vec<Change>> {
    let mut conditions = Vec::new();
    for option in options {
        match option {
            RoleOption::Login(login) => role.login = *login,
            RoleOption::Superuser(superuser) => role.superuser = *superuser,
            RoleOption::Password(password) => {
                let password = password.as_ref().filter(|password| !password.0.is_empty());
                role.verifier = password.map(verifier).transpose()?;
            }
            RoleOption::Set(assignment) => set(role, assignment)?,
            RoleOption::ResetAll => role.settings.clear(),
            RoleOption::InRoles(groups) => {
                for group in groups {
                    conditions.extend(join(environment, role, group)?);
                }
            }
        }
    }
    Ok(conditions)
}

/// A value is tried out first, since a bad one would keep the role from logging in.
fn set(role: &mut RoleDef, Assignment { setting, values }: &Assignment) -> Result<()> {
    let setting = setting.to_ascii_lowercase();
    if matches!(&*setting, "role" | "session_authorization") || setting.starts_with("transaction_")
    {
        bail!(FeatureNotSupported, "\"{setting}\" cannot be set for a role");
    }
    let value = settings::joined(&setting, values)?;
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

/// psql's `\password` sends a verifier, so that the password never leaves the client.
fn verifier(Password(text): &Password) -> Result<String> {
    let is_md5 = |digest: &str| digest.len() == 32 && digest.bytes().all(|b| b.is_ascii_hexdigit());
    if text.strip_prefix("md5").is_some_and(is_md5) {
        bail!(FeatureNotSupported, "MD5 passwords are not supported");
    }
    Ok(text.parse().unwrap_or_else(|_| Verifier::new(text)).to_string())
}
