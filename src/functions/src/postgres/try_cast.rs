//! `TRY_CAST`: a cast that gives NULL for a value on which it fails.

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use skein_base::codec::Zone;

use super::cast::{convert, convert_array};
use super::kernel::prelude::*;

pub(super) static TRY_CAST: Function =
    Function::new("try cast", &[Param::Any], Returns::Is(PgType::Unknown), |call| {
        or_nulls(call.args[0].clone(), call)
    });

/// As [`convert`], but NULL for a value that `to` cannot hold.
pub fn try_convert(value: Typed, to: PgType, zone: Zone) -> Typed {
    TRY_CAST.call_as(vec![value], to, zone)
}

/// Halves the values until those that fail stand alone.
fn or_nulls(values: ArrayRef, call: &KernelCall) -> Result<ArrayRef> {
    let cast = |value| convert(value, call.returns, call.zone);
    match convert_array(values.clone(), call.types[0], cast) {
        Err(error) if !error.state.code().starts_with("22") => Err(error),
        Err(_) if values.len() <= 1 => Ok(new_null_array(&call.returns.data_type(), values.len())),
        Err(_) => {
            let half = values.len() / 2;
            let (first, second) = (values.slice(0, half), values.slice(half, values.len() - half));
            Ok(concat(&[&or_nulls(first, call)?, &or_nulls(second, call)?])?)
        }
        converted => converted,
    }
}
