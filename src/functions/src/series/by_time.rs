//! `first(value, time)` and `last(value, time)`: the value of the earliest or latest row.
//!
//! Rows at one time are ordered by value, so the answer does not depend on the order in which rows
//! or slices arrive, and its states can be cached and merged like those of `min` and `max`.

use std::cmp::Ordering;
use std::sync::LazyLock;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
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
        let wins = if *self == Self::Last { Ordering::Greater } else { Ordering::Less };
        Ok(Box::new(ByTimeAccumulator { wins, value: null(0)?, time: null(1)? }))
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
