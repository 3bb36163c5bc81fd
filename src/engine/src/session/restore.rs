//! `RESTORE TABLE`: a table gets the rows and the definition that it had at a moment.
//!
//! The commit lists the old segments again, and copies none. It is history like any other, so it can
//! be undone in turn.

use std::sync::Arc;

use chrono::Utc;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_catalog::{
    Annotations, Change, Definition, ObjectName, Past, Position, Privilege, Retention, RowSecurity,
    SequenceDef, SequenceId, Snapshot, Table, TableDef,
};

use super::{Outcome, Session};
use crate::environment::namespace::undefined_relation;
use crate::environment::stored_sql::with_sequence_renamed;
use crate::environment::{Environment, Relation};
use crate::settings;

impl Session {
    pub(super) async fn restore(&mut self, name: &[String], moment: &str) -> Result<Outcome> {
        const TAG: &str = "RESTORE TABLE";
        let zone = self.environment_for_write(TAG).await?.settings.zone;
        let moment = settings::moment(moment, zone).ok_or_else(|| {
            error!(InvalidParameterValue, "\"{moment}\" is neither a time nor a version")
        })?;
        let (before, latest) = (self.environment().await?, self.engine.catalog().snapshot().await?);
        let version = self.engine.catalog().version_at(&latest, moment).await?;
        let past = self.engine.storage().past(&latest, version).await?;
        let (oid, old) = find(&before, &past.snapshot, name)?;
        if self.check_batch_retry(old.def.id) {
            return Ok(Outcome::done(TAG));
        }

        let today = before.snapshot.table_by_id(old.def.id).map(|table| table.def.clone());
        let (then, sequences) = with_sequences(&before, &past.snapshot, &old.def)?;
        let (def, mut changes) = match (&today, past.dropped.get(&oid)) {
            (Some(today), _) => redefine(&before, today, &then)?,
            (None, Some(dropped)) => recreate(&before, oid, &then, dropped)?,
            (None, None) => {
                bail!(ObjectInUse, "this transaction has dropped the table: roll it back")
            }
        };
        changes.extend(sequences.into_iter().flat_map(|own| own.changes(&before, &def)));
        let own = before.snapshot.sequences_of(def.id);
        let orphans = own.filter(|own| {
            own.owned_by.is_some_and(|(_, id)| {
                def.position(id).is_none()
                    && !then.depends_on.contains(&ObjectName::Relation(own.name.clone()))
            })
        });
        changes.extend(orphans.map(|own| Change::Drop(ObjectName::Relation(own.name.clone()))));
        if today.is_some() {
            let lock = self.lock_table(def.id).await?;
            self.unlock_table(def.id, lock);
            changes.extend(self.transaction().concurrent_insert_guard(def.id, &before.snapshot));
        }
        changes.push(Change::RequireArchives {
            table: def.id,
            archives: before.snapshot.archives_of(def.id).map(|archive| archive.def.id).collect(),
        });
        // The groups that views have kept of it since would count the rows a second time.
        let archives = before.snapshot.archives_of(def.id).map(|archive| {
            let then = past.snapshot.table_by_id(archive.def.id).cloned();
            then.unwrap_or_else(|| Table::new(archive.def.clone()).into())
        });
        changes.extend([old].into_iter().chain(archives).map(|table| contents(&past, table)));
        self.stage(changes).await?;
        if today.is_some_and(|today| today.columns != def.columns) {
            self.check_dependents(&before, &Definition::Table(def), false).await?;
        }
        Ok(Outcome::done(TAG))
    }
}

/// The table of the past, with its oid, that has this name today or else had it then.
fn find(today: &Environment, past: &Snapshot, name: &[String]) -> Result<(u32, Arc<Table>)> {
    let then = Arc::new(past.clone());
    let then = Environment { snapshot: then.clone(), auth_snapshot: then, ..today.clone() };
    let in_past = |relation: &Relation| match relation {
        Relation::Table(table) => past.table_by_id(table.def.id).cloned(),
        _ => None,
    };
    let found = [today.find_relation(name)?, then.find_relation(name)?].into_iter().flatten();
    let found: Vec<_> = found.collect();
    match (found.iter().find_map(in_past), found.first()) {
        (Some(table), _) => {
            let oid = past.oid(&ObjectName::Relation(table.def.name.clone()));
            Ok((oid.ok_or_else(|| undefined_relation(name))?, table))
        }
        (None, Some(Relation::Table(_))) => {
            bail!(UndefinedTable, "table \"{}\" did not exist at that moment", name.join("."))
        }
        (None, Some(_)) => bail!(WrongObjectType, "\"{}\" is not a table", name.join(".")),
        (None, None) => Err(undefined_relation(name)),
    }
}

/// A sequence that a table drew from at the moment.
struct PastSequence {
    oid: u32,
    then: Arc<SequenceDef>,
}

