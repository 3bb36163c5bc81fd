//! `ROLLUP`, `CUBE` and `GROUPING SETS`, from the states of their finest grouping.
//!
//! That grouping is an ordinary fragment. DataFusion then applies the sets to its states, with calls
//! that merge states where the original ones took rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator,
    LogicalPlan, Signature, Volatility, ident,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::compiled::CompiledFragment;
use super::exec::embedded;

/// The aggregate by all the keys of the sets, if `aggregate` has sets.
pub(super) fn finest(aggregate: &Aggregate) -> Option<Aggregate> {
    let [Expr::GroupingSet(_)] = aggregate.group_expr[..] else { return None };
    let keys =
        grouping_set_to_exprlist(&aggregate.group_expr).ok()?.into_iter().cloned().collect_vec();
    if keys.is_empty() || keys.iter().any(|key| key.try_as_col().is_none()) {
        return None;
    }
    Aggregate::try_new(aggregate.input.clone(), keys, aggregate.aggr_expr.clone()).ok()
}

/// The plan that computes `aggregate` from the `states` of its `finest` grouping.
pub(super) fn merged(
    aggregate: &Aggregate,
    finest: &Aggregate,
    compiled: &CompiledFragment,
    states: Arc<dyn ExecutionPlan>,
) -> Result<LogicalPlan> {
    let key_count = finest.group_expr.len();
    let state_name = |at: usize| format!("state#{at}");
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    for (at, field) in compiled.states.fields().iter().enumerate() {
        let (relation, name) = match at < key_count {
            true => (finest.schema.qualified_field(at).0.cloned(), field.name().clone()),
            false => (None, state_name(at)),
        };
        fields.push((relation, Arc::new(field.as_ref().clone().with_name(&name))));
        columns.push((Arc::new(Column::new(field.name(), at)) as _, name));
    }
    let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default())?);
    let states = embedded(Arc::new(ProjectionExec::try_new(columns, states)?), schema)?;

    let outputs = aggregate.schema.columns().split_off(key_count + 1);
    let (mut calls, mut positions) = (Vec::new(), key_count..);
    for (measure, output) in compiled.aggregation.measures.iter().zip(outputs) {
        let own = positions.by_ref().take(measure.function.state_fields()?.len());
        let signature = Signature::variadic_any(Volatility::Immutable);
        let function = measure.function.clone();
        let arguments =
            function.expressions().into_iter().map(|own| own.data_type(&compiled.main.schema));
        let merge = AggregateUDF::from(MergeStates {
            function,
            arguments: arguments.try_collect()?,
            signature,
        });
        let call = merge.call(own.map(|at| ident(state_name(at))).collect());
        calls.push(call.alias_qualified(output.relation, output.name));
    }
    let (sets, schema) = (aggregate.group_expr.clone(), aggregate.schema.clone());
    Aggregate::try_new_with_schema(Arc::new(states), sets, calls, schema)
        .map(LogicalPlan::Aggregate)
}

/// An aggregate whose arguments are the states of another, and whose result is that one's.
#[derive(Debug)]
struct MergeStates {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<DataType>,
    signature: Signature,
}

impl PartialEq for MergeStates {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.function, &other.function)
    }
}

impl Eq for MergeStates {}

impl Hash for MergeStates {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.name().hash(state);
    }
}

impl AggregateUDFImpl for MergeStates {
    fn name(&self) -> &str {
        "merge"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.function.field().data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(self.function.field())
    }

    fn state_fields(&self, _: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.function.state_fields()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Merging(self.function.create_accumulator()?, self.arguments.clone())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        self.function.groups_accumulator_supported()
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Merging(self.function.create_groups_accumulator()?, self.arguments.clone())))
    }
}

/// An accumulator that takes its input for states, with the types of its own arguments.
#[derive(Debug)]
struct Merging<A>(A, Vec<DataType>);

impl Accumulator for Merging<Box<dyn Accumulator>> {
    fn update_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl GroupsAccumulator for Merging<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        if filter.is_none() {
            return self.0.merge_batch(states, groups, total);
        }
        // The calls have no `FILTER`. DataFusion passes one that keeps nothing, to make the group of an
        // empty set when there are no rows.
        let nulls = self.1.iter().map(|data_type| new_null_array(data_type, groups.len()));
        self.0.update_batch(&nulls.collect_vec(), groups, filter, total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.0.merge_batch(states, groups, total)
    }

    fn convert_to_state(
        &self,
        states: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(states.to_vec())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.0.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.0.evaluate(emit_to)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
