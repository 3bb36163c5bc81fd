//! What stands for a value where rows are compared, grouped or sorted.
//!
//! Arrow compares bits, so a value that has several forms is compared by a key, and a group of equal
//! values is shown as one of its members. Floats are the exception: DataFusion's operators, groups
//! and joins already equate -0 and 0, and scans can prune only by a plain column.

use datafusion::functions_aggregate::min_max::min_udaf;
use datafusion::logical_expr::{Expr, lit};
use skein_base::codec::has_several_forms;
use skein_base::error::{Result, bail};
use skein_base::types::PgType::{self, *};

use super::{Binder, Typed, nodes};

/// Whether [`Binder::equality_key`] is anything but the value itself.
pub(super) fn needs_equality_key(ty: PgType) -> bool {
    ty.has_records() || has_several_forms(ty) && !matches!(ty, Float4 | Float8)
}

/// Whether [`Binder::ordering_key`] is anything but the value itself.
pub(super) fn needs_ordering_key(ty: PgType) -> bool {
    // Arrow's operators put an array's NULL elements first.
    needs_equality_key(ty) || ty.element().is_some() || ty.is_network()
}

/// An aggregate that picks one of a group's equal values.
pub(super) fn group_member(value: Typed) -> Expr {
    match value.ty {
        // Tables are grouped by such columns, so the pick must be one that can be spliced.
        Jsonb | Bpchar(_) | Numeric(_) => nodes::aggregate_call(min_udaf(), value.expr, vec![]),
        _ => nodes::first_value(value.expr, vec![]),
    }
}

/// Turns -0 into 0, for the sorts, windows, lists and DISTINCT aggregates that compare a float's bits.
pub(super) fn normalize_zero(value: Typed) -> Typed {
    match value.ty {
        Float4 => Typed { expr: value.expr + lit(0.0_f32), ..value },
        Float8 => Typed { expr: value.expr + lit(0.0_f64), ..value },
        _ => value,
    }
}

impl Binder<'_> {
    /// A key that is equal where the values are.
    pub(super) fn equality_key(&self, value: Typed) -> Result<Expr> {
        match value.ty {
            ty if ty.has_records() => self.ordering_key(value),
            ty if needs_equality_key(ty) => Ok(self.builtin("normal form", vec![value])?.expr),
            _ => Ok(value.expr),
        }
    }

    /// A key that sorts as the values do.
    pub(super) fn ordering_key(&self, value: Typed) -> Result<Expr> {
        match value.ty {
            Json | Array(Json) => {
                bail!(UndefinedFunction, "could not identify an ordering operator for type json")
            }
            Interval | Bpchar(None) | Numeric(None) => self.equality_key(value),
            ty if needs_ordering_key(ty) => Ok(self.builtin("sort key", vec![value])?.expr),
            _ => Ok(value.expr),
        }
    }

    /// The text of a value with the padding of `char(n)`, which patterns see and a cast drops.
    pub(super) fn with_padding(&self, value: Typed) -> Result<Typed> {
        match value.ty {
            Bpchar(_) => Ok(Typed { ty: Text, ..self.cast_exact(value, Bpchar(None))? }),
            _ => Ok(value),
        }
    }
}
