//! `OVERLAPS`, of periods that are given by their two ends or by a start and a length.
//!
//! A period excludes its end, unless that is also its start. One end may be NULL, and the result is
//! then NULL only if it depends on that end.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use skein_base::codec::Zone;

use super::calendar::DAY;
use super::interval::Span;
use super::kernel::prelude::*;

macro_rules! overloads {
    ($($time:ident)+) => {
        &[$(
            overload(&[$time::PARAM, $time::PARAM, $time::PARAM, $time::PARAM]),
            overload(&[$time::PARAM, $time::PARAM, $time::PARAM, Interval::PARAM]),
            overload(&[$time::PARAM, Interval::PARAM, $time::PARAM, $time::PARAM]),
            overload(&[$time::PARAM, Interval::PARAM, $time::PARAM, Interval::PARAM]),
        )+]
    };
}

pub(super) static FUNCTIONS: &[Function] = overloads!(Timestamptz Timestamp Time);

const fn overload(params: &'static [Param]) -> Function {
    Function::new("overlaps", params, Returns::Is(PgType::Bool), kernel).non_strict()
}

/// A start, and an end that is no earlier or is unknown.
type Period = (i64, Option<i64>);

fn kernel(call: &KernelCall) -> Result<ArrayRef> {
    let results = (0..call.rows).map(|row| {
        Ok(period(call, 0, row)?.zip(period(call, 2, row)?).and_then(|(a, b)| overlaps(a, b)))
    });
    Ok(Arc::new(results.collect::<Result<BooleanArray>>()?))
}

/// The period of the argument at `first` and the next.
fn period(call: &KernelCall, first: usize, row: usize) -> Result<Option<Period>> {
    let ty = call.types[first];
    let given = |index: usize| {
        Some(&call.args[index]).filter(|arg| arg.is_valid(broadcast_index(arg.len(), row)))
    };
    let time = |arg| match ty {
        PgType::Time => Time::get(&Time::reader(arg), row),
        _ => Timestamp::get(&Timestamp::reader(arg), row),
    };
    let start = given(first).map(time);
    let end = match (start, given(first + 1)) {
        (_, end) if call.types[first + 1] != PgType::Interval => end.map(time),
        (Some(start), Some(length)) => {
            let length = Span::from(Interval::get(&Interval::reader(length), row));
            Some(match ty {
                PgType::Time => (start + length.micros).rem_euclid(DAY),
                PgType::Timestamp => length.after(start, Zone::UTC)?,
                _ => length.after(start, call.zone)?,
            })
        }
        _ => None,
    };
    Ok(match (start, end) {
        (Some(start), Some(end)) => Some((start.min(end), Some(start.max(end)))),
        _ => start.or(end).map(|known| (known, None)),
    })
}

fn overlaps(a: Period, b: Period) -> Option<bool> {
    let (earlier, later) = if a.0 <= b.0 { (a, b) } else { (b, a) };
    if earlier.0 < later.0 && later.0 < earlier.1? {
        return Some(true);
    }
    earlier.1.and(later.1).map(|_| earlier.0 == later.0)
}
