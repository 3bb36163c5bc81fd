//! `funnel_depth(ts, step, within)`: how far a group's rows get through steps 1, 2, 3, …
//!
//! Each step must come later than the one before, and at most `within` after step 1. Whether a row
//! counts depends on rows of any other day, so the state is the rows themselves.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit,
};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};
use serde::{Deserialize, Serialize};
use skein_base::types;

use crate::udf::Aggregate;

static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| {
    let within = DataType::Interval(IntervalUnit::MonthDayNano);
    Signature::exact(vec![types::timestamptz(), DataType::Int64, within], Volatility::Immutable)
});

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunnelDepth;

impl Aggregate for FunnelDepth {
    const IS_MERGEABLE: bool = true;
}

impl AggregateUDFImpl for FunnelDepth {
    fn name(&self) -> &str {
        "funnel_depth"
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let numbers = DataType::new_list(DataType::Int64, true);
        let parts = [("times", numbers.clone()), ("steps", numbers), ("within", DataType::Int64)];
        let field = |(part, ty)| Field::new(format!("{}[{part}]", args.name), ty, true).into();
        Ok(parts.map(field).into())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(FunnelAccumulator::default()))
    }
}

#[derive(Debug, Default)]
struct FunnelAccumulator {
    /// Each row's time and step.
    rows: Vec<(i64, i64)>,
    /// The time limit, in microseconds. `None` means no limit.
    within: Option<i64>,
}

impl FunnelAccumulator {
    fn add(&mut self, times: &ArrayRef, steps: &ArrayRef) {
        let rows = times.as_primitive::<Int64Type>().iter().zip(steps.as_primitive::<Int64Type>());
        self.rows.extend(rows.filter_map(|(time, step)| time.zip(step)));
    }

    fn limit(&mut self, limits: impl Iterator<Item = i64>) {
        self.within = limits.chain(self.within).min();
    }
}

impl Accumulator for FunnelAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add(&cast(&arguments[0], &DataType::Int64)?, &arguments[1]);
        self.limit(
            arguments[2].as_primitive::<IntervalMonthDayNanoType>().iter().flatten().map(micros),
        );
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = |index: usize| states[index].as_list::<i32>().iter().flatten();
        lists(0).zip(lists(1)).for_each(|(times, steps)| self.add(&times, &steps));
        self.limit(states[2].as_primitive::<Int64Type>().iter().flatten());
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (times, steps): (Vec<_>, Vec<_>) = self.rows.iter().copied().unzip();
        let list = |numbers: Vec<i64>| {
            SingleRowListArrayBuilder::new(Arc::new(Int64Array::from(numbers))).build_list_scalar()
        };
        Ok(vec![list(times), list(steps), ScalarValue::Int64(self.within)])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        // Later steps first, so that rows of one instant cannot follow each other.
        self.rows.sort_unstable_by_key(|&(time, step)| (time, std::cmp::Reverse(step)));
        // For each step reached, the latest start that reaches it, which leaves the most time.
        let mut starts: Vec<i64> = Vec::new();
        for &(time, step) in &self.rows {
            let Some(index) = usize::try_from(step).ok().and_then(|step| step.checked_sub(1))
            else {
                continue;
            };
            let start = if index == 0 { Some(time) } else { starts.get(index - 1).copied() };
            match start.filter(|start| {
                index == 0 || self.within.is_none_or(|within| time.saturating_sub(*start) <= within)
            }) {
                Some(start) if index == starts.len() => starts.push(start),
                Some(start) => starts[index] = start,
                None => {}
            }
        }
        Ok(ScalarValue::Int64(Some(starts.len() as i64)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.rows.capacity() * size_of::<(i64, i64)>()
    }
}

/// An interval in microseconds, as PostgreSQL compares intervals: a month is 30 days of 24 hours.
fn micros(interval: IntervalMonthDayNano) -> i64 {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    days.saturating_mul(86_400_000_000).saturating_add(interval.nanoseconds / 1000)
}
