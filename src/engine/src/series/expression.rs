//! A series expression, from text or from nested SQL calls: a tree of functions over metric queries
//! and SQL subqueries.

use std::vec;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use skein_base::error::{Result, error};

use super::function::Function;
use super::points::{Series, cut_to_range, overlapping};
use super::query::MetricQuery;
use super::read;

#[derive(Clone, Debug)]
pub enum Expression {
    Query(Box<MetricQuery>),
    Subquery(Box<Subquery>),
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
            Self::Subquery(_) => {}
            Self::Call(_, arguments) => arguments.iter_mut().for_each(|a| a.move_back(span)),
        }
    }

    /// Whether any metric query in the tree passes `test`.
    pub fn has_query(&self, test: fn(&MetricQuery) -> bool) -> bool {
        match self {
            Self::Query(query) => test(query),
            Self::Subquery(_) => false,
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.has_query(test)),
        }
    }

    /// The result, given the rows of each of the plans that [`read::inputs`] made.
    pub(crate) async fn evaluate(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<Vec<Series>> {
        self.evaluate_node(&mut inputs.into_iter()).await.map(cut_to_range)
    }

    fn evaluate_node<'a>(
        &'a self,
        inputs: &'a mut vec::IntoIter<SendableRecordBatchStream>,
    ) -> BoxFuture<'a, Result<Vec<Series>>> {
        let evaluate = async move {
            let mut input =
                || inputs.next().ok_or_else(|| error!(InternalError, "a series has no input"));
            match self {
                Self::Query(query) => {
                    query.evaluate(read::query_series(query, input()?).await?).await
                }
                Self::Subquery(subquery) => {
                    read::series_from_rows(input()?, subquery.name.as_deref(), None).await
                }
                Self::Call(function, arguments) => {
                    let mut lists = Vec::new();
                    for argument in arguments {
                        let list = argument.evaluate_node(inputs).await?;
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
