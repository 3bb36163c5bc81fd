//! Arithmetic on whole columns of `numeric`s that have a fixed scale and fit 64 bits, as money does.
//!
//! Each function gives `None` if some value is too large for it, and the row-by-row kernel then finds
//! the result or the error.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{Decimal128Type, Int64Type};
use skein_base::types::PgType;

use super::kernel::KernelCall;

pub(super) fn add(call: &KernelCall) -> Option<ArrayRef> {
    let (to_a, to_b) = (factor(call, 0)?, factor(call, 1)?);
    binary(call, |a, b| product(a, to_a) + product(b, to_b))
}

pub(super) fn subtract(call: &KernelCall) -> Option<ArrayRef> {
    let (to_a, to_b) = (factor(call, 0)?, factor(call, 1)?);
    binary(call, |a, b| product(a, to_a) - product(b, to_b))
}

pub(super) fn multiply(call: &KernelCall) -> Option<ArrayRef> {
    let is_exact = scale(call.types[0])? + scale(call.types[1])? == scale(call.returns)?;
    is_exact.then(|| binary(call, product))?
}

/// A cast from `bigint`, or from a `numeric` of no greater scale.
pub(super) fn widen(call: &KernelCall) -> Option<ArrayRef> {
    let factor = factor(call, 0)?;
    let units = match call.args[0].as_primitive_opt::<Int64Type>() {
        Some(integers) => integers.values().iter().map(|&own| product(own, factor)).collect(),
        None => narrow(&call.args[0])?.iter().map(|&own| product(own as i64, factor)).collect(),
    };
    result(call, units)
}

#[inline]
fn product(a: i64, b: i64) -> i128 {
    i128::from(a) * i128::from(b)
}

fn scale(ty: PgType) -> Option<u32> {
    match ty {
        PgType::Int8 => Some(0),
        PgType::Numeric(Some((_, scale))) => scale.try_into().ok(),
        _ => None,
    }
}

/// What brings an argument to the result's scale.
fn factor(call: &KernelCall, argument: usize) -> Option<i64> {
    10_i64.checked_pow(scale(call.returns)?.checked_sub(scale(call.types[argument])?)?)
}

/// The unscaled values, if all fit 64 bits.
fn narrow(array: &ArrayRef) -> Option<&[i128]> {
    let units = array.as_primitive_opt::<Decimal128Type>()?.values();
    units.iter().fold(true, |all, &own| all & (i128::from(own as i64) == own)).then_some(units)
}

fn binary(call: &KernelCall, operator: impl Fn(i64, i64) -> i128) -> Option<ArrayRef> {
    let operator = |a: &i128, b: &i128| operator(*a as i64, *b as i64);
    let units = match (narrow(&call.args[0])?, narrow(&call.args[1])?) {
        ([a], all) => all.iter().map(|b| operator(a, b)).collect(),
        (all, [b]) => all.iter().map(|a| operator(a, b)).collect(),
        (a, b) => a.iter().zip(b).map(|(a, b)| operator(a, b)).collect(),
    };
    result(call, units)
}

fn result(call: &KernelCall, units: Vec<i128>) -> Option<ArrayRef> {
    let PgType::Numeric(Some((precision, _))) = call.returns else { return None };
    let limit = 10_u128.checked_pow(precision.into())?;
    let fits = units.iter().fold(true, |all, own| all & (own.unsigned_abs() < limit));
    let array = Decimal128Array::try_new(units.into(), call.nulls.clone()).ok().filter(|_| fits)?;
    Some(Arc::new(array.with_data_type(call.returns.data_type())))
}
