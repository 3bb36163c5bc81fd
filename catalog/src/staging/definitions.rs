//! Stages the changes that create, alter and drop objects, with their grants and comments.

use std::collections::BTreeSet;

use super::{Checked, Staging};
use crate::action::Action;
use crate::{Conflict, Defaults, DefaultsKind, Definition, Grant, ObjectName};

impl Staging<'_> {
    /// The object's oid, if the object is still so defined.
    pub(super) fn require(&self, definition: &Definition) -> Checked<u32> {
        let name = definition.name();
        let unchanged = self.view.definition(&name) == Some(definition);
        Ok(self.view.oid(&name).filter(|_| unchanged).ok_or(Conflict::Altered(name))?)
    }

    pub(super) fn require_dependents(&self, of: &ObjectName, checked: &[Definition]) -> Checked {
        let may_read = |name: &ObjectName| name == of || self.view.oid(name).is_none();
        let mut definitions = self.view.definitions().map(|(_, definition)| definition);
        definitions
            .find(|other| other.depends_on().iter().any(may_read) && !checked.contains(other))
            .map_or(Ok(()), |unchecked| Err(Conflict::Altered(unchecked.name()).into()))
    }

    pub(super) fn create(&mut self, oid: u32, definition: Definition) -> Checked {
        self.claim_name(&definition)?;
        self.push_action(Action::Define { oid, definition })
    }

    /// Gives a new object the grants of `ALTER DEFAULT PRIVILEGES`.
    pub(super) fn grant_defaults(&mut self, new: &Definition) -> Checked {
        let kind = match new {
            _ if new.is_temporary() => return Ok(()),
            Definition::Table(_) | Definition::View(_) => DefaultsKind::Tables,
            Definition::Sequence(_) => DefaultsKind::Sequences,
            Definition::Schema(_) => DefaultsKind::Schemas,
            Definition::Role(_) | Definition::Function(_) => return Ok(()),
        };
        for schema in BTreeSet::from([None, new.schema().map(String::from)]) {
            let creator = new.owner().unwrap_or_default().into();
            let defaults = ObjectName::Defaults(Box::new(Defaults { creator, schema, kind }));
            for grant in self.view.grants.get(&defaults).cloned().unwrap_or_default() {
                self.push_action(Action::Grant { on: new.name(), grant })?;
            }
        }
        Ok(())
    }

    pub(super) fn alter(&mut self, old: &Definition, new: Definition) -> Checked {
        let oid = self.require(old)?;
        let (old_name, new_name) = (old.name(), new.name());
        if new_name != old_name {
            let before = self.view.clone();
            for (oid, other) in
                before.definitions().filter(|(_, o)| o.depends_on().contains(&old_name))
            {
                let definition = other.following(&old_name, &new_name);
                self.push_action(Action::Define { oid, definition })?;
            }
            self.check_unused(&old_name)?;
            self.claim_name(&new)?;
            self.move_annotations(&old_name, Some(&new_name))?;
        }
        self.push_action(Action::Define { oid, definition: new })
    }

    pub(super) fn drop(&mut self, name: ObjectName) -> Checked {
        let oid = self.view.oid(&name).ok_or_else(|| Conflict::Missing(name.clone()))?;
        self.check_unused(&name)?;
        self.undo.extend(self.view.undo_of_drop(oid));
        self.move_annotations(&name, None)?;
        if let ObjectName::Role(_) | ObjectName::Schema(_) = name {
            let before = self.view.clone();
            for (on, grant) in before.all_grants().filter(|(on, grant)| mentions(on, grant, &name))
            {
                self.push_action(Action::Revoke { on: on.clone(), grant: grant.clone() })?;
            }
        }
        self.push_action(Action::Undefine { oid })
    }

    fn claim_name(&mut self, definition: &Definition) -> Checked {
        let name = definition.name();
        if self.view.oid(&name).is_some() {
            return Err(Conflict::Exists(name).into());
        }
        if let Some(schema) = definition.schema().filter(|name| self.view.schema(name).is_none()) {
            return Err(Conflict::Missing(ObjectName::Schema(schema.into())).into());
        }
        // A grant that raced with the dropping of an earlier object must not pass to this one.
        self.move_annotations(&name, None)
    }

    fn check_unused(&self, name: &ObjectName) -> Checked {
        let uses = |other: &Definition| match (name, other) {
            (ObjectName::Role(role), Definition::Role(other)) => other.member_of.contains(role),
            (ObjectName::Role(role), Definition::Table(table)) => {
                let mut policies = table.row_security.policies.iter();
                table.owner == *role || policies.any(|policy| policy.roles.contains(role))
            }
            (ObjectName::Role(role), _) => other.owner() == Some(role),
            (ObjectName::Schema(schema), _) => other.schema() == Some(schema),
            _ => other.depends_on().contains(name),
        };
        match self.view.definitions().find(|(_, other)| uses(other)) {
            Some((_, other)) => Err(Conflict::InUse(Box::new((name.clone(), other.name()))).into()),
            None => Ok(()),
        }
    }

    /// Takes the grants and comments off one name, and puts them on another if there is one.
    fn move_annotations(&mut self, from: &ObjectName, to: Option<&ObjectName>) -> Checked {
        for grant in self.view.grants.get(from).cloned().unwrap_or_default() {
            self.push_action(Action::Revoke { on: from.clone(), grant: grant.clone() })?;
            if let Some(to) = to {
                self.push_action(Action::Grant { on: to.clone(), grant })?;
            }
        }
        for (column, text) in self.view.comments.get(from).cloned().unwrap_or_default() {
            self.push_action(Action::Comment {
                on: from.clone(),
                column: column.clone(),
                text: None,
            })?;
            if let Some(to) = to {
                self.push_action(Action::Comment { on: to.clone(), column, text: Some(text) })?;
            }
        }
        Ok(())
    }
}

/// Whether a grant goes with a role or a schema that is dropped.
fn mentions(on: &ObjectName, grant: &Grant, dropped: &ObjectName) -> bool {
    match (dropped, on) {
        (ObjectName::Role(role), ObjectName::Defaults(own)) if own.creator == *role => true,
        (ObjectName::Role(role), _) => grant.role == *role,
        (ObjectName::Schema(schema), ObjectName::Defaults(own)) => {
            own.schema.as_ref() == Some(schema)
        }
        _ => false,
    }
}
