//! Reads series for a front end that wants them whole, and not as rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{LogicalPlan, Volatility};
use futures::TryStreamExt;
use skein_base::error::{Result, bail};
use skein_functions::series::PointSet;
use skein_planner::binder::Parameters;

use super::{Outcome, Session};
use crate::environment::Environment;
use crate::resolve::References;
use crate::series::{
    Evaluation, Expression, Listing, PromQl, PromQlResult, Selection, Series, Sources,
};

impl Session {
    /// The result of each expression, all from one snapshot and under this session's rights.
    pub async fn series(&mut self, expressions: &[Expression]) -> Result<Vec<Vec<Series>>> {
        let evaluate = async {
            let (environment, mut results) = (self.environment().await?, Vec::new());
            let memory = self.engine.memory().reserve("series");
            for expression in expressions {
                let (plans, _) = bind(&environment, |sources| expression.inputs(sources))?;
                results.push(
                    expression.evaluate(self.start(&environment, plans).await?, &memory).await?,
                );
            }
            Ok(results)
        };
        let outcome = evaluate.await;
        Ok(self.finish_statement(outcome).await?.0)
    }

    pub async fn promql(
        &mut self,
        text: &str,
        when: Evaluation,
        memory: &MemoryReservation,
    ) -> Result<PromQlResult> {
        let evaluate = async {
            let environment = self.environment().await?;
            let ((plans, query), _) = bind(&environment, |sources| {
                let query = PromQl::new(text, when, sources)?;
                Ok((query.inputs(sources)?, query))
            })?;
            query.evaluate(&mut self.start(&environment, plans).await?.into_iter(), memory).await
        };
        let outcome = evaluate.await;
        Ok(self.finish_statement(outcome).await?.0)
    }

    /// The points of each selection as they are stored, all from one snapshot.
    pub async fn points(
        &mut self,
        selections: &[Selection],
        memory: &MemoryReservation,
    ) -> Result<Vec<PointSet>> {
        let read = async {
            let (environment, mut results) = (self.environment().await?, Vec::new());
            let plan = |sources: Sources| selections.iter().map(|own| own.plan(sources)).collect();
            let inputs = self.start(&environment, bind(&environment, plan)?.0).await?;
            for (selection, input) in selections.iter().zip(inputs) {
                results.push(selection.read(input, memory).await?);
            }
            Ok(results)
        };
        let outcome = read.await;
        Ok(self.finish_statement(outcome).await?.0)
    }

    pub async fn list(&mut self, listing: &Listing) -> Result<Vec<RecordBatch>> {
        let plan =
            |sources: Sources| sources.binder.finish(sources.binder.adopt(listing.plan(sources)?)?);
        // No SQL has a NUL.
        let (text, parameters) = (format!("\0{listing:?}"), Parameters::default());
        let read = async {
            match self.answer(&text, &parameters, |environment| bind(environment, plan)).await? {
                Outcome::Rows { stream, .. } => Ok(stream.try_collect().await?),
                _ => bail!(InternalError, "a listing gave no rows"),
            }
        };
        let outcome = read.await;
        Ok(self.finish_statement(outcome).await?.0)
    }

    async fn start(
        &self,
        environment: &Environment,
        plans: Vec<LogicalPlan>,
    ) -> Result<Vec<SendableRecordBatchStream>> {
        let mut inputs = Vec::new();
        for plan in plans {
            // Series clients ask for ranges that end now, whose edges are not worth caching.
            let spliced = self.engine.splice(environment, plan, Volatility::Stable, true).await?;
            inputs.push(self.engine.run(spliced.plan)?);
        }
        Ok(inputs)
    }
}

fn bind<T>(
    environment: &Arc<Environment>,
    work: impl FnOnce(Sources) -> Result<T>,
) -> Result<(T, References)> {
    environment.resolve(environment.user(), Parameters::default(), |resolver, binder| {
        work(Sources { binder, resolver })
    })
}
