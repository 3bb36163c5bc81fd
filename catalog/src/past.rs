//! An earlier version of the store, rebuilt from the latest and from what commits have replaced.
//!
//! It has that moment's objects and today's rights. Rights follow an object's oid and not its name,
//! or a grant on a new table would open a dropped one of the same name.
//!
//! It shares the latest snapshot's manifests that are no newer than itself, and does not read them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use itertools::Itertools;

use crate::action::Action;
use crate::batches::Batch;
use crate::undo::Undo;
use crate::{
    ALL_DAYS, Annotations, Catalog, ColumnDef, Definition, Load, ObjectName, Result, RowSecurity,
    Segment, SegmentId, Snapshot, TableDef, TableId,
};

pub struct Past {
    /// A logged segment in it may, if it was merged, hold rows of later versions, which only its file tells apart.
    pub snapshot: Snapshot,
    /// By oid, those of its objects that have been dropped since. A role that has been dropped too
    /// is left out, and as an owner is the empty name.
    pub dropped: HashMap<u32, Annotations>,
    /// Its segments whose files the history keeps. The others are the latest snapshot's.
    pub retained: HashSet<SegmentId>,
}

/// Of each thing that has changed since a version, what it was then.
#[derive(Default)]
struct Replaced {
    objects: BTreeMap<u32, Option<Definition>>,
    dropped: HashMap<u32, Annotations>,
    segments: BTreeMap<(TableId, u64, SegmentId), Arc<Segment>>,
    loads: HashMap<(TableId, String), Option<Arc<Load>>>,
    batches: HashMap<TableId, Vec<Batch>>,
}

impl Catalog {
    /// The store as of a `version` that `latest` keeps.
    pub async fn past(&self, latest: &Snapshot, version: u64) -> Result<Past> {
        let mut replaced = Replaced::default();
        let mut batches = pin!(self.commits(version, latest.version));
        while let Some(commits) = batches.try_next().await? {
            for undo in commits.into_iter().flat_map(|commit| commit.undo) {
                replaced.add(undo, version);
            }
        }
        replaced.dropped.retain(|oid, _| latest.definition_by_oid(*oid).is_none());
        replaced.dropped.values_mut().for_each(|dropped| dropped.keep_roles_of(latest));

        let mut snapshot = Snapshot::default();
        (snapshot.version, snapshot.history) = (version, latest.history);
        for action in replaced.objects(latest) {
            snapshot.replay(action)?;
        }
        let tables: Vec<_> = snapshot.tables().map(|table| table.def.id).collect();
        for table in tables {
            for action in replaced.contents(latest, table, version).await? {
                snapshot.replay(action)?;
            }
        }
        for action in replaced.annotations(latest, &snapshot) {
            snapshot.replay(action)?;
        }
        let retained = replaced.segments.values().map(|segment| segment.id).collect();
        Ok(Past { snapshot, dropped: replaced.dropped, retained })
    }

    /// Keeps the files of a past snapshot for as long as it is read, even if the history moves on.
    pub async fn hold(&self, past: &Snapshot, latest: &Snapshot) -> Result<()> {
        for table in past.tables().collect_vec() {
            let live = match latest.table_by_id(table.def.id) {
                Some(now) => {
                    now.entries_where(ALL_DAYS, |own| own.is_after(past.version), |_| true).await?
                }
                None => Vec::new(),
            };
            let live: HashSet<_> = live.iter().map(|entry| Arc::as_ptr(&entry.segment)).collect();
            let logged = table.logged(ALL_DAYS).map(|entry| &entry.segment);
            self.usage().hold(logged.filter(|segment| !live.contains(&Arc::as_ptr(segment))));
        }
        Ok(())
    }
}

impl Replaced {
    /// Takes the entries of later commits, oldest first.
    fn add(&mut self, undo: Undo, version: u64) {
        match undo {
            Undo::Segment { table, since, segment } if since <= version => {
                self.segments.insert((table, since, segment.id), segment);
            }
            Undo::Segment { .. } => {}
            Undo::Object { oid, was } => drop(self.objects.entry(oid).or_insert(was)),
            Undo::Dropped { oid, annotations } => drop(self.dropped.insert(oid, annotations)),
            Undo::Load { table, key, was } => drop(self.loads.entry((table, key)).or_insert(was)),
            Undo::Batches { table, names } => drop(self.batches.entry(table).or_insert(names)),
        }
    }

    fn objects(&self, latest: &Snapshot) -> Vec<Action> {
        let unchanged = latest.definitions();
        let unchanged =
            unchanged.filter(|(oid, own)| !self.objects.contains_key(oid) && !own.is_temporary());
        let changed = self.objects.iter().filter_map(|(oid, was)| Some((*oid, was.as_ref()?)));
        let define = |(oid, was): (u32, &Definition)| {
            let today = latest.definition_by_oid(oid).and_then(Definition::owner);
            let owner = today.or(self.dropped.get(&oid).map(|dropped| &*dropped.owner));
            let mut definition = was.with_owner(owner.unwrap_or_default());
            if let Some(Definition::Table(today)) = latest.definition_by_oid(oid) {
                definition = definition.with_table(|then| {
                    then.row_security = today.row_security.clone();
                    if !has_same_policies(then, today) {
                        then.row_security.policies.clear();
                    }
                });
            } else if let Some(dropped) = self.dropped.get(&oid) {
                definition =
                    definition.with_table(|then| then.row_security = dropped.row_security.clone());
            }
            Action::Define { oid, definition }
        };
        unchanged.chain(changed).map(define).collect()
    }

