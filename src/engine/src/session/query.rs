//! Queries: reuse a cached answer, or plan on one snapshot, splice the plan and stream the rows.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, Volatility};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_planner::binder::Parameters;
use skein_query::cluster::Mode;
use skein_query::runtime;
use skein_query::splice::{self, Spliced};

use super::answer::AnswerKey;
use super::{Engine, Outcome, Session};
use crate::environment::Environment;

impl Session {
    pub(super) async fn query(
        &mut self,
        query: &ast::Query,
        text: &str,
        parameters: Parameters,
    ) -> Result<Outcome> {
        let environment = self.environment().await?;
        let use_cache = environment.settings.result_cache;
        let key = use_cache.then(|| AnswerKey::new(text, &parameters, &environment));
        if let Some(key) = &key
            && let Some(answer) = key.lookup(&environment).await
        {
            let (columns, stream) = (answer.columns.clone(), answer.rows());
            return Ok(Outcome::Rows { columns, stream, tag: "SELECT" });
        }

        let planned = environment.plan_query(query, parameters)?;
        let spliced =
            self.engine.splice(&environment, planned.plan, planned.volatility, true).await?;
        let mut stream = self.engine.run(spliced.plan)?;
        if let Some(key) = key.filter(|_| planned.volatility == Volatility::Immutable) {
            let cache = environment.services.cache.clone();
            stream = key.record(cache, planned.columns.clone(), spliced.read_set, stream);
        }
        Ok(Outcome::Rows { columns: planned.columns, stream, tag: "SELECT" })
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
        let options = splice::SpliceOptions {
            use_cache: environment.settings.result_cache,
            reads_clock: volatility != Volatility::Immutable,
            run_subqueries: will_run,
            needs_workers: self.distributed_states.is_some()
                && environment.settings.distribute == Some(Mode::Always),
        };
        let state = match (&self.distributed_states, environment.settings.distribute) {
            (Some([auto, _]), Some(Mode::Auto)) => auto,
            (Some([_, always]), Some(Mode::Always)) => always,
            _ => &self.state,
        };
        splice::plan(plan, state, options).await
    }

    pub(super) fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        runtime::run(plan, &self.state)
    }
}
