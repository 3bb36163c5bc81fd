//! DataFusion's accumulators, for any statistic.

use std::slice;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::DistinctArrayAggAccumulator;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{Statistic, Summary};

/// Visits the index of each row that passes the filter and has no NULL.
#[inline]
pub(super) fn for_each_row(
    columns: &[ArrayRef],
    filter: Option<&BooleanArray>,
    visit: impl FnMut(usize) -> skein_base::error::Result<()>,
) -> Result<()> {
    let passed = filter.map(|filter| NullBuffer::new(filter.values().clone()));
    let masks = columns.iter().map(|column| column.nulls());
    let masks = masks.chain([passed.as_ref(), filter.and_then(|filter| filter.nulls())]);
    Ok(match masks.fold(None, |all, mask| NullBuffer::union(all.as_ref(), mask)) {
        Some(mask) if mask.null_count() > 0 => mask.valid_indices().try_for_each(visit),
        _ => (0..columns[0].len()).try_for_each(visit),
    }?)
}

pub(super) fn value_of<S: Statistic>(statistic: S, summary: &S::Summary) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&statistic.evaluate(slice::from_ref(summary))?, 0)
}

/// The accumulator of one group.
#[derive(Debug)]
pub(super) struct Single<S: Statistic> {
    statistic: S,
    summary: S::Summary,
}

impl<S: Statistic> Single<S> {
    pub(super) fn new(statistic: S) -> Self {
        Self { statistic, summary: Default::default() }
    }
}

impl<S: Statistic> Accumulator for Single<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let row = S::Summary::rows(arguments);
        for_each_row(arguments, None, |at| self.summary.add(row(at)))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let summary = S::Summary::from_states(states);
        for_each_row(states, None, |at| self.summary.merge(&summary(at)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = S::Summary::to_states(slice::from_ref(&self.summary))?;
        states.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        value_of(self.statistic, &self.summary)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// The accumulator of many groups.
pub(super) struct Grouped<S: Statistic> {
    statistic: S,
    summaries: Vec<S::Summary>,
}

impl<S: Statistic> Grouped<S> {
    pub(super) fn new(statistic: S) -> Self {
        Self { statistic, summaries: Vec::new() }
    }
}

impl<S: Statistic> GroupsAccumulator for Grouped<S> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.summaries.resize_with(total_groups, Default::default);
        let (row, summaries) = (S::Summary::rows(arguments), self.summaries.as_mut_slice());
        for_each_row(arguments, filter, |at| summaries[groups[at]].add(row(at)))
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.summaries.resize_with(total_groups, Default::default);
        let summary = S::Summary::from_states(states);
        for_each_row(states, None, |at| self.summaries[groups[at]].merge(&summary(at)))
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut summaries = vec![S::Summary::default(); arguments[0].len()];
        let row = S::Summary::rows(arguments);
        for_each_row(arguments, filter, |at| summaries[at].add(row(at)))?;
        Ok(S::Summary::to_states(&summaries)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(S::Summary::to_states(&emit_to.take_needed(&mut self.summaries))?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.statistic.evaluate(&emit_to.take_needed(&mut self.summaries))?)
    }

    fn size(&self) -> usize {
        self.summaries.capacity() * size_of::<S::Summary>()
    }
}

/// The accumulator of a statistic of one `DISTINCT` argument, whose state is the set of values.
#[derive(Debug)]
pub(super) struct Distinct<S> {
    statistic: S,
    values: DistinctArrayAggAccumulator,
}

impl<S> Distinct<S> {
    pub(super) fn new(statistic: S, argument: &DataType) -> Result<Self> {
        // Sorted, so that floats are added in one order however the rows were divided.
        let values =
            DistinctArrayAggAccumulator::try_new(argument, Some(Default::default()), true)?;
        Ok(Self { statistic, values })
    }
}

impl<S: Statistic> Accumulator for Distinct<S> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(arguments)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut all = Single::new(self.statistic);
        all.update_batch(&[self.values.evaluate()?.to_array()?.as_list::<i32>().value(0)])?;
        all.evaluate()
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}
