//! The path of a query: find its answer, or plan it on one snapshot, splice it and stream the rows.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Volatility;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;

use super::answer::Question;
use super::{Engine, Outcome, Session};
use crate::error::Result;
use crate::plan::Environment;
use crate::postgres::Parameters;
use crate::{execute, splice};

impl Session {
    pub(super) async fn query(
        &mut self,
        query: &ast::Query,
        text: &str,
        parameters: Parameters,
    ) -> Result<Outcome> {
        let environment = self.environment().await?;
        let use_cache = environment.settings.is_on("skein.result_cache");
        let question = use_cache.then(|| Question::new(text, &parameters, &environment));
        if let Some(question) = &question
            && let Some(answer) = question.answer(&environment).await
        {
            let (columns, stream) = (answer.columns.clone(), answer.rows());
            return Ok(Outcome::Rows { columns, stream, tag: "SELECT" });
        }

        let planned = environment.plan_query(query, parameters)?;
        let options = options(&environment, planned.volatility, true);
        let spliced = splice::plan(planned.plan, &self.engine.state, options).await?;
        let mut stream = self.engine.run(spliced.plan)?;
        if let Some(question) = question.filter(|_| planned.volatility == Volatility::Immutable) {
            let cache = environment.services.cache.clone();
            stream = question.record(cache, planned.columns.clone(), spliced.footprint, stream);
        }
        Ok(Outcome::Rows { columns: planned.columns, stream, tag: "SELECT" })
    }
}

/// How to splice a query that is going to run or, for a plain `EXPLAIN`, is not.
pub(super) fn options(
    environment: &Environment,
    volatility: Volatility,
    runs: bool,
) -> splice::Options {
    splice::Options {
        use_cache: environment.settings.is_on("skein.result_cache"),
        reads_clock: volatility != Volatility::Immutable,
        run_subqueries: runs,
    }
}

impl Engine {
    pub(super) fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        execute::run(plan, &self.state)
    }
}
