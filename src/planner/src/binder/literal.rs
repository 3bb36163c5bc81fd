//! Literals and parameters.
//!
//! A quoted literal, a NULL and an undeclared parameter start with the type `unknown`, and take a
//! real one from the first thing that is done with them.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::sql::sqlparser::ast::{self, Value};
use skein_base::codec;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType;
use skein_functions::numeric_literal;

use super::{Binder, Coercion, Typed};

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The narrowest of integer, bigint and numeric that holds the number.
pub(super) fn number(text: &str) -> Result<Typed> {
    Ok(match text.parse::<i64>() {
        Ok(value) => i32::try_from(value).map_or_else(|_| Typed::from(value), Typed::from),
        Err(_) => numeric_literal(&codec::parse_numeric(text)?)?,
    })
}

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(text, _) => number(text),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::NationalStringLiteral(text)
            | Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
                Ok(Typed::unknown(text))
            }
            Value::Boolean(value) => Ok(Typed::from(*value)),
            Value::Null => Ok(Typed::null(PgType::Unknown)),
            Value::Placeholder(id) => self.parameter(id),
            _ => bail!(FeatureNotSupported, "literals such as {value} are not supported"),
        }
    }

    /// Binds `INTERVAL '3 days'`, or SQL's `INTERVAL '3' DAY`, which truncates to its last unit.
    pub(super) fn interval(&self, interval: &ast::Interval) -> Result<Typed> {
        let value = self.expression(&interval.value)?;
        let (Some(first), Some(text)) = (&interval.leading_field, value.as_text()) else {
            return self.cast(value, PgType::Interval, Coercion::Explicit);
        };
        let (first, last) =
            (first.to_string(), interval.last_field.as_ref().unwrap_or(first).to_string());
        if interval.leading_precision.is_some() && first != "SECOND" {
            bail!(SyntaxError, "only the seconds of an interval can have a precision");
        }
        let precision = interval.leading_precision.or(interval.fractional_seconds_precision);
        let qualifier =
            codec::IntervalQualifier { first: Some(&first), last: Some(&last), precision };
        let span = codec::parse_qualified_interval(text, qualifier)?;
        Ok(Typed::literal(ScalarValue::IntervalMonthDayNano(Some(span)), PgType::Interval))
    }

    fn parameter(&self, id: &str) -> Result<Typed> {
        let missing = || error!(UndefinedParameter, "there is no parameter {id}");
        let index = parameter_index(id).ok_or_else(missing)?;
        if let Some(arguments) = self.arguments {
            return self.duplicate(&arguments.get(index).ok_or_else(missing)?.1);
        }
        let mut types = self.context.parameter_types.borrow_mut();
        if types.len() <= index {
            types.resize(index + 1, None);
        }
        let declared = types[index].filter(|ty| *ty != PgType::Unknown);
        let Some(values) = &self.context.parameter_values else {
            let expr = Expr::Placeholder(Placeholder::new_with_field(id.into(), None));
            return Ok(declared.map_or(Typed { expr, ty: PgType::Unknown }, Typed::null));
        };
        let value = values.get(index).ok_or_else(missing)?;
        match declared.unwrap_or_else(|| PgType::from_arrow(&value.data_type())) {
            PgType::Text if declared.is_none() => {
                Ok(Typed::literal(value.cast_to(&PgType::Text.data_type())?, PgType::Unknown))
            }
            ty @ PgType::Numeric(None) if !value.is_null() => {
                let text = codec::to_text(&value.to_array()?, ty, self.context.zone)?;
                numeric_literal(&codec::parse_numeric(text.value(0))?)
            }
            ty => Ok(Typed::literal(value.cast_to(&ty.data_type())?, ty)),
        }
    }

    /// Gives a value of type `unknown` the type `ty`.
    pub(super) fn coerce_unknown(&self, value: Typed, ty: PgType) -> Result<Typed> {
        if let Expr::Placeholder(parameter) = &value.expr {
            // A parameter that names a catalog object arrives as text, and is then looked up.
            if ty.is_object_name() {
                return self.cast(
                    self.coerce_unknown(value, PgType::Text)?,
                    ty,
                    Coercion::Explicit,
                );
            }
            let mut types = self.context.parameter_types.borrow_mut();
            if let Some(slot) = parameter_index(&parameter.id).and_then(|i| types.get_mut(i)) {
                *slot = Some(ty.element().map_or(ty.base(), |e| e.base().array().unwrap_or(ty)));
            }
            return Ok(Typed::null(ty));
        }
        let is_name = ty.element().unwrap_or(ty).is_object_name();
        match value.as_text() {
            None if value.as_literal().is_some() => Ok(Typed::null(ty)),
            Some(text) if ty == PgType::Numeric(None) => {
                numeric_literal(&codec::parse_numeric(text)?)
            }
            Some(text) if let Some(time) = self.special_time(text, ty)? => Ok(time),
            Some(text) if !is_name && ty != PgType::Record => {
                let zone = self.resolver.definition_zone().unwrap_or(self.context.zone);
                Ok(Typed::literal(codec::from_text(text, ty, zone)?, ty))
            }
            _ => self.cast(Typed { ty: PgType::Text, ..value }, ty, Coercion::Explicit),
        }
    }

    /// Makes a value of type `unknown` text, and leaves any other as it is.
    pub(crate) fn resolve_unknown(&self, value: Typed) -> Result<Typed> {
        if value.ty == PgType::Unknown {
            self.coerce_unknown(value, PgType::Text)
        } else {
            Ok(value)
        }
    }

    pub(super) fn now(&self) -> Typed {
        self.context.note_volatility(Volatility::Stable);
        let now = ScalarValue::TimestampMicrosecond(Some(self.context.now), Some("UTC".into()));
        Typed::literal(now, PgType::Timestamptz)
    }

    /// The value of a special time literal, such as `'now'` or `'today'`.
    fn special_time(&self, text: &str, ty: PgType) -> Result<Option<Typed>> {
        if !matches!(ty, PgType::Date | PgType::Time | PgType::Timestamp | PgType::Timestamptz) {
            return Ok(None);
        }
        let words = ["now", "yesterday", "today", "tomorrow"];
        let time = match words.iter().position(|word| word.eq_ignore_ascii_case(text.trim())) {
            None => return Ok(None),
            Some(0) => self.now(),
            Some(index) => {
                let today = self.cast(self.now(), PgType::Date, Coercion::Explicit)?;
                self.builtin("+", vec![today, Typed::from(index as i32 - 2)])?
            }
        };
        self.cast(time, ty, Coercion::Explicit).map(Some)
    }
}

fn parameter_index(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).filter(|i| *i < MAX_PARAMETERS)
}
