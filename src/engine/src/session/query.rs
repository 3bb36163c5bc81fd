//! Queries: reuse a cached answer, or plan on one snapshot, splice the plan and stream the rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, Volatility};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use skein_base::error::Result;
use skein_catalog::{Conflict, TableId};
use skein_planner::binder::{BoundQuery, Parameters, SharedQuery};
use skein_query::runtime;
use skein_query::splice::{self, Mode, Spliced};

use super::answer::{Answer, AnswerKey, Meaning};
use super::statistics::CacheUse;
use super::{Engine, Outcome, Session};
use crate::environment::Environment;
use crate::resolve::{References, RowCheck};

impl Session {
    pub(super) async fn query(
        &mut self,
        query: &ast::Query,
        text: &str,
        parameters: Parameters,
    ) -> Result<Outcome> {
        let bind =
            |environment: &Arc<Environment>| environment.plan_select(query, parameters.clone());
        self.answer(text, &parameters, bind).await
    }

    /// The rows of what `bind` plans. `text` tells it from every other query.
    pub(super) async fn answer(
        &mut self,
        text: &str,
        parameters: &Parameters,
        bind: impl Fn(&Arc<Environment>) -> Result<(BoundQuery, References)>,
    ) -> Result<Outcome> {
        let mut environment = self.environment().await?;
        let use_cache = environment.settings.result_cache;
        let key = use_cache.then(|| AnswerKey::new(text, parameters, &environment));
        let cached = match &key {
            Some(key) => key.lookup(&environment).await,
            None => None,
        };
        if let Some(answer) = cached.as_ref().filter(|answer| answer.is_checked_for(&environment)) {
            return Ok(self.reuse(answer));
        }

        let (mut planned, references) = bind(&environment)?;
        let meaning = Meaning::of(&environment, &references);
        if let Some(answer) = cached.filter(|answer| answer.check(&environment, &meaning)) {
            return Ok(self.reuse(&answer));
        }
        if self.lock_for_update(&references.locked).await? {
            environment = self.environment().await?;
            (planned, _) = bind(&environment)?;
        }
        let spliced =
            self.engine.splice(&environment, planned.plan, planned.volatility, true).await?;
        self.cache_use = CacheUse::Slices(spliced.plan.clone());
        let mut stream = self.engine.run(spliced.plan)?;
        if let Some(key) = key.filter(|_| planned.volatility == Volatility::Immutable) {
            let basis = (meaning, spliced.read_set);
            stream = key.record(&environment, planned.columns.clone(), basis, stream);
        }
        Ok(Outcome::Rows { columns: planned.columns, stream, tag: "SELECT" })
    }

    fn reuse(&mut self, answer: &Answer) -> Outcome {
        self.cache_use = CacheUse::Answer;
        Outcome::Rows { columns: answer.columns.clone(), stream: answer.rows(), tag: "SELECT" }
    }

    /// `FOR UPDATE` locks whole tables. Returns whether they changed while the locks were awaited.
    async fn lock_for_update(&mut self, tables: &[(TableId, bool)]) -> Result<bool> {
        let mut have_changed = false;
        for &(table, waits) in tables {
            self.begin_write("SELECT FOR UPDATE")?;
            have_changed |= self.lock_explicitly(table, waits).await?;
        }
        if have_changed && self.settings().is_repeatable_read {
            return Err(Conflict::Rows.into());
        }
        Ok(have_changed)
    }
}

impl Engine {
    /// Turns a logical plan into a spliced physical plan. `will_run` is false for a plain
    /// `EXPLAIN`, which must not run subqueries while planning.
    pub(super) async fn splice(
        &self,
        environment: &Environment,
        plan: LogicalPlan,
        volatility: Volatility,
        will_run: bool,
    ) -> Result<Spliced> {
        let distribution = match (self.cluster(), environment.settings.distribute) {
            (Some(cluster), Some(mode)) => cluster.distribution(mode),
            _ => None,
        };
        let options = splice::SpliceOptions {
            use_cache: environment.settings.result_cache,
            reads_clock: volatility != Volatility::Immutable,
            run_subqueries: will_run,
            distribution,
        };
        let state = match (&self.distributed_states, distribution.map(|own| own.mode)) {
            (Some([auto, _]), Some(Mode::Auto)) => auto,
            (Some([_, always]), Some(Mode::Always)) => always,
            _ => &self.state,
        };
        if will_run && volatility == Volatility::Volatile {
            Box::pin(self.fill_shared_queries(environment, &plan)).await?;
        }
        splice::plan(plan, state, options).await
    }

    /// Runs each [`SharedQuery`] that a plan reads.
    async fn fill_shared_queries(
        &self,
        environment: &Environment,
        plan: &LogicalPlan,
    ) -> Result<()> {
        let mut scans = Vec::new();
        plan.apply_with_subqueries(|node| {
            scans.extend(SharedQuery::of(node).map(|_| node.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        for scan in scans {
            let Some(shared) =
                SharedQuery::of(&scan).filter(|own| !own.is_filled.swap(true, Relaxed))
            else {
                continue;
            };
            let spliced =
                self.splice(environment, shared.plan.clone(), Volatility::Volatile, true).await?;
            let mut batches = self.run(spliced.plan)?;
            while let Some(batch) = batches.try_next().await? {
                shared.rows.push(batch.columns().to_vec())?;
            }
        }
        Ok(())
    }

    /// Fails unless row-level security admits all of these new rows.
    pub(crate) async fn check_rows(&self, check: &RowCheck, rows: &RecordBatch) -> Result<()> {
        let query = check.violations(rows)?;
        let spliced = self.splice(&check.environment, query.plan, query.volatility, true).await?;
        match self.run(spliced.plan)?.try_any(async |batch| batch.num_rows() > 0).await? {
            true => Err(RowCheck::error(check.table())),
            false => Ok(()),
        }
    }

    pub(super) fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        runtime::run(plan, &self.state)
    }
}
