//! Percentiles of numbers, picked from the [`ValueCounts`](super::ValueCounts) of a group.

use datafusion::arrow::array::{ArrayRef, AsArray};

use super::kernel::prelude::*;
use super::math::flip_negative;
use super::value_counts::SortedCounts;

/// Each takes the fraction, the counts, and whether the order is descending.
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(
        "percentile_cont of counts",
        &params::<Float8>(),
        Returns::Is(PgType::Float8),
        |call| for_each_group::<Float8, Float8, _>(call, |at, values| values.continuous(at)),
    ),
    Function::new(
        "percentile_cont of counts",
        &params::<Float8s>(),
        Returns::Is(Float8s::TYPE),
        |call| {
            for_each_group::<Float8s, Float8s, _>(call, |fractions, values| {
                let one = |at: Option<f64>| at.map_or(Ok(None), |at| values.continuous(at));
                let all = fractions.into_iter().map(one).collect::<Result<Vec<_>>>()?;
                Ok((values.len > 0).then_some(all))
            })
        },
    ),
    Function::new(
        "percentile_disc of counts",
        &params::<Float8>(),
        Returns::Is(PgType::Int8),
        |call| {
            for_each_group::<Float8, Int8, _>(call, |at, values| {
                let position = discrete_position(at, values.len)?;
                Ok((values.len > 0).then(|| values.get(position)))
            })
        },
    ),
];

const fn params<A: ArgumentType>() -> [Param; 3] {
    [A::PARAM, Param::Any, Bool::PARAM]
}

/// Applies `pick` to each row's fraction, of type `A`, and values.
fn for_each_group<A: ArgumentType, R: ResultType<Writer: Push<T>>, T>(
    call: &KernelCall,
    pick: impl Fn(A::Value<'_>, OrderedValues) -> Result<T>,
) -> Result<ArrayRef> {
    let (fractions, mut out) = (A::reader(&call.args[0]), R::writer(call.returns, call.rows));
    let is_descending = call.args[2].as_boolean().value(0);
    for row in 0..call.rows {
        if call.is_null(row) {
            out.push_null();
            continue;
        }
        let counts = SortedCounts::of(&call.args[1], broadcast_index(call.args[1].len(), row));
        let values = OrderedValues { len: counts.len() as usize, counts, is_descending };
        out.push(pick(A::get(&fractions, row), values)?)?;
    }
    Ok(out.finish())
}

/// One group's values in the order that was asked for.
struct OrderedValues<'a> {
    counts: SortedCounts<'a>,
    len: usize,
    is_descending: bool,
}

impl OrderedValues<'_> {
    fn get(&self, position: usize) -> i64 {
        self.counts.nth(if self.is_descending { self.len - 1 - position } else { position } as u64)
    }

    /// For values that are the ranks of floats.
    fn continuous(&self, at: f64) -> Result<Option<f64>> {
        let float = |position| f64::from_bits(flip_negative(self.get(position)) as u64);
        interpolate(self.len, float, at, |a, b, part| Ok(a + part * (b - a)))
    }
}

fn fraction(at: f64) -> Result<f64> {
    if !(0.0..=1.0).contains(&at) {
        bail!(NumericValueOutOfRange, "percentile value {at} is not between 0 and 1");
    }
    Ok(at)
}

/// The position of the first of `len` sorted values that reaches the fraction `at`.
pub(super) fn discrete_position(at: f64, len: usize) -> Result<usize> {
    Ok(((fraction(at)? * len as f64).ceil() as usize).max(1) - 1)
}

/// The value a fraction of the way through `len` sorted values.
pub(super) fn interpolate<T>(
    len: usize,
    value: impl Fn(usize) -> T,
    at: f64,
    between: impl Fn(T, T, f64) -> Result<T>,
) -> Result<Option<T>> {
    let position = fraction(at)? * len.saturating_sub(1) as f64;
    let below = position as usize;
    match len {
        0 => Ok(None),
        _ if position.fract() > 0.0 => {
            between(value(below), value(below + 1), position.fract()).map(Some)
        }
        _ => Ok(Some(value(below))),
    }
}
