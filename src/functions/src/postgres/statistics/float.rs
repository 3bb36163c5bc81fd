//! Statistics of `double precision`.
//!
//! Deviations are summed by the method of Youngs and Cramer, with each value measured from the
//! first, so that large values which differ little, such as times, keep their digits. A NaN or an
//! infinity makes every sum of deviations NaN. Finite values that overflow are an error.

use std::array;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::Float64Type;
use serde::{Deserialize, Serialize};
use skein_base::error::Result;

use super::super::math::overflow;
use super::{Statistic, Summary};

/// Declares the statistics of one summary: `Variant "name" = formula;`. The formula is evaluated
/// for a summary of at least one row, and may give an `Option`.
macro_rules! statistics {
    ($name:ident($it:ident: $summary:ty) { $($variant:ident $sql:literal = $formula:expr;)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub(crate) enum $name {
            $($variant),+
        }

        impl $name {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl Statistic for $name {
            type Summary = $summary;

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $sql),+
                }
            }

            fn evaluate(self, summaries: &[$summary]) -> Result<ArrayRef> {
                let value = |$it: &$summary| match self {
                    _ if $it.count() == 0.0 => None,
                    $(Self::$variant => Option::<f64>::from($formula).map(unsigned_nan)),+
                };
                Ok(Arc::new(summaries.iter().map(value).collect::<Float64Array>()))
            }
        }
    };
}

statistics!(Total(sum: Sum) {
    Sum "sum" = sum.total;
    Avg "avg" = sum.mean();
});

statistics!(Variance(x: Moments) {
    VarPop "var_pop" = x.squares / x.count();
    VarSamp "var_samp" = ratio(x.squares, x.count() - 1.0);
    StddevPop "stddev_pop" = (x.squares / x.count()).sqrt();
    StddevSamp "stddev_samp" = ratio(x.squares, x.count() - 1.0).map(f64::sqrt);
});

statistics!(Regression(pairs: CoMoments) {
    AvgX "regr_avgx" = pairs.x.sum.mean();
    AvgY "regr_avgy" = pairs.y.sum.mean();
    Sxx "regr_sxx" = pairs.x.squares;
    Syy "regr_syy" = pairs.y.squares;
    Sxy "regr_sxy" = pairs.products;
    CovarPop "covar_pop" = pairs.products / pairs.count();
    CovarSamp "covar_samp" = ratio(pairs.products, pairs.count() - 1.0);
    Corr "corr" = pairs.correlation();
    R2 "regr_r2" = pairs.determination();
    Slope "regr_slope" = ratio(pairs.products, pairs.x.squares);
    Intercept "regr_intercept" = pairs.intercept();
});

