//! Evaluates series expressions for a front end that wants whole series, in order, and not rows.

use datafusion::logical_expr::Volatility;
use skein_base::error::Result;
use skein_planner::binder::Parameters;

use super::Session;
use crate::series::{self, Expression, Series};

impl Session {
    /// The result of each expression, all from one snapshot and under this session's rights.
    pub async fn series(&mut self, expressions: &[Expression]) -> Result<Vec<Vec<Series>>> {
        let evaluate = async {
            let environment = self.environment().await?;
            // Series clients ask for ranges that end now, whose edges are not worth caching.
            let volatility = Volatility::Stable;
            let mut results = Vec::new();
            for expression in expressions {
                let (plans, _) = environment
                    .plan(Parameters::default(), |binder| series::inputs(expression, binder))?;
                let mut inputs = Vec::new();
                for plan in plans {
                    let spliced = self.engine.splice(&environment, plan, volatility, true).await?;
                    inputs.push(self.engine.run(spliced.plan)?);
                }
                results.push(expression.evaluate(inputs).await?);
            }
            Ok(results)
        };
        let outcome = evaluate.await;
        Ok(self.finish_statement(outcome).await?.0)
    }
}
