//! PostgreSQL's rules for casts and common types.

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType::{self, *};
use skein_functions::{common_numeric, convert};

use super::{Binder, Typed};

/// The context of a cast. Each context allows every cast that the earlier ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    /// An operator or function needs the cast.
    Implicit,
    /// The value is stored in a column.
    Assignment,
    Explicit,
}

fn number_rank(ty: PgType) -> Option<usize> {
    [Int2, Int4, Int8, Numeric(None), Float4, Float8].iter().position(|t| *t == ty.base())
}

fn is_oid(ty: PgType) -> bool {
    ty == Oid || ty.is_object_name()
}

/// The weakest context that allows a cast, or `None` if there is no such cast.
pub(super) fn required_coercion(from: PgType, to: PgType) -> Option<Coercion> {
    use Coercion::*;
    let widening = |is_wider| if is_wider { Implicit } else { Assignment };
    Some(match (from.base(), to.base()) {
        (Unknown, _) => Implicit,
        (from, to) if from == to => Implicit,
        _ if from.is_number() && to.is_number() => widening(number_rank(from) < number_rank(to)),
        _ if from.is_string() && to.is_string() => widening(to != Char),
        (Date, Timestamp | Timestamptz) | (Timestamp, Timestamptz) | (Time, Interval) => Implicit,
        (Timestamp | Timestamptz, Date | Time | Timestamp) | (Interval, Time) => Assignment,
        _ if is_oid(to) && (from.is_integer() || is_oid(from)) => Implicit,
        (_, Int4 | Int8) if is_oid(from) => Assignment,
        (Text | Varchar(_), Regclass) => Implicit,
        (Cidr, Inet) => Implicit,
        (Json, Jsonb) | (Jsonb, Json) | (Inet, Cidr) => Assignment,
        (Bool, Int4) | (Int4, Bool) => Explicit,
        (Jsonb, to) if to.is_number() || to == Bool => Explicit,
        (from, Array(to)) if let Some(from) = from.element() => required_coercion(from, *to)?,
        _ if to.is_string() => Assignment,
        _ if from.is_string() && !to.has_records() => Explicit,
        _ => return None,
    })
}

/// Whether a cast is allowed in the given context.
pub fn is_castable(from: PgType, to: PgType, coercion: Coercion) -> bool {
    required_coercion(from, to).is_some_and(|needed| needed <= coercion)
}

pub(super) fn is_implicit(from: PgType, to: PgType) -> bool {
    required_coercion(from, to) == Some(Coercion::Implicit)
}

/// The common type of two types, if there is one.
pub(super) fn common(a: PgType, b: PgType) -> Option<PgType> {
    let wider = match (a, b) {
        _ if a == b => return Some(a),
        (Unknown, known) | (known, Unknown) => return Some(known),
        _ if let (Some(a), Some(b)) = (a.element(), b.element()) => return common(a, b)?.array(),
        (Char, other) | (other, Char) if other.is_string() => Text,
        (Varchar(_) | Bpchar(_), Name) => Name,
        _ if is_implicit(b, a) => a,
        _ if is_implicit(a, b) => b,
        _ => return None,
    };
    Some(match wider {
        Numeric(_) => common_numeric(a, b),
        other => other.base(),
    })
}

/// Like [`common`], but unconstrained for numbers of different scales, so that none is padded.
pub(super) fn common_keeping_scales(a: PgType, b: PgType) -> Option<PgType> {
    match (scale(a), scale(b)) {
        (Some(a), Some(b)) if a != b => Some(Numeric(None)),
        _ => common(a, b),
    }
}

/// The number of places that every value of an exact number type has.
fn scale(ty: PgType) -> Option<i8> {
    match ty {
        Int2 | Int4 | Int8 => Some(0),
        Numeric(digits) => digits.map(|(_, scale)| scale),
        _ => None,
    }
}

/// The type of a CASE, a UNION's column or the like, whose parts have these types.
pub(super) fn common_type(types: Vec<PgType>, construct: &str) -> Result<PgType> {
    let has_unknown = types.contains(&Unknown);
    let ty = types.into_iter().try_fold(Unknown, |a, b| {
        common(a, b).ok_or_else(|| {
            error!(DatatypeMismatch, "{construct} types {a} and {b} cannot be matched")
        })
    })?;
    Ok(match ty {
        Unknown => Text,
        Varchar(_) | Bpchar(_) if has_unknown => ty.base(),
        _ => ty,
    })
}

