//! `session_number(ts, idle)`: counts, from 1, the runs of a window's rows that no gap longer than `idle`
//! parts. Like `lag`, it follows the window's order and ignores its frame.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
    TimestampMicrosecondType,
};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};
use skein_base::error::bail;
use skein_base::types::timestamptz;

use crate::series::time::DAY;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SessionNumber(Signature);

impl Default for SessionNumber {
    fn default() -> Self {
        let arguments = vec![timestamptz(), DataType::Interval(IntervalUnit::MonthDayNano)];
        Self(Signature::exact(arguments, Volatility::Immutable))
    }
}

impl WindowUDFImpl for SessionNumber {
    fn name(&self) -> &str {
        "session_number"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Self::default()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(args.name(), DataType::Int64, true).into())
    }
}

impl PartitionEvaluator for SessionNumber {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let times = args[0].as_primitive::<TimestampMicrosecondType>();
        let (mut numbers, mut number, mut before) = (Int64Array::builder(rows), 0, None);
        for (time, idle) in times.iter().zip(args[1].as_primitive::<IntervalMonthDayNanoType>()) {
            let Some((time, idle)) = time.zip(idle) else {
                numbers.append_null();
                continue;
            };
            match before.replace(time).map(|before| i128::from(time) - i128::from(before)) {
                Some(..0) => bail!(
                    InvalidParameterValue,
                    "session_number needs a window that is ordered by its time"
                ),
                Some(gap) if gap <= microseconds(idle) => {}
                _ => number += 1,
            }
            numbers.append_value(number);
        }
        Ok(Arc::new(numbers.finish()))
    }
}

/// A month has 30 days, as where PostgreSQL compares intervals.
fn microseconds(interval: IntervalMonthDayNano) -> i128 {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    days * i128::from(DAY) + i128::from(interval.nanoseconds / 1000)
}
