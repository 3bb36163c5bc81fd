//! Aggregating the rows of one frame, and merging the states of several.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::is_not_null;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::{Column, compact};
use super::expression::{BoundExpr, Predicate};
use super::frame::Selection;
use super::groups::Groups;
use super::positions::Positions;

/// A `GROUP BY`: its keys and its aggregate calls.
#[derive(Debug)]
pub struct Aggregation {
    pub keys: Vec<PhysicalExprRef>,
    pub measures: Vec<Measure>,
}

/// An aggregate call, which must not have an `ORDER BY`.
#[derive(Debug)]
pub struct Measure {
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<PhysicalExprRef>,
}

impl Aggregation {
    /// For each group that has rows: its keys, then each measure's state as DataFusion lays it out.
    pub async fn states(&self, input: &Selection) -> Result<(Vec<Column>, usize)> {
        self.run(input, |accumulator| Ok(accumulator.state(EmitTo::All)?)).await
    }

    /// For each group that has rows: its keys, then each measure's value.
    pub async fn values(&self, input: &Selection) -> Result<(Vec<Column>, usize)> {
        self.run(input, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?])).await
    }

    async fn run(
        &self,
        input: &Selection,
        emit: fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<(Vec<Column>, usize)> {
        let len = input.len();
        let keys = self.keys.iter().map(|key| BoundExpr::new(key, &input.frame, len));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let states = self.measures.iter().map(|measure| MeasureState::new(self, measure, input));
        let mut states = states.collect::<Result<Vec<_>>>()?;
        let mut groups = Groups::new(&keys, len)?;
        for rows in &input.chunks {
            let assigned = groups.assign(rows)?;
            for state in &mut states {
                state.add(rows, assigned.as_deref(), groups.len())?;
            }
            checkpoint().await;
        }

        let first_rows = groups.into_first_rows();
        let mut columns =
            keys.iter().map(|key| key.select(&first_rows)).collect::<Result<Vec<_>>>()?;
        for state in states {
            match state.accumulator {
                MeasureAccumulator::Count(counts) => {
                    columns.push(Column::plain(Arc::new(Int64Array::from(counts))))
                }
                MeasureAccumulator::Other(mut accumulator, _) => {
                    columns.extend(emit(accumulator.as_mut())?.into_iter().map(Column::plain));
                }
            }
        }
        Ok((columns, first_rows.len()))
    }

    /// Merges batches of states into one in which each group appears once.
    pub async fn merge(&self, schema: &SchemaRef, states: &[RecordBatch]) -> Result<RecordBatch> {
        let key_fields = Schema::new(&schema.fields()[..self.keys.len()]);
        let mut keys = match self.keys.is_empty() {
            true => None,
            false => Some(new_group_values(Arc::new(key_fields), &GroupOrdering::None)?),
        };
        let mut accumulators = Vec::new();
        for measure in &self.measures {
            accumulators.push((self.accumulator(measure)?, measure.function.state_fields()?.len()));
        }

        let mut groups = Vec::new();
        for batch in states {
            let (key_columns, mut state_columns) = batch.columns().split_at(self.keys.len());
            match &mut keys {
                Some(keys) => keys.intern(key_columns, &mut groups)?,
                None => groups.resize(batch.num_rows(), 0),
            }
            for (accumulator, width) in &mut accumulators {
                let total = keys.as_ref().map_or(1, |keys| keys.len());
                accumulator.merge_batch(&state_columns[..*width], &groups, total)?;
                state_columns = &state_columns[*width..];
            }
            checkpoint().await;
        }

        let mut columns = keys.map_or(Ok(Vec::new()), |mut keys| keys.emit(EmitTo::All))?;
        for (accumulator, _) in &mut accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(schema.clone(), columns.into_iter().map(compact).collect())?)
    }

    /// The kind of accumulator that DataFusion will merge these states with: the two kinds of one
    /// function need not read each other's.
    fn accumulator(&self, measure: &Measure) -> Result<Box<dyn GroupsAccumulator>> {
        let function = measure.function.clone();
        if function.groups_accumulator_supported() && !self.keys.is_empty() {
            return Ok(function.create_groups_accumulator()?);
        }
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }
}