    async fn contents(
        &self,
        latest: &Snapshot,
        table: TableId,
        version: u64,
    ) -> Result<Vec<Action>> {
        let now = latest.table_by_id(table);
        let live = match now {
            Some(now) => now.entries_where(ALL_DAYS, |own| own.is_after(version), |_| true).await?,
            None => Vec::new(),
        };
        let shared = now.into_iter().flat_map(|now| now.manifests(ALL_DAYS));
        let shared = shared.filter(|manifest| !manifest.is_after(version));
        let shared =
            shared.map(|manifest| Action::AddManifest { table, manifest: manifest.clone() });

        let gone = self.segments.range((table, 0, SegmentId::NIL)..);
        let gone = gone.take_while(|((own, ..), _)| *own == table);
        let live = live.iter().map(|entry| (entry.since, &entry.segment));
        let mut segments: Vec<_> =
            gone.map(|((_, since, _), segment)| (*since, segment)).chain(live).collect();
        segments.retain(|(since, _)| *since <= version);
        segments.sort_by_key(|(since, _)| *since);
        let add = |(since, segment): (_, &Arc<Segment>)| Action::AddSegment {
            table,
            segment: segment.clone(),
            since: Some(since),
            added: None,
        };

        let is_unchanged = |load: &&Arc<Load>| !self.loads.contains_key(&(table, load.key.clone()));
        let unchanged = now.into_iter().flat_map(|now| now.loads()).filter(is_unchanged);
        let changed = self.loads.iter().filter(|((own, _), _)| *own == table);
        let loads = unchanged.chain(changed.filter_map(|(_, was)| was.as_ref())).cloned();

        let mut batches = self.batches.get(&table).cloned().unwrap_or_else(|| {
            now.into_iter().flat_map(|now| now.batches.oldest_first.iter().cloned()).collect()
        });
        batches.retain(|(_, stored_at)| *stored_at <= version);

        let actions = shared.chain(segments.into_iter().map(add));
        let actions = actions.chain(loads.map(|load| Action::AddLoad { table, load }));
        Ok(actions.chain(Action::add_batches(table, batches.into_iter())).collect())
    }

    /// Today's grants and comments, under the names of the `past`.
    fn annotations(&self, latest: &Snapshot, past: &Snapshot) -> Vec<Action> {
        let is_built_in = |on: &ObjectName| latest.oid(on).is_none() && past.oid(on).is_none();
        let built_in = latest.all_grants().filter(|(on, _)| is_built_in(on));
        let mut actions: Vec<_> = built_in
            .map(|(on, grant)| Action::Grant { on: on.clone(), grant: grant.clone() })
            .collect();
        for (oid, definition) in past.definitions() {
            let Some(Annotations { mut grants, comments, .. }) = latest.annotations(oid) else {
                continue;
            };
            let on = definition.name();
            if latest.definition_by_oid(oid).is_some_and(|today| showed_more(definition, today))
                || matches!(definition, Definition::View(_)) && !self.hides_the_same(past, &on)
            {
                grants.clear();
            }
            actions.extend(grants.into_iter().map(|grant| Action::Grant { on: on.clone(), grant }));
            actions.extend(comments.into_iter().map(|(column, text)| Action::Comment {
                on: on.clone(),
                column,
                text: Some(text),
            }));
        }
        actions
    }

    /// Whether a view hid then what it hides today. It may not have if it, or a view or function
    /// that it uses, has been replaced, or if one table decides which rows of another it shows.
    fn hides_the_same(&self, past: &Snapshot, view: &ObjectName) -> bool {
        let (mut pending, mut seen, mut tables) = (vec![view], HashSet::new(), 0);
        while let Some(name) = pending.pop() {
            match past.oid(name).filter(|oid| seen.insert(*oid)).zip(past.definition(name)) {
                None => {}
                Some((_, Definition::Table(_))) => tables += 1,
                Some((oid, _)) if self.objects.contains_key(&oid) => return false,
                Some((_, definition)) => pending.extend(definition.depends_on()),
            }
        }
        tables <= 1
    }
}

/// Whether an object had a column that it has lost, or lay in a schema that may be open to more roles.
fn showed_more(then: &Definition, today: &Definition) -> bool {
    then.schema() != today.schema()
        || then.stored_table().zip(today.stored_table()).is_some_and(|(then, today)| {
            then.columns.iter().any(|column| today.position(column.id).is_none())
                || !has_same_policies(then, today)
        })
}

/// Whether today's policies, if they apply, mean the same for the table as it was. They may not if
/// a column had another name, or if they read other objects, which were different then.
fn has_same_policies(then: &TableDef, today: &TableDef) -> bool {
    let is_same =
        |column: &ColumnDef| today.column(&column.name).is_some_and(|c| c.id == column.id);
    let RowSecurity { is_enabled, policies, .. } = &today.row_security;
    !is_enabled
        || then.columns.iter().all(is_same) && policies.iter().all(|own| own.depends_on.is_empty())
}

impl Annotations {
    fn keep_roles_of(&mut self, latest: &Snapshot) {
        let oid = |role: &String| latest.oid(&ObjectName::Role(role.clone()));
        let is_same = |role: &String| oid(role).is_some_and(|oid| oid < self.next_oid);
        // PostgreSQL's reserved names stand for roles that are not stored, and cannot be dropped.
        let is_reserved = |role: &String| role == "public" || role.starts_with("pg_");
        self.grants.retain(|grant| is_same(&grant.role) || is_reserved(&grant.role));
        if !is_same(&self.owner) {
            self.owner.clear();
        }
    }
}
