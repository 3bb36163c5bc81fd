//! Who may do what.
//!
//! A superuser may do anything and an owner anything to what it owns. Anyone else needs a grant: to
//! the role itself, to a role that it belongs to, or to `public`.

use skein_base::error::{Result, bail};
use skein_catalog::{DefaultsKind, ObjectName, Privilege, Snapshot, TableDef, is_temporary_schema};

use super::builtin;

/// The grantee that stands for every role.
pub(crate) const EVERYONE: &str = "public";

const READ_ALL: &str = "pg_read_all_data";
const WRITE_ALL: &str = "pg_write_all_data";

/// Roles that exist in every store without being stored, under PostgreSQL's oids.
pub(crate) const PREDEFINED_ROLES: [(&str, u32); 2] = [(READ_ALL, 6181), (WRITE_ALL, 6182)];

/// Each privilege with its name and its letter in an access list.
pub(crate) const PRIVILEGES: [(Privilege, &str, char); 8] = [
    (Privilege::Insert, "insert", 'a'),
    (Privilege::Select, "select", 'r'),
    (Privilege::Update, "update", 'w'),
    (Privilege::Delete, "delete", 'd'),
    (Privilege::Truncate, "truncate", 'D'),
    (Privilege::Execute, "execute", 'X'),
    (Privilege::Usage, "usage", 'U'),
    (Privilege::Create, "create", 'C'),
];

pub(crate) fn privilege_named(name: &str) -> Option<Privilege> {
    PRIVILEGES.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)).map(|found| found.0)
}

/// What `ALL` means for a kind of object.
pub(crate) fn privileges_on(kind: DefaultsKind) -> &'static [Privilege] {
    use Privilege::{Create, Delete, Insert, Select, Truncate, Update, Usage};
    match kind {
        DefaultsKind::Tables => &[Select, Insert, Update, Delete, Truncate],
        DefaultsKind::Sequences => &[Select, Update, Usage],
        DefaultsKind::Schemas => &[Usage, Create],
    }
}

/// The privileges of one role in one snapshot.
pub(crate) struct Rights<'a> {
    snapshot: &'a Snapshot,
    /// The role, and every role that it is a member of, directly or not.
    roles: Vec<&'a str>,
    pub superuser: bool,
    bypasses_policies: bool,
}

impl<'a> Rights<'a> {
    pub(crate) fn of(role: &'a str, snapshot: &'a Snapshot) -> Self {
        let mut roles = vec![role];
        let mut next = 0;
        while let Some(member) = roles.get(next) {
            for group in snapshot.role(member).iter().flat_map(|member| &member.member_of) {
                if !roles.contains(&group.as_str()) {
                    roles.push(group);
                }
            }
            next += 1;
        }
        let (superuser, bypasses_policies) = snapshot
            .role(role)
            .map(|role| (role.superuser, role.bypasses_policies))
            .unwrap_or_default();
        Self { snapshot, roles, superuser, bypasses_policies }
    }

    pub(crate) fn belongs_to(&self, role: &str) -> bool {
        self.roles.contains(&role)
    }

    /// Whether this role has all the rights of `role`, as a member or as a superuser.
    pub(crate) fn acts_as(&self, role: &str) -> bool {
        self.superuser || self.belongs_to(role)
    }

    pub(crate) fn has(&self, privilege: Privilege, on: &ObjectName, owner: &str) -> bool {
        let granted = || {
            let mut grants = self.snapshot.grants(on).filter(|grant| grant.privilege == privilege);
            grants.any(|grant| grant.role == EVERYONE || self.belongs_to(&grant.role))
        };
        let predefined = || match privilege {
            Privilege::Select => self.belongs_to(READ_ALL),
            Privilege::Insert | Privilege::Update | Privilege::Delete => self.belongs_to(WRITE_ALL),
            Privilege::Usage if let ObjectName::Schema(_) = on => {
                self.belongs_to(READ_ALL) || self.belongs_to(WRITE_ALL)
            }
            _ => false,
        };
        self.acts_as(owner) || predefined() || granted()
    }

    /// Whether the table's policies decide which of its rows the role reaches.
    pub(crate) fn is_restricted(&self, table: &TableDef) -> bool {
        // Under `REPEATABLE READ`, as with grants, the latest policies hold.
        let latest = self.snapshot.table_by_id(table.id).map_or(table, |latest| &latest.def);
        let security = &latest.row_security;
        security.is_enabled
            && !(self.superuser || self.bypasses_policies)
            && (security.is_forced || !self.belongs_to(&latest.owner))
    }

    /// Whether the role could query all of the table itself.
    pub(crate) fn may_read(&self, table: &TableDef) -> bool {
        self.has(Privilege::Select, &ObjectName::Relation(table.name.clone()), &table.owner)
            && self.has_on_schema(Privilege::Usage, &table.name.schema)
            && !self.is_restricted(table)
    }

    /// Whether the role has `privilege` on a schema. Everyone may use the built-in schemas, and
    /// nobody may create in them. The only temporary schema that a name can reach is one's own.
    pub(crate) fn has_on_schema(&self, privilege: Privilege, schema: &str) -> bool {
        if builtin::has_schema(schema) {
            return privilege == Privilege::Usage;
        } else if is_temporary_schema(schema) {
            return true;
        }
        let owner = self.snapshot.schema(schema).map_or("", |schema| &schema.owner);
        self.has(privilege, &ObjectName::Schema(schema.into()), owner)
    }

    pub(crate) fn require_on_schema(&self, privilege: Privilege, schema: &str) -> Result<()> {
        match self.has_on_schema(privilege, schema) {
            true => Ok(()),
            false if builtin::has_schema(schema) => bail!(
                InsufficientPrivilege,
                "permission denied for schema {schema}, which ships with skein and cannot be changed"
            ),
            false => bail!(InsufficientPrivilege, "permission denied for schema {schema}"),
        }
    }

    pub(crate) fn require_owner(&self, of: &ObjectName, owner: &str) -> Result<()> {
        if !self.acts_as(owner) {
            bail!(InsufficientPrivilege, "must be owner of {of}");
        }
        Ok(())
    }

    pub(crate) fn require_superuser(&self, action: &str) -> Result<()> {
        if !self.superuser {
            bail!(InsufficientPrivilege, "must be superuser to {action}");
        }
        Ok(())
    }
}
