//! A window's frame: `ROWS`, `RANGE` or `GROUPS`, and its bounds.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, lit,
};
use datafusion::sql::sqlparser::ast::{self, WindowFrameBound::*};
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};
use skein_base::types::PgType::{self, *};
use skein_functions::RANGE_DECIMAL;

use super::keys::normalize_zero;
use super::{Binder, Coercion, Typed, nodes};

impl Binder<'_> {
    /// Binds a frame over the window's `order`, whose bound form is `keys`. A RANGE with an offset
    /// casts the key to the type in which the offset is added to it.
    pub(super) fn frame(
        &self,
        frame: &ast::WindowFrame,
        order: &[ast::OrderByExpr],
        keys: &mut [SortExpr],
    ) -> Result<WindowFrame> {
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&CurrentRow));
        let side = |bound: &ast::WindowFrameBound| match bound {
            Preceding(_) => 0,
            CurrentRow => 1,
            Following(_) => 2,
        };
        if side(start) > side(end) || *start == Following(None) || *end == Preceding(None) {
            bail!(WindowingError, "a frame cannot start after it ends");
        }
        let offsets =
            self.expressions([start, end].into_iter().filter_map(|bound| match bound {
                Preceding(offset) | Following(offset) => offset.as_deref(),
                CurrentRow => None,
            }))?;
        let (units, offsets) = match (frame.units, order) {
            (ast::WindowFrameUnits::Rows, _) => (WindowFrameUnits::Rows, self.counts(offsets)?),
            (ast::WindowFrameUnits::Groups, []) => {
                bail!(WindowingError, "GROUPS mode requires an ORDER BY clause")
            }
            (ast::WindowFrameUnits::Groups, _) => (WindowFrameUnits::Groups, self.counts(offsets)?),
            // Without ORDER BY all rows are peers.
            (_, []) if offsets.is_empty() => return Ok(WindowFrame::new(None)),
            _ if offsets.is_empty() => (WindowFrameUnits::Range, vec![]),
            (_, [key]) => {
                let key =
                    self.in_local_days(self.expression(&key.expr)?, &offsets, [start, end])?;
                let (value, offsets) = self.range(key, offsets)?;
                keys[0].expr = value;
                (WindowFrameUnits::Range, offsets)
            }
            _ => bail!(WindowingError, "RANGE with an offset requires exactly one ORDER BY column"),
        };
        let mut offsets = offsets.into_iter();
        let [start, end] = [start, end].map(|bound| {
            let mut offset = |given: &Option<_>| {
                given.as_ref().and_then(|_| offsets.next()).unwrap_or(ScalarValue::UInt64(None))
            };
            match bound {
                Preceding(given) => WindowFrameBound::Preceding(offset(given)),
                CurrentRow => WindowFrameBound::CurrentRow,
                Following(given) => WindowFrameBound::Following(offset(given)),
            }
        });
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// Turns a `timestamptz` key into local time if its offsets are whole days or months, whose
    /// length depends on the time zone.
    fn in_local_days(
        &self,
        key: Typed,
        offsets: &[Typed],
        bounds: [&ast::WindowFrameBound; 2],
    ) -> Result<Typed> {
        if key.ty != Timestamptz || self.context.zone == Zone::UTC {
            return Ok(key);
        }
        let (mut args, mut offsets) = (vec![key.clone()], offsets.iter());
        for bound in bounds {
            let span = match bound {
                Preceding(Some(_)) | Following(Some(_)) => offsets.next().cloned(),
                _ => None,
            };
            let span = self.cast_exact(span.unwrap_or(Typed::unknown("0")), Interval)?;
            if !matches!(self.offset(span.clone())?, ScalarValue::IntervalMonthDayNano(Some(own)) if own.nanoseconds == 0)
            {
                return Ok(key);
            }
            args.push(if let Preceding(_) = bound { self.builtin("-", vec![span])? } else { span });
        }
        self.builtin("local range key", args)
    }

    /// The offsets of a ROWS or GROUPS frame.
    fn counts(&self, offsets: Vec<Typed>) -> Result<Vec<ScalarValue>> {
        let count = |offset| {
            let count = self.offset(self.cast(offset, Int8, Coercion::Assignment)?)?;
            Ok(count.cast_to(&DataType::UInt64)?)
        };
        offsets.into_iter().map(count).collect()
    }

    /// The key and offsets of a RANGE frame, in types that round neither. Their sum must not
    /// overflow either, or DataFusion extends the frame to the partition's edge.
    fn range(&self, key: Typed, offsets: Vec<Typed>) -> Result<(Expr, Vec<ScalarValue>)> {
        let (key_type, offset_type) = match key.ty {
            Int2 | Int4 if offsets.iter().all(|offset| offset.ty != Int8) => (Int8, Int4),
            Int2 | Int4 | Int8 => (Numeric(Some((20, 0))), Int8),
            Float4 | Float8 => (Float8, Float8),
            Numeric(_) => return self.numeric_range(key, offsets),
            Date | Timestamp => (Timestamp, Interval),
            Timestamptz => (Timestamptz, Interval),
            ty => bail!(FeatureNotSupported, "RANGE with an offset is not supported for type {ty}"),
        };
        let offset = |offset| {
            let offset = self.range_offset(self.cast_exact(offset, offset_type)?, key_type)?;
            Ok(if key_type.is_number() { offset.cast_to(&key_type.data_type())? } else { offset })
        };
        let offsets = offsets.into_iter().map(offset).collect::<Result<_>>()?;
        let key = self.cast_exact(key, key_type)?;
        Ok((if offset_type == Interval { finite(key)? } else { normalize_zero(key).expr }, offsets))
    }

    /// DataFusion adds the offset itself, so both become Arrow's widest decimal.
    fn numeric_range(&self, key: Typed, offsets: Vec<Typed>) -> Result<(Expr, Vec<ScalarValue>)> {
        let offset = |offset| {
            let offset = self.cast(offset, Numeric(None), Coercion::Implicit)?;
            self.offset(self.builtin("sign", vec![offset.clone()])?)?;
            let text = self.constant(&self.builtin("range bound", vec![offset])?)?;
            let text = ScalarValue::from(text.try_as_str().flatten().unwrap_or("0"));
            Ok(text.cast_to(&RANGE_DECIMAL)?)
        };
        let key = cast(self.builtin("range bound", vec![key])?.expr, RANGE_DECIMAL);
        Ok((key, offsets.into_iter().map(offset).collect::<Result<_>>()?))
    }

    fn range_offset(&self, offset: Typed, key: PgType) -> Result<ScalarValue> {
        match self.offset(offset)? {
            ScalarValue::IntervalMonthDayNano(Some(span))
                if key == Timestamptz
                    && self.context.zone != Zone::UTC
                    && (span.months, span.days) != (0, 0) =>
            {
                bail!(
                    FeatureNotSupported,
                    "give a RANGE offset for a timestamptz in days or in hours"
                )
            }
            ScalarValue::Float64(Some(size)) if size.is_nan() => Err(invalid_offset()),
            ScalarValue::Float64(Some(size)) if size.is_infinite() => {
                bail!(FeatureNotSupported, "write UNBOUNDED for an infinite RANGE offset")
            }
            offset => Ok(offset),
        }
    }

    /// The value of an offset. DataFusion would take NULL for UNBOUNDED.
    fn offset(&self, offset: Typed) -> Result<ScalarValue> {
        let (value, zero) =
            (self.constant(&offset)?, ScalarValue::new_zero(&offset.ty.data_type())?);
        if value.is_null() && self.context.is_describing() {
            return Ok(zero);
        } else if value.is_null() {
            bail!(NullValueNotAllowed, "a frame's offset must not be null");
        }
        let key = Typed { expr: self.ordering_key(offset.clone())?, ..offset };
        if self.constant(&key)? < zero { Err(invalid_offset()) } else { Ok(value) }
    }
}

/// Replaces infinite times with distant ones, to which an offset can be added.
fn finite(time: Typed) -> Result<Expr> {
    const DISTANT_MICROS: i64 = 8_000_000_000_000_000_000;
    let at = |micros: i64| ScalarValue::from(micros).cast_to(&time.ty.data_type()).map(lit);
    let branches = vec![
        (time.expr.clone().gt(at(DISTANT_MICROS)?), at(DISTANT_MICROS)?),
        (time.expr.clone().lt(at(-DISTANT_MICROS)?), at(-DISTANT_MICROS)?),
    ];
    Ok(nodes::case(branches, Some(time.expr.clone())))
}

fn invalid_offset() -> Error {
    error!(InvalidPrecedingOrFollowingSize, "a frame's offset must be zero or more")
}
