//! Equality and order as PostgreSQL defines them, for the types that Arrow compares otherwise.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, DynComparator, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, interleave};
use datafusion::arrow::row::{RowConverter, SortField};
use skein_base::codec;

use super::json;
use super::kernel::prelude::*;

const SAME_TYPE: Returns = Returns::By(|args| args[0].ty);
const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

pub(super) const NORMAL_FORM: Function =
    Function::new("normal form", &[Param::Any], SAME_TYPE, |call| {
        Ok(codec::normalize(&call.args[0], call.types[0]))
    });

pub(super) static FUNCTIONS: &[Function] = &[
    NORMAL_FORM,
    Function::new("sort key", &[Param::Any], Returns::Is(PgType::Bytea), |call| {
        sort_keys(&call.args[0], call.types[0])
    }),
    Function::new("greatest of", &[Param::Any], SAME_TYPE, |call| extreme(call, true))
        .variadic()
        .non_strict(),
    Function::new("least of", &[Param::Any], SAME_TYPE, |call| extreme(call, false))
        .variadic()
        .non_strict(),
];

/// Values that Arrow orders and equates as PostgreSQL does `values`. They are bytes for `jsonb`,
/// addresses, arrays and records.
fn sort_keys(values: &ArrayRef, ty: PgType) -> Result<ArrayRef> {
    let parts = if let Some(element) = ty.element() {
        let lists = values.as_list::<i32>();
        vec![list_array(sort_keys(lists.values(), element)?, lists.offsets().clone(), None)]
    } else if let Some(records) = values.as_struct_opt() {
        let fields = records.fields().iter().zip(records.columns());
        fields.map(|(field, values)| sort_keys(values, PgType::of(field))).collect::<Result<_>>()?
    } else if ty == PgType::Jsonb || ty.is_network() {
        let key = if ty.is_network() { super::network::sort_key } else { json::sort_key };
        let keys = values.as_string_view().iter().map(|text| text.map(key).transpose());
        return Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?));
    } else {
        return Ok(codec::normalize(values, ty));
    };
    let field = |part: &ArrayRef| SortField::new_with_options(part.data_type().clone(), NULLS_LAST);
    let rows = RowConverter::new(parts.iter().map(field).collect())?.convert_columns(&parts)?;
    let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes, values.nulls().cloned())?))
}

/// Compares a value of `left` with one of `right`, by their indexes. NULL is the greatest.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef, ty: PgType) -> Result<DynComparator> {
    Ok(make_comparator(&sort_keys(left, ty)?, &sort_keys(right, ty)?, NULLS_LAST)?)
}

/// The greatest or least of each row's arguments that are not NULL. Of equal ones, the first.
fn extreme(call: &KernelCall, is_greatest: bool) -> Result<ArrayRef> {
    let mut best = Arc::clone(&call.args[0]);
    for next in &call.args {
        let compare = comparator(next, &best, call.returns)?;
        let pick = |row| {
            let (old, new) = (broadcast_index(best.len(), row), broadcast_index(next.len(), row));
            let order = if is_greatest { compare(new, old) } else { compare(new, old).reverse() };
            let is_better = next.is_valid(new) && (best.is_null(old) || order.is_gt());
            if is_better { (1, new) } else { (0, old) }
        };
        best = interleave(&[&best, next], &Vec::from_iter((0..call.rows).map(pick)))?;
    }
    Ok(best)
}
