//! Aggregating the rows of one frame, and merging the states of several.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use skein_base::error::Result;
use skein_base::memory::checkpoint;

use super::column::{Column, compact};
use super::expression::BoundExpr;
use super::frame::{Frame, Selection};
use super::groups::Groups;
use super::measure::{Measure, MeasureState, Output};

/// A `GROUP BY`: its keys and its aggregate calls.
#[derive(Clone, Debug)]
pub struct Aggregation {
    pub keys: Vec<PhysicalExprRef>,
    pub measures: Vec<Measure>,
}

impl Aggregation {
    /// For each group that has rows: its keys, then each measure's state as DataFusion lays it out.
    /// `None` if there are no rows.
    pub async fn states(&self, input: &Selection, schema: &SchemaRef) -> Result<Option<Frame>> {
        if input.is_empty() {
            return Ok(None);
        }
        let (columns, len) = self.run(input, Output::State).await?;
        Ok(Some(Frame { schema: schema.clone(), columns, len }))
    }

    /// For each group: its keys, then each measure's value. There must be rows.
    pub async fn values(&self, input: &Selection) -> Result<(Vec<Column>, usize)> {
        self.run(input, Output::Value).await
    }

    async fn run(&self, input: &Selection, output: Output) -> Result<(Vec<Column>, usize)> {
        let keys = self.keys.iter().map(|key| BoundExpr::new(key, &input.frame, input.len()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let states =
            self.measures.iter().map(|measure| MeasureState::new(measure, !keys.is_empty(), input));
        let mut states = states.collect::<Result<Vec<_>>>()?;
        let mut groups = Groups::new(&keys, &input.chunks)?;
        for rows in input.chunks.iter().filter(|rows| !rows.is_empty()) {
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
            columns.extend(state.finish(output)?);
        }
        Ok((columns, first_rows.len()))
    }

    /// Merges frames of states if their keys share dictionaries, which spares hashing each group once
    /// for every frame. Otherwise they are returned as they are.
    pub async fn merge_by_codes(&self, frames: Vec<Frame>) -> Result<Vec<Frame>> {
        if self.keys.is_empty() || frames.len() < 2 || !self.share_keys(&frames) {
            return Ok(frames);
        }
        let schema = frames[0].schema.clone();
        let all = Selection::concat(frames.into_iter().map(Selection::all).collect(), &schema)?;
        let (keys, states) = all.frame.columns.split_at(self.keys.len());
        let keys: Vec<_> = keys.iter().cloned().map(BoundExpr::Column).collect();
        let (mut groups, mut merger) = (Groups::new(&keys, &all.chunks)?, StateMerger::new(self)?);
        for rows in &all.chunks {
            let assigned = groups.assign(rows)?.unwrap_or_else(|| vec![0; rows.len()]);
            let assigned: Vec<_> = assigned.into_iter().map(|group| group as usize).collect();
            let states = states.iter().map(|state| state.take(rows)).collect::<Result<Vec<_>>>()?;
            merger.add(&states, &assigned, groups.len())?;
            checkpoint().await;
        }
        let first_rows = groups.into_first_rows();
        let mut columns =
            keys.iter().map(|key| key.select(&first_rows)).collect::<Result<Vec<_>>>()?;
        columns.extend(merger.finish()?.into_iter().map(Column::plain));
        Ok(vec![Frame { schema, columns, len: first_rows.len() }])
    }

    fn share_keys(&self, frames: &[Frame]) -> bool {
        let is_shared =
            |(a, b): (&Column, &Column)| a.codes.is_some() && Arc::ptr_eq(&a.values, &b.values);
        frames.iter().all(|frame| {
            frame.columns.iter().zip(&frames[0].columns).take(self.keys.len()).all(is_shared)
        })
    }

    /// Merges batches of states into one in which each group appears once.
    pub async fn merge(&self, schema: &SchemaRef, states: &[RecordBatch]) -> Result<RecordBatch> {
        let (mut keys, mut merger) = (self.group_values(schema)?, StateMerger::new(self)?);
        let mut groups = Vec::new();
        for batch in states {
            let (key_columns, state_columns) = batch.columns().split_at(self.keys.len());
            match &mut keys {
                Some(keys) => keys.intern(key_columns, &mut groups)?,
                None => groups.resize(batch.num_rows(), 0),
            }
            merger.add(state_columns, &groups, keys.as_ref().map_or(1, |keys| keys.len()))?;
            checkpoint().await;
        }
        let mut columns = keys.map_or(Ok(Vec::new()), |mut keys| keys.emit(EmitTo::All))?;
        columns.extend(merger.finish()?);
        Ok(RecordBatch::try_new(schema.clone(), columns.into_iter().map(compact).collect())?)
    }

    /// A table that numbers the groups of states with this `schema`, unless there are no keys.
    pub(super) fn group_values(&self, schema: &Schema) -> Result<Option<Box<dyn GroupValues>>> {
        let keys = Arc::new(Schema::new(&schema.fields()[..self.keys.len()]));
        Ok((!self.keys.is_empty())
            .then(|| new_group_values(keys, &GroupOrdering::None))
            .transpose()?)
    }
}

/// An accumulator for each measure, with the number of columns of its state.
pub(super) struct StateMerger(Vec<(Box<dyn GroupsAccumulator>, usize)>);

impl StateMerger {
    pub(super) fn new(aggregation: &Aggregation) -> Result<Self> {
        let accumulator = |measure: &Measure| {
            let accumulator = measure.accumulator(!aggregation.keys.is_empty())?;
            Ok((accumulator, measure.function.state_fields()?.len()))
        };
        aggregation.measures.iter().map(accumulator).collect::<Result<_>>().map(Self)
    }

    pub(super) fn add(
        &mut self,
        mut states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        for (accumulator, width) in &mut self.0 {
            accumulator.merge_batch(&states[..*width], groups, total_groups)?;
            states = &states[*width..];
        }
        Ok(())
    }

    /// The value of each measure.
    pub(super) fn evaluate(self) -> Result<Vec<ArrayRef>> {
        self.0
            .into_iter()
            .map(|(mut accumulator, _)| Ok(accumulator.evaluate(EmitTo::All)?))
            .collect()
    }

    fn finish(self) -> Result<Vec<ArrayRef>> {
        let states = self.0.into_iter().map(|(mut accumulator, _)| accumulator.state(EmitTo::All));
        Ok(states.collect::<Result<Vec<_>, _>>()?.concat())
    }
}