fn ratio(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

/// Arrow sorts a NaN by its sign bit, and PostgreSQL puts every NaN last.
fn unsigned_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// Adds `later` and `between` to `sum`, which can stop being finite only if it or `later` was not.
#[inline]
fn accumulate(sum: &mut f64, later: f64, between: f64) -> Result<()> {
    let total = *sum + later + between;
    if !total.is_finite() && sum.is_finite() && later.is_finite() {
        return Err(overflow());
    }
    *sum = total;
    Ok(())
}

fn floats<const N: usize>(columns: &[ArrayRef]) -> impl Fn(usize) -> [f64; N] {
    let columns: [&[f64]; N] =
        array::from_fn(|i| &**columns[i].as_primitive::<Float64Type>().values());
    move |row| columns.map(|column| column[row])
}

fn columns<S, const N: usize>(summaries: &[S], parts: impl Fn(&S) -> [f64; N]) -> Vec<ArrayRef> {
    let column = |i| Float64Array::from_iter_values(summaries.iter().map(|it| parts(it)[i]));
    (0..N).map(|i| Arc::new(column(i)) as ArrayRef).collect()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sum {
    count: f64,
    total: f64,
}

impl Default for Sum {
    /// Adding -0 changes no number, whereas adding 0 changes -0.
    fn default() -> Self {
        Self { count: 0.0, total: -0.0 }
    }
}

impl Sum {
    fn count(&self) -> f64 {
        self.count
    }

    /// As in PostgreSQL, the mean of zeros has no sign.
    fn mean(&self) -> f64 {
        (self.total + 0.0) / self.count
    }
}

impl Summary for Sum {
    type Row = [f64; 1];

    fn rows(arguments: &[ArrayRef]) -> impl Fn(usize) -> Self::Row {
        floats(arguments)
    }

    #[inline]
    fn of([value]: Self::Row) -> Self {
        Self { count: 1.0, total: value }
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        self.count += later.count;
        accumulate(&mut self.total, later.total, -0.0)
    }

    fn to_states(sums: &[Self]) -> Result<Vec<ArrayRef>> {
        Ok(columns(sums, |sum| [sum.count, sum.total]))
    }

    fn from_states(states: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let parts = floats(states);
        move |row| {
            let [count, total] = parts(row);
            Self { count, total }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    sum: Sum,
    /// The first value.
    origin: f64,
    /// The sum of the values' distances from `origin`.
    offsets: f64,
    /// The sum of the squares of the deviations from the mean.
    squares: f64,
}

impl Moments {
    fn count(&self) -> f64 {
        self.sum.count
    }

    /// Takes in all of `later` but its squares. Returns the distance between the two means, times
    /// both counts, and the number to divide its square by.
    #[inline]
    fn merge_means(&mut self, later: &Self) -> Result<(f64, f64)> {
        if self.count() == 0.0 {
            self.origin = later.origin;
        }
        let (count, later_count) = (self.count(), later.count());
        let offsets = later.offsets + later_count * (later.origin - self.origin);
        let gap = count * offsets - later_count * self.offsets;
        self.offsets += offsets;
        self.sum.merge(&later.sum)?;
        Ok((gap, (count * later_count * self.count()).max(1.0)))
    }

    fn parts(&self) -> [f64; 5] {
        [self.sum.count, self.sum.total, self.origin, self.offsets, self.squares]
    }

    fn from_parts([count, total, origin, offsets, squares]: [f64; 5]) -> Self {
        Self { sum: Sum { count, total }, origin, offsets, squares }
    }
}

impl Summary for Moments {
    type Row = [f64; 1];

    fn rows(arguments: &[ArrayRef]) -> impl Fn(usize) -> Self::Row {
        floats(arguments)
    }

    #[inline]
    fn of([value]: Self::Row) -> Self {
        let squares = if value.is_finite() { 0.0 } else { f64::NAN };
        Self { sum: Sum::of([value]), origin: value, offsets: 0.0, squares }
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        let (gap, divisor) = self.merge_means(later)?;
        accumulate(&mut self.squares, later.squares, gap * gap / divisor)
    }

    fn to_states(moments: &[Self]) -> Result<Vec<ArrayRef>> {
        Ok(columns(moments, Self::parts))
    }

    fn from_states(states: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let parts = floats(states);
        move |row| Self::from_parts(parts(row))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CoMoments {
    y: Moments,
    x: Moments,
    /// The sum of the products of the two deviations.
    products: f64,
}

impl CoMoments {
    fn count(&self) -> f64 {
        self.x.count()
    }

    fn correlation(&self) -> Option<f64> {
        let (x, y) = (self.x.squares, self.y.squares);
        let spread = if (x * y).is_normal() { (x * y).sqrt() } else { x.sqrt() * y.sqrt() };
        (x != 0.0 && y != 0.0).then(|| self.products / spread)
    }

    fn determination(&self) -> Option<f64> {
        match (self.x.squares, self.y.squares) {
            (0.0, _) => None,
            // A level line fits exactly.
            (_, 0.0) => Some(1.0),
            (x, y) if (x * y).is_normal() => Some(self.products * self.products / (x * y)),
            _ => self.correlation().map(|r| r * r),
        }
    }

    fn intercept(&self) -> Option<f64> {
        let rise = ratio(self.x.sum.total * self.products, self.x.squares)?;
        Some((self.y.sum.total - rise) / self.count())
    }
}

impl Summary for CoMoments {
    type Row = [f64; 2];

    fn rows(arguments: &[ArrayRef]) -> impl Fn(usize) -> Self::Row {
        floats(arguments)
    }

    #[inline]
    fn of([y, x]: Self::Row) -> Self {
        let (y, x) = (Moments::of([y]), Moments::of([x]));
        Self { y, x, products: y.squares * x.squares }
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        let ((y, _), (x, divisor)) = (self.y.merge_means(&later.y)?, self.x.merge_means(&later.x)?);
        let weight = 1.0 / divisor;
        accumulate(&mut self.y.squares, later.y.squares, y * y * weight)?;
        accumulate(&mut self.x.squares, later.x.squares, x * x * weight)?;
        accumulate(&mut self.products, later.products, x * y * weight)
    }

    fn to_states(pairs: &[Self]) -> Result<Vec<ArrayRef>> {
        let (y, x) = (columns(pairs, |it| it.y.parts()), columns(pairs, |it| it.x.parts()));
        Ok([y, x, columns(pairs, |it| [it.products])].concat())
    }

    fn from_states(states: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let (y, x) = (Moments::from_states(states), Moments::from_states(&states[5..]));
        let products = floats::<1>(&states[10..]);
        move |row| Self { y: y(row), x: x(row), products: products(row)[0] }
    }
}
