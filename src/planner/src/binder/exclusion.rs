//! A frame's `EXCLUDE`, which DataFusion lacks.
//!
//! What is left of the frame is up to three plain frames: the rows before those excluded, the rows
//! after them, and for `TIES` the current row. An aggregate is computed over each, and combined.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};

use super::window::OverClause;
use super::{Binder, Typed};
use crate::parser::EXCLUDE;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exclusion {
    CurrentRow,
    Group,
    Ties,
}

impl Exclusion {
    /// A window's own ORDER BY keys, and the exclusion that the parser has put after them.
    pub(super) fn split(order: &[ast::OrderByExpr]) -> (&[ast::OrderByExpr], Option<Self>) {
        if let [keys @ .., ast::OrderByExpr { expr: ast::Expr::Value(last), .. }] = order
            && let ast::Value::Placeholder(text) = &last.value
            && let Some(what) = text.strip_prefix(EXCLUDE)
        {
            let all = [("CURRENT", Self::CurrentRow), ("GROUP", Self::Group), ("TIES", Self::Ties)];
            return (keys, all.into_iter().find(|(word, _)| *word == what).map(|(_, own)| own));
        }
        (order, None)
    }

    /// The windows whose frames together hold what is left of that of `over`.
    pub(super) fn parts(self, over: &OverClause) -> Result<Vec<OverClause>> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        use WindowFrameUnits::{Groups, Range, Rows};
        let WindowFrame { units, start_bound: start, end_bound: end, .. } = over.frame.clone();
        let cut = if self == Self::CurrentRow { Rows } else { Groups };
        let means_the_same = |bound: &WindowFrameBound| {
            units == cut
                || bound.is_unbounded()
                || (units, cut, bound) == (Range, Groups, &CurrentRow)
        };
        let has_current_row = !matches!(start, Following(_)) && !matches!(end, Preceding(_));
        if !means_the_same(&start)
            || !means_the_same(&end)
            || !has_current_row
            || cut == Groups && over.order.is_empty()
        {
            bail!(
                FeatureNotSupported,
                "EXCLUDE CURRENT ROW needs a ROWS frame around the row, and EXCLUDE GROUP or TIES a GROUPS frame"
            );
        }
        let count = |count| ScalarValue::UInt64(count);
        let reaches = |bound: &WindowFrameBound| match bound {
            Preceding(offset) | Following(offset) => *offset != count(Some(0)),
            CurrentRow => false,
        };
        let frames = [
            reaches(&start).then(|| (cut, start, Preceding(count(Some(1))))),
            reaches(&end).then(|| (cut, Following(count(Some(1))), end)),
            (self == Self::Ties).then_some((Rows, CurrentRow, CurrentRow)),
        ];
        let part = |(units, start, end)| {
            let mut part = over.clone();
            (part.frame, part.exclusion) = (WindowFrame::new_bounds(units, start, end), None);
            part
        };
        Ok(frames.into_iter().flatten().map(part).collect())
    }
}

impl Binder<'_> {
    /// The aggregate `name` over several frames, given how to compute any aggregate over each.
    pub(super) fn across_frames(
        &self,
        name: &str,
        over_each: &dyn Fn(&str) -> Result<Vec<Typed>>,
    ) -> Result<Typed> {
        let add =
            |a: Typed, b: Typed| self.coalesce(&[self.infix(a.clone(), "+", b.clone())?, a, b]);
        let extreme = |function: &str| self.scalar_call(&[function.into()], over_each(name)?);
        match name {
            "count" | "sum" => {
                let mut parts = over_each(name)?.into_iter();
                let Some(first) = parts.next() else {
                    bail!(FeatureNotSupported, "EXCLUDE leaves nothing of this frame");
                };
                parts.try_fold(first, add)
            }
            "avg" => {
                let sum = self.across_frames("sum", over_each)?;
                let sum = if sum.ty.is_integer() {
                    self.scalar_call(&["numeric".into()], vec![sum])?
                } else {
                    sum
                };
                self.infix(sum, "/", self.across_frames("count", over_each)?)
            }
            "min" | "bool_and" | "every" => extreme("least"),
            "max" | "bool_or" => extreme("greatest"),
            _ => bail!(FeatureNotSupported, "EXCLUDE is not supported for {name}"),
        }
    }
}
