//! Makes a fragment's expressions and aggregate calls physical.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::aggregate::{LoweredAggregate, LoweredAggregateBuilder};
use datafusion::physical_expr::expressions::is_not_null;
use datafusion::physical_expr::{
    PhysicalExprRef, PhysicalSortExpr, conjunction_opt, create_physical_expr,
};
use skein_base::error::Result;
use skein_functions::ValueCounts;
use skein_functions::series::ByTime;
use skein_storage::columnar::{Aggregation, Evaluation, Measure};

use super::count_distinct;
use super::ops::{Grouping, SortKey};
use super::trace::is_first_value;

/// Compiles expressions over one schema.
pub(super) struct Compiler<'a> {
    schema: DFSchema,
    props: &'a ExecutionProps,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(schema: &SchemaRef, props: &'a ExecutionProps) -> Result<Self> {
        Ok(Self { schema: DFSchema::try_from(Arc::clone(schema))?, props })
    }

    pub(super) fn expr(&self, expr: &Expr) -> Result<PhysicalExprRef> {
        Ok(create_physical_expr(expr, &self.schema, self.props, &Default::default())?)
    }

    pub(super) fn exprs(&self, exprs: &[Expr]) -> Result<Vec<PhysicalExprRef>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn sort_key(&self, key: &SortKey) -> Result<PhysicalSortExpr> {
        let options = SortOptions::new(key.descending, key.nulls_first);
        Ok(PhysicalSortExpr::new(self.expr(&key.expr)?, options))
    }

    /// `output` has a field for each key and each call.
    pub(super) fn aggregation(
        &self,
        grouping: &Grouping,
        output: &[FieldRef],
    ) -> Result<Aggregation> {
        let measures = grouping.measures.iter().zip(&output[grouping.keys.len()..]);
        let measures = measures.map(|(call, field)| self.measure(call, field.name()));
        Ok(Aggregation {
            keys: self.exprs(&grouping.keys)?,
            measures: measures.collect::<Result<_>>()?,
        })
    }

    pub(super) fn measure(&self, call: &Expr, name: &str) -> Result<Measure> {
        let (substituted, context) =
            (count_distinct::substitute(call.clone())?.data, Default::default());
        let schema = self.schema.as_arrow();
        let builder =
            LoweredAggregateBuilder::new(&substituted, &self.schema, schema, self.props, &context);
        let LoweredAggregate { aggregate: function, mut filter, order_bys } =
            builder.with_name(name).build()?;
        let evaluation =
            match (function.fun().inner().downcast_ref::<ByTime>(), &function.expressions()[..]) {
                (Some(by_time), [value, time]) => {
                    filter =
                        conjunction_opt(filter.into_iter().chain([is_not_null(time.clone())?]));
                    let is_last = *by_time == ByTime::Last;
                    let key = |key: &PhysicalExprRef| {
                        PhysicalSortExpr::new(key.clone(), SortOptions::new(is_last, !is_last))
                    };
                    Evaluation::FirstRow(vec![key(time), key(value)])
                }
                _ if is_first_value(call) => Evaluation::FirstRow(order_bys),
                _ if function.fun().inner().is::<ValueCounts>() => Evaluation::Dictionary,
                _ => Evaluation::Values,
            };
        Ok(Measure { function, filter, evaluation })
    }
}