pub(super) fn array_of(element: PgType) -> Result<PgType> {
    element
        .array()
        .ok_or_else(|| error!(FeatureNotSupported, "arrays of {element} are not supported"))
}

impl Binder<'_> {
    /// Casts a value. A cast to an unconstrained `numeric` keeps a known scale in the type, since
    /// such values are faster to compute with.
    pub fn cast(&self, value: Typed, to: PgType, coercion: Coercion) -> Result<Typed> {
        let from = value.ty;
        if from == to {
            return Ok(value);
        }
        if !is_castable(from, to, coercion) {
            let (from, to) = (from.base(), to.base());
            match coercion {
                Coercion::Explicit => bail!(CannotCoerce, "cannot cast type {from} to {to}"),
                _ => bail!(DatatypeMismatch, "expected a value of type {to}, not {from}"),
            }
        }
        match (from, to) {
            (_, Varchar(Some(length)) | Bpchar(Some(length))) if coercion == Coercion::Explicit => {
                let text = self.cast(value, Text, coercion)?;
                let cut = self.builtin("left", vec![text, Typed::from(length as i32)])?;
                Ok(convert(cut, to, self.context.zone))
            }
            (Unknown, _) => self.coerce_unknown(value, to),
            (Numeric(_), Numeric(None)) => Ok(value),
            (Int2 | Int4 | Int8, Numeric(None)) => {
                Ok(convert(value, common_numeric(from, from), self.context.zone))
            }
            (_, Numeric(None)) if from.is_string() && value.as_literal().is_some() => {
                self.coerce_unknown(value, to)
            }
            _ if from.is_string() && to.is_object_name() => Ok(Typed {
                expr: self.resolver.object_id(Typed { ty: Text, ..value }, to)?,
                ty: to,
            }),
            _ if from.is_object_name() && to.is_string() => {
                self.cast(Typed { expr: self.resolver.object_name(value)?, ty: Text }, to, coercion)
            }
            _ => Ok(convert(value, to, self.context.zone)),
        }
    }

    /// An implicit cast to exactly the Arrow type of `to`.
    pub(super) fn cast_exact(&self, value: Typed, to: PgType) -> Result<Typed> {
        Ok(convert(self.cast(value, to, Coercion::Implicit)?, to, self.context.zone))
    }

    /// An assignment cast to exactly the type of a table's column.
    pub fn cast_for_column(&self, value: Typed, to: PgType) -> Result<Typed> {
        Ok(convert(self.cast(value, to, Coercion::Assignment)?, to, self.context.zone))
    }

    /// Makes numbers of different scales unconstrained, so that their common type pads none.
    pub(super) fn keep_scales(&self, values: Vec<Typed>) -> Vec<Typed> {
        if values.iter().filter_map(|value| scale(value.ty)).all_equal() {
            return values;
        }
        let unconstrained = |value: Typed| match scale(value.ty) {
            Some(_) => convert(value, Numeric(None), self.context.zone),
            None => value,
        };
        values.into_iter().map(unconstrained).collect()
    }

    /// Brings values to their common type.
    pub(super) fn unify(&self, values: Vec<Typed>, construct: &str) -> Result<(Vec<Expr>, PgType)> {
        let types = |values: &[Typed]| values.iter().map(|value| value.ty).collect();
        let mut ty = common_type(types(&values), construct)?;
        let mut values = values;
        if let Numeric(_) = ty {
            // A quoted number keeps its own scale, which may be greater than the others'.
            for value in values.iter_mut().filter(|v| v.ty == Unknown && v.as_text().is_some()) {
                *value = self.coerce_unknown(value.clone(), Numeric(None))?;
            }
            ty = common_type(types(&values), construct)?;
        }
        let exprs = values.into_iter().map(|value| Ok(self.cast_exact(value, ty)?.expr));
        Ok((exprs.collect::<Result<_>>()?, ty))
    }
}
