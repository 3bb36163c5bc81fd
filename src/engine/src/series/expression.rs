//! A series expression, from text or from nested SQL calls: a tree of functions over metric queries
//! and SQL subqueries.

use std::sync::Arc;
use std::vec;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use skein_base::error::{Result, error};
use skein_functions::series::time::Range;
use skein_promql::Labels;

use super::function::Function;
use super::points::{Series, cut_to_range, overlapping};
use super::promql::PromQl;
use super::query::MetricQuery;
use super::read;
use super::source::Sources;

#[derive(Clone, Debug)]
pub enum Expression {
    Query(Box<MetricQuery>),
    Subquery(Box<Subquery>),
    PromQl(Arc<PromQl>),
    Call(Function, Vec<Expression>),
}

#[derive(Clone, Debug)]
pub struct Subquery {
    /// Yields time, value, tags and name.
    pub(super) plan: LogicalPlan,
    /// The name of the only series, if the subquery has no column of names.
    pub(super) name: Option<String>,
}

impl Expression {
    pub(super) fn call(function: Function, mut arguments: Vec<Self>) -> Self {
        if let Function::TimeShift(span) = function {
            arguments.iter_mut().for_each(|argument| argument.move_back(span));
        }
        Self::Call(function, arguments)
    }

    fn move_back(&mut self, span: i64) {
        match self {
            Self::Query(query) => query.range = query.range.earlier_by(span),
            Self::Subquery(_) | Self::PromQl(_) => {}
            Self::Call(_, arguments) => arguments.iter_mut().for_each(|a| a.move_back(span)),
        }
    }

    /// Whether any metric query in the tree passes `test`.
    pub fn has_query(&self, test: fn(&MetricQuery) -> bool) -> bool {
        match self {
            Self::Query(query) => test(query),
            Self::Subquery(_) | Self::PromQl(_) => false,
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.has_query(test)),
        }
    }

    /// A plan for each query and subquery, from left to right.
    pub(crate) fn inputs(&self, sources: Sources) -> Result<Vec<LogicalPlan>> {
        match self {
            Self::Query(query) => Ok(vec![read::plan(query, sources)?]),
            Self::Subquery(subquery) => Ok(vec![subquery.plan.clone()]),
            Self::PromQl(query) => query.inputs(sources),
            Self::Call(_, arguments) => {
                let each = arguments.iter().map(|argument| argument.inputs(sources));
                Ok(each.collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }

    /// The result, given the rows of each of the [`Self::inputs`].
    pub(crate) async fn evaluate(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
        memory: &MemoryReservation,
    ) -> Result<Vec<Series>> {
        self.evaluate_node(&mut inputs.into_iter(), memory).await.map(cut_to_range)
    }

    fn evaluate_node<'a>(
        &'a self,
        inputs: &'a mut vec::IntoIter<SendableRecordBatchStream>,
        memory: &'a MemoryReservation,
    ) -> BoxFuture<'a, Result<Vec<Series>>> {
        let evaluate = async move {
            let mut input =
                || inputs.next().ok_or_else(|| error!(InternalError, "a series has no input"));
            match self {
                Self::Query(query) => read::evaluate(query, input()?, memory).await,
                Self::Subquery(subquery) => {
                    read::subquery_series(input()?, subquery.name.as_deref(), memory).await
                }
                Self::PromQl(query) => {
                    let series = |(labels, points): (Labels, _)| {
                        Series::new(labels.name.to_string(), labels.tags, points, Range::ALL)
                    };
                    Ok(query
                        .evaluate(inputs, memory)
                        .await?
                        .series
                        .into_iter()
                        .map(series)
                        .collect())
                }
                Self::Call(function, arguments) => {
                    let mut lists = Vec::new();
                    for argument in arguments {
                        let list = argument.evaluate_node(inputs, memory).await?;
                        // A subquery that found nothing is one long gap.
                        let is_gap = matches!(
                            (function, argument),
                            (Function::FillGaps(_), Self::Subquery(_))
                        );
                        lists.push(if is_gap { list } else { overlapping(list) });
                    }
                    function.apply(lists).await
                }
            }
        };
        evaluate.boxed()
    }
}
