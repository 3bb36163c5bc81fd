//! `VALUES` of constants as arrays, with no plan.
//!
//! Most inserts are a few rows of literals, and planning them would cost more than committing them.
//! A column of plain literals is read in one pass, as `COPY` would read it.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Value, Values};
use skein_base::codec::ColumnBuilder;
use skein_base::types::PgType;

use super::{Binder, nodes};

impl Binder<'_> {
    /// The columns of `values`, as an assignment to these types makes them. `None` if a value is no
    /// constant, or is wrong, which binding `values` as a query then reports.
    pub fn constant_rows(&self, values: &Values, types: &[PgType]) -> Option<Vec<ArrayRef>> {
        if values.rows.iter().any(|row| row.content.len() != types.len()) {
            return None;
        }
        let column = |(index, &ty): (usize, &PgType)| {
            let cells = values.rows.iter().map(|row| &row.content[index]);
            self.literal_column(cells.clone(), ty).or_else(|| self.constant_column(cells, ty))
        };
        types.iter().enumerate().map(column).collect()
    }

    fn literal_column<'a>(
        &self,
        cells: impl Iterator<Item = &'a Expr>,
        ty: PgType,
    ) -> Option<ArrayRef> {
        let is_time =
            matches!(ty, PgType::Date | PgType::Time | PgType::Timestamp | PgType::Timestamptz);
        let mut column = ColumnBuilder::new(ty, self.context.zone).ok()?;
        for cell in cells {
            let Expr::Value(literal) = cell else { return None };
            match &literal.value {
                Value::Null => column.push_null(),
                // A word such as 'today' reads the clock.
                Value::SingleQuotedString(text)
                    if !is_time || text.starts_with(char::is_numeric) =>
                {
                    column.push_text(text).ok()?
                }
                // A `real` is rounded twice, by way of `double precision`.
                Value::Number(text, _) if ty.is_number() && ty != PgType::Float4 => {
                    column.push_text(text).ok()?
                }
                _ => return None,
            }
        }
        Some(column.finish())
    }

    fn constant_column<'a>(
        &self,
        cells: impl Iterator<Item = &'a Expr>,
        ty: PgType,
    ) -> Option<ArrayRef> {
        let scope = self.scope_of(vec![]);
        let binder = self.with_scope(&scope);
        let constant = |cell| {
            let value = binder.cast_for_column(binder.expression(cell).ok()?, ty).ok()?;
            let is_plain = nodes::is_constant(&value.expr) && !value.expr.is_volatile();
            is_plain.then(|| binder.constant(&value).ok())?
        };
        ScalarValue::iter_to_array(cells.map(constant).collect::<Option<Vec<_>>>()?).ok()
    }
}
