//! Keeps the meaning of the views, functions and policies that read a relation whose columns change.
//!
//! They are stored as text. Where a column is renamed, that text gives it its old name as an alias.
//! A new column that it would pick up gets an alias that it does not use. Whatever still plans differently afterwards makes the change fail.

use std::sync::Arc;

use skein_base::error::{Result, bail};
use skein_catalog::{Change, Definition, ObjectName};

use super::Session;
use super::drop::Removal;
use crate::environment::Environment;
use crate::environment::namespace::SearchScope;
use crate::environment::stored_sql::{StoredSql, function_body, function_with_body};
use crate::resolve::PlanFingerprint;

#[derive(Clone, Copy)]
pub(super) enum ColumnChange<'a> {
    /// The old names of the columns up to the one that is renamed.
    Renamed(&'a [String]),
    /// Names for all columns, the last of which is new, and the dependents that it would disturb.
    Added(&'a [String], &'a [ObjectName]),
    /// The position that the column had.
    Dropped(usize),
}

impl Session {
    /// Edits the column aliases in what names `relation`.
    pub(super) async fn keep_dependents(
        &mut self,
        before: &Environment,
        relation: &ObjectName,
        change: ColumnChange<'_>,
    ) -> Result<()> {
        let edit = |aliases: &mut Vec<String>| match change {
            ColumnChange::Renamed(names) | ColumnChange::Added(names, _) => {
                aliases.extend(names.iter().skip(aliases.len()).cloned())
            }
            ColumnChange::Dropped(at) if at < aliases.len() => drop(aliases.remove(at)),
            ColumnChange::Dropped(_) => {}
        };
        let edited = |sql: StoredSql| sql.with_aliases(before, relation, &edit);
        let mut changes = Vec::new();
        for (_, old) in
            before.snapshot.definitions().filter(|(_, own)| own.depends_on().contains(relation))
        {
            if matches!(change, ColumnChange::Added(_, disturbed) if !disturbed.contains(&old.name()))
            {
                continue;
            }
            let mut new = old.clone();
            match &mut new {
                Definition::View(view) => {
                    Arc::make_mut(view).sql =
                        edited(StoredSql::query(&view.sql, SearchScope::of_view(view))?)?;
                }
                Definition::Function(function) => {
                    let was = function_body(function)?;
                    let is = edited(StoredSql::query(&was, SearchScope::of_function(function))?)?;
                    if is != was {
                        Arc::make_mut(function).sql = function_with_body(function, &is)?;
                    }
                }
                Definition::Table(table) => {
                    for policy in &mut Arc::make_mut(table).row_security.policies {
                        let was = policy.clone();
                        for sql in policy.using.iter_mut().chain(&mut policy.check) {
                            *sql =
                                edited(StoredSql::expression(sql, SearchScope::of_policy(&was))?)?;
                        }
                    }
                }
                _ => {}
            }
            changes.extend((new != *old).then(|| Change::Alter { old: old.clone(), new }));
        }
        self.stage(changes).await
    }

    /// Fails if what reads the `altered` relation has changed its meaning since `before`. With
    /// `cascade`, drops such views and functions.
    pub(super) async fn check_dependents(
        &mut self,
        before: &Arc<Environment>,
        altered: &Definition,
        cascade: bool,
    ) -> Result<()> {
        let (after, relation) = (self.environment().await?, altered.name());
        let mut removal = Removal::new(&after.snapshot);
        for dependent in self.changed_dependents(before, &after, altered) {
            if let Some(Definition::Table(_)) = after.snapshot.definition(&dependent) {
                bail!(
                    DependentObjectsStillExist,
                    "cannot alter {relation} because a policy of {dependent} would change or fail"
                );
            } else if !cascade {
                bail!(
                    DependentObjectsStillExist,
                    "cannot alter {relation} because {dependent} would change or fail"
                );
            }
            removal.cascade(&dependent);
        }
        self.stage(vec![no_new_dependents(&after, relation)]).await?;
        self.stage_removal(removal, &[]).await
    }

    /// What reads the `altered` relation, and plans differently `after` than `before`.
    pub(super) fn changed_dependents(
        &self,
        before: &Arc<Environment>,
        after: &Arc<Environment>,
        altered: &Definition,
    ) -> Vec<ObjectName> {
        let has_changed = |definition: &&Definition| {
            let fingerprint = |environment: &Arc<Environment>| {
                PlanFingerprint::of(
                    environment.snapshot.definition(&definition.name())?,
                    environment,
                    &self.engine.state,
                )
            };
            let is_affected = |was: &PlanFingerprint| match altered {
                Definition::Table(table) => was.reads(table.id),
                _ => definition.depends_on().contains(&altered.name()),
            };
            fingerprint(before)
                .filter(is_affected)
                .is_some_and(|was| fingerprint(after) != Some(was))
        };
        after
            .snapshot
            .definitions()
            .map(|(_, own)| own)
            .filter(has_changed)
            .map(Definition::name)
            .collect()
    }
}

/// Comments are keyed by column name, so they must follow a rename and go with a dropped column.
pub(super) fn moved_comment(
    environment: &Environment,
    on: &ObjectName,
    old: &str,
    new: Option<&str>,
) -> Vec<Change> {
    let Some(text) = environment.snapshot.comment(on, Some(old)) else { return Vec::new() };
    let comment =
        |name: &str, text| Change::Comment { on: on.clone(), column: Some(name.into()), text };
    [comment(old, None)].into_iter().chain(new.map(|new| comment(new, Some(text.into())))).collect()
}

/// A precondition that fails the commit if others have since defined something that may read
/// `relation`, and that was therefore not checked against its new columns.
pub(super) fn no_new_dependents(checked: &Environment, relation: ObjectName) -> Change {
    let checked = checked.snapshot.definitions().map(|(_, definition)| definition.clone());
    Change::RequireDependents { of: relation, checked: checked.collect() }
}
