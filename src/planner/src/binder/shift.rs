//! `lag` and `lead` by an offset that differs from row to row. DataFusion's take only a constant.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{Field, FieldRef, Int32Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};

/// Its arguments are the value, the default and the offset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shift {
    is_lag: bool,
    signature: Signature,
}

impl Shift {
    pub(super) fn function(is_lag: bool) -> Arc<WindowUDF> {
        Arc::new(Self { is_lag, signature: Signature::any(3, Volatility::Immutable) }.into())
    }
}

impl WindowUDFImpl for Shift {
    fn name(&self) -> &str {
        if self.is_lag { "lag by" } else { "lead by" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(args.name(), args.input_fields()[0].data_type().clone(), true).into())
    }
}

impl PartitionEvaluator for Shift {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let sign = if self.is_lag { -1 } else { 1 };
        let pick = |(row, offset): (usize, Option<i32>)| {
            let Some(offset) = offset else { return (2, 0) };
            let other = row.checked_add_signed(sign * offset as isize);
            other.filter(|other| *other < rows).map_or((1, row), |other| (0, other))
        };
        let picks: Vec<_> =
            args[2].as_primitive::<Int32Type>().iter().enumerate().map(pick).collect();
        Ok(interleave(&[&args[0], &args[1], &new_null_array(args[0].data_type(), 1)], &picks)?)
    }
}
