//! The sum of `numeric` values, which is exact however many digits it needs.

use datafusion::arrow::array::{Array, ArrayRef};
use serde::{Deserialize, Serialize};
use skein_base::error::Result;
use skein_base::types::PgType;

use super::super::decimal::{Decimal, DecimalReader, DecimalWriter};
use super::super::kernel::{Push, Writer};
use super::{Statistic, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct NumericTotal;

impl Statistic for NumericTotal {
    type Summary = NumericSum;

    fn name(self) -> &'static str {
        "sum"
    }

    fn evaluate(self, sums: &[NumericSum]) -> Result<ArrayRef> {
        let mut totals = DecimalWriter::new(PgType::Numeric(None), sums.len());
        sums.iter().try_for_each(|sum| totals.push(sum.0.clone()))?;
        Ok(totals.finish())
    }
}

pub(crate) fn negated_sums(sums: &ArrayRef) -> Result<ArrayRef> {
    let values = DecimalReader::new(sums);
    let negated = |row| NumericSum(sums.is_valid(row).then(|| values.get(row).negate()));
    NumericTotal.evaluate(&(0..sums.len()).map(negated).collect::<Vec<_>>())
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NumericSum(Option<Decimal>);

impl Summary for NumericSum {
    type Row = Self;

    fn rows(arguments: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let values = DecimalReader::new(&arguments[0]);
        move |row| Self(Some(values.get(row)))
    }

    #[inline]
    fn of(row: Self) -> Self {
        row
    }

    #[inline]
    fn merge(&mut self, later: &Self) -> Result<()> {
        match (&mut self.0, &later.0) {
            (Some(total), Some(more)) => *total = total.add(more),
            (None, more) => self.0.clone_from(more),
            (_, None) => {}
        }
        Ok(())
    }

    fn to_states(sums: &[Self]) -> Result<Vec<ArrayRef>> {
        Ok(vec![NumericTotal.evaluate(sums)?])
    }

    fn from_states(states: &[ArrayRef]) -> impl Fn(usize) -> Self {
        Self::rows(states)
    }
}
