//! Sums, means, variances and regressions.
//!
//! Each is computed from a [`Summary`] of its rows, and two summaries merge into that of both their
//! rows. That one operation serves a group, a slice and a window. Nothing is ever subtracted from a
//! summary, so a row that has left a sliding frame leaves no trace.

mod accumulator;
mod exact;
mod float;
mod sliding;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;

use crate::udf::{ANY_ARGUMENTS, Aggregate};
use accumulator::{Distinct, Grouped, Single};
pub(crate) use exact::{NumericTotal, negated_sums};
pub(crate) use float::{Regression, Total, Variance};
use sliding::Sliding;

/// What a statistic needs to know of some rows. The default is that of no rows.
pub(crate) trait Summary: Clone + Debug + Default + Send + Sync + 'static {
    /// The arguments in one row, none of which is NULL.
    type Row: Clone + Debug + Send + Sync;

    fn rows(arguments: &[ArrayRef]) -> impl Fn(usize) -> Self::Row;

    fn of(row: Self::Row) -> Self;

    /// Takes in the rows of `later`.
    fn merge(&mut self, later: &Self) -> Result<()>;

    fn to_states(summaries: &[Self]) -> Result<Vec<ArrayRef>>;

    fn from_states(states: &[ArrayRef]) -> impl Fn(usize) -> Self;

    #[inline]
    fn add(&mut self, row: Self::Row) -> Result<()> {
        self.merge(&Self::of(row))
    }
}

/// The aggregates that one kind of summary answers.
pub(crate) trait Statistic:
    Copy + Debug + Eq + Hash + Send + Sync + Serialize + DeserializeOwned + 'static
{
    type Summary: Summary;

    fn name(self) -> &'static str;

    fn evaluate(self, summaries: &[Self::Summary]) -> Result<ArrayRef>;
}

/// The aggregate of this name whose arguments, of which there are `count`, are `double precision`.
pub fn float_statistic(name: &str, count: usize) -> Option<Arc<AggregateUDF>> {
    fn find<S: Statistic>(all: &[S], name: &str) -> Option<Arc<AggregateUDF>> {
        let statistic = all.iter().find(|statistic| statistic.name() == name)?;
        Some(Arc::new(Summarized(*statistic).into()))
    }
    match (name, count) {
        ("variance", 1) => find(Variance::ALL, "var_samp"),
        ("stddev", 1) => find(Variance::ALL, "stddev_samp"),
        (_, 1) => find(Total::ALL, name).or_else(|| find(Variance::ALL, name)),
        (_, 2) => find(Regression::ALL, name),
        _ => None,
    }
}

/// The sum of a `numeric` of either form, as an unconstrained one.
pub fn numeric_sum() -> Arc<AggregateUDF> {
    Arc::new(Summarized(NumericTotal).into())
}

/// A statistic as DataFusion sees it.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Summarized<S>(S);

impl<S: Statistic> Aggregate for Summarized<S> {
    const IS_MERGEABLE: bool = true;
}

impl<S: Statistic> AggregateUDFImpl for Summarized<S> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(self.0.evaluate(&[])?.data_type().clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> common::Result<Vec<FieldRef>> {
        let types = match args.is_distinct {
            true => vec![DataType::new_list(args.input_fields[0].data_type().clone(), true)],
            false => S::Summary::to_states(&[])?.iter().map(|s| s.data_type().clone()).collect(),
        };
        let field = |(part, ty)| Field::new(format!("{}[{part}]", args.name), ty, true).into();
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> common::Result<Box<dyn Accumulator>> {
        Ok(match args.is_distinct {
            true => Box::new(Distinct::new(self.0, args.expr_fields[0].data_type())?),
            false => Box::new(Single::new(self.0)),
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> common::Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Grouped::new(self.0)))
    }

    fn create_sliding_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> common::Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.0)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
