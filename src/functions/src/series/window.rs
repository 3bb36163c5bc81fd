//! `moving_average(value, n)` and `rate(value, ts)` over a window's rows. Like `lag`, they follow
//! the window's order and ignore its frame.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, TimestampMicrosecondType,
};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};
use skein_base::error::bail;
use skein_base::types::timestamptz;

use super::kernels::{SlidingMean, per_second};

pub(crate) fn windows() -> Vec<Arc<WindowUDF>> {
    let function = |kind, second| {
        let signature = Signature::exact(vec![DataType::Float64, second], Volatility::Immutable);
        Arc::new(WindowFunction { kind, signature }.into())
    };
    vec![
        function(WindowKind::MovingAverage, DataType::Int64),
        function(WindowKind::Rate, timestamptz()),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum WindowKind {
    MovingAverage,
    Rate,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowFunction {
    kind: WindowKind,
    signature: Signature,
}

impl WindowUDFImpl for WindowFunction {
    fn name(&self) -> &str {
        match self.kind {
            WindowKind::MovingAverage => "moving_average",
            WindowKind::Rate => "rate",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.kind))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(args.name(), DataType::Float64, true).into())
    }
}

impl PartitionEvaluator for WindowKind {
    fn evaluate_all(&mut self, args: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let values = args[0].as_primitive::<Float64Type>();
        Ok(Arc::new(match self {
            Self::MovingAverage => moving_average(values, args[1].as_primitive())?,
            Self::Rate => {
                let times = args[1].as_primitive::<TimestampMicrosecondType>();
                let mut previous = None;
                let rate = |(value, time): (Option<f64>, Option<i64>)| {
                    let (value_before, time_before) =
                        std::mem::replace(&mut previous, value.zip(time))?;
                    let elapsed = time?.checked_sub(time_before).filter(|elapsed| *elapsed != 0)?;
                    Some(per_second(value? - value_before, elapsed))
                };
                values.iter().zip(times).map(rate).collect()
            }
        }))
    }
}

/// The mean of each row's last `n` values, which is NULL until there are `n` rows.
fn moving_average(values: &Float64Array, counts: &Int64Array) -> Result<Float64Array> {
    let Some(first) = counts.iter().next() else { return Ok(values.clone()) };
    let count = match first {
        Some(count @ 1..) if counts.iter().all(|other| other == first) => count as usize,
        _ => bail!(InvalidParameterValue, "moving_average needs a constant count of at least 1"),
    };
    let mut mean = SlidingMean::default();
    let average = |(row, value)| {
        mean.push(value);
        if row >= count {
            mean.pop();
        }
        mean.get().filter(|_| row + 1 >= count)
    };
    Ok(values.iter().enumerate().map(average).collect())
}
