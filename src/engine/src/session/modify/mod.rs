//! `UPDATE`, `DELETE`, `MERGE`, and an `INSERT` with `ON CONFLICT` or `RETURNING`.
//!
//! Each statement runs as a query that lists the changes to make, which a table editor then
//! applies. Nothing is staged, and no row is returned, until all of that has succeeded.

mod apply;
mod key_ranges;
mod new_keys;

use std::sync::Arc;

use datafusion::arrow::compute::filter_record_batch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use skein_base::error::Result;
use skein_base::exec::SpillTable;
use skein_catalog::{Change, Privilege};
use skein_planner::binder::{BoundQuery, MatchKind, Modify, ModifyInput, Parameters};
use skein_query::splice::Spliced;

use super::insert::{self, Insertion};
use super::{Description, Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{Modification, RowCheck};
use apply::ChangeApplier;
use key_ranges::KeyRanges;
use new_keys::NewKeys;

/// How many times a statement that conflicts with concurrent commits is run before that is left to
/// its commit. Fewer will do if the commit can replay it under a lock.
const MAX_ATTEMPTS: usize = 20;
const MAX_REPLAYABLE_ATTEMPTS: usize = 2;

pub(super) struct ModifyResult {
    pub(super) outcome: Outcome,
    /// The plans that ran, for `EXPLAIN ANALYZE`.
    pub(super) plans: Vec<Spliced>,
    /// How many rows were changed.
    rows: usize,
}

impl Session {
    pub(super) async fn describe_modify(
        &mut self,
        statement: &Modify<'_>,
        parameters: Parameters,
    ) -> Result<Description> {
        let (bound, _) = bind(&self.environment().await?, statement, &parameters)?;
        let columns = bound.returning.map(|(_, query)| query.columns);
        Ok(Description { parameters: bound.changes.parameters, columns })
    }

    /// The plans that the statement would run.
    pub(super) async fn plan_modify(
        &mut self,
        statement: &Modify<'_>,
        parameters: Parameters,
    ) -> Result<Vec<Spliced>> {
        let environment = self.environment().await?;
        let (bound, insertion) = bind(&environment, statement, &parameters)?;
        let sources = insertion.map(|insertion| insertion.sources).unwrap_or_default();
        let mut plans = Vec::new();
        for query in
            sources.iter().map(|source| &source.0).chain([&bound.changes]).collect::<Vec<_>>()
        {
            plans.push(self.splice(&environment, query, false).await?);
        }
        Ok(plans)
    }

    /// Runs the statement. Under `READ COMMITTED` it starts again if others changed its rows
    /// meanwhile.
    pub(super) async fn modify(
        &mut self,
        statement: &Modify<'_>,
        parameters: Parameters,
    ) -> Result<ModifyResult> {
        let environment = self.environment_for_write(statement.verb).await?;
        let def = Modification::table(&environment, statement)?.def.clone();
        self.transaction().hides_keys |= !environment.rights().may_read(&def);
        let table = def.id;
        drop(environment);
        let only_appends =
            matches!(statement.input, ModifyInput::Proposed(insert) if insert.on.is_none());
        let lock = if only_appends { None } else { Some(self.lock_table(table).await?) };
        let mut attempts =
            1..if self.is_replayable() { MAX_REPLAYABLE_ATTEMPTS } else { MAX_ATTEMPTS };
        loop {
            let environment = self.environment().await?;
            if self.check_batch_retry(table) {
                return self.skip_modify(&environment, statement, &parameters).await;
            }
            let attempt = self.attempt(&environment, statement, &parameters).await;
            let (changes, modified) =
                attempt.map_err(|error| self.transaction().redacted(error))?;
            if attempts.next().is_none() {
                self.stage(changes).await?;
            } else if !self.try_stage(changes).await? {
                continue;
            }
            if let Some(lock) = lock {
                self.unlock_table(table, lock);
            }
            if let ModifyInput::Proposed(_) = statement.input {
                self.transaction().rows_offered += modified.rows as u64;
            }
            return Ok(modified);
        }
    }

    /// For the retry of a stored batch: answers as if the statement had found no rows.
    async fn skip_modify(
        &self,
        environment: &Arc<Environment>,
        statement: &Modify<'_>,
        parameters: &Parameters,
    ) -> Result<ModifyResult> {
        let (bound, _) = bind(environment, statement, parameters)?;
        let outcome = self.outcome(environment, statement, &bound, 0).await?;
        Ok(ModifyResult { outcome, plans: Vec::new(), rows: 0 })
    }

    async fn attempt(
        &self,
        environment: &Arc<Environment>,
        statement: &Modify<'_>,
        parameters: &Parameters,
    ) -> Result<(Vec<Change>, ModifyResult)> {
        let (mut bound, insertion) = bind(environment, statement, parameters)?;
        let mut plans = Vec::new();
        if let Some((insertion, proposed)) = insertion.zip(bound.proposed.as_ref()) {
            let ranges;
            (plans, ranges) = self
                .buffer_proposed_rows(environment, statement, &bound, insertion, proposed)
                .await?;
            bound.changes.plan = ranges.restrict(bound.changes.plan)?;
        }
        let spliced = self.splice(environment, &bound.changes, true).await?;
        let mut applier = ChangeApplier::new(&self.engine, environment, statement, &bound)?;
        let applied = async {
            let mut changes = self.engine.run(spliced.plan.clone())?;
            while let Some(batch) = changes.try_next().await? {
                applier.apply(&batch).await?;
            }
            self.outcome(environment, statement, &bound, applier.rows).await
        };
        match applied.await {
            Ok(outcome) => {
                plans.push(spliced);
                let changes =
                    applier.editor.finish(&environment.snapshot, &bound.matched_by).await?;
                Ok((changes, ModifyResult { outcome, plans, rows: applier.rows }))
            }
            Err(error) => {
                applier.editor.abandon().await;
                Err(error)
            }
        }
    }

    /// Builds the whole rows of an `INSERT` into `proposed`. With `DO NOTHING` and one key, only
    /// the first row of each value is kept.
    async fn buffer_proposed_rows(
        &self,
        environment: &Arc<Environment>,
        statement: &Modify<'_>,
        bound: &Modification,
        insertion: Insertion<BoundQuery>,
        proposed: &SpillTable,
    ) -> Result<(Vec<Spliced>, KeyRanges)> {
        let (table, arbiters) = (&insertion.table, &bound.arbiters);
        let mut ranges = KeyRanges::new(table, arbiters);
        let skips_repeats = !statement.acts_on(MatchKind::Both) && arbiters.len() == 1;
        let mut keys = skips_repeats.then(|| NewKeys::new(table, arbiters)).transpose()?;
        let check = RowCheck::new(environment, table, Privilege::Insert, bound.reads_table)?;
        let mut plans = Vec::new();
        for (source, row_builder) in insertion.sources {
            let spliced = self.splice(environment, &source, true).await?;
            let mut batches = self.engine.run(spliced.plan.clone())?;
            while let Some(batch) = batches.try_next().await? {
                let mut rows = row_builder.complete(batch)?;
                if let Some(check) = &check {
                    self.engine.check_rows(check, &rows).await?;
                }
                if let Some(keys) = &mut keys {
                    rows = filter_record_batch(&rows, &keys.first_occurrences(&rows)?)?;
                }
                ranges.add(&rows)?;
                proposed.push(rows.columns().to_vec())?;
            }
            plans.push(spliced);
        }
        Ok((plans, ranges))
    }

    /// The statement's result. `RETURNING` is run to its end, since an error in it must fail the
    /// statement.
    async fn outcome(
        &self,
        environment: &Environment,
        statement: &Modify<'_>,
        bound: &Modification,
        changed: usize,
    ) -> Result<Outcome> {
        let tag = if statement.verb == "INSERT" { "INSERT 0" } else { statement.verb };
        let Some((_, query)) = &bound.returning else {
            return Ok(Outcome::Done(format!("{tag} {changed}")));
        };
        let mut batches = self.engine.run(self.splice(environment, query, true).await?.plan)?;
        let rows = SpillTable::new(batches.schema(), self.engine.memory());
        while let Some(batch) = batches.try_next().await? {
            rows.push(batch.columns().to_vec())?;
        }
        let stream = RecordBatchStreamAdapter::new(batches.schema(), rows.batches().err_into());
        Ok(Outcome::Rows { columns: query.columns.clone(), stream: Box::pin(stream), tag })
    }

    async fn splice(
        &self,
        environment: &Environment,
        query: &BoundQuery,
        will_run: bool,
    ) -> Result<Spliced> {
        self.engine.splice(environment, query.plan.clone(), query.volatility, will_run).await
    }
}

fn bind(
    environment: &Arc<Environment>,
    statement: &Modify,
    parameters: &Parameters,
) -> Result<(Modification, Option<Insertion<BoundQuery>>)> {
    let (bound, references) =
        environment.resolve(environment.user(), parameters.clone(), |names, binder| {
            let insertion = match statement.input {
                ModifyInput::Proposed(insert) => {
                    Some(insert::bind(environment, insert, parameters, binder)?)
                }
                _ => None,
            };
            Ok((Modification::bind(names, statement, binder)?, insertion))
        })?;
    references.require_no_locks(Some(bound.0.table.def.id)).map(|()| bound)
}
