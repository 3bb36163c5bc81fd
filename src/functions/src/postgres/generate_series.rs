//! `generate_series`, whose values are made as they are asked for, so it can be of any length.

use std::cmp::Ordering;
use std::iter::successors;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::cast;
use datafusion::logical_expr::expr::ScalarFunction;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::exec::{SetFunction, SetReader};

use super::decimal::Decimal;
use super::function::Builtin;
use super::interval::Span;
use super::kernel::prelude::*;
use super::numeric::series_type;

const NAME: &str = "generate_series";

/// A call has the type of an array of its values, but only a [`SetReader`] can evaluate it.
macro_rules! overloads {
    ($(($($param:ident),+) -> $returns:expr;)+) => {
        &[$(Function::new(NAME, &[$($param::PARAM),+], $returns, |_| {
            bail!(FeatureNotSupported, "{NAME} is called where a set cannot be")
        })),+]
    };
}

pub(super) static FUNCTIONS: &[Function] = overloads! {
    (Int4, Int4) -> Returns::Is(Int4s::TYPE);
    (Int4, Int4, Int4) -> Returns::Is(Int4s::TYPE);
    (Int8, Int8) -> Returns::Is(Int8s::TYPE);
    (Int8, Int8, Int8) -> Returns::Is(Int8s::TYPE);
    (Numeric, Numeric) -> Returns::By(series_type);
    (Numeric, Numeric, Numeric) -> Returns::By(series_type);
    (Timestamptz, Timestamptz, Interval) -> Returns::Is(Timestamptzs::TYPE);
    (Timestamp, Timestamp, Interval) -> Returns::Is(Timestamps::TYPE);
};

impl Function {
    /// The function of a call, if its result must be read as a set.
    pub fn set_of(call: &ScalarFunction) -> Option<Arc<dyn SetFunction>> {
        let series = Builtin::of(call).filter(|builtin| builtin.function.name == NAME)?;
        Some(Arc::new(series.clone()))
    }
}

impl SetFunction for Builtin {
    fn reader(&self, args: Vec<ArrayRef>) -> Result<Box<dyn SetReader>> {
        let args = args.iter().zip(&self.types).map(|(arg, ty)| cast(arg, &ty.data_type()));
        Ok(reader(self, args.try_collect()?))
    }
}

fn reader(call: &Builtin, args: Vec<ArrayRef>) -> Box<dyn SetReader> {
    macro_rules! integers {
        ($int:ident) => {
            SeriesReader::<$int, _, _>::boxed(call, args, |args, row| {
                let arg =
                    |index| args.get(index).map_or(1, |arg| $int::get(&$int::reader(arg), row));
                let (to, step) = (arg(1), arg(2));
                let direction = direction(step.signum().into())?;
                let values = successors(Some(arg(0)), move |n| n.checked_add(step));
                Ok(values.take_while(move |n| n.cmp(&to) != direction).map(Ok))
            })
        };
    }
    let zone = if call.types[0] == PgType::Timestamptz { call.zone } else { Zone::UTC };
    match call.types[0] {
        PgType::Int4 => integers!(Int4),
        PgType::Int8 => integers!(Int8),
        PgType::Timestamp | PgType::Timestamptz => {
            SeriesReader::<Timestamp, _, _>::boxed(call, args, move |args, row| {
                times(args, row, zone)
            })
        }
        _ => SeriesReader::<Numeric, _, _>::boxed(call, args, numerics),
    }
}

/// How a value that is past the end of the series compares with that end.
fn direction(step: i128) -> Result<Ordering> {
    match step.cmp(&0) {
        Ordering::Equal => bail!(InvalidParameterValue, "step size cannot equal zero"),
        direction => Ok(direction),
    }
}

fn times(
    args: &[ArrayRef],
    row: usize,
    zone: Zone,
) -> Result<impl Iterator<Item = Result<i64>> + use<>> {
    let [from, to] = [0, 1].map(|index| Timestamp::get(&Timestamp::reader(&args[index]), row));
    let step = Span::from(Interval::get(&Interval::reader(&args[2]), row));
    let direction = direction(step.length())?;
    let values =
        successors(Some(Ok(from)), move |time| Some(step.after(*time.as_ref().ok()?, zone)));
    Ok(values.take_while(move |time| !matches!(time, Ok(time) if time.cmp(&to) == direction)))
}

fn numerics(
    args: &[ArrayRef],
    row: usize,
) -> Result<impl Iterator<Item = Result<Decimal>> + use<>> {
    let arg =
        |index| args.get(index).map_or(1.into(), |arg| Numeric::get(&Numeric::reader(arg), row));
    let (minus_to, step) = (arg(1).negate(), arg(2));
    let direction = direction(step.signum().into())?;
    let values = successors(Some(arg(0)), move |n| Some(n.add(&step)));
    Ok(values.take_while(move |n| n.add(&minus_to).signum().cmp(&0) != direction).map(Ok))
}

/// Writes, as values of `T`, the iterator `I` that `F` makes of a row.
struct SeriesReader<T: ResultType, F, I> {
    ty: PgType,
    args: Vec<ArrayRef>,
    series_of: F,
    values: Option<I>,
    out: T::Writer,
}

impl<T, F, I, V> SeriesReader<T, F, I>
where
    T: ResultType<Writer: Push<V> + Send> + 'static,
    F: Fn(&[ArrayRef], usize) -> Result<I> + Send + 'static,
    I: Iterator<Item = Result<V>> + Send + 'static,
{
    fn boxed(call: &Builtin, args: Vec<ArrayRef>, series_of: F) -> Box<dyn SetReader> {
        let ty = call.returns.element().unwrap_or(call.returns);
        Box::new(Self { ty, args, series_of, values: None, out: T::writer(ty, 0) })
    }
}

impl<T, F, I, V> SetReader for SeriesReader<T, F, I>
where
    T: ResultType<Writer: Push<V> + Send>,
    F: Fn(&[ArrayRef], usize) -> Result<I> + Send,
    I: Iterator<Item = Result<V>> + Send,
{
    fn start(&mut self, row: usize) -> Result<()> {
        let is_given = self.args.iter().all(|arg| arg.is_valid(row));
        self.values = is_given.then(|| (self.series_of)(&self.args, row)).transpose()?;
        Ok(())
    }

    fn read_until(&mut self, length: usize) -> Result<()> {
        let Some(values) = &mut self.values else { return Ok(()) };
        values.take(length - self.out.len()).try_for_each(|value| self.out.push(value?))
    }

    fn pad_until(&mut self, length: usize) {
        (self.out.len()..length).for_each(|_| self.out.push_null());
    }

    fn length(&self) -> usize {
        self.out.len()
    }

    fn take_values(&mut self) -> Result<ArrayRef> {
        let next = T::writer(self.ty, self.out.len());
        Ok(std::mem::replace(&mut self.out, next).finish())
    }
}
