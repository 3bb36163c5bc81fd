//! Maintains the stored aggregate states of materialized views.
//!
//! A segment's states are written after the commit that adds it and before that commit is
//! acknowledged. No answer depends on them, so a failure here is logged and left for the next round
//! of upkeep.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use skein_base::error::Result;
use skein_catalog::{ALL_DAYS, Change, Day, Definition, SegmentId, Snapshot, TableId, ViewDef};
use skein_planner::parser::ObjectKind;
use skein_query::splice::{Rollup, state_store};

use super::{Engine, Outcome, Session};
use crate::environment::{Environment, SUPERUSER};

impl Session {
    /// Stores the states of a view that is being created. Fails if the view cannot be maintained.
    pub(super) async fn materialize(
        &self,
        environment: &Arc<Environment>,
        view: &ViewDef,
    ) -> Result<()> {
        let (materialized, _) = environment.materialized(view)?;
        for rollup in materialized.rollups(&self.engine.state)? {
            let segments = rollup.segments(ALL_DAYS).await?;
            rollup.store(segments).await.map_err(|error| materialized.redact(error))?;
        }
        Ok(())
    }

    /// `REFRESH` is a no-op, since views are always current. Scripts written for PostgreSQL send
    /// it.
    pub(super) async fn refresh(&mut self, name: &[String]) -> Result<Outcome> {
        let kind = ObjectKind::MaterializedView;
        self.environment().await?.find_owned(kind, name)?.ok_or_else(|| kind.missing(name))?;
        Ok(Outcome::done("REFRESH MATERIALIZED VIEW"))
    }
}

impl Engine {
    /// Commits, and then stores the materialized views' states for the new segments.
    pub async fn commit(self: &Arc<Self>, changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let (days, segments): (BTreeSet<(TableId, Day)>, HashSet<SegmentId>) =
            changes.iter().flat_map(added_segments).unzip();
        let snapshot = self.storage().commit(changes).await?;
        if segments.is_empty() || materialized_views(&snapshot).next().is_none() {
            return Ok(snapshot);
        }
        let store = async {
            for rollup in self.rollups(|table| days.iter().any(|(own, _)| *own == table)).await? {
                let mut added = Vec::new();
                for &(_, day) in
                    days.range((rollup.table(), None)..=(rollup.table(), *ALL_DAYS.end()))
                {
                    added.extend(rollup.segments(day..=day).await?);
                }
                added.retain(|segment| segments.contains(&segment.id));
                rollup.store(added).await?;
            }
            Ok::<_, skein_base::error::Error>(())
        };
        if let Err(error) = store.await {
            tracing::warn!(%error, "states of a materialized view were not stored");
        }
        Ok(snapshot)
    }

    /// Stores the states that are missing, and removes those of segments and views that are gone.
    pub(super) async fn sync_materialized_views(self: &Arc<Self>) -> Result<()> {
        // List the files first, so that the states of a concurrent commit are not taken for
        // orphans.
        let mut orphans: HashSet<_> =
            state_store::files(&**self.store()).await?.into_iter().collect();
        let stored = orphans.clone();
        for rollup in self.rollups(|_| true).await? {
            let mut missing = rollup.segments(ALL_DAYS).await?;
            missing.retain(|segment| {
                let file = rollup.file(segment);
                orphans.remove(&file);
                !segment.is_inline() && !stored.contains(&file)
            });
            if let Err(error) = rollup.store(missing).await {
                tracing::warn!(%error, "states of a materialized view were not stored");
            }
        }
        for file in orphans {
            state_store::remove(&**self.store(), &file).await?;
        }
        Ok(())
    }

    /// The rollups of the materialized views that read a `wanted` table, as of the latest commit.
    async fn rollups(
        self: &Arc<Self>,
        wanted: impl Fn(TableId) -> bool,
    ) -> Result<Vec<Arc<Rollup>>> {
        let environment = self.connect(SUPERUSER).environment().await?;
        let rollups_of = |view: &ViewDef| {
            let (materialized, references) = environment.materialized(view)?;
            match references.tables.iter().any(|table| wanted(table.def.id)) {
                true => materialized.rollups(&self.state),
                false => Ok(Vec::new()),
            }
        };
        let rollups = materialized_views(&environment.snapshot).filter_map(|view| {
            let warn = |error: &_| tracing::warn!(view = %view.name, %error, "a view is not kept");
            rollups_of(view).inspect_err(warn).ok()
        });
        Ok(rollups.flatten().collect())
    }
}

fn materialized_views(snapshot: &Snapshot) -> impl Iterator<Item = &ViewDef> {
    snapshot.definitions().filter_map(|(_, definition)| match definition {
        Definition::View(view) if view.materialized => Some(&**view),
        _ => None,
    })
}

/// The files that a change adds.
fn added_segments(change: &Change) -> Vec<((TableId, Day), SegmentId)> {
    let (table, added) = match change {
        Change::Insert(own) => (own.table, own.segments.iter().chain(&own.displaced.add).collect()),
        Change::Rewrite(own) => (own.table, Vec::from_iter(&own.add)),
        _ => return Vec::new(),
    };
    added.iter().filter(|new| !new.is_inline()).map(|new| ((table, new.day), new.id)).collect()
}