impl PastSequence {
    /// Brings it back if it was dropped, and else gives it back to its column. It never goes back to an
    /// earlier value.
    fn changes(self, today: &Environment, table: &TableDef) -> Option<Change> {
        let Self { oid, then } = self;
        let owned_by = then.owned_by.filter(|(of, _)| *of == table.id);
        match today.snapshot.definition_by_oid(oid) {
            Some(old @ Definition::Sequence(now)) => {
                let is_own =
                    owned_by.is_some() && now.owned_by.is_some_and(|(of, _)| of == table.id);
                let mut new = SequenceDef { owned_by, ..SequenceDef::clone(now) };
                let reached =
                    |position: Position| i128::from(position.value) * i128::from(now.increment);
                if then.id != now.id
                    && reached(then.initial) >= reached(today.snapshot.position(now))
                {
                    // It has been restarted, and would give the restored rows' values again.
                    (new.id, new.initial) = (SequenceId::fresh(), then.initial);
                }
                let new = Definition::Sequence(new.into());
                (is_own && new != *old).then(|| Change::Alter { old: old.clone(), new })
            }
            _ => {
                let sequence = SequenceDef {
                    owned_by,
                    owner: table.owner.clone(),
                    ..SequenceDef::clone(&then)
                };
                Some(Change::Recreate { oid, definition: Definition::Sequence(sequence.into()) })
            }
        }
    }
}

/// The old definition with today's names for its sequences, and those sequences. It depends on no more.
fn with_sequences(
    today: &Environment,
    past: &Snapshot,
    old: &TableDef,
) -> Result<(TableDef, Vec<PastSequence>)> {
    let (mut table, mut sequences) =
        (TableDef { depends_on: Vec::new(), ..old.clone() }, Vec::new());
    for used in &old.depends_on {
        let (Some(oid), Some(Definition::Sequence(then))) = (past.oid(used), past.definition(used))
        else {
            continue;
        };
        let name = match today.snapshot.definition_by_oid(oid) {
            Some(Definition::Sequence(now)) => now.name.clone(),
            _ => today.name_for_create(&[then.name.schema.clone(), then.name.name.clone()])?,
        };
        table = with_sequence_renamed(&table, &then.name, &name)?;
        table.depends_on.push(ObjectName::Relation(name));
        sequences.push(PastSequence { oid, then: then.clone() });
    }
    Ok((table, sequences))
}

/// Policies are rights, and so are not restored.
fn with_policies(table: TableDef, row_security: &RowSecurity) -> Arc<TableDef> {
    let own = ObjectName::Relation(table.name.clone());
    let used = row_security.policies.iter().flat_map(|policy| &policy.depends_on);
    let depends_on = used
        .filter(|used| **used != own)
        .chain(&table.depends_on)
        .cloned()
        .sorted()
        .dedup()
        .collect();
    Arc::new(TableDef { row_security: row_security.clone(), depends_on, ..table })
}

/// The old definition under today's name and owner.
fn redefine(
    environment: &Environment,
    today: &Arc<TableDef>,
    old: &TableDef,
) -> Result<(Arc<TableDef>, Vec<Change>)> {
    let rights = environment.rights();
    rights.require_on_schema(Privilege::Usage, &today.name.schema)?;
    rights.require_owner(&ObjectName::Relation(today.name.clone()), &today.owner)?;
    let def = TableDef {
        name: today.name.clone(),
        owner: today.owner.clone(),
        last_column: today.last_column.max(old.last_column),
        retention: longer(today.retention, old.retention),
        ..old.clone()
    };
    let def = with_policies(def, &today.row_security);
    let (old, new) = (Definition::Table(today.clone()), Definition::Table(def.clone()));
    Ok((def, vec![if old == new { Change::Require(old) } else { Change::Alter { old, new } }]))
}

/// Whichever period was set by mistake, the restored rows should not expire again.
fn longer(a: Option<Retention>, b: Option<Retention>) -> Option<Retention> {
    let today = Utc::now().date_naive();
    [a?, b?].into_iter().min_by_key(|period| period.first_day_kept(today))
}

/// A dropped table, with the owner, grants and comments that it had last.
fn recreate(
    environment: &Environment,
    oid: u32,
    old: &TableDef,
    Annotations { owner, grants, comments, .. }: &Annotations,
) -> Result<(Arc<TableDef>, Vec<Change>)> {
    let on = ObjectName::Relation(old.name.clone());
    environment.rights().require_owner(&on, owner)?;
    environment.name_for_create(&[old.name.schema.clone(), old.name.name.clone()])?;
    if environment.snapshot.oid(&on).is_some() {
        bail!(DuplicateTable, "another {on} has taken the dropped table's name: rename it first");
    }
    let owner = if owner.is_empty() { environment.user() } else { owner };
    let def = with_policies(TableDef { owner: owner.into(), ..old.clone() }, &old.row_security);
    let roles = grants.iter().map(|grant| &*grant.role).chain([owner]);
    let roles = roles.filter_map(|role| environment.snapshot.role(role).cloned());
    let mut changes: Vec<_> = roles.map(Definition::Role).map(Change::Require).collect();
    changes.push(Change::Recreate { oid, definition: Definition::Table(def.clone()) });
    changes
        .extend(grants.iter().map(|grant| Change::Grant { on: on.clone(), grant: grant.clone() }));
    changes.extend(comments.iter().cloned().map(|(column, text)| Change::Comment {
        on: on.clone(),
        column,
        text: Some(text),
    }));
    Ok((def, changes))
}

fn contents(past: &Past, table: Arc<Table>) -> Change {
    let (version, retained) = (past.snapshot.version(), past.retained.clone());
    Change::Restore { version, past: table, retained }
}
