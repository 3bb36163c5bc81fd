//! `first(value, time)` and `last(value, time)`: the value of the earliest or latest row.
//!
//! Rows at one time are ordered by value, so the answer does not depend on the order in which rows
//! or slices arrive, and its states can be cached and merged like those of `min` and `max`.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, TimestampMicrosecondArray,
    make_comparator,
};
use datafusion::arrow::compute::{SortOptions, nullif};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use itertools::izip;
use serde::{Deserialize, Serialize};

use crate::udf::Aggregate;

static TWO_ARGUMENTS: LazyLock<Signature> =
    LazyLock::new(|| Signature::any(2, Volatility::Immutable));

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ByTime {
    First,
    Last,
}

impl Aggregate for ByTime {
    const IS_MERGEABLE: bool = true;
}

impl AggregateUDFImpl for ByTime {
    fn name(&self) -> &str {
        if *self == Self::Last { "last" } else { "first" }
    }

    fn signature(&self) -> &Signature {
        &TWO_ARGUMENTS
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args[0].clone())
    }

    /// Keeps the argument's metadata, which distinguishes `jsonb` from text.
    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        Ok(Field::clone(&args[0]).with_name(self.name()).with_nullable(true).into())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(input, part): (&FieldRef, &str)| {
            Field::new(format!("{}[{part}]", args.name), input.data_type().clone(), true).into()
        };
        Ok(args.input_fields.iter().zip(["value", "time"]).map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let null = |index: usize| ScalarValue::try_from(args.expr_fields[index].data_type());
        Ok(Box::new(ByTimeAccumulator { wins: self.wins(), value: null(0)?, time: null(1)? }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        let types = (args.expr_fields[0].data_type(), args.expr_fields[1].data_type());
        matches!(types, (DataType::Float64, DataType::Timestamp(TimeUnit::Microsecond, _)))
            && !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let time_type = args.expr_fields[1].data_type().clone();
        Ok(Box::new(PointsByTime { wins: self.wins(), time_type, chosen: Vec::new() }))
    }
}

impl ByTime {
    fn wins(&self) -> Ordering {
        if *self == Self::Last { Ordering::Greater } else { Ordering::Less }
    }
}

/// For the points of metrics, whose groups are many.
struct PointsByTime {
    wins: Ordering,
    time_type: DataType,
    chosen: Vec<Option<(i64, Option<f64>)>>,
}

impl GroupsAccumulator for PointsByTime {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.chosen.resize(total_groups, None);
        let state = self.convert_to_state(columns, filter)?;
        let (values, times) = (
            state[0].as_primitive::<Float64Type>(),
            state[1].as_primitive::<TimestampMicrosecondType>(),
        );
        let by_value = |a: Option<f64>, b: Option<f64>| {
            a.zip(b).map_or(a.is_some().cmp(&b.is_some()), |(a, b)| a.total_cmp(&b))
        };
        for (value, time, group) in izip!(values, times, groups) {
            let (Some(time), chosen) = (time, &mut self.chosen[*group]) else { continue };
            if chosen.is_none_or(|best| {
                time.cmp(&best.0).then_with(|| by_value(value, best.1)) == self.wins
            }) {
                *chosen = Some((time, value));
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, total_groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let chosen = emit_to.take_needed(&mut self.chosen);
        let values: Float64Array =
            chosen.iter().map(|own| own.and_then(|(_, value)| value)).collect();
        let times: TimestampMicrosecondArray =
            chosen.iter().map(|own| own.map(|(time, _)| time)).collect();
        Ok(vec![Arc::new(values), Arc::new(times.with_data_type(self.time_type.clone()))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit_to)?.swap_remove(0))
    }

    /// A row that the filter drops has no time.
    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let Some(filter) = filter else { return Ok(columns.to_vec()) };
        let is_dropped: BooleanArray =
            filter.iter().map(|passes| Some(passes != Some(true))).collect();
        Ok(vec![columns[0].clone(), nullif(&columns[1], &is_dropped)?])
    }

    fn size(&self) -> usize {
        size_of_val(self.chosen.as_slice())
    }
}

#[derive(Debug)]
struct ByTimeAccumulator {
    /// How the chosen row compares with the others.
    wins: Ordering,
    value: ScalarValue,
    /// NULL until there is a row.
    time: ScalarValue,
}

impl Accumulator for ByTimeAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let (values, times) = (&columns[0], &columns[1]);
        let by_time = make_comparator(times, times, SortOptions::default())?;
        let by_value = make_comparator(values, values, SortOptions::default())?;
        let beats = |a, b| by_time(a, b).then_with(|| by_value(a, b)) == self.wins;
        let rows = (0..times.len()).filter(|row| times.is_valid(*row));
        let Some(best) = rows.reduce(|best, row| if beats(row, best) { row } else { best }) else {
            return Ok(());
        };
        let (time, value) =
            (ScalarValue::try_from_array(times, best)?, ScalarValue::try_from_array(values, best)?);
        if self.time.is_null()
            || (&time, &value).partial_cmp(&(&self.time, &self.value)) == Some(self.wins)
        {
            (self.time, self.value) = (time, value.compacted());
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.time.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        size_of::<Ordering>() + self.value.size() + self.time.size()
    }
}