/// The running state of one measure over one frame.
struct MeasureState {
    /// The conditions for a row to count: the measure's `FILTER` and, where NULLs are ignored,
    /// `IS NOT NULL`.
    conditions: Vec<Predicate>,
    accumulator: MeasureAccumulator,
}

enum MeasureAccumulator {
    Count(Vec<i64>),
    Other(Box<dyn GroupsAccumulator>, Vec<BoundExpr>),
}

impl MeasureState {
    fn new(aggregation: &Aggregation, measure: &Measure, input: &Selection) -> Result<Self> {
        let (frame, len) = (&input.frame, input.len());
        let (function, arguments) =
            (measure.function.fun().inner(), measure.function.expressions());
        let is_count = function.is::<Count>() && !measure.function.is_distinct();
        let ignores_nulls = matches!(function.name(), "sum" | "avg" | "min" | "max");

        let mut conditions = Vec::from_iter(measure.filter.clone());
        let mut inputs = Vec::new();
        for argument in arguments {
            if is_count {
                conditions.push(is_not_null(argument)?);
                continue;
            }
            let input = BoundExpr::new(&argument, frame, len)?;
            // Comparing codes is cheaper than decoding a column that is mostly NULL.
            if ignores_nulls && input.lookup().is_some() {
                conditions.push(is_not_null(argument)?);
            }
            inputs.push(input);
        }
        let conditions = conditions.iter().map(|condition| Predicate::new(condition, frame, len));
        let mut conditions = conditions.collect::<Result<Vec<_>>>()?;
        conditions.retain(|condition| !condition.is_always_true());
        let accumulator = match is_count {
            true => MeasureAccumulator::Count(Vec::new()),
            false => MeasureAccumulator::Other(aggregation.accumulator(measure)?, inputs),
        };
        Ok(Self { conditions, accumulator })
    }

    /// Accumulates `rows`, whose `groups` come from [`Groups::assign`].
    fn add(&mut self, rows: &Positions, groups: Option<&[u32]>, total_groups: usize) -> Result<()> {
        let mask = self.mask(rows)?;
        match &mut self.accumulator {
            MeasureAccumulator::Count(counts) => {
                counts.resize(total_groups, 0);
                let counts = counts.as_mut_slice();
                match (groups, mask) {
                    (None, None) => counts[0] += rows.len() as i64,
                    (None, Some(mask)) => counts[0] += mask.count_set_bits() as i64,
                    (Some(groups), None) => {
                        groups.iter().for_each(|&group| counts[group as usize] += 1)
                    }
                    (Some(groups), Some(mask)) => {
                        mask.set_indices().for_each(|at| counts[groups[at] as usize] += 1);
                    }
                }
            }
            MeasureAccumulator::Other(accumulator, inputs) => {
                let group = |at: usize| groups.map_or(0, |groups| groups[at] as usize);
                let (rows, groups): (Positions, Vec<usize>) = match &mask {
                    Some(mask) => (rows.filter(mask), mask.set_indices().map(group).collect()),
                    None => (rows.clone(), (0..rows.len()).map(group).collect()),
                };
                let values = inputs.iter().map(|input| input.evaluate(&rows));
                let values = values.collect::<Result<Vec<_>>>()?;
                // Given no filter, DataFusion takes it that every group has had a value.
                let filter = mask.map(|_| BooleanArray::from(BooleanBuffer::new_set(rows.len())));
                accumulator.update_batch(&values, &groups, filter.as_ref(), total_groups)?;
            }
        }
        Ok(())
    }

    /// Which rows count, unless all do. A condition sees only the rows that passed those before it.
    fn mask(&self, rows: &Positions) -> Result<Option<BooleanBuffer>> {
        let Some((first, others)) = self.conditions.split_first() else { return Ok(None) };
        let mut mask = first.mask(rows)?;
        for condition in others {
            let passed = condition.mask(&rows.filter(&mask))?;
            let mut passed = passed.iter();
            mask = mask.iter().map(|before| before && passed.next() == Some(true)).collect();
        }
        Ok(Some(mask))
    }
}
