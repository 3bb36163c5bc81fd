//! Aggregating the rows of one frame, and merging the states of several.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::EmitTo;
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
use super::positions::Positions;

/// A `GROUP BY`: its keys and its aggregate calls.
#[derive(Clone, Debug)]
pub struct Aggregation {
    pub keys: Vec<PhysicalExprRef>,
    pub measures: Vec<Measure>,
}

impl Aggregation {
    /// For each group that has rows: its keys, then each measure's state as DataFusion lays it out.
    /// `None` if there are no rows.
    pub async fn states(
        &self,
        input: &Selection,
        schema: &SchemaRef,
    ) -> Result<Option<RecordBatch>> {
        if input.is_empty() {
            return Ok(None);
        }
        let (columns, len) = self.run(input, Output::State).await?;
        Frame { schema: schema.clone(), columns, len }.batch(&Positions::Range(0..len)).map(Some)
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

    /// Merges batches of states into one in which each group appears once.
    pub async fn merge(&self, schema: &SchemaRef, states: &[RecordBatch]) -> Result<RecordBatch> {
        let mut keys = self.group_values(schema)?;
        let mut accumulators = Vec::new();
        for measure in &self.measures {
            let width = measure.function.state_fields()?.len();
            accumulators.push((measure.accumulator(keys.is_some())?, width));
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

    /// A table that numbers the groups of states with this `schema`, unless there are no keys.
    pub(super) fn group_values(&self, schema: &Schema) -> Result<Option<Box<dyn GroupValues>>> {
        let keys = Arc::new(Schema::new(&schema.fields()[..self.keys.len()]));
        Ok((!self.keys.is_empty())
            .then(|| new_group_values(keys, &GroupOrdering::None))
            .transpose()?)
    }
}
